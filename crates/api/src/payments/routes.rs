//! The payment provider's webhook, and the list of payments.

use actix_web::{
    HttpRequest, HttpResponse, get,
    http::StatusCode,
    post,
    web::{Data, Json},
};
use chrono::Utc;
use flashmart_domain::{Cents, OrderId, Payment, PaymentId, PaymentNotification, PaymentStatus};
use flashmart_repository::payment::PaymentFilter;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;
use validator::Validate;

use super::service::PaymentService;
use crate::{
    error::{Error, Result},
    http::{
        extract::{Paging, QueryParameters, RawBody},
        page::Page,
        response,
    },
    users::authentication::Admin,
};

const PAYMENT_SUCCEEDED: &str = "payment.succeeded";

pub fn register(routes: &mut ServiceConfig) {
    routes.service(receive_payment_event).service(list_payments);
}

/// An event of the provider. Unknown fields are allowed, because providers add them at any time.
#[derive(Deserialize, Validate, ToSchema)]
struct WebhookEvent<T> {
    #[serde(rename = "type")]
    #[schema(example = "payment.succeeded")]
    event_type: String,
    data: Option<T>,
}

#[derive(Deserialize, ToSchema)]
struct PaymentEventData {
    payment_id: PaymentId,
    /// A payment without a valid order id is recorded too, as `refund_due`.
    #[serde(default)]
    #[schema(value_type = Option<OrderId>)]
    order_id: serde_json::Value,
    amount_cents: Cents,
}

#[derive(Serialize, ToSchema)]
struct WebhookResponse {
    status: WebhookStatus,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum WebhookStatus {
    Applied,
    RefundDue,
    Ignored,
}

/// Receive a payment provider's event
///
/// Signed with `FLASHMART_PAYMENT_WEBHOOK_SECRET`, as in the Standard Webhooks specification. Each
/// `payment_id` is recorded once, and a redelivery gets the same status. A payment that cannot pay
/// for its order is `refund_due`. Every `type` except `payment.succeeded` is `ignored`.
#[utoipa::path(
    tag = "payments", request_body = WebhookEvent<PaymentEventData>,
    params(
        ("webhook-id" = String, Header, description = "The id of the event."),
        ("webhook-timestamp" = i64, Header, description = "Unix seconds, within 5 minutes of now."),
        ("webhook-signature" = String, Header, description = "`v1,` and the HMAC-SHA256 in base64."),
    ),
    responses(
        (status = 200, description = "The event is durably recorded, or ignored.", body = WebhookResponse),
        (status = 401, description = "`invalid_signature`: it is missing, wrong or outside the time window."),
        (status = 404, description = "`not_found`: no webhook secret is configured."),
    )
)]
#[post("/webhooks/payments")]
async fn receive_payment_event(
    payments: Data<PaymentService>,
    request: HttpRequest,
    body: RawBody,
) -> Result<Json<WebhookResponse>> {
    let secret = payments.webhook_secret.as_ref();
    let secret = secret.ok_or_else(|| Error::not_found("route", request.path()))?;
    secret.verify(request.headers(), &body.0, Utc::now().timestamp())?;
    let notification = parse_event(&body).inspect_err(|error| {
        let webhook_id = request.headers().get("webhook-id");
        tracing::warn!(?webhook_id, %error, "a correctly signed payment event cannot be parsed");
    })?;
    let status = match notification {
        // An error response would make the provider retry for days, and then disable the endpoint.
        None => WebhookStatus::Ignored,
        Some(notification) => match payments.record_payment(notification).await? {
            PaymentStatus::Applied => WebhookStatus::Applied,
            PaymentStatus::RefundDue => WebhookStatus::RefundDue,
        },
    };
    Ok(Json(WebhookResponse { status }))
}

/// Returns `None` for an event of another type, whatever its `data` is.
fn parse_event(body: &RawBody) -> Result<Option<PaymentNotification>> {
    if body.parse_json::<WebhookEvent<IgnoredAny>>()?.event_type != PAYMENT_SUCCEEDED {
        return Ok(None);
    }
    let data = body.parse_json::<WebhookEvent<PaymentEventData>>()?.data;
    let PaymentEventData { payment_id, order_id, amount_cents } =
        data.ok_or_else(|| Error::invalid("data", format!("is required in {PAYMENT_SUCCEEDED}")))?;
    let order_id = order_id.as_str().and_then(|text| text.trim().parse().ok());
    Ok(Some(PaymentNotification { payment_id, order_id, amount_cents }))
}

/// Every payment received, once each, newest first
#[utoipa::path(
    tag = "admin", security(("bearer" = [])),
    params(
        ("status" = Option<PaymentStatus>, Query),
        ("order_id" = Option<OrderId>, Query, nullable = false),
        Paging<u64>,
    ),
    responses(
        (status = 200, description = "A page.", body = Page<Payment, u64>),
        (status = 403, description = "`forbidden`: admins only."),
    )
)]
#[get("/admin/payments")]
async fn list_payments(
    payments: Data<PaymentService>,
    _: Admin,
    query: QueryParameters,
    paging: Paging<u64>,
) -> Result<HttpResponse> {
    let filter = PaymentFilter {
        status: query.parse_enum("status")?,
        order_id: query.parse_id("order_id")?,
    };
    let json = payments.list_payments(filter, paging.after, paging.limit).await?;
    Ok(response::from_json_bytes(StatusCode::OK, json))
}
