//! The routes of flash sales.

use actix_web::{
    HttpRequest, HttpResponse, ResponseError, get,
    http::StatusCode,
    patch, post,
    web::{Data, Json, Query},
};
use chrono::{Datelike, SubsecRound};
use flashmart_domain::{
    Cents, Order, OrderKind, ProductId, Quantity, SaleChange, SaleDetails, SaleId, SaleStatus,
    SaleTerms, Strategy, Time,
};
use serde::{Deserialize, Deserializer, de};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;
use validator::Validate;

use super::service::SaleService;
use crate::{
    error::{Error, Result},
    http::{
        extract::{IdempotencyHeader, JsonBody, NoFields, Paging, PathId},
        page::Page,
        response,
    },
    users::authentication::{Admin, SignedToken},
};

pub fn register(routes: &mut ServiceConfig) {
    routes
        .service(purchase)
        .service(read_sale)
        .service(list_sales)
        .service(create_sale)
        .service(change_sale)
        .service(end_sale);
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
// `http::api_docs` replaces the example's times with current ones.
#[schema(example = json!({
    "product_id": 1, "price_cents": 4900, "stock": 100, "per_user_limit": 2, "strategy": "batch",
    "starts_at": "2027-11-11T00:00:00+08:00", "ends_at": "2027-11-12T00:00:00+08:00",
}))]
struct CreateSaleRequest {
    product_id: ProductId,
    price_cents: Cents,
    stock: Quantity,
    #[serde(deserialize_with = "deserialize_time")]
    #[schema(value_type = String, format = DateTime)]
    starts_at: Time,
    #[serde(deserialize_with = "deserialize_time")]
    #[schema(value_type = String, format = DateTime)]
    ends_at: Time,
    /// The default is 1.
    per_user_limit: Option<Quantity>,
    /// The default is `batch`.
    strategy: Option<Strategy>,
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"price_cents": 3900}))]
struct ChangeSaleRequest {
    /// Existing orders keep their price.
    price_cents: Option<Cents>,
    /// The new total, including the units in orders. The difference moves from or to the product.
    stock: Option<Quantity>,
    #[serde(default, deserialize_with = "deserialize_time_option")]
    #[schema(value_type = Option<String>, format = DateTime)]
    starts_at: Option<Time>,
    /// Must be in the future.
    #[serde(default, deserialize_with = "deserialize_time_option")]
    #[schema(value_type = Option<String>, format = DateTime)]
    ends_at: Option<Time>,
    /// Buyers who already have more keep their orders.
    per_user_limit: Option<Quantity>,
}

fn deserialize_time_option<'de, D: Deserializer<'de>>(
    input: D,
) -> std::result::Result<Option<Time>, D::Error> {
    let text = Option::<String>::deserialize(input)?;
    text.map(|text| deserialize_time(de::IntoDeserializer::into_deserializer(text))).transpose()
}

/// Parses the query parameter `status`. An empty value is no filter.
fn parse_status_filter(query: &str) -> Result<Option<SaleStatus>> {
    #[derive(Deserialize)]
    struct RawQuery {
        status: Option<String>,
    }
    let Query(RawQuery { status }) =
        Query::from_query(query).map_err(|error| Error::malformed("query", error))?;
    let Some(text) = status.filter(|text| !text.trim().is_empty()) else { return Ok(None) };
    text.trim().parse().map(Some).map_err(|_| {
        Error::malformed(
            "status",
            format!("must be scheduled, open, sold_out or ended, got {text:?}"),
        )
    })
}

/// Deserializes an RFC 3339 time that a `DATETIME(3)` column can store.
fn deserialize_time<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<Time, D::Error> {
    let text = String::deserialize(input)?;
    let reject = |expected| de::Error::custom(format!("must be {expected}, got {text:?}"));
    let time: Time = text
        .trim()
        .parse()
        .map_err(|_| reject("a time with an offset, such as 2027-11-11T00:00:00+08:00"))?;
    let is_leap_second = time.timestamp_subsec_millis() >= 1000;
    if is_leap_second || !(1970..=9999).contains(&time.year()) {
        return Err(reject("in the years 1970 to 9999, and not a leap second"));
    }
    Ok(time.trunc_subsecs(3))
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"quantity": 1}))]
struct PurchaseRequest {
    /// The default is 1.
    quantity: Option<Quantity>,
    /// The total that the buyer was shown. If the order would have another, it is not placed.
    expected_total_cents: Option<Cents>,
}

/// Buy in a flash sale
#[utoipa::path(
    tag = "sales", security(("bearer" = [])), params(PathId<SaleId>, IdempotencyHeader),
    request_body = Option<PurchaseRequest>,
    responses(
        (status = 201, description = "The order, which MySQL has committed.", body = Order),
        (status = 404, description = "`not_found`"),
        (status = 409, description = "`sold_out`, `limit_reached`, `price_changed` or `sale_not_open`. Before the opening, `Retry-After` has the seconds until it."),
        (status = 422, description = "`invalid`, or `key_reused`: the key belongs to another request."),
    )
)]
#[post("/sales/{id}/purchases")]
async fn purchase(
    sales: Data<SaleService>,
    token: SignedToken,
    id: PathId<SaleId>,
    key: IdempotencyHeader,
    body: JsonBody<PurchaseRequest>,
) -> Result<HttpResponse> {
    // A request with a key may be the retry of a successful one, which only MySQL can tell.
    if let (None, Some(reason)) = (&key.0, sales.find_cached_rejection(id.0)) {
        return Ok(Error::Rejected(reason).error_response());
    }
    let kind = OrderKind::Sale(id.0, body.0.quantity.unwrap_or_default());
    let request = token.build_order_request(kind, key.0, body.0.expected_total_cents);
    // Boxed to keep the future small on the sold-out fast path.
    let outcome = Box::pin(sales.purchase(id.0, request)).await?;
    response::from_outcome(StatusCode::CREATED, outcome)
}

