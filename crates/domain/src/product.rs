//! Products. Stock is stored separately, because it changes too often to be cached with them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Cents, ProductId};

/// A product as the catalogue shows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Product {
    pub id: ProductId,
    #[schema(example = "Mechanical keyboard")]
    pub name: String,
    #[schema(example = "Hot-swappable switches, 75% layout.")]
    pub description: String,
    pub price_cents: Cents,
    #[schema(required, example = "Electronics")]
    pub category: Option<String>,
    /// An http or https URL, or a path on this server.
    #[schema(required, example = "/images/samples/keyboard.svg")]
    pub image_url: Option<String>,
}

/// A product to insert, with its initial stock.
#[derive(Debug, Clone, Serialize)]
pub struct NewProduct {
    pub name: String,
    pub description: String,
    pub price_cents: Cents,
    pub stock: u64,
    pub category: Option<String>,
    pub image_url: Option<String>,
}

/// A partial update of a product: `None` keeps the current value, and `Some(None)` clears it.
#[derive(Debug, Clone, Default)]
pub struct ProductChange {
    pub name: Option<String>,
    pub description: Option<String>,
    pub price_cents: Option<Cents>,
    pub category: Option<Option<String>>,
    pub image_url: Option<Option<String>>,
}

impl ProductChange {
    /// Returns `product` with this change applied.
    pub fn apply_to(self, product: Product) -> Product {
        Product {
            id: product.id,
            name: self.name.unwrap_or(product.name),
            description: self.description.unwrap_or(product.description),
            price_cents: self.price_cents.unwrap_or(product.price_cents),
            category: self.category.unwrap_or(product.category),
            image_url: self.image_url.unwrap_or(product.image_url),
        }
    }
}

/// A product and its units in pending and paid orders.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
pub struct BestSeller {
    pub product_id: ProductId,
    pub sold: u64,
}
