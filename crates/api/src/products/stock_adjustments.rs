//! Stock adjustments: an admin corrects a product's stock with a reason, and reads the history.

use actix_web::{HttpResponse, get, http::StatusCode, post, web::Data};
use bytes::Bytes;
use flashmart_domain::{
    NewStockAdjustment, Outcome, ProductId, Quantity, StockAdjustment, StockAdjustmentId,
};
use flashmart_repository::{AdminKey, stock_adjustment::StockAdjustmentRepository};
use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;
use validator::Validate;

use crate::{
    database::Database,
    error::{Error, Result},
    http::{
        extract::{IdempotencyHeader, JsonBody, Paging, PathId, deserialize_trimmed},
        page::{Page, serialize_page},
        response,
    },
    users::authentication::Admin,
    write_path::WritePath,
};

pub fn register(routes: &mut ServiceConfig) {
    routes.service(adjust_stock).service(list_stock_adjustments);
}

pub struct StockAdjustmentService {
    repository: StockAdjustmentRepository,
    database: Database,
    writes: WritePath,
}

impl StockAdjustmentService {
    pub fn new(database: &Database, writes: &WritePath) -> Self {
        Self {
            repository: StockAdjustmentRepository::new(database.pool.clone()),
            database: database.clone(),
            writes: writes.clone(),
        }
    }

    /// Returns the units that are available after the adjustment.
    async fn apply_adjustment(
        &self,
        adjustment: NewStockAdjustment,
        key: Option<AdminKey>,
    ) -> Result<Outcome<u64>> {
        self.writes.ensure_writable().await?;
        let _permit = self.writes.queue_for_row(("product_stock", adjustment.product_id.0)).await?;
        self.database.call(self.repository.create(adjustment, key)).await
    }

    async fn load_page(&self, id: ProductId, paging: Paging<StockAdjustmentId>) -> Result<Bytes> {
        let page = self.database.call(self.repository.list(id, paging.after, paging.limit)).await?;
        let page = page.ok_or_else(|| Error::not_found("product", id))?;
        serialize_page(page, |adjustment| adjustment.id)
    }
}

#[derive(Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
struct StockAdjustmentRequest {
    /// The units to add (positive) or remove (negative). Not 0.
    #[serde(deserialize_with = "deserialize_delta")]
    #[schema(minimum = -1000000000, maximum = 1000000000, example = -2)]
    delta: i32,
    #[serde(deserialize_with = "deserialize_trimmed")]
    #[validate(length(min = 1, max = 200, message = "must have 1 to 200 characters"))]
    #[schema(min_length = 1, max_length = 200, example = "Damaged in the warehouse")]
    reason: String,
}

fn deserialize_delta<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<i32, D::Error> {
    let (value, max) = (serde_json::Value::deserialize(input)?, Quantity::MAX.get());
    let delta = value.as_i64().filter(|delta| (1..=max).contains(&delta.unsigned_abs()));
    delta.and_then(|delta| delta.try_into().ok()).ok_or_else(|| {
        let expected = format!("a whole number between -{max} and {max}, other than 0");
        de::Error::custom(format!("must be {expected}, got {value}"))
    })
}

#[derive(Serialize, ToSchema)]
struct AdjustedStock {
    /// The units available for checkout, which excludes those in flash sales.
    available: u64,
}

/// Correct a product's stock
///
/// The adjustment is recorded with its reason, its time and the admin who made it.
#[utoipa::path(
    tag = "products", security(("bearer" = [])), params(PathId<ProductId>, IdempotencyHeader),
    request_body = StockAdjustmentRequest,
    responses(
        (status = 200, description = "The stock after the adjustment.", body = AdjustedStock),
        (status = 403, description = "`forbidden`: admins only."),
        (status = 404, description = "`not_found`"),
        (status = 409, description = "`insufficient_stock`: the stock would fall below 0."),
        (status = 422, description = "`invalid`, or `key_reused`: the key belongs to another request."),
    )
)]
#[post("/products/{id}/stock-adjustments")]
async fn adjust_stock(
    adjustments: Data<StockAdjustmentService>,
    admin: Admin,
    id: PathId<ProductId>,
    key: IdempotencyHeader,
    body: JsonBody<StockAdjustmentRequest>,
) -> Result<HttpResponse> {
    let StockAdjustmentRequest { delta, reason } = body.0;
    let adjustment = NewStockAdjustment { product_id: id.0, delta, reason, admin: admin.0 };
    let outcome = adjustments.apply_adjustment(adjustment, admin.scope_key(key.0)).await?;
    response::from_outcome(StatusCode::OK, outcome.map(|available| AdjustedStock { available }))
}

/// A product's stock adjustments, newest first
#[utoipa::path(
    tag = "products", security(("bearer" = [])),
    params(PathId<ProductId>, Paging<StockAdjustmentId>),
    responses(
        (status = 200, description = "A page.", body = Page<StockAdjustment, StockAdjustmentId>),
        (status = 403, description = "`forbidden`: admins only."),
        (status = 404, description = "`not_found`"),
    )
)]
#[get("/products/{id}/stock-adjustments")]
async fn list_stock_adjustments(
    adjustments: Data<StockAdjustmentService>,
    _: Admin,
    id: PathId<ProductId>,
    paging: Paging<StockAdjustmentId>,
) -> Result<HttpResponse> {
    Ok(response::from_json_bytes(StatusCode::OK, adjustments.load_page(id.0, paging).await?))
}
