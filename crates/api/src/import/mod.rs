//! Imports products from a CSV file: all rows or none.
//!
//! The route and `flashmart import-products` share [`parser::parse_products`], which validates the
//! whole file before one transaction inserts it.

mod header;
mod numbers;
pub mod parser;
mod records;
pub mod routes;
pub mod row_error;
pub mod service;
