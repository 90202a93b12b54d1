//! The read-through algorithm, from top to bottom.
//!
//! 1. L1, the in-process cache.
//! 2. Bloom filter: rejects nonexistent keys (cache penetration).
//! 3. L2, Redis.
//! 4. Single flight: one load per key in this process (cache breakdown).
//! 5. Rebuild lock: one load per key across all processes.
//! 6. Load from the source, then fill L2 and L1.
//! 7. Stale-if-error: if the load fails or the source stalls, return the last cached value.
//!
//! A hit in L1 or L2 must satisfy the read's `FreshnessRequirement` and be within its TTL. Logical
//! expiry and scheduled refresh relax the TTL, but never the requirement.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio_util::task::AbortOnDropHandle;

use super::entry::{CacheResult, Tier};
use super::error::CacheError;
use super::freshness::{ChangeToken, ChangeTracker, FreshnessRequirement};
use super::hot_keys::{HotKey, HotKeyDetector};
use super::l1::L1Cache;
use super::l2::L2Cache;
use super::loader::Loader;
use super::policy::{Policy, RebuildStrategy};
use super::rebuild_lock::{HeldRebuildLock, LockOutcome, RebuildLock};
use super::record::Record;
use super::source::Source;
use super::stall_detection::wait_until_source_stalls;
use super::stats::{CacheMetrics, CacheStats};
use super::tiers::Tiers;
use super::warm_up::WarmUp;
use crate::invalidation::eviction_channel::{Eviction, EvictionChannel};
use crate::single_flight::{SharedCall, SingleFlight};

/// Interval for updating gauges and decaying hot-key counts. Prometheus scrapes no more often.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(5);

/// A read-through cache of one entity. Clones share its state and work on any runtime.
pub struct Cache<S: Source> {
    state: Arc<CacheState<S>>,
    _background_task: Arc<AbortOnDropHandle<()>>,
}

/// The components of a cache, shared with its load tasks and its background task.
struct CacheState<S: Source> {
    policy: Policy,
    tiers: Tiers,
    change_tracker: ChangeTracker,
    l1: L1Cache<S::Key, S::Value>,
    l2: Arc<L2Cache<S>>,
    single_flight: SingleFlight<S::Key, LoadResult<S::Value>>,
    rebuild_lock: RebuildLock<S>,
    loader: Loader<S>,
    hot_keys: HotKeyDetector<S::Key>,
    eviction_channel: EvictionChannel,
    metrics: Arc<CacheMetrics>,
}

#[derive(Clone, Copy, Default)]
struct LoadOptions {
    /// A cached record makes the load unnecessary only if more than this remains of its TTL.
    min_remaining_ttl: Duration,
    /// Set after a Redis failure, so that one read does not wait for two Redis timeouts.
    skip_l2: bool,
}

/// The record, and the tier in which the load found it.
type LoadResult<V> = Result<(Record<V>, Tier), CacheError>;

impl<S: Source> Cache<S> {
    /// Reads `key`. An L1 hit performs no I/O and no allocation. Cancel-safe.
    ///
    /// It fails if the load fails and no tier has a stale value, or if the key's row is invalid.
    pub async fn get(&self, key: &S::Key) -> Result<CacheResult<S::Value>, CacheError> {
        let state = &self.state;
        let requirement = state.change_tracker.get_requirement(key);
        state.hot_keys.sample_read(key);

        let result = match state.l1.get(key) {
            // 1. L1.
            Some(record) if state.is_servable(key, &record, &requirement) => {
                record.into_result(Tier::Local)
            }
            // 2. Bloom filter.
            _ if state.change_tracker.is_definitely_absent(key, &requirement) => {
                CacheResult { tier: Tier::Bloom, entry: None }
            }
            // Boxed to keep the future small on an L1 hit.
            _ => Box::pin(state.get_from_redis_or_source(key, requirement)).await?,
        };
        state.metrics.record_read(result.tier);
        Ok(result)
    }
}

