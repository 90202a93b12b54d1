//! Orders and their state machine.
//!
//! ```text
//! pending ──► paid ──► refunded   stock is restored
//!    ├──────► cancelled           stock is restored
//!    └──────► expired             stock is restored
//! ```

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Cents, OrderId, ProductId, Quantity, SaleId, Time, UserId};

/// An order. Only its `status` and `paid_at` ever change.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Order {
    pub id: OrderId,
    pub user_id: UserId,
    pub status: OrderStatus,
    /// The flash sale that it was bought in, if any. Such an order has exactly one line.
    pub sale_id: Option<SaleId>,
    pub items: Vec<OrderLine>,
    pub total_cents: Cents,
    /// When the request arrived. It is the timestamp in `id`.
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    /// `null` if it was never paid, or was paid under version 0.1.0.
    #[schema(value_type = Option<String>, format = DateTime, required = true)]
    pub paid_at: Option<Time>,
    /// The payment deadline.
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Time,
}

/// The part of an order that decides transitions and payments. It is read under the row lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct OrderState {
    pub status: OrderStatus,
    pub total_cents: Cents,
    pub expires_at: Time,
    pub paid_at: Option<Time>,
}

/// A quantity of one product, with the unit price at the time of the order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct OrderLine {
    pub product_id: ProductId,
    pub quantity: Quantity,
    pub price_cents: Cents,
}

/// The state of an order. `cancelled`, `expired` and `refunded` are final.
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
    strum::Display,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OrderStatus {
    Pending,
    Paid,
    Cancelled,
    Expired,
    Refunded,
}

impl OrderStatus {
    /// The name in JSON and in MySQL.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A change of an order's status.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StatusTransition {
    /// Allowed before `expires_at`.
    Pay,
    /// Allowed at any time.
    Cancel,
    /// Allowed from `expires_at` on.
    Expire,
    /// Allowed at any time after the payment.
    Refund,
}

impl StatusTransition {
    /// The only status that this transition starts from.
    pub fn source_status(self) -> OrderStatus {
        match self {
            Self::Pay | Self::Cancel | Self::Expire => OrderStatus::Pending,
            Self::Refund => OrderStatus::Paid,
        }
    }

    /// The status that this transition leads to.
    pub fn target_status(self) -> OrderStatus {
        match self {
            Self::Pay => OrderStatus::Paid,
            Self::Cancel => OrderStatus::Cancelled,
            Self::Expire => OrderStatus::Expired,
            Self::Refund => OrderStatus::Refunded,
        }
    }

    /// Whether the order's units return to stock.
    pub fn restores_stock(self) -> bool {
        self != Self::Pay
    }

    /// Whether `order` may make this transition at `now`.
    pub fn is_allowed(self, order: &Order, now: Time) -> bool {
        order.status == self.source_status()
            && match self {
                Self::Pay => now < order.expires_at,
                Self::Cancel | Self::Refund => true,
                Self::Expire => now >= order.expires_at,
            }
    }
}
