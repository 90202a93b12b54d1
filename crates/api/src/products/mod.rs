//! Products and their regular stock.

pub mod best_sellers;
pub mod cache;
pub mod routes;
pub mod rules;
pub mod service;
pub mod stock_adjustments;
pub mod warm_up;