impl<S: Source> CacheState<S> {
    async fn get_from_redis_or_source(
        self: &Arc<Self>,
        key: &S::Key,
        requirement: FreshnessRequirement,
    ) -> Result<CacheResult<S::Value>, CacheError> {
        // 3. L2.
        let mut options = LoadOptions::default();
        if self.should_use_l2(&requirement, options) {
            match self.l2.get(requirement.database_id, key).await {
                Ok(Some(record)) if self.is_servable(key, &record, &requirement) => {
                    self.l1.insert(key, &record);
                    return Ok(record.into_result(Tier::Redis));
                }
                Ok(_) => {}
                Err(_) => options.skip_l2 = true,
            }
        }

        // 4 to 6, or else 7. Without a stale value, the read waits for the load to finish.
        let load_or_get_stale = async {
            let stale_on_stall = async {
                wait_until_source_stalls(&self.tiers).await;
                self.get_stale(key, options).await
            };
            tokio::select! {
                biased;
                result = self.load_with_single_flight(key, requirement, options) => match result {
                    Ok((record, tier)) => Ok(record.into_result(tier)),
                    // The source is available, and has reported that the cached row was replaced.
                    Err(error @ CacheError::InvalidRow(_)) => Err(error),
                    Err(error) => self.get_stale(key, options).await.ok_or(error),
                },
                Some(stale) = stale_on_stall => Ok(stale),
            }
        };
        // Boxed to keep the future small on an L2 hit.
        Box::pin(load_or_get_stale).await
    }

    /// 4. Single flight.
    async fn load_with_single_flight(
        self: &Arc<Self>,
        key: &S::Key,
        requirement: FreshnessRequirement,
        options: LoadOptions,
    ) -> LoadResult<S::Value> {
        if self.policy.rebuild == RebuildStrategy::Unprotected {
            return self.load_and_fill(key, self.should_use_l2(&requirement, options), None).await;
        }
        // A load already in flight may be too old for this read:
        //   reader 1  starts a load, SELECT price = 100
        //   writer    COMMIT price = 120, acknowledged to the client
        //   reader 2  joins the load, and would return 100
        // The next load starts after reader 2 arrived, so there are at most two iterations.
        loop {
            let call = self.start_or_join_load(key, options);
            let started_after_arrival = call.started_at() > requirement.arrived_at;
            let (record, tier) = call.wait().await??;
            if started_after_arrival || requirement.is_satisfied_by(&record) {
                return Ok((record, tier));
            }
        }
    }

    fn start_or_join_load(
        self: &Arc<Self>,
        key: &S::Key,
        options: LoadOptions,
    ) -> SharedCall<LoadResult<S::Value>> {
        self.single_flight.start_or_join(key, || {
            let (state, key) = (Arc::clone(self), key.clone());
            async move { state.load_under_rebuild_lock(&key, options).await }
        })
    }

    /// 5. Rebuild lock, with double-checked locking: L1 and L2 are checked again before the load.
    async fn load_under_rebuild_lock(
        &self,
        key: &S::Key,
        options: LoadOptions,
    ) -> LoadResult<S::Value> {
        let requirement = self.change_tracker.get_requirement(key);
        let is_usable = |record: &Record<S::Value>| {
            requirement.is_satisfied_by(record)
                && record.age_at(Instant::now()) + options.min_remaining_ttl < record.ttl
        };
        if let Some(record) = self.l1.get(key).filter(is_usable) {
            return Ok((record, Tier::Local));
        }
        if !self.should_use_l2(&requirement, options) {
            return self.load_and_fill(key, false, None).await;
        }
        match self.rebuild_lock.acquire(requirement.database_id, key, is_usable).await {
            Ok(LockOutcome::AlreadyFilled(record)) => {
                self.l1.insert(key, &record);
                Ok((record, Tier::Redis))
            }
            Ok(LockOutcome::Acquired(lock)) => self.load_and_fill(key, true, Some(lock)).await,
            Ok(LockOutcome::TimedOut) => self.load_and_fill(key, true, None).await,
            Err(_) => self.load_and_fill(key, false, None).await,
        }
    }

    /// 6. Load (batched, under the bulkhead), fill L2, release the rebuild lock, fill L1.
    async fn load_and_fill(
        &self,
        key: &S::Key,
        fill_l2: bool,
        lock: Option<HeldRebuildLock>,
    ) -> LoadResult<S::Value> {
        let result = self.loader.load_one(key).await;
        let cacheable = result.as_ref().ok().filter(|record| fill_l2 && record.is_cacheable());
        // Redis errors are ignored: a lost fill causes one more miss, and the lock has a lease.
        match (cacheable, lock) {
            (Some(record), Some(lock)) => {
                _ = self.rebuild_lock.fill_and_release(lock, key, record).await;
            }
            (Some(record), None) => _ = self.l2.fill(key, record, None).await,
            (None, Some(lock)) => _ = self.rebuild_lock.release(lock).await,
            (None, None) => {}
        }
        let record = result?;
        self.l1.insert(key, &record);
        Ok((record, Tier::Source))
    }

