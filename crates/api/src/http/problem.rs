//! Maps errors to HTTP responses: `application/problem+json`, as in RFC 9457.

use actix_web::{
    HttpResponse, ResponseError,
    http::{
        StatusCode,
        header::{ALLOW, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE},
    },
};
use flashmart_domain::{RejectionReason, SaleChangeError};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{error::Error, import::row_error::RowError};

pub const MEDIA_TYPE: &str = "application/problem+json";

/// Why a request failed.
#[derive(Serialize, ToSchema)]
pub struct Problem<'a> {
    /// The name of the HTTP status.
    #[schema(example = "Conflict")]
    title: &'a str,
    #[schema(example = 409)]
    status: u16,
    code: ErrorCode,
    /// The human-readable explanation.
    #[schema(example = "sale:1 has fewer units in stock than the requested quantity")]
    detail: String,
    /// The field, parameter or header that caused the error.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<&'a str>,
    /// The first 100 errors in an imported file.
    #[serde(skip_serializing_if = "Option::is_none")]
    errors: Option<&'a [RowError]>,
}

/// The machine-readable error code.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(example = "sold_out")]
enum ErrorCode {
    Malformed,
    Unauthorized,
    InvalidSignature,
    WrongCredentials,
    AccountDisabled,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    TooSlow,
    UsernameTaken,
    OwnAccount,
    SoldOut,
    LimitReached,
    UnpaidLimit,
    SaleNotOpen,
    SaleEnded,
    PriceChanged,
    InsufficientStock,
    OrderState,
    Changed,
    TooLarge,
    Invalid,
    KeyReused,
    RateLimited,
    Internal,
    Overloaded,
    Unavailable,
    ReadOnly,
}

impl Error {
    fn to_status_and_code(&self) -> (StatusCode, ErrorCode) {
        use ErrorCode as Code;
        use RejectionReason as Reason;
        use StatusCode as Status;
        match self {
            Self::Malformed { .. } => (Status::BAD_REQUEST, Code::Malformed),
            Self::InvalidToken | Self::Rejected(Reason::TokenRevoked) => {
                (Status::UNAUTHORIZED, Code::Unauthorized)
            }
            Self::InvalidSignature(_) => (Status::UNAUTHORIZED, Code::InvalidSignature),
            Self::WrongCredentials => (Status::UNAUTHORIZED, Code::WrongCredentials),
            // Not 401, which would tell the client to discard its valid token.
            Self::WrongCurrentPassword => (Status::FORBIDDEN, Code::WrongCredentials),
            Self::AccountDisabled => (Status::FORBIDDEN, Code::AccountDisabled),
            Self::NotAdmin | Self::NotInternalClient | Self::PaymentByWebhookOnly => {
                (Status::FORBIDDEN, Code::Forbidden)
            }
            Self::NotFound(_) | Self::Rejected(Reason::UnknownProduct(_)) => {
                (Status::NOT_FOUND, Code::NotFound)
            }
            Self::MethodNotAllowed(_) => (Status::METHOD_NOT_ALLOWED, Code::MethodNotAllowed),
            Self::BodyTimeout(_) => (Status::REQUEST_TIMEOUT, Code::TooSlow),
            Self::UsernameTaken(_) => (Status::CONFLICT, Code::UsernameTaken),
            Self::OwnAccount => (Status::CONFLICT, Code::OwnAccount),
            Self::Rejected(Reason::SoldOut(_)) => (Status::CONFLICT, Code::SoldOut),
            Self::Rejected(Reason::LimitReached { .. }) => (Status::CONFLICT, Code::LimitReached),
            Self::Rejected(Reason::UnpaidLimit { .. }) => (Status::CONFLICT, Code::UnpaidLimit),
            Self::Rejected(Reason::SaleNotStarted { .. } | Reason::SaleNotOpen(_)) => {
                (Status::CONFLICT, Code::SaleNotOpen)
            }
            Self::Rejected(Reason::PriceChanged { .. }) => (Status::CONFLICT, Code::PriceChanged),
            Self::SaleChangeRejected(SaleChangeError::Ended(_)) => {
                (Status::CONFLICT, Code::SaleEnded)
            }
            Self::Rejected(Reason::NegativeStock { .. })
            | Self::SaleChangeRejected(
                SaleChangeError::StockBelowOrdered { .. }
                | SaleChangeError::StockAboveAvailable { .. },
            ) => (Status::CONFLICT, Code::InsufficientStock),
            Self::Rejected(Reason::EndInPast { .. }) | Self::SaleChangeRejected(_) => {
                (Status::UNPROCESSABLE_ENTITY, Code::Invalid)
            }
            Self::WrongOrderStatus(_) | Self::PaymentOverdue(_) => {
                (Status::CONFLICT, Code::OrderState)
            }
            Self::PreconditionFailed => (Status::PRECONDITION_FAILED, Code::Changed),
            Self::BodyTooLarge(_) => (Status::PAYLOAD_TOO_LARGE, Code::TooLarge),
            Self::Invalid { .. } | Self::InvalidRows(_) | Self::Rejected(Reason::TotalTooLarge) => {
                (Status::UNPROCESSABLE_ENTITY, Code::Invalid)
            }
            Self::Rejected(Reason::KeyReused) => (Status::UNPROCESSABLE_ENTITY, Code::KeyReused),
            Self::RateLimited { .. } => (Status::TOO_MANY_REQUESTS, Code::RateLimited),
            Self::Internal { .. } => (Status::INTERNAL_SERVER_ERROR, Code::Internal),
            Self::Overloaded { .. } | Self::ImportInProgress => {
                (Status::SERVICE_UNAVAILABLE, Code::Overloaded)
            }
            Self::DatabaseUnavailable { .. } | Self::RedisUnavailable { .. } => {
                (Status::SERVICE_UNAVAILABLE, Code::Unavailable)
            }
            Self::ReadOnly { .. } => (Status::SERVICE_UNAVAILABLE, Code::ReadOnly),
        }
    }

