//! Micro-cache: an in-process cache with a TTL of 500 ms and no invalidation.
//!
//! It is for data that changes too often to invalidate, such as a sale's remaining stock or a list
//! page. Each process runs at most two queries per second per key, whatever the read rate. A
//! value's age is measured from the start of its query; above `LEASE_DURATION` it is marked stale.

use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::invalidation::cdc::LEASE_DURATION;
use crate::read_through::{
    BoxError, CacheError, CacheMetrics, CacheStats, Tier, Tiers, wait_until_source_stalls,
};
use crate::single_flight::SingleFlight;

/// Short enough for a stock counter on a page to appear live.
const TTL: Duration = Duration::from_millis(500);
/// Memory per entry in moka's table and queues, excluding the value.
const ENTRY_OVERHEAD_BYTES: usize = 320;

/// An in-process cache with a short TTL. Clones share its entries and work on any runtime.
pub struct MicroCache<K, V>(Arc<MicroCacheState<K, V>>);

struct MicroCacheState<K, V> {
    entries: moka::sync::Cache<K, Arc<TimedValue<V>>>,
    single_flight: SingleFlight<K, Result<Arc<TimedValue<V>>, CacheError>>,
    tiers: Tiers,
    metrics: CacheMetrics,
}

struct TimedValue<V> {
    value: Arc<V>,
    query_started_at: Instant,
}

impl<V> TimedValue<V> {
    fn is_younger_than(&self, max_age: Duration, now: Instant) -> bool {
        now < self.query_started_at + max_age
    }
}

impl<K, V> Clone for MicroCache<K, V> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<K, V> MicroCache<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    /// Creates a cache of at most `max_bytes`, for values that own no heap memory.
    pub fn new(name: &'static str, max_bytes: u64, tiers: &Tiers) -> Self {
        Self::with_weigher(name, max_bytes, |_| size_of::<V>(), tiers)
    }

    /// Creates a cache of at most `max_bytes`. `weigher` returns the size of a value in bytes.
    pub fn with_weigher(
        name: &'static str,
        max_bytes: u64,
        weigher: fn(&V) -> usize,
        tiers: &Tiers,
    ) -> Self {
        let weigh_entry = move |_: &K, entry: &Arc<TimedValue<V>>| {
            u32::try_from(ENTRY_OVERHEAD_BYTES + weigher(&entry.value)).unwrap_or(u32::MAX)
        };
        let builder = moka::sync::Cache::builder().max_capacity(max_bytes).weigher(weigh_entry);
        Self(Arc::new(MicroCacheState {
            entries: builder.build(),
            single_flight: SingleFlight::new(tiers.redis().runtime()),
            tiers: tiers.clone(),
            metrics: CacheMetrics::new(name),
        }))
    }

    /// Returns the value of `key`. On a miss, one caller's `load` runs as a separate task under
    /// the bulkhead. If it fails or stalls, the previous value is returned (stale-if-error).
    pub async fn get<F>(
        &self,
        key: K,
        load: impl FnOnce() -> F,
    ) -> Result<(Arc<V>, Tier), CacheError>
    where
        F: Future<Output = Result<V, BoxError>> + Send + 'static,
    {
        let arrived_at = Instant::now();
        let (entry, tier) = match self.0.entries.get(&key) {
            Some(entry) if entry.is_younger_than(TTL, arrived_at) => (entry, Tier::Local),
            _ if !self.0.tiers.is_caching_enabled() => {
                (Box::pin(self.0.run_query(load())).await?, Tier::Source)
            }
            // Boxed to keep the future small on a hit.
            expired => Box::pin(self.load_or_get_stale(key, load, expired, arrived_at)).await?,
        };
        self.0.metrics.record_read(tier);
        Ok((Arc::clone(&entry.value), tier))
    }

    /// Returns the value of `key` if it is cached and within its TTL. Never loads or waits.
    pub fn get_if_fresh(&self, key: &K) -> Option<Arc<V>> {
        let entry = self.0.get_fresh_entry(key, Instant::now())?;
        self.0.metrics.record_read(Tier::Local);
        Some(Arc::clone(&entry.value))
    }

    /// This cache's statistics in this process.
    pub fn stats(&self) -> CacheStats {
        let entries = &self.0.entries;
        entries.run_pending_tasks();
        self.0.metrics.to_stats(entries.entry_count(), entries.weighted_size(), Vec::new())
    }

    async fn load_or_get_stale<F>(
        &self,
        key: K,
        load: impl FnOnce() -> F,
        expired: Option<Arc<TimedValue<V>>>,
        arrived_at: Instant,
    ) -> Result<(Arc<TimedValue<V>>, Tier), CacheError>
    where
        F: Future<Output = Result<V, BoxError>> + Send + 'static,
    {
        let call = (self.0.single_flight).start_or_join(&key, || {
            Arc::clone(&self.0).load_entry(key.clone(), load(), arrived_at)
        });
        let result = tokio::select! {
            biased;
            result = call.wait() => result.unwrap_or(Err(CacheError::Interrupted)),
            stall_duration = wait_until_source_stalls(&self.0.tiers), if expired.is_some() => {
                Err(CacheError::Timeout(stall_duration))
            }
        };
        let (entry, tier) = match (result, expired) {
            (Ok(entry), _) => (entry, Tier::Source),
            (Err(_), Some(entry)) => (entry, Tier::Local),
            (Err(error), None) => return Err(error),
        };
        if entry.is_younger_than(LEASE_DURATION, arrived_at) {
            return Ok((entry, tier));
        }
        let age = entry.query_started_at.elapsed();
        Ok((entry, Tier::Stale { age }))
    }
}

impl<K, V> MicroCacheState<K, V>
where
    K: Hash + Eq + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    fn get_fresh_entry(&self, key: &K, now: Instant) -> Option<Arc<TimedValue<V>>> {
        self.entries.get(key).filter(|entry| entry.is_younger_than(TTL, now))
    }

    async fn load_entry(
        self: Arc<Self>,
        key: K,
        load: impl Future<Output = Result<V, BoxError>>,
        arrived_at: Instant,
    ) -> Result<Arc<TimedValue<V>>, CacheError> {
        // Re-check: the previous load may have completed after the caller's miss.
        if let Some(entry) = self.get_fresh_entry(&key, arrived_at) {
            return Ok(entry);
        }
        let entry = self.run_query(load).await?;
        self.entries.insert(key, Arc::clone(&entry));
        Ok(entry)
    }

    async fn run_query(
        &self,
        load: impl Future<Output = Result<V, BoxError>>,
    ) -> Result<Arc<TimedValue<V>>, CacheError> {
        let query = async {
            self.metrics.queries.increment(1);
            self.metrics.loads.increment(1);
            let query_started_at = Instant::now();
            let value = load.await.map_err(|error| CacheError::Source(error.into()))?;
            Ok(Arc::new(TimedValue { value: Arc::new(value), query_started_at }))
        };
        let result: Result<_, CacheError> = self.tiers.bulkhead().run(query).await;
        result.inspect_err(|_| self.metrics.failed_queries.increment(1))
    }
}
