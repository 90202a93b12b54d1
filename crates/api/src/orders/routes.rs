//! The routes of checkout, and of a buyer's orders.

use actix_web::{
    HttpResponse, get,
    http::StatusCode,
    post,
    web::{Data, Json},
};
use flashmart_domain::{Cart, CartLine, Cents, Order, OrderId, OrderKind, StatusTransition};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;
use validator::Validate;

use super::service::OrderService;
use crate::{
    error::Result,
    http::{
        extract::{IdempotencyHeader, JsonBody, NoFields, Paging, PathId},
        page::Page,
        response,
    },
    users::authentication::{Authenticated, CachedUser, SignedToken},
};

pub fn register(routes: &mut ServiceConfig) {
    routes.service(check_out).service(list_orders).service(read_order).service(pay).service(cancel);
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"items": [{"product_id": 1, "quantity": 1}]}))]
struct CheckoutRequest {
    /// Lines of the same product are merged.
    #[schema(value_type = Vec<CartLine>, min_items = 1, max_items = 100)]
    items: Cart,
    /// The total that the buyer was shown. If the order would have another, it is not placed.
    expected_total_cents: Option<Cents>,
}

/// Check out a cart: all lines or none
#[utoipa::path(
    tag = "orders", security(("bearer" = [])), params(IdempotencyHeader), request_body = CheckoutRequest,
    responses(
        (status = 201, description = "The order, which MySQL has committed.", body = Order),
        (status = 404, description = "`not_found`: a line names a product that does not exist."),
        (status = 409, description = "`sold_out`, `price_changed`, or `unpaid_limit`: too many units in unpaid checkouts."),
        (status = 422, description = "`invalid`, or `key_reused`: the key belongs to another request."),
    )
)]
#[post("/orders")]
async fn check_out(
    orders: Data<OrderService>,
    token: SignedToken,
    key: IdempotencyHeader,
    body: JsonBody<CheckoutRequest>,
) -> Result<HttpResponse> {
    let CheckoutRequest { items, expected_total_cents } = body.0;
    let request = token.build_order_request(OrderKind::Cart(items), key.0, expected_total_cents);
    response::from_outcome(StatusCode::CREATED, orders.check_out(request).await?)
}

/// Your orders, newest first
#[utoipa::path(tag = "orders", security(("bearer" = [])), params(Paging<OrderId>), responses(
    (status = 200, description = "A page.", body = Page<Order, OrderId>),
))]
#[get("/orders")]
async fn list_orders(
    orders: Data<OrderService>,
    buyer: Authenticated,
    paging: Paging<OrderId>,
) -> Result<HttpResponse> {
    let json = orders.list_orders(buyer.0, paging.after, paging.limit).await?;
    Ok(response::from_json_bytes(StatusCode::OK, json))
}

/// One of your orders
#[utoipa::path(tag = "orders", security(("bearer" = [])), params(PathId<OrderId>), responses(
    (status = 200, description = "The order.", body = Order),
    (status = 304, description = "`If-None-Match` has its ETag."),
    (status = 404, description = "`not_found`: it does not exist, or is another user's."),
))]
#[get("/orders/{id}")]
async fn read_order(
    orders: Data<OrderService>,
    buyer: CachedUser,
    id: PathId<OrderId>,
) -> Result<HttpResponse> {
    let mut result = orders.get_order(buyer.user.id, id.0).await?;
    result.tier = response::combine_tiers(result.tier, buyer.tier);
    Ok(response::from_cache(result, "order", id.0))
}

/// Pay for an order
///
/// No money moves: this stands in for a payment provider's callback, and works only while
/// `FLASHMART_PAYMENT_WEBHOOK_SECRET` is not set. It is idempotent.
#[utoipa::path(tag = "orders", security(("bearer" = [])), params(PathId<OrderId>), responses(
    (status = 200, description = "The paid order.", body = Order),
    (status = 403, description = "`forbidden`: only the payment provider's webhook can pay."),
    (status = 404, description = "`not_found`: it does not exist, or is another user's."),
    (status = 409, description = "`order_state`: it is cancelled, refunded, or past `expires_at`."),
))]
#[post("/orders/{id}/pay")]
async fn pay(
    orders: Data<OrderService>,
    buyer: Authenticated,
    id: PathId<OrderId>,
    _: JsonBody<NoFields>,
) -> Result<Json<Order>> {
    orders.pay_without_provider(buyer.0, id.0).await.map(Json)
}

/// Cancel an order
///
/// Its units return to stock. It is idempotent.
#[utoipa::path(tag = "orders", security(("bearer" = [])), params(PathId<OrderId>), responses(
    (status = 200, description = "The cancelled order.", body = Order),
    (status = 404, description = "`not_found`: it does not exist, or is another user's."),
    (status = 409, description = "`order_state`: it is paid, refunded or expired."),
))]
#[post("/orders/{id}/cancel")]
async fn cancel(
    orders: Data<OrderService>,
    buyer: Authenticated,
    id: PathId<OrderId>,
    _: JsonBody<NoFields>,
) -> Result<Json<Order>> {
    orders.change_status(Some(buyer.0), id.0, StatusTransition::Cancel).await.map(Json)
}
