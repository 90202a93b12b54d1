//! Operating the shop: the audit, read-only mode, cache administration, health and metrics.

pub mod cache;
pub mod cache_routes;
pub mod health;
pub mod routes;
pub mod service;
