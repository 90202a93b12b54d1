//! Domain types and business rules. No I/O and no async.
//!
//! Start with [`StockAllocator::allocate`], which decides which requests get stock.

mod ids;
mod money;
mod order;
mod order_request;
mod payment;
mod product;
mod sale;
mod sale_change;
mod stock_adjustment;
mod stock_allocation;
mod stock_deltas;
mod user;
mod username;

pub use ids::{OrderId, ProductId, SaleId, StockAdjustmentId, StockRowId, UserId};
pub use money::{Cents, Quantity};
pub use order::{Order, OrderLine, OrderState, OrderStatus, StatusTransition};
pub use order_request::{Cart, CartLine, IdempotencyKey, OrderKind, OrderRequest};
pub use payment::{Payment, PaymentId, PaymentNotification, PaymentStatus, RefundReason};
pub use product::{BestSeller, NewProduct, Product, ProductChange};
pub use sale::{Sale, SaleDetails, SaleState, SaleStatus, SaleTerms, Strategy};
pub use sale_change::{SaleChange, SaleChangeError};
pub use stock_adjustment::{NewStockAdjustment, StockAdjustment};
pub use stock_allocation::{
    OrderRules, Outcome, ProductStock, RejectionReason, SaleStock, StockAllocator,
};
pub use stock_deltas::StockDeltas;
pub use user::{Account, Role, TokenNonce, User, UserChange};
pub use username::Username;

/// A UTC timestamp. MySQL stores it with millisecond precision.
pub type Time = chrono::DateTime<chrono::Utc>;

/// A value that violates its type's constraints. The message is suitable for API clients.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ValidationError(String);
