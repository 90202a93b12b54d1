//! Cache statistics, exposed as [`CacheStats`] and as the Prometheus metrics `flashmart_cache_*`.

use std::sync::atomic::{AtomicU64, Ordering};

use metrics::{Counter, counter, gauge};
use serde::Serialize;

use super::entry::Tier;
use super::hot_keys::HotKey;

/// The statistics of one cache in one process, since the cache was created.
#[derive(Debug, Clone, Serialize)]
pub struct CacheStats {
    /// The cache's name.
    pub entity: &'static str,
    /// The number of reads, by tier.
    pub hits: HitCounts,
    /// The number of keys loaded from the source.
    pub loads: u64,
    /// The number of queries that those loads were batched into.
    pub queries: u64,
    /// The number of records in L1, including expired and invalidated ones.
    pub entries: u64,
    /// The approximate memory usage of L1.
    pub bytes: u64,
    /// The hot keys, in descending order of reads.
    pub hot_keys: Vec<HotKey>,
}

/// The number of reads that each [`Tier`] served.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct HitCounts {
    /// L1 hits.
    pub local: u64,
    /// L2 hits.
    pub redis: u64,
    /// Misses served by a load.
    pub source: u64,
    /// Keys excluded by the Bloom filter.
    pub bloom: u64,
    /// Stale-if-error responses.
    pub stale: u64,
}

impl HitCounts {
    /// The number of successful reads.
    pub fn total(&self) -> u64 {
        self.local + self.redis + self.source + self.bloom + self.stale
    }
}

/// Metric handles, registered once because a lookup by name costs more than an L1 hit.
pub(crate) struct CacheMetrics {
    entity: &'static str,
    local_reads: ReadableCounter,
    redis_reads: ReadableCounter,
    source_reads: ReadableCounter,
    bloom_reads: ReadableCounter,
    stale_reads: ReadableCounter,
    pub loads: ReadableCounter,
    pub queries: ReadableCounter,
    pub failed_queries: Counter,
    pub lock_waits: Counter,
    pub served_expired: Counter,
    pub refreshed: Counter,
    pub warmed: Counter,
}

impl CacheMetrics {
    pub fn new(entity: &'static str) -> Self {
        let register = |name: &'static str| counter!(name, "entity" => entity);
        let register_reads = |tier: &'static str| {
            counter!("flashmart_cache_reads_total", "entity" => entity, "tier" => tier).into()
        };
        // Only cache-aside increments this counter, but it is exported in every mode.
        register("flashmart_cache_deletes_total").increment(0);
        Self {
            entity,
            local_reads: register_reads("local"),
            redis_reads: register_reads("redis"),
            source_reads: register_reads("source"),
            bloom_reads: register_reads("bloom"),
            stale_reads: register_reads("stale"),
            loads: register("flashmart_cache_loads_total").into(),
            queries: register("flashmart_cache_queries_total").into(),
            failed_queries: register("flashmart_cache_failed_queries_total"),
            lock_waits: register("flashmart_cache_lock_waits_total"),
            served_expired: register("flashmart_cache_served_expired_total"),
            refreshed: register("flashmart_cache_refreshed_total"),
            warmed: register("flashmart_cache_warmed_total"),
        }
    }

    pub fn record_read(&self, tier: Tier) {
        let counter = match tier {
            Tier::Local => &self.local_reads,
            Tier::Redis => &self.redis_reads,
            Tier::Source => &self.source_reads,
            Tier::Bloom => &self.bloom_reads,
            Tier::Stale { .. } => &self.stale_reads,
        };
        counter.increment(1);
    }

    pub fn set_gauges(&self, entry_count: u64, size_bytes: u64, hot_key_count: usize) {
        gauge!("flashmart_cache_entries", "entity" => self.entity).set(entry_count as f64);
        gauge!("flashmart_cache_bytes", "entity" => self.entity).set(size_bytes as f64);
        gauge!("flashmart_cache_hot_keys", "entity" => self.entity).set(hot_key_count as f64);
    }

    pub fn to_stats(&self, entry_count: u64, size_bytes: u64, hot_keys: Vec<HotKey>) -> CacheStats {
        CacheStats {
            entity: self.entity,
            hits: HitCounts {
                local: self.local_reads.get(),
                redis: self.redis_reads.get(),
                source: self.source_reads.get(),
                bloom: self.bloom_reads.get(),
                stale: self.stale_reads.get(),
            },
            loads: self.loads.get(),
            queries: self.queries.get(),
            entries: entry_count,
            bytes: size_bytes,
            hot_keys,
        }
    }
}

/// A Prometheus counter whose value can be read back.
pub(crate) struct ReadableCounter {
    value: AtomicU64,
    exported: Counter,
}

impl From<Counter> for ReadableCounter {
    fn from(exported: Counter) -> Self {
        Self { value: AtomicU64::new(0), exported }
    }
}

impl ReadableCounter {
    pub fn increment(&self, amount: u64) {
        self.value.fetch_add(amount, Ordering::Relaxed);
        self.exported.increment(amount);
    }

    fn get(&self) -> u64 {
        self.value.load(Ordering::Relaxed)
    }
}
