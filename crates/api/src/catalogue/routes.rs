//! The routes of the catalogue.

use actix_web::{
    HttpRequest, HttpResponse, get,
    web::{Data, Query},
};
use flashmart_domain::{Product, ProductId};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_actix_web::service_config::ServiceConfig;

use super::service::{CatalogueService, ProductSelection};
use crate::{
    error::{Error, Result},
    http::{extract::Paging, page::Page},
    products::rules::{MAX_CATEGORY_CHARS, MAX_NAME_CHARS, validate_length},
};

pub fn register(routes: &mut ServiceConfig) {
    routes.service(list_products).service(list_categories);
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ProductFilter {
    /// Only the products of exactly this category.
    #[param(max_length = 100)]
    category: Option<String>,
    /// Only the products whose name contains this text, ignoring case. It has no wildcards.
    #[param(max_length = 200)]
    q: Option<String>,
}

/// The catalogue, in id order
///
/// A search (`q`) scans a bounded number of names in each request. Its page may be short, or even
/// empty, and still have a `next`: continue until `next` is `null`.
#[utoipa::path(tag = "products", params(ProductFilter, Paging<ProductId>), responses(
    (status = 200, description = "A page, up to a second old.", body = Page<Product, ProductId>),
))]
#[get("/products")]
async fn list_products(
    catalogue: Data<CatalogueService>,
    paging: Paging<ProductId>,
    request: HttpRequest,
) -> Result<HttpResponse> {
    let Query(ProductFilter { category, q }) = Query::from_query(request.query_string())
        .map_err(|error| Error::malformed("query", error))?;
    let selection = ProductSelection {
        category: parse_text("category", category, MAX_CATEGORY_CHARS)?,
        substring: parse_text("q", q, MAX_NAME_CHARS)?,
        after: paging.after.unwrap_or(ProductId(0)),
    };
    let pages = match selection.substring {
        Some(_) => &catalogue.search_pages,
        None => &catalogue.product_pages,
    };
    let load_page = || catalogue.load_product_page(selection.clone(), paging.limit);
    pages.respond(&request, (selection.clone(), paging.limit), load_page).await
}

/// The names of the categories that have a product
#[utoipa::path(tag = "products", params(Paging<String>), responses(
    (status = 200, description = "A page in code point order, up to a second old.", body = Page<String, String>),
))]
#[get("/categories")]
async fn list_categories(
    catalogue: Data<CatalogueService>,
    paging: Paging<String>,
    request: HttpRequest,
) -> Result<HttpResponse> {
    let after = parse_text("after", paging.after, MAX_CATEGORY_CHARS)?.unwrap_or_default();
    let load_page = || catalogue.load_category_page(after.clone(), paging.limit);
    catalogue.category_pages.respond(&request, (after.clone(), paging.limit), load_page).await
}

/// Trims a query parameter and checks its length. A blank one counts as absent.
fn parse_text(field: &str, text: Option<String>, max_chars: usize) -> Result<Option<String>> {
    let text = text.as_deref().unwrap_or_default().trim();
    validate_length(text, max_chars).map_err(|error| Error::malformed(field, error))?;
    Ok((!text.is_empty()).then(|| text.to_owned()))
}
