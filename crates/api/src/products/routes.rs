//! The routes of products and their stock.

use actix_web::{
    HttpRequest, HttpResponse, ResponseError, delete, get, http::StatusCode, patch, post, web::Data,
};
use flashmart_cache::read_through::Entry;
use flashmart_domain::{Cents, NewProduct, Product, ProductChange, ProductId, Quantity};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;
use validator::Validate;

use super::{
    best_sellers::{BestSellerCache, BestSellers},
    rules,
    service::ProductService,
};
use crate::{
    error::{Error, Result},
    http::{
        conditional::{Preconditions, parse_etag},
        extract::{
            IdempotencyHeader, JsonBody, NoFields, PathId, deserialize_clearable,
            deserialize_non_blank, deserialize_trimmed, deserialize_trimmed_option,
        },
        response,
    },
    sales::service::SaleService,
    users::authentication::Admin,
};

/// `read_product` is registered by `router.rs`, ahead of all other routes.
pub fn register(routes: &mut ServiceConfig) {
    routes
        .service(read_stock)
        .service(best_sellers)
        .service(create_product)
        .service(change_product)
        .service(delete_product)
        .service(restock);
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
struct CreateProductRequest {
    #[serde(deserialize_with = "deserialize_trimmed")]
    #[validate(custom(function = rules::validate_name))]
    #[schema(min_length = 1, max_length = 200, example = "Mechanical keyboard")]
    name: String,
    #[validate(custom(function = rules::validate_description))]
    #[schema(max_length = 10_000, example = "Hot-swappable switches, 75% layout.")]
    description: Option<String>,
    #[schema(example = 8900)]
    price_cents: Cents,
    #[validate(custom(function = rules::validate_stock))]
    #[schema(maximum = 1_000_000_000, example = 500)]
    stock: u64,
    #[serde(default, deserialize_with = "deserialize_non_blank")]
    #[validate(custom(function = rules::validate_category))]
    #[schema(max_length = 100, example = "Electronics")]
    category: Option<String>,
    /// An http or https URL, or a path that starts with a single `/`.
    #[serde(default, deserialize_with = "deserialize_non_blank")]
    #[validate(custom(function = rules::validate_image_url))]
    #[schema(max_length = 2000, example = "/images/samples/keyboard.svg")]
    image_url: Option<String>,
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"price_cents": 7900}))]
struct ChangeProductRequest {
    #[serde(default, deserialize_with = "deserialize_trimmed_option")]
    #[validate(custom(function = rules::validate_name))]
    #[schema(min_length = 1, max_length = 200)]
    name: Option<String>,
    #[validate(custom(function = rules::validate_description))]
    #[schema(max_length = 10_000)]
    description: Option<String>,
    price_cents: Option<Cents>,
    /// `null` clears it.
    #[serde(default, deserialize_with = "deserialize_clearable")]
    #[validate(custom(function = rules::validate_category))]
    #[schema(value_type = Option<String>, max_length = 100)]
    category: Option<Option<String>>,
    /// `null` clears it.
    #[serde(default, deserialize_with = "deserialize_clearable")]
    #[validate(custom(function = rules::validate_image_url))]
    #[schema(value_type = Option<String>, max_length = 2000)]
    image_url: Option<Option<String>>,
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
struct RestockRequest {
    quantity: Quantity,
}

#[derive(Serialize, ToSchema)]
struct Stock {
    /// The units available for checkout, which excludes those in flash sales.
    available: u64,
}

/// A product
#[utoipa::path(tag = "products", params(PathId<ProductId>), responses(
    (status = 200, description = "The product, with an `ETag`.", body = Product),
    (status = 304, description = "`If-None-Match` has its ETag."),
    (status = 404, description = "`not_found`"),
))]
#[get("/products/{id}")]
pub async fn read_product(
    products: Data<ProductService>,
    id: PathId<ProductId>,
) -> Result<HttpResponse> {
    Ok(response::from_cache(products.get_product(id.0).await?, "product", id.0))
}

/// A product's stock
#[utoipa::path(tag = "products", params(PathId<ProductId>), responses(
    (status = 200, description = "Up to a second old.", body = Stock),
    (status = 404, description = "`not_found`"),
))]
#[get("/products/{id}/stock")]
async fn read_stock(products: Data<ProductService>, id: PathId<ProductId>) -> Result<HttpResponse> {
    let (available, tier) = products.get_available_stock(id.0).await?;
    let response = match available {
        Some(available) => HttpResponse::Ok().json(Stock { available }),
        None => Error::not_found("product", id.0).error_response(),
    };
    Ok(response::with_tier(response, tier))
}