    /// 7. Stale-if-error: a record of any age and version, but only from the current database.
    async fn get_stale(&self, key: &S::Key, options: LoadOptions) -> Option<CacheResult<S::Value>> {
        let database_id = self.tiers.invalidation().database_id();
        let record = match self.l1.get(key) {
            Some(record) if record.origin.database_id == database_id => record,
            _ if !self.policy.redis || options.skip_l2 => return None,
            _ => {
                let record = self.l2.get(database_id, key).await.ok()??;
                self.l1.insert(key, &record);
                record
            }
        };
        let age = record.age_at(Instant::now());
        Some(record.into_result(Tier::Stale { age }))
    }

    /// Whether `record` is a hit. Under logical expiry, this also starts the background refresh.
    fn is_servable(
        self: &Arc<Self>,
        key: &S::Key,
        record: &Record<S::Value>,
        requirement: &FreshnessRequirement,
    ) -> bool {
        if !requirement.is_satisfied_by(record) {
            return false;
        }
        let Some(time_past_ttl) = record.age_at(requirement.arrived_at).checked_sub(record.ttl)
        else {
            return true;
        };
        if time_past_ttl >= self.policy.get_grace_period(record.entry.is_some()) {
            return false;
        }
        let serve_expired = match self.policy.rebuild {
            // Logical expiry (stale-while-revalidate): refresh without making the reader wait.
            RebuildStrategy::LogicalExpiry => {
                self.start_or_join_load(key, LoadOptions::default());
                true
            }
            // Scheduled refresh: `refresh_hot` reloads hot keys.
            RebuildStrategy::Scheduled => self.hot_keys.is_hot(key),
            RebuildStrategy::Mutex | RebuildStrategy::Unprotected => false,
        };
        self.metrics.served_expired.increment(serve_expired.into());
        serve_expired
    }

    fn should_use_l2(&self, requirement: &FreshnessRequirement, options: LoadOptions) -> bool {
        self.policy.redis && requirement.can_validate_l2() && !options.skip_l2
    }
}

/// Construction, invalidation and maintenance.
impl<S: Source> Cache<S> {
    /// Creates a cache. `entity` is its name in Redis keys, in metrics and in the change feed.
    pub fn new(entity: &'static str, source: S, policy: Policy, tiers: &Tiers) -> Self {
        let policy = if tiers.is_caching_enabled() { policy } else { Policy::pass_through() };
        let runtime = tiers.redis().runtime();
        let metrics = Arc::new(CacheMetrics::new(entity));
        let l2 = Arc::new(L2Cache::new(entity, &policy, tiers));
        let eviction_channel = EvictionChannel::new(tiers.redis(), tiers.key_prefix(), entity);
        let state = Arc::new(CacheState {
            tiers: tiers.clone(),
            change_tracker: ChangeTracker::new(entity, tiers, policy.bloom, &eviction_channel),
            l1: L1Cache::new(policy.local_bytes),
            single_flight: SingleFlight::new(runtime),
            rebuild_lock: RebuildLock::new(tiers.redis(), &l2, policy.rebuild_lease, &metrics),
            loader: Loader::new(source, &policy, tiers, &metrics),
            hot_keys: HotKeyDetector::new(),
            l2,
            eviction_channel,
            metrics,
            policy,
        });
        let task_state = Arc::clone(&state);
        let background_task = runtime.spawn(async move {
            tokio::join!(task_state.apply_remote_evictions(), task_state.run_maintenance());
        });
        Self { state, _background_task: Arc::new(AbortOnDropHandle::new(background_task)) }
    }

    /// Call this after committing a change to `key`, and before acknowledging the write. With CDC
    /// it waits at the write barrier; with cache-aside it deletes the key.
    pub async fn invalidate(&self, key: &S::Key) {
        match &self.state.change_tracker {
            ChangeTracker::Cdc { feed, .. } => feed.wait_for_peer_acks().await,
            ChangeTracker::Delete { invalidator, .. } => {
                invalidator.invalidate(key.to_string(), self.redis_key(key)).await;
            }
        }
    }

