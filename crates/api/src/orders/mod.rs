//! Orders: checkout, reading, payment, cancellation, expiry, refund and export.

pub mod admin_routes;
pub mod cache;
pub mod export;
pub mod routes;
pub mod service;
