#![doc = include_str!("../README.md")]

pub mod batcher;
pub mod bloom_filter;
pub mod bulkhead;
pub mod circuit_breaker;
mod client;
pub mod invalidation;
mod key_hash;
pub mod lock;
pub mod micro_cache;
pub mod ranking;
pub mod read_through;
pub mod redis;
pub mod single_flight;
pub mod stock_gate;

pub use self::circuit_breaker::{CircuitBreaker, CircuitBreakerConfig, CircuitState};
pub use self::client::{Client, ClientBuilder, FnSource};
pub use self::redis::{Redis, RedisError, RedisOptions, Script};