    /// The current [`ChangeToken`] of `key`. It performs no I/O.
    pub fn get_change_token(&self, key: &S::Key) -> ChangeToken {
        self.state.change_tracker.get_requirement(key).to_change_token()
    }

    /// Removes every record from L2, and from the L1 of each process connected to Redis. Returns
    /// the number of Redis keys deleted.
    pub async fn clear(&self) -> Result<u64, CacheError> {
        let state = &self.state;
        let l2_result = state.l2.clear(state.tiers.invalidation().database_id()).await;
        state.l1.clear();
        let deleted_count = l2_result?;
        state.eviction_channel.publish_clear().await?;
        Ok(deleted_count)
    }

    /// Loads `keys` into L1 and L2, and returns how many exist. Invalid rows are skipped. L2 is
    /// not written while the change feed is lagging. After an error, completed batches stay cached.
    pub async fn warm_up(
        &self,
        keys: impl IntoIterator<Item = S::Key>,
    ) -> Result<usize, CacheError> {
        let CacheState { policy, tiers, loader, l1, l2, metrics, .. } = &*self.state;
        let keys: Vec<_> = keys.into_iter().collect();
        let l2 = policy.redis.then_some(&**l2);
        WarmUp { loader, l1, l2, invalidation: tiers.invalidation(), metrics }.run(&keys).await
    }

    /// Scheduled refresh (refresh-ahead): reloads the hot keys that have less than half of their
    /// TTL left, and returns how many this process loaded. Call it periodically in every process:
    /// the rebuild lock lets one process load each key, and the others read it from L2.
    pub async fn refresh_hot(&self) -> Result<usize, CacheError> {
        let state = &self.state;
        let options = LoadOptions { min_remaining_ttl: state.policy.ttl / 2, skip_l2: false };
        let may_exist = |key: &S::Key| {
            let is_cached_null = state.l1.get(key).is_some_and(|record| record.entry.is_none());
            let requirement = state.change_tracker.get_requirement(key);
            !is_cached_null && !state.change_tracker.is_definitely_absent(key, &requirement)
        };
        let loads: Vec<_> = (state.hot_keys.list_hot_keys().iter())
            .filter(|(key, _)| may_exist(key))
            .map(|(key, _)| state.start_or_join_load(key, options).wait())
            .collect();
        let mut loaded_count = 0;
        for result in join_all(loads).await {
            match result? {
                Ok((_, tier)) => loaded_count += usize::from(tier == Tier::Source),
                Err(CacheError::InvalidRow(_)) => {}
                Err(error) => return Err(error),
            }
        }
        state.metrics.refreshed.increment(loaded_count as u64);
        Ok(loaded_count)
    }

    /// This cache's statistics in this process.
    pub fn stats(&self) -> CacheStats {
        let state = &self.state;
        let (entry_count, size_bytes) = state.l1.measure_size();
        let hot_keys = (state.hot_keys.list_hot_keys().into_iter())
            .map(|(key, recent_reads)| HotKey { key: key.to_string(), recent_reads });
        state.metrics.to_stats(entry_count, size_bytes, hot_keys.collect())
    }

    /// The Redis key under which `key` is cached.
    pub fn redis_key(&self, key: &S::Key) -> String {
        self.state.l2.format_key(self.state.tiers.invalidation().database_id(), key)
    }
}

impl<S: Source> Clone for Cache<S> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), _background_task: self._background_task.clone() }
    }
}

/// The background task.
impl<S: Source> CacheState<S> {
    async fn apply_remote_evictions(&self) {
        let mut subscriber = self.eviction_channel.subscribe();
        loop {
            match (subscriber.next().await, &self.change_tracker) {
                (Eviction::Clear, _) => self.l1.clear(),
                (_, ChangeTracker::Cdc { .. }) => {}
                (Eviction::Key(key), ChangeTracker::Delete { invalidator, .. }) => {
                    invalidator.evict_key(&key);
                }
                (Eviction::Unknown, ChangeTracker::Delete { invalidator, .. }) => {
                    invalidator.evict_all();
                }
            }
        }
    }

    async fn run_maintenance(&self) {
        loop {
            let (entry_count, size_bytes) = self.l1.measure_size();
            self.metrics.set_gauges(entry_count, size_bytes, self.hot_keys.list_hot_keys().len());
            tokio::time::sleep(MAINTENANCE_INTERVAL).await;
            self.hot_keys.decay_counts();
        }
    }
}
