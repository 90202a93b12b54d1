//! The data access layer, and the only crate that talks to MySQL.
//!
//! There is one connection [`Pool`], and one repository type per entity, with bound parameters.
//! Start with [`order_batch`], the transaction behind every order.

pub mod audit;
pub mod binlog;
pub mod catalogue;
pub mod clock;
mod database_url;
mod error;
mod idempotency;
pub mod migrations;
pub mod order;
pub mod order_batch;
pub mod order_search;
pub mod payment;
mod pool;
pub mod product;
pub mod restore_marker;
mod rows;
pub mod sale;
mod session;
pub mod stock_adjustment;
pub mod switches;
mod transaction;
pub mod user;
mod versioned;

pub use error::{Error, Result};
pub use idempotency::AdminKey;
pub use pool::Pool;
pub use rows::{BadRow, Page};
pub use versioned::Versioned;