    fn find_field(&self) -> Option<&str> {
        match self {
            Self::Malformed { field, .. } | Self::Invalid { field, .. } => Some(field),
            Self::WrongCurrentPassword => Some("current_password"),
            Self::Rejected(RejectionReason::UnknownProduct(_)) => Some("product_id"),
            Self::Rejected(RejectionReason::TotalTooLarge) => Some("quantity"),
            Self::Rejected(RejectionReason::PriceChanged { .. }) => Some("expected_total_cents"),
            Self::Rejected(RejectionReason::EndInPast { .. }) => Some("ends_at"),
            Self::Rejected(RejectionReason::NegativeStock { .. }) => Some("delta"),
            Self::SaleChangeRejected(error) => error.find_field(),
            Self::Rejected(RejectionReason::KeyReused) => Some("Idempotency-Key"),
            _ => None,
        }
    }
}

impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        self.to_status_and_code().0
    }

    fn error_response(&self) -> HttpResponse {
        let (status, code) = self.to_status_and_code();
        let mut response = HttpResponse::build(status);
        response.insert_header((CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE)));
        match (self, status) {
            (Self::InvalidSignature(_), _) => {
                response.insert_header((WWW_AUTHENTICATE, "Webhook-Signature"))
            }
            (_, StatusCode::UNAUTHORIZED) => response.insert_header((WWW_AUTHENTICATE, "Bearer")),
            (Self::MethodNotAllowed(allowed), _) => {
                response.insert_header((ALLOW, allowed.as_str()))
            }
            (Self::RateLimited { retry_after }, _) => {
                response.insert_header((RETRY_AFTER, retry_after.as_secs() + 1))
            }
            // Rounded up, so that a client that waits this long finds the sale open.
            (Self::Rejected(RejectionReason::SaleNotStarted { opens_in, .. }), _) => {
                response.insert_header((RETRY_AFTER, opens_in.as_secs() + 1))
            }
            (Self::ReadOnly { .. }, _) => response.insert_header((RETRY_AFTER, 30)),
            (_, StatusCode::SERVICE_UNAVAILABLE) => response.insert_header((RETRY_AFTER, 1)),
            _ => &mut response,
        };
        response.json(Problem {
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code,
            detail: self.to_string(),
            field: self.find_field(),
            errors: if let Self::InvalidRows(errors) = self { Some(errors) } else { None },
        })
    }
}
