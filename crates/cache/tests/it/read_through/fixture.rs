//! A Redis server, an in-memory table with a change log, and any number of cache instances.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use flashmart_cache::bulkhead::{Bulkhead, BulkheadConfig};
use flashmart_cache::invalidation::InvalidationMode;
use flashmart_cache::invalidation::cdc::{ChangeFeed, MemoryLog};
use flashmart_cache::read_through::{BoxError, Cache, Loaded, Policy, Source, Tier, Tiers};
use flashmart_cache::{Redis, RedisOptions};
use flashmart_stack::wait_until;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockWriteGuard, RwLock};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

pub const ENTITY: &str = "price";
/// A timeout that no passing test reaches, even on a loaded machine.
pub const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(600);

/// Keys 1 to 5,000 have the initial price 100.
#[derive(Clone)]
pub struct Table(Arc<TableState>);

pub struct TableState {
    prices: Mutex<HashMap<u32, u32>>,
    log: MemoryLog,
    stall_lock: Mutex<Arc<RwLock<()>>>,
    pub is_failing: AtomicBool,
    /// The key that queries report as a per-key failure, or 0.
    pub invalid_key: AtomicU32,
    loads: AtomicUsize,
    queries: AtomicUsize,
}

impl Deref for Table {
    type Target = TableState;

    fn deref(&self) -> &TableState {
        &self.0
    }
}

impl Source for Table {
    type Key = u32;
    type Value = u32;

    async fn load(&self, keys: &[u32]) -> Result<Loaded<u32, u32>, BoxError> {
        let version = self.log.current_version();
        let get_row = |key: &u32| Some((*key, *self.prices.lock().get(key)?));
        let rows = keys.iter().filter_map(get_row).collect();
        let stall_lock = self.stall_lock.lock().clone();
        self.queries.fetch_add(1, SeqCst);
        self.loads.fetch_add(keys.len(), SeqCst);
        drop(stall_lock.read().await);
        if self.is_failing.load(SeqCst) {
            return Err("injected query failure".into());
        }
        let invalid_keys = keys.iter().filter(|key| **key == self.invalid_key.load(SeqCst));
        let failures = invalid_keys.map(|key| (*key, "undecodable row".into())).collect();
        Ok(Loaded { version, rows, failures })
    }
}

impl Table {
    pub fn load_count(&self) -> usize {
        self.loads.load(SeqCst)
    }

    pub fn query_count(&self) -> usize {
        self.queries.load(SeqCst)
    }

    pub async fn wait_for_load_count(&self, loads: usize) {
        wait_until("the loads have started", async || self.load_count() >= loads).await;
    }

    /// Later queries read their rows, then block until the returned guard is dropped.
    pub fn block_queries(&self) -> OwnedRwLockWriteGuard<()> {
        let stall_lock = Arc::new(RwLock::new(()));
        *self.stall_lock.lock() = Arc::clone(&stall_lock);
        stall_lock.try_write_owned().unwrap()
    }

    /// Later queries do not block. Queries that are already blocked stay blocked.
    pub fn unblock_new_queries(&self) {
        drop(self.block_queries());
    }
}

pub struct CacheFixture {
    pub server: flashmart_stack::Redis,
    pub table: Table,
    pub url: String,
    pub redis_timeout: Duration,
    pub bulkhead: BulkheadConfig,
    writer: ChangeFeed,
}

impl CacheFixture {
    pub async fn new() -> Self {
        let (server, log) = (flashmart_stack::Redis::start().await, MemoryLog::new());
        // This feed only writes heartbeats. It has no lease, so no write barrier waits for it.
        let writer = log.create_feed();
        writer.begin_shutdown();
        log.write_heartbeat(&writer);
        Self {
            url: server.url(),
            server,
            writer,
            redis_timeout: UNREACHABLE_TIMEOUT,
            bulkhead: BulkheadConfig { timeout: UNREACHABLE_TIMEOUT, ..BulkheadConfig::default() },
            table: Table(Arc::new(TableState {
                prices: Mutex::new((1..=5000).map(|key| (key, 100)).collect()),
                log,
                stall_lock: Mutex::default(),
                is_failing: false.into(),
                invalid_key: 0.into(),
                loads: 0.into(),
                queries: 0.into(),
            })),
        }
    }

