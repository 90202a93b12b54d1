//! The catalogue: lists of products and of categories, and search.

pub mod routes;
mod search;
pub mod service;
