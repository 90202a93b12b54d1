//! The admin's routes for the orders of all buyers.

use actix_web::{
    HttpResponse, get,
    http::{
        StatusCode,
        header::{CONTENT_TYPE, ContentDisposition},
    },
    post,
    web::{Data, Json},
};
use flashmart_domain::{Order, OrderId, OrderStatus, SaleId, StatusTransition, UserId};
use flashmart_repository::order_search::OrderFilter;
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::{
    export::OrderExporter,
    service::{OrderService, OrderWithUsername},
};
use crate::{
    error::Result,
    http::{
        extract::{JsonBody, NoFields, Paging, PathId, QueryParameters},
        page::Page,
        response,
    },
    users::authentication::Admin,
};

pub fn register(routes: &mut ServiceConfig) {
    routes
        .service(list_all_orders)
        .service(read_any_order)
        .service(cancel_any_order)
        .service(refund_order);
}

#[derive(PartialEq, ToSchema, strum::EnumString, strum::VariantNames)]
#[schema(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum ListFormat {
    Json,
    Csv,
}

/// The orders of all buyers, newest first
///
/// A request examines a bounded number of orders, so a page may be short or empty: continue until
/// `next` is `null`. With `format=csv` the response has every matching order, whatever `limit` is.
#[utoipa::path(
    tag = "admin", security(("bearer" = [])),
    params(
        ("status" = Option<OrderStatus>, Query),
        ("sale_id" = Option<u64>, Query),
        ("user_id" = Option<u64>, Query),
        ("format" = inline(Option<ListFormat>), Query),
        Paging<OrderId>,
    ),
    responses(
        (status = 200, description = "A page, or the CSV file.", content(
            (Page<OrderWithUsername, OrderId> = "application/json"),
            (String = "text/csv"),
        )),
        (status = 403, description = "`forbidden`: admins only."),
    )
)]
#[get("/admin/orders")]
async fn list_all_orders(
    orders: Data<OrderService>,
    exporter: Data<OrderExporter>,
    _: Admin,
    query: QueryParameters,
    paging: Paging<OrderId>,
) -> Result<HttpResponse> {
    let filter = OrderFilter {
        status: query.parse_enum("status")?,
        sale_id: query.parse_id::<SaleId>("sale_id")?,
        user_id: query.parse_id::<UserId>("user_id")?,
    };
    if query.parse_enum("format")? == Some(ListFormat::Csv) {
        return Ok(HttpResponse::Ok()
            .insert_header((CONTENT_TYPE, "text/csv; charset=utf-8"))
            .insert_header(ContentDisposition::attachment("orders.csv"))
            .streaming(exporter.start_export(filter, paging.after).await?));
    }
    let json = orders.search_orders(filter, paging.after, paging.limit).await?;
    Ok(response::from_json_bytes(StatusCode::OK, json))
}

/// Any buyer's order
#[utoipa::path(tag = "admin", security(("bearer" = [])), params(PathId<OrderId>), responses(
    (status = 200, description = "The order.", body = OrderWithUsername),
    (status = 403, description = "`forbidden`: admins only."),
    (status = 404, description = "`not_found`: it does not exist."),
))]
#[get("/admin/orders/{id}")]
async fn read_any_order(
    orders: Data<OrderService>,
    _: Admin,
    id: PathId<OrderId>,
) -> Result<Json<OrderWithUsername>> {
    orders.get_order_with_username(id.0).await.map(Json)
}

/// Cancel any buyer's pending order
///
/// Its units return to stock. It is idempotent.
#[utoipa::path(tag = "admin", security(("bearer" = [])), params(PathId<OrderId>), responses(
    (status = 200, description = "The cancelled order.", body = Order),
    (status = 403, description = "`forbidden`: admins only."),
    (status = 404, description = "`not_found`: it does not exist."),
    (status = 409, description = "`order_state`: it is paid, refunded or expired."),
))]
#[post("/admin/orders/{id}/cancel")]
async fn cancel_any_order(
    orders: Data<OrderService>,
    _: Admin,
    id: PathId<OrderId>,
    _: JsonBody<NoFields>,
) -> Result<Json<Order>> {
    orders.change_status(None, id.0, StatusTransition::Cancel).await.map(Json)
}

/// Refund a paid order
///
/// Its units return to stock, and no longer count towards the buyer's `per_user_limit`. No money
/// moves: return that at the payment provider. It is idempotent.
#[utoipa::path(tag = "admin", security(("bearer" = [])), params(PathId<OrderId>), responses(
    (status = 200, description = "The refunded order.", body = Order),
    (status = 403, description = "`forbidden`: admins only."),
    (status = 404, description = "`not_found`: it does not exist."),
    (status = 409, description = "`order_state`: it is pending, cancelled or expired."),
))]
#[post("/admin/orders/{id}/refund")]
async fn refund_order(
    orders: Data<OrderService>,
    _: Admin,
    id: PathId<OrderId>,
    _: JsonBody<NoFields>,
) -> Result<Json<Order>> {
    orders.change_status(None, id.0, StatusTransition::Refund).await.map(Json)
}
