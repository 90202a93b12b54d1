//! Flash sales: part of a product's stock, offered at a special price within a time window.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Cents, ProductId, Quantity, SaleId, Time, ValidationError};

/// A flash sale. Its remaining stock is stored separately, like a product's.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Sale {
    pub id: SaleId,
    #[serde(flatten)]
    pub terms: SaleTerms,
}

/// The parameters of a sale, as set by an admin.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SaleTerms {
    pub product_id: ProductId,
    pub price_cents: Cents,
    /// The total number of units, including those in orders.
    pub stock: Quantity,
    #[schema(value_type = String, format = DateTime)]
    pub starts_at: Time,
    #[schema(value_type = String, format = DateTime)]
    pub ends_at: Time,
    /// The maximum number of units that one buyer may have in pending and paid orders.
    pub per_user_limit: Quantity,
    pub strategy: Strategy,
}

/// The phase of a sale. A `sold_out` sale is `open` again when units return or are added.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum SaleStatus {
    Scheduled,
    Open,
    SoldOut,
    Ended,
}

/// What determines a sale's status, apart from its terms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SaleState {
    /// The database's time.
    pub now: Time,
    pub remaining: u64,
    /// Whether the unsold units have returned to the product.
    pub is_settled: bool,
    /// False if the product was deleted, which ends the sale.
    pub has_product: bool,
}

/// A sale with its status, its remaining stock and its product's name.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct SaleDetails {
    #[serde(flatten)]
    pub sale: Sale,
    /// `null` if the product was deleted.
    #[schema(required, example = "Mechanical keyboard")]
    pub product_name: Option<String>,
    pub status: SaleStatus,
    /// Up to a second old. 0 once the sale has ended and its unsold stock has been returned.
    pub remaining: u64,
}

impl SaleDetails {
    /// Derives the status. A missing `product_name` means that the product was deleted.
    pub fn new(sale: Sale, state: SaleState, product_name: Option<String>) -> Self {
        let SaleState { now, remaining, is_settled, has_product } = state;
        let product_name = product_name.filter(|_| has_product);
        let status = if is_settled || product_name.is_none() || now >= sale.terms.ends_at {
            SaleStatus::Ended
        } else if now < sale.terms.starts_at {
            SaleStatus::Scheduled
        } else if remaining == 0 {
            SaleStatus::SoldOut
        } else {
            SaleStatus::Open
        };
        Self { sale, product_name, status, remaining }
    }
}

/// The concurrency control in front of the order transaction. All four are exact and durable.
#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::Display,
)]
#[serde(rename_all = "snake_case", try_from = "String")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Strategy {
    /// Group commit: requests that arrive during one commit share the next transaction.
    #[default]
    Batch,
    /// A Redis distributed lock with a fencing token.
    Lock,
    /// Atomic stock pre-deduction in Redis with a Lua script, then `batch`.
    Lua,
    /// Only MySQL's pessimistic row lock: one transaction per order.
    Sql,
}

impl Strategy {
    /// Every strategy.
    pub const ALL: [Self; 4] = [Self::Batch, Self::Lock, Self::Lua, Self::Sql];

    /// The name in JSON and in MySQL.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl TryFrom<String> for Strategy {
    type Error = ValidationError;

    fn try_from(name: String) -> Result<Self, ValidationError> {
        name.trim()
            .parse()
            .map_err(|_| ValidationError(format!("must be batch, lock, lua or sql, got {name:?}")))
    }
}
