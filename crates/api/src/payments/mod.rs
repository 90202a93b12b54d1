//! Payment callbacks: a provider's signed webhook marks orders as paid.

pub mod routes;
pub mod service;
pub mod signature;
