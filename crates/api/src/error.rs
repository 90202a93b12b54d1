//! The errors of the services. `http::problem` maps them to HTTP responses.

use std::{fmt::Display, time::Duration};

use flashmart_cache::{batcher::BatchError, bulkhead::BulkheadError, read_through::CacheError};
use flashmart_domain::{OrderStatus, RejectionReason, SaleChangeError, Time};

use crate::import::row_error::{RowError, format_row_errors};

pub type Result<T> = std::result::Result<T, Error>;

/// `Clone`, because one failed transaction fails a whole batch. The message goes to the client.
/// A variant's `cause` goes only to the log.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    #[error("{field}: {reason}")]
    Malformed { field: String, reason: String },
    #[error("{field}: {reason}")]
    Invalid { field: String, reason: String },
    #[error("nothing was imported:\n{}", format_row_errors(.0))]
    InvalidRows(Vec<RowError>),
    #[error("another import is in progress: retry when it has ended")]
    ImportInProgress,
    #[error("the body must have at most {0} bytes")]
    BodyTooLarge(usize),
    #[error("the body must arrive within {0:?}")]
    BodyTimeout(Duration),
    #[error("send a valid token as `Authorization: Bearer TOKEN`; POST /api/v1/tokens creates one")]
    InvalidToken,
    #[error("the username or the password is wrong")]
    WrongCredentials,
    #[error("current_password is wrong")]
    WrongCurrentPassword,
    #[error("this account is disabled")]
    AccountDisabled,
    #[error("this route requires the role admin")]
    NotAdmin,
    #[error("this route is served only to direct requests from loopback and private addresses")]
    NotInternalClient,
    #[error("{0}")]
    InvalidSignature(String),
    #[error("only the payment provider's webhook can mark an order as paid")]
    PaymentByWebhookOnly,
    #[error("an admin cannot demote or disable their own account")]
    OwnAccount,
    #[error("{0} does not exist")]
    NotFound(String),
    #[error("this path allows only {0}")]
    MethodNotAllowed(String),
    #[error("the username {0:?}, or one that looks like it, is taken")]
    UsernameTaken(String),
    #[error(transparent)]
    Rejected(#[from] RejectionReason),
    #[error(transparent)]
    SaleChangeRejected(#[from] SaleChangeError),
    #[error("the order is {0}")]
    WrongOrderStatus(OrderStatus),
    #[error("the order's payment deadline passed at {0}")]
    PaymentOverdue(Time),
    #[error("the resource does not satisfy the request's If-Match or If-None-Match")]
    PreconditionFailed,
    #[error("too many requests: retry in {} s", .retry_after.as_secs() + 1)]
    RateLimited { retry_after: Duration },
    #[error("the shop is overloaded")]
    Overloaded { cause: String },
    #[error("the database is unavailable; an order that you just sent may have been placed")]
    DatabaseUnavailable { cause: String },
    #[error("Redis is unavailable")]
    RedisUnavailable { cause: String },
    #[error("the shop is in read-only mode")]
    ReadOnly { cause: String },
    #[error("internal server error")]
    Internal { cause: String },
}

impl Error {
    pub fn malformed(field: impl Into<String>, reason: impl Display) -> Self {
        Self::Malformed { field: field.into(), reason: reason.to_string() }
    }

    pub fn invalid(field: impl Into<String>, reason: impl Display) -> Self {
        Self::Invalid { field: field.into(), reason: reason.to_string() }
    }

    pub fn not_found(entity: &str, id: impl Display) -> Self {
        Self::NotFound(format!("{entity} {id}"))
    }

    pub fn overloaded(cause: impl Display) -> Self {
        Self::Overloaded { cause: cause.to_string() }
    }

    pub fn database_unavailable(cause: impl Display) -> Self {
        Self::DatabaseUnavailable { cause: cause.to_string() }
    }

    pub fn internal(cause: impl Display) -> Self {
        Self::Internal { cause: cause.to_string() }
    }

    /// The text for the log.
    pub fn describe_cause(&self) -> String {
        match self {
            Self::Overloaded { cause }
            | Self::DatabaseUnavailable { cause }
            | Self::RedisUnavailable { cause }
            | Self::ReadOnly { cause }
            | Self::Internal { cause } => cause.clone(),
            other => other.to_string(),
        }
    }
}

impl From<flashmart_repository::Error> for Error {
    fn from(error: flashmart_repository::Error) -> Self {
        match error {
            flashmart_repository::Error::RestoreInProgress => {
                Self::ReadOnly { cause: error.to_string() }
            }
            _ if error.is_unavailable() => Self::database_unavailable(error),
            _ if error.is_contention() => Self::overloaded(error),
            _ => Self::internal(error),
        }
    }
}

impl From<CacheError> for Error {
    fn from(error: CacheError) -> Self {
        match error {
            CacheError::Overloaded { .. } => Self::overloaded(error),
            CacheError::Timeout(_) => Self::database_unavailable(error),
            CacheError::Redis(cause) => Self::RedisUnavailable { cause: cause.to_string() },
            CacheError::Source(cause) => {
                cause.downcast_ref().cloned().unwrap_or_else(|| Self::internal(cause))
            }
            CacheError::InvalidRow(_) | CacheError::Interrupted | CacheError::Json(_) => {
                Self::internal(error)
            }
        }
    }
}

impl From<BatchError> for Error {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::QueueFull { .. } => Self::overloaded(error),
            BatchError::Interrupted => Self::database_unavailable(error),
        }
    }
}

impl From<BulkheadError> for Error {
    fn from(error: BulkheadError) -> Self {
        Self::overloaded(error)
    }
}
