//! The rules for editing a sale. The caller holds the sale's row lock, so no order interleaves.

use crate::{Cents, ProductId, Quantity, SaleDetails, SaleId, SaleStatus, SaleTerms, Time};

/// A partial update of a sale: `None` keeps the current value.
#[derive(Debug, Clone, Copy, Default)]
pub struct SaleChange {
    pub price_cents: Option<Cents>,
    /// The new total, including the units that are already in orders.
    pub stock: Option<Quantity>,
    pub starts_at: Option<Time>,
    pub ends_at: Option<Time>,
    pub per_user_limit: Option<Quantity>,
}

/// Why a [`SaleChange`] was rejected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum SaleChangeError {
    #[error("sale {0} has ended, and cannot be changed")]
    Ended(SaleId),
    #[error("starts_at: must be before ends_at {ends_at}, got {starts_at}")]
    StartNotBeforeEnd { starts_at: Time, ends_at: Time },
    #[error("ends_at: must be after starts_at {starts_at}, got {ends_at}")]
    EndNotAfterStart { starts_at: Time, ends_at: Time },
    #[error(
        "ends_at: must be after the current time {now}, got {ends_at}; \
         POST /api/v1/sales/{sale_id}/end ends the sale now"
    )]
    EndInPast { sale_id: SaleId, ends_at: Time, now: Time },
    #[error("stock {stock} is less than the {ordered} units in pending and paid orders")]
    StockBelowOrdered { stock: u64, ordered: u64 },
    #[error("stock {stock} needs {added} more units, but product {product_id} has {available}")]
    StockAboveAvailable { stock: u64, added: u64, product_id: ProductId, available: u64 },
}

impl SaleChangeError {
    /// The field of the change that caused the error, if one did.
    pub fn find_field(&self) -> Option<&'static str> {
        match self {
            Self::Ended(_) => None,
            Self::StartNotBeforeEnd { .. } => Some("starts_at"),
            Self::EndNotAfterStart { .. } | Self::EndInPast { .. } => Some("ends_at"),
            Self::StockBelowOrdered { .. } | Self::StockAboveAvailable { .. } => Some("stock"),
        }
    }
}

impl SaleChange {
    /// Returns the new terms. `available` is the regular stock of the sale's product.
    pub fn apply_to(
        self,
        current: &SaleDetails,
        available: u64,
        now: Time,
    ) -> Result<SaleTerms, SaleChangeError> {
        let (sale_id, previous) = (current.sale.id, &current.sale.terms);
        if current.status == SaleStatus::Ended {
            return Err(SaleChangeError::Ended(sale_id));
        }
        let terms = SaleTerms {
            price_cents: self.price_cents.unwrap_or(previous.price_cents),
            stock: self.stock.unwrap_or(previous.stock),
            starts_at: self.starts_at.unwrap_or(previous.starts_at),
            ends_at: self.ends_at.unwrap_or(previous.ends_at),
            per_user_limit: self.per_user_limit.unwrap_or(previous.per_user_limit),
            ..previous.clone()
        };
        let SaleTerms { product_id, starts_at, ends_at, .. } = terms;
        let stock = terms.stock.get();
        let ordered = previous.stock.get().saturating_sub(current.remaining);
        let added = stock.saturating_sub(previous.stock.get());
        if ends_at <= now {
            Err(SaleChangeError::EndInPast { sale_id, ends_at, now })
        } else if ends_at <= starts_at && self.ends_at.is_none() {
            Err(SaleChangeError::StartNotBeforeEnd { starts_at, ends_at })
        } else if ends_at <= starts_at {
            Err(SaleChangeError::EndNotAfterStart { starts_at, ends_at })
        } else if stock < ordered {
            Err(SaleChangeError::StockBelowOrdered { stock, ordered })
        } else if added > available {
            Err(SaleChangeError::StockAboveAvailable { stock, added, product_id, available })
        } else {
            Ok(terms)
        }
    }
}
