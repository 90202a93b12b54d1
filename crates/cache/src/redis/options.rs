//! The client's configuration, apart from the URL.

use std::time::Duration;

use crate::circuit_breaker::CircuitBreakerConfig;

/// The options of [`Redis::open`](super::Redis::open).
#[derive(Debug, Clone)]
pub struct RedisOptions {
    /// The `name` label of this client's metrics and log lines.
    pub name: &'static str,
    /// The timeout of one call. Above the default of 100 ms, querying the database is faster.
    pub command_timeout: Duration,
    /// The thresholds of the circuit breaker. On a Cluster they apply to each shard separately.
    pub circuit_breaker: CircuitBreakerConfig,
    /// The certificate authority for TLS, in PEM. It replaces the system's trust store.
    pub ca_pem: Option<Vec<u8>>,
    /// The application's key prefix. Health checks use a key and a channel that start with
    /// `{probe_prefix}:probe`, so an ACL user needs access to nothing outside the prefix.
    pub probe_prefix: String,
}

impl Default for RedisOptions {
    fn default() -> Self {
        Self {
            name: "redis",
            command_timeout: Duration::from_millis(100),
            circuit_breaker: CircuitBreakerConfig::default(),
            ca_pem: None,
            probe_prefix: "flashmart".to_owned(),
        }
    }
}
