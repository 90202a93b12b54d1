//! Manual corrections of a product's regular stock, such as after a stocktake or for damaged goods.

use serde::Serialize;
use utoipa::ToSchema;

use crate::{ProductId, StockAdjustmentId, Time, UserId};

/// An adjustment to apply.
#[derive(Debug, Clone, Serialize)]
pub struct NewStockAdjustment {
    pub product_id: ProductId,
    pub delta: i32,
    pub reason: String,
    pub admin: UserId,
}

/// An adjustment that was applied to a product's stock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
pub struct StockAdjustment {
    pub id: StockAdjustmentId,
    pub product_id: ProductId,
    /// The units added (positive) or removed (negative).
    #[schema(example = -2)]
    pub delta: i32,
    #[schema(example = "Damaged in the warehouse")]
    pub reason: String,
    /// The admin who made it.
    pub user_id: UserId,
    /// `null` if that user was deleted.
    #[schema(required, example = "admin")]
    pub username: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
}
