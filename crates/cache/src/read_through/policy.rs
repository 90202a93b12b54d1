//! Cache policy: what one cache stores, in which tiers, and for how long.
//!
//! Two mitigations consist only of a choice of TTL. *Null caching* (negative caching) stores a
//! key's absence briefly, against cache penetration. *TTL jitter* spreads the expiry of keys that
//! were filled together, against cache avalanche.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The settings of one cache. The default enables every mitigation except the Bloom filter.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Policy {
    /// The capacity of L1 in bytes. 0 disables L1.
    pub local_bytes: u64,
    /// Whether L2 (Redis) is used.
    pub redis: bool,
    /// The time after which a value is reloaded.
    pub ttl: Duration,
    /// Each TTL is extended by a random fraction of itself, from 0 to `jitter`.
    pub jitter: f64,
    /// The TTL of a nonexistent key. Zero disables null caching.
    pub null_ttl: Duration,
    /// Whether to consult the change feed's Bloom filter. It requires CDC, and has no effect until
    /// the application has rebuilt the filter.
    pub bloom: bool,
    /// How an expired value is reloaded.
    pub rebuild: RebuildStrategy,
    /// The lease of the rebuild lock: the maximum time that a crashed loader blocks other
    /// processes. A load that takes longer is duplicated by another process.
    pub rebuild_lease: Duration,
    /// How long after its TTL a value may be served during a background refresh.
    pub grace_period: Duration,
    /// Larger JSON values are returned but not cached: a big key blocks Redis's single thread.
    pub max_value_bytes: usize,
    /// Whether concurrent loads of different keys are batched into one query.
    pub batch_loads: bool,
}

/// How an expired value is reloaded. An invalidated value is a miss under every strategy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum RebuildStrategy {
    /// One reader across all processes loads the value, and the others wait.
    Mutex,
    /// Readers get the expired value while one background task loads it (stale-while-revalidate).
    LogicalExpiry,
    /// Hot keys are served after expiry, and [`Cache::refresh_hot`](super::Cache::refresh_hot)
    /// reloads them. Other keys behave as under `Mutex`.
    Scheduled,
    /// Every reader runs its own query. Experiments use this to reproduce cache breakdown.
    Unprotected,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            local_bytes: 64 << 20,
            redis: true,
            ttl: Duration::from_mins(30),
            jitter: 0.2,
            null_ttl: Duration::from_secs(60),
            bloom: false,
            rebuild: RebuildStrategy::Mutex,
            rebuild_lease: Duration::from_secs(2),
            grace_period: Duration::from_mins(30),
            max_value_bytes: 128 << 10,
            batch_loads: true,
        }
    }
}

impl Policy {
    /// No tier and no mitigation: every read is a query.
    pub(super) fn pass_through() -> Self {
        Self {
            local_bytes: 0,
            redis: false,
            rebuild: RebuildStrategy::Unprotected,
            ..Self::default()
        }
    }

    /// Returns the jittered TTL of a loaded value, or zero if it must not be cached.
    /// `value_bytes` is `None` for a nonexistent key.
    pub(super) fn choose_ttl(&self, value_bytes: Option<usize>) -> Duration {
        let ttl = match value_bytes {
            None => self.null_ttl,
            Some(value_bytes) if value_bytes > self.max_value_bytes => Duration::ZERO,
            Some(_) => self.ttl,
        };
        ttl.mul_f64(1.0 + self.jitter.max(0.0) * rand::random::<f64>())
    }

    /// Nonexistent keys have no grace period, because their number is unbounded.
    pub(super) fn get_grace_period(&self, exists: bool) -> Duration {
        match self.rebuild {
            RebuildStrategy::LogicalExpiry | RebuildStrategy::Scheduled if exists => {
                self.grace_period
            }
            _ => Duration::ZERO,
        }
    }
}
