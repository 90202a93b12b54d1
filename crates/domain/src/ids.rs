//! Typed ids: passing a `SaleId` where a `ProductId` is expected does not compile.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::Time;

macro_rules! define_id {
    ($(#[$meta:meta])* $name:ident($inner:ty)) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, ToSchema)]
        $(#[$meta])*
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl FromStr for $name {
            type Err = <$inner as FromStr>::Err;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }
    };
}

define_id! {
    /// The id of a product.
    #[schema(example = 1)]
    ProductId(u64)
}

define_id! {
    /// The id of a flash sale.
    #[schema(example = 1)]
    SaleId(u64)
}

define_id! {
    /// The id of a stock adjustment.
    #[schema(example = 1)]
    StockAdjustmentId(u64)
}

define_id! {
    /// The id of a user.
    #[schema(example = 1)]
    UserId(u64)
}

define_id! {
    /// The id of an order: a UUIDv7, so it sorts by time, needs no worker number, and is not
    /// rounded by JavaScript.
    OrderId(Uuid)
}

impl OrderId {
    /// Generates an id that is greater than every id that this process generated before.
    pub fn generate() -> Self {
        Self(Uuid::now_v7())
    }

    /// When the id was generated. The first 48 bits of a UUIDv7 are Unix time in milliseconds.
    pub fn to_creation_time(self) -> Time {
        Time::from_timestamp_millis((self.0.as_u128() >> 80) as i64).unwrap_or_default()
    }
}

/// Identifies a row that holds stock. Transactions lock rows in this type's `Ord` order, which
/// prevents deadlocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StockRowId {
    /// A flash sale's row in `sale_stock`.
    Sale(SaleId),
    /// A product's row in `product_stock`.
    Product(ProductId),
}

impl fmt::Display for StockRowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sale(id) => write!(f, "sale:{id}"),
            Self::Product(id) => write!(f, "product:{id}"),
        }
    }
}