    /// Commits a price, and reports the change to every feed.
    pub fn write(&self, key: u32, price: u32) {
        self.write_without_cdc(key, price);
        self.table.log.record_change(ENTITY, &key);
        self.table.log.write_heartbeat(&self.writer);
    }

    /// Commits a price without reporting the change.
    pub fn write_without_cdc(&self, key: u32, price: u32) {
        self.table.prices.lock().insert(key, price);
    }

    pub async fn create_tiers(&self, invalidation: InvalidationMode) -> Tiers {
        let mut options =
            RedisOptions { command_timeout: self.redis_timeout, ..RedisOptions::default() };
        options.circuit_breaker.enabled = false;
        let redis = Redis::open(&self.url, options).await.unwrap();
        Tiers::new(redis, invalidation, Bulkhead::new("cache", self.bulkhead), "test")
    }

    /// Creates an instance that uses CDC.
    pub async fn create_instance(&self, policy: Policy) -> Instance {
        self.create_instance_with(policy, InvalidationMode::Cdc).await
    }

    pub async fn create_instance_with(
        &self,
        policy: Policy,
        invalidation: impl FnOnce(ChangeFeed) -> InvalidationMode,
    ) -> Instance {
        let feed = self.table.log.create_feed();
        let heartbeat_writer = self.table.log.spawn_heartbeat_writer(&feed);
        let tiers = self.create_tiers(invalidation(feed.clone())).await;
        let cache = Cache::new(ENTITY, self.table.clone(), policy, &tiers);
        Instance { cache, tiers, feed, _heartbeat_writer: heartbeat_writer }
    }

    pub async fn run_command<T: redis::FromRedisValue>(&self, arguments: &[&str]) -> T {
        self.server.command(arguments).await.unwrap()
    }

    pub async fn wait_for_subscriber_count(&self, instances: usize) {
        let numsub = ["PUBSUB", "NUMSUB", "test:evict:price"];
        let count_subscribers = async || self.run_command::<(String, usize)>(&numsub).await.1;
        wait_until("every instance has subscribed", async || {
            count_subscribers().await == instances
        })
        .await;
    }
}

/// The default policy, with a rebuild lock that never expires.
pub fn build_policy() -> Policy {
    Policy { rebuild_lease: UNREACHABLE_TIMEOUT, ..Policy::default() }
}

pub type ReadResult = (Option<u32>, Tier);

pub struct Instance {
    pub cache: Cache<Table>,
    pub tiers: Tiers,
    pub feed: ChangeFeed,
    _heartbeat_writer: AbortOnDropHandle<()>,
}

impl Instance {
    pub async fn read(&self, key: u32) -> ReadResult {
        self.spawn_read(key).await.unwrap()
    }

    pub async fn get_price(&self, key: u32) -> Option<u32> {
        self.read(key).await.0
    }

    pub fn spawn_read(&self, key: u32) -> JoinHandle<ReadResult> {
        let cache = self.cache.clone();
        tokio::spawn(async move {
            let hit = cache.get(&key).await.unwrap();
            (hit.entry.map(|entry| *entry.value().unwrap()), hit.tier)
        })
    }

    pub fn spawn_reads(
        &self,
        keys: impl IntoIterator<Item = u32>,
    ) -> impl Future<Output = Vec<ReadResult>> {
        let readers: Vec<_> = keys.into_iter().map(|key| self.spawn_read(key)).collect();
        async { join_all(readers).await.into_iter().map(Result::unwrap).collect() }
    }
}

pub fn is_stale(result: ReadResult, price: u32) -> bool {
    matches!(result, (Some(actual), Tier::Stale { .. }) if actual == price)
}
