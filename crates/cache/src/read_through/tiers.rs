//! The dependencies that all caches of a process share.

use std::sync::Arc;

use crate::bulkhead::Bulkhead;
use crate::invalidation::InvalidationMode;
use crate::redis::Redis;

/// The Redis client, invalidation mode, bulkhead and key prefix of a set of caches. Cheap to clone.
#[derive(Clone)]
pub struct Tiers {
    redis: Redis,
    invalidation: InvalidationMode,
    bulkhead: Bulkhead,
    key_prefix: Arc<str>,
    is_caching_enabled: bool,
}

impl Tiers {
    /// Every Redis key starts with `key_prefix`. Loads run on the runtime on which `redis` was
    /// opened, so they outlive the caller that started them, and that caller's runtime.
    pub fn new(
        redis: Redis,
        invalidation: InvalidationMode,
        bulkhead: Bulkhead,
        key_prefix: &str,
    ) -> Self {
        Self {
            redis,
            invalidation,
            bulkhead,
            key_prefix: key_prefix.into(),
            is_caching_enabled: true,
        }
    }

    /// Returns a copy that uses `bulkhead`, to isolate expensive loads from the other caches.
    #[must_use]
    pub fn with_bulkhead(&self, bulkhead: Bulkhead) -> Self {
        Self { bulkhead, ..self.clone() }
    }

    /// Returns a copy whose caches store and share nothing: every read is its own query, limited
    /// only by the bulkhead. It is the baseline for measuring what caching gains.
    #[must_use]
    pub fn without_caching(&self) -> Self {
        Self { is_caching_enabled: false, ..self.clone() }
    }

    /// `false` after [`without_caching`](Self::without_caching).
    pub fn is_caching_enabled(&self) -> bool {
        self.is_caching_enabled
    }

    /// The invalidation mode.
    pub fn invalidation(&self) -> &InvalidationMode {
        &self.invalidation
    }

    /// The Redis client.
    pub fn redis(&self) -> &Redis {
        &self.redis
    }

    pub(crate) fn bulkhead(&self) -> &Bulkhead {
        &self.bulkhead
    }

    pub(super) fn key_prefix(&self) -> &str {
        &self.key_prefix
    }
}
