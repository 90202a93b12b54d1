//! Flash sales.

pub mod cache;
pub mod routes;
pub mod service;
