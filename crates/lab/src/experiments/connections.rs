//! Redis connections for experiments: long command timeouts and no circuit breaker, so that CPU
//! contention is not mistaken for a Redis outage.

use std::time::Duration;

use anyhow::Result;
use flashmart_cache::{CircuitBreakerConfig, Redis, RedisOptions, lock::Locks};

pub const LOCK_KEY_PREFIX: &str = "lab";
/// Short enough that an attempt on a dead server fails within an experiment.
const LOCK_COMMAND_TIMEOUT: Duration = Duration::from_secs(5);

/// Opens a dedicated connection.
pub async fn connect_redis(url: &str, command_timeout: Duration) -> Result<Redis> {
    let options = RedisOptions {
        command_timeout,
        circuit_breaker: CircuitBreakerConfig { enabled: false, ..CircuitBreakerConfig::default() },
        ..RedisOptions::default()
    };
    Ok(Redis::open(url, options).await?)
}

pub async fn connect_lock_redis(url: &str) -> Result<Redis> {
    connect_redis(url, LOCK_COMMAND_TIMEOUT).await
}

/// A lock client that shares no in-process state with others, and so simulates a separate process.
pub async fn connect_locks(url: &str) -> Result<Locks> {
    Ok(Locks::new(connect_lock_redis(url).await?, LOCK_KEY_PREFIX))
}