/// Sales, in id order
///
/// With `status`, a page can be short or empty before the last: continue until `next` is `null`.
#[utoipa::path(
    tag = "sales",
    params(
        ("status" = Option<SaleStatus>, Query, description = "Only the sales with this status."),
        Paging<SaleId>,
    ),
    responses((status = 200, description = "A page, up to a second old.", body = Page<SaleDetails, SaleId>))
)]
#[get("/sales")]
async fn list_sales(
    sales: Data<SaleService>,
    paging: Paging<SaleId>,
    request: HttpRequest,
) -> Result<HttpResponse> {
    let (after, limit) = (paging.after.unwrap_or(SaleId(0)), paging.limit);
    let status = parse_status_filter(request.query_string())?;
    let load_page = || sales.load_page(status, after, limit);
    sales.pages.respond(&request, ((status, after), limit), load_page).await
}

/// A sale
#[utoipa::path(tag = "sales", params(PathId<SaleId>), responses(
    (status = 200, description = "The sale.", body = SaleDetails),
    (status = 404, description = "`not_found`"),
))]
#[get("/sales/{id}")]
async fn read_sale(sales: Data<SaleService>, id: PathId<SaleId>) -> Result<HttpResponse> {
    let (sale, tier) = sales.get_sale(id.0).await?;
    let response = match sale {
        Some(sale) => HttpResponse::Ok().json(sale),
        None => Error::not_found("sale", id.0).error_response(),
    };
    Ok(response::with_tier(response, tier))
}

/// Create a sale
///
/// Its stock is deducted from the product's, and unsold units return when it ends. `ends_at` must
/// be in the future.
#[utoipa::path(
    tag = "sales", security(("bearer" = [])), params(IdempotencyHeader), request_body = CreateSaleRequest,
    responses(
        (status = 201, description = "The new sale.", body = SaleDetails),
        (status = 403, description = "`forbidden`: admins only."),
        (status = 409, description = "`sold_out`: the product has too few units."),
        (status = 422, description = "`invalid`, or `key_reused`: the key belongs to another request."),
    )
)]
#[post("/sales")]
async fn create_sale(
    sales: Data<SaleService>,
    admin: Admin,
    key: IdempotencyHeader,
    JsonBody(body): JsonBody<CreateSaleRequest>,
) -> Result<HttpResponse> {
    let terms = SaleTerms {
        product_id: body.product_id,
        price_cents: body.price_cents,
        stock: body.stock,
        starts_at: body.starts_at,
        ends_at: body.ends_at,
        per_user_limit: body.per_user_limit.unwrap_or_default(),
        strategy: body.strategy.unwrap_or_default(),
    };
    response::from_outcome(
        StatusCode::CREATED,
        sales.create_sale(terms, admin.scope_key(key.0)).await?,
    )
}

/// Change a sale
///
/// It applies to every later purchase, on every instance. Existing orders do not change.
#[utoipa::path(
    tag = "sales", security(("bearer" = [])), params(PathId<SaleId>), request_body = ChangeSaleRequest,
    responses(
        (status = 200, description = "The changed sale.", body = SaleDetails),
        (status = 403, description = "`forbidden`: admins only."),
        (status = 404, description = "`not_found`"),
        (status = 409, description = "`sale_ended`, or `insufficient_stock`: `stock` is below the units in orders, or the product has too few."),
    )
)]
#[patch("/sales/{id}")]
async fn change_sale(
    sales: Data<SaleService>,
    _: Admin,
    id: PathId<SaleId>,
    body: JsonBody<ChangeSaleRequest>,
) -> Result<Json<SaleDetails>> {
    let ChangeSaleRequest { price_cents, stock, starts_at, ends_at, per_user_limit } = body.0;
    let change = SaleChange { price_cents, stock, starts_at, ends_at, per_user_limit };
    sales.update_sale(id.0, change).await.map(Json)
}

/// End a sale now
///
/// Its unsold units return to the product, and its orders remain. It is idempotent.
#[utoipa::path(
    tag = "sales", security(("bearer" = [])),
    params(("id" = SaleId, Path, example = 0, description = "The example is an id that does not exist.")),
    responses(
        (status = 200, description = "The ended sale.", body = SaleDetails),
        (status = 403, description = "`forbidden`: admins only."),
        (status = 404, description = "`not_found`"),
    )
)]
#[post("/sales/{id}/end")]
async fn end_sale(
    sales: Data<SaleService>,
    _: Admin,
    id: PathId<SaleId>,
    _: JsonBody<NoFields>,
) -> Result<Json<SaleDetails>> {
    sales.end_sale(id.0).await.map(Json)
}