/// The 20 best-sellers
#[utoipa::path(tag = "products", responses(
    (status = 200, description = "In descending order of units.", body = BestSellers),
))]
#[get("/best-sellers")]
async fn best_sellers(cache: Data<BestSellerCache>) -> Result<HttpResponse> {
    let (ranking, tier) = cache.get().await?;
    Ok(response::with_tier(HttpResponse::Ok().json(ranking), tier))
}

/// Create a product
#[utoipa::path(
    tag = "products", security(("bearer" = [])), params(IdempotencyHeader),
    request_body = CreateProductRequest,
    responses(
        (status = 201, description = "The new product.", body = Product),
        (status = 403, description = "`forbidden`: admins only."),
        (status = 422, description = "`invalid`, or `key_reused`: the key belongs to another request."),
    )
)]
#[post("/products")]
async fn create_product(
    products: Data<ProductService>,
    admin: Admin,
    key: IdempotencyHeader,
    body: JsonBody<CreateProductRequest>,
) -> Result<HttpResponse> {
    let CreateProductRequest { name, description, price_cents, stock, category, image_url } =
        body.0;
    let description = description.unwrap_or_default();
    let product = NewProduct { name, description, price_cents, stock, category, image_url };
    let outcome = products.create_product(product, admin.scope_key(key.0)).await?;
    response::from_outcome_with(outcome, |product| {
        response::with_etag(StatusCode::CREATED, &product)
    })
}

/// Change a product
///
/// With `If-Match`, only if it still has that ETag.
#[utoipa::path(
    tag = "products", security(("bearer" = [])), params(PathId<ProductId>),
    request_body = ChangeProductRequest,
    responses(
        (status = 200, description = "The product, as every instance now returns it.", body = Product),
        (status = 403, description = "`forbidden`: admins only."),
        (status = 404, description = "`not_found`"),
        (status = 412, description = "`changed`: `If-Match` or `If-None-Match` is not satisfied."),
    )
)]
#[patch("/products/{id}")]
async fn change_product(
    products: Data<ProductService>,
    _: Admin,
    id: PathId<ProductId>,
    request: HttpRequest,
    body: JsonBody<ChangeProductRequest>,
) -> Result<HttpResponse> {
    let ChangeProductRequest { name, description, price_cents, category, image_url } = body.0;
    let change = ProductChange { name, description, price_cents, category, image_url };
    let product = products.update_product(id.0, change, build_precondition(&request)).await?;
    response::with_etag(StatusCode::OK, &product)
}

/// Delete a product
///
/// Its sales end, and its orders remain.
#[utoipa::path(tag = "products", security(("bearer" = [])), params(("id" = ProductId, Path, example = 0, description = "The example is an id that does not exist.")), responses(
    (status = 204, description = "It is deleted."),
    (status = 403, description = "`forbidden`: admins only."),
    (status = 404, description = "`not_found`"),
    (status = 412, description = "`changed`: `If-Match` or `If-None-Match` is not satisfied."),
))]
#[delete("/products/{id}")]
async fn delete_product(
    products: Data<ProductService>,
    sales: Data<SaleService>,
    _: Admin,
    id: PathId<ProductId>,
    request: HttpRequest,
    _: JsonBody<NoFields>,
) -> Result<HttpResponse> {
    products.delete_product(id.0, build_precondition(&request)).await?;
    // Its sales already reject purchases. If this fails, the scheduled job ends them.
    if let Err(error) = sales.end_sales_of_product(id.0).await {
        tracing::warn!(
            cause = error.describe_cause(),
            "cannot end the deleted product's sales yet"
        );
    }
    Ok(HttpResponse::NoContent().finish())
}

/// Add units to a product's stock
#[utoipa::path(
    tag = "products", security(("bearer" = [])), params(PathId<ProductId>, IdempotencyHeader),
    request_body = RestockRequest,
    responses(
        (status = 200, description = "The stock after the restock.", body = Stock),
        (status = 403, description = "`forbidden`: admins only."),
        (status = 404, description = "`not_found`"),
        (status = 422, description = "`invalid`, or `key_reused`: the key belongs to another request."),
    )
)]
#[post("/products/{id}/restock")]
async fn restock(
    products: Data<ProductService>,
    admin: Admin,
    id: PathId<ProductId>,
    key: IdempotencyHeader,
    body: JsonBody<RestockRequest>,
) -> Result<HttpResponse> {
    let outcome = products.restock(id.0, body.0.quantity, admin.scope_key(key.0)).await?;
    response::from_outcome(StatusCode::OK, outcome.map(|available| Stock { available }))
}

/// Evaluates the request's conditional headers against the ETag that a product has in the cache.
fn build_precondition(request: &HttpRequest) -> impl FnOnce(&Product) -> bool + Send + use<> {
    let preconditions = Preconditions::parse(request).unwrap_or_default();
    move |product| {
        let etag = Entry::new(product).ok().and_then(|entry| parse_etag(&entry.etag()));
        preconditions.allows_write(etag.as_ref())
    }
}
