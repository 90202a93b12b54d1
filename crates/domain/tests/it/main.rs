//! Property tests of the stock allocation, and boundary tests of the validated types.

#![allow(clippy::unwrap_used)]

mod stock_allocation;
mod values;
