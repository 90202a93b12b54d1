//! Redis handles for tests.

use std::time::Duration;

use flashmart_cache::{CircuitState, Redis, RedisOptions};
use flashmart_stack::wait_until;

/// Exceeds every operation's duration, even on a loaded machine.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(30);

/// Connects with a command timeout that scheduling delays cannot reach.
pub async fn connect(url: &str) -> Redis {
    connect_with_options(
        url,
        RedisOptions { command_timeout: LONG_TIMEOUT, ..RedisOptions::default() },
    )
    .await
}

pub async fn connect_with_options(url: &str, options: RedisOptions) -> Redis {
    let redis = Redis::open(url, options).await.expect("a valid URL");
    wait_for_circuit_state(&redis, CircuitState::Closed).await;
    redis
}

pub async fn wait_for_circuit_state(redis: &Redis, state: CircuitState) {
    wait_until(&format!("the breaker is {state:?}"), async || redis.circuit_state() == state).await;
}

pub async fn scan_keys(redis: &Redis, pattern: &str) -> Vec<String> {
    let (mut scan, mut keys) = (redis.scan(pattern), Vec::new());
    while let Some(batch) = scan.next_batch().await.expect("a scan") {
        keys.extend(batch);
    }
    keys.sort();
    keys.dedup();
    keys
}

pub async fn assert_every_key_expires(redis: &Redis) {
    let keys = scan_keys(redis, "*").await;
    assert!(!keys.is_empty());
    for key in keys {
        let ttl: i64 = redis.query(redis::cmd("PTTL").arg(&key)).await.expect("a TTL");
        assert_ne!(ttl, -1, "{key} never expires");
    }
}
