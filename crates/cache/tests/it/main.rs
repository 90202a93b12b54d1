#![allow(clippy::unwrap_used)]

mod batcher;
mod bulkhead;
mod cdc;
mod circuit_breaker;
mod client;
mod connections;
mod lock;
mod ranking;
mod read_through;
mod redis_client;
mod redis_cluster;
mod redis_degradation;
mod single_flight;
mod stock_gate;
