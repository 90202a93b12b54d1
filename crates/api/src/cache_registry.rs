//! One registration for each cached entity.
//!
//! Implement [`CachedEntity`], and add it to `CACHED_ENTITIES` in `state.rs`. The binlog reader,
//! the watermarks, the statistics and `DELETE /admin/cache` all follow from that, and a handler
//! gets the cache by taking a `Data<EntityCache<YourEntity>>`.

use std::{any::Any, fmt::Display, hash::Hash, marker::PhantomData, sync::Arc};

use actix_web::web::{Data, ServiceConfig};
use flashmart_cache::{
    invalidation::cdc::{ChangeFeed, Version},
    read_through::{
        BoxError, Cache, CacheError, CacheStats, Loaded, Policy, RebuildStrategy, Source, Tiers,
    },
};
use flashmart_domain::{OrderId, ProductId, SaleId, UserId};
use flashmart_repository::{
    self as repository, Pool, Versioned,
    binlog::{RowKey, TrackedTable},
};
use futures_util::future::{BoxFuture, join_all, try_join_all};
use serde::{Serialize, de::DeserializeOwned};
use uuid::Uuid;

use crate::{
    cdc::{KeyScanner, TrackedEntity},
    config::Settings,
    database::Database,
    error::Result,
};

/// Everything that is particular to one cached entity.
pub trait CachedEntity: Send + Sync + 'static {
    type Key: CacheKey;
    type Value: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Its name in Redis keys, metrics and statistics.
    const NAME: &'static str;
    /// The tables that a value is read from, each with the column that holds the key.
    const TABLES: &'static [TrackedTable];
    /// Increment this when the JSON of `Value` changes, so that older values in Redis are misses.
    const SCHEMA_VERSION: u32 = 1;
    /// For an entity with a Bloom filter: inserts every existing key into it.
    const SCAN_KEYS: Option<KeyScanner> = None;

    /// The cache's size, TTL and rebuild strategy.
    fn build_policy(settings: &Settings) -> Policy {
        settings.cache.build_policy(8)
    }

    /// Loads the rows of `keys` and their version in one SELECT.
    fn load(
        pool: Pool,
        keys: &[Self::Key],
    ) -> impl Future<Output = repository::Result<Versioned<Self::Key, Self::Value>>> + Send;
}

/// A cache key that can be recovered from a key column in the binlog.
pub trait CacheKey: Hash + Eq + Clone + Display + Send + Sync + 'static {
    /// Returns `None` if the column does not have the expected type.
    fn from_row_key(key: RowKey) -> Option<Self>;
}

macro_rules! impl_integer_keys {
    ($($key:ty),*) => {$(
        impl CacheKey for $key {
            fn from_row_key(key: RowKey) -> Option<Self> {
                let RowKey::Integer(id) = key else { return None };
                Some(Self(id))
            }
        }
    )*};
}
impl_integer_keys!(ProductId, SaleId, UserId);

impl CacheKey for OrderId {
    /// Restores the trailing zero bytes that the binlog omits. One UUID in 256 has some.
    fn from_row_key(key: RowKey) -> Option<Self> {
        let RowKey::Bytes(trimmed) = key else { return None };
        let mut bytes = [0; 16];
        bytes.get_mut(..trimmed.len())?.copy_from_slice(&trimmed);
        Some(Self(Uuid::from_bytes(bytes)))
    }
}

/// Strings are compared byte for byte, whatever the column's collation is.
impl CacheKey for String {
    fn from_row_key(key: RowKey) -> Option<Self> {
        let RowKey::Bytes(bytes) = key else { return None };
        Self::from_utf8(bytes).ok()
    }
}

/// The read-through cache of the entity `E`.
pub type EntityCache<E> = Cache<EntitySource<E>>;

/// Loads an entity through MySQL's circuit breaker.
pub struct EntitySource<E>(Database, PhantomData<E>);

impl<E: CachedEntity> Source for EntitySource<E> {
    type Key = E::Key;
    type Value = E::Value;
    const SCHEMA_VERSION: u32 = E::SCHEMA_VERSION;

    async fn load(
        &self,
        keys: &[E::Key],
    ) -> std::result::Result<Loaded<E::Key, E::Value>, BoxError> {
        let Versioned { version, rows, bad_rows } =
            self.0.call(E::load(self.0.pool.clone(), keys)).await?;
        let failures = bad_rows.into_iter().map(|(key, bad_row)| (key, bad_row.into())).collect();
        Ok(Loaded { version: Version(version), rows, failures })
    }
}

/// A [`CachedEntity`] with its types erased, so that all entities fit in one list.
pub struct Registration {
    pub tracked_entity: TrackedEntity,
    create_cache: fn(&Settings, &Database, &Tiers) -> RegisteredCache,
}

impl Registration {
    pub const fn of<E: CachedEntity>() -> Self {
        let tracked_entity = TrackedEntity {
            name: E::NAME,
            tables: E::TABLES,
            record_change: record_change::<E>,
            scan_keys: E::SCAN_KEYS,
        };
        Self { tracked_entity, create_cache: create_cache::<E> }
    }
}

fn record_change<E: CachedEntity>(feed: &ChangeFeed, key: RowKey) {
    match E::Key::from_row_key(key) {
        Some(key) => feed.record_change(E::NAME, &key),
        None => feed.invalidate_all("unreadable"),
    }
}

fn create_cache<E: CachedEntity>(
    settings: &Settings,
    database: &Database,
    tiers: &Tiers,
) -> RegisteredCache {
    let policy = E::build_policy(settings);
    let is_refreshed_on_schedule = policy.rebuild == RebuildStrategy::Scheduled;
    let source = EntitySource::<E>(database.clone(), PhantomData);
    let cache = Arc::new(Cache::new(E::NAME, source, policy, tiers));
    RegisteredCache { cache, is_refreshed_on_schedule }
}

struct RegisteredCache {
    cache: Arc<dyn ErasedCache>,
    is_refreshed_on_schedule: bool,
}

/// The operations that do not depend on a cache's key and value types.
trait ErasedCache: Any + Send + Sync {
    fn collect_stats(&self) -> CacheStats;
    fn clear_all(&self) -> BoxFuture<'_, std::result::Result<u64, CacheError>>;
    fn refresh_hot_keys(&self) -> BoxFuture<'_, std::result::Result<usize, CacheError>>;
    fn add_to_app(self: Arc<Self>, app: &mut ServiceConfig);
}

impl<E: CachedEntity> ErasedCache for EntityCache<E> {
    fn collect_stats(&self) -> CacheStats {
        self.stats()
    }

    fn clear_all(&self) -> BoxFuture<'_, std::result::Result<u64, CacheError>> {
        Box::pin(self.clear())
    }

    fn refresh_hot_keys(&self) -> BoxFuture<'_, std::result::Result<usize, CacheError>> {
        Box::pin(self.refresh_hot())
    }

    fn add_to_app(self: Arc<Self>, app: &mut ServiceConfig) {
        app.app_data(Data::from(self));
    }
}

/// The caches of all registered entities.
pub struct CacheRegistry {
    caches: Vec<RegisteredCache>,
}

impl CacheRegistry {
    pub fn new(
        registrations: &[Registration],
        settings: &Settings,
        database: &Database,
        tiers: &Tiers,
    ) -> Self {
        let create = |entity: &Registration| (entity.create_cache)(settings, database, tiers);
        Self { caches: registrations.iter().map(create).collect() }
    }

    /// The cache of `E`, for a service to keep.
    pub fn get_cache<E: CachedEntity>(&self) -> anyhow::Result<EntityCache<E>> {
        let mut caches = self.caches.iter().map(|registered| &*registered.cache as &dyn Any);
        let cache = caches.find_map(|cache| cache.downcast_ref().cloned());
        cache.ok_or_else(|| anyhow::anyhow!("the entity {} is not in CACHED_ENTITIES", E::NAME))
    }

    /// Makes each cache available to handlers as `Data<EntityCache<E>>`.
    pub fn add_to_app(&self, app: &mut ServiceConfig) {
        self.caches.iter().for_each(|registered| registered.cache.clone().add_to_app(app));
    }

    pub fn collect_stats(&self) -> Vec<CacheStats> {
        self.caches.iter().map(|registered| registered.cache.collect_stats()).collect()
    }

    /// Clears every cache on every instance, and returns the number of values deleted from Redis.
    /// Without Redis it fails, after clearing this instance only.
    pub async fn clear_all(&self) -> Result<u64> {
        let results =
            join_all(self.caches.iter().map(|registered| registered.cache.clear_all())).await;
        Ok(results.into_iter().sum::<std::result::Result<_, _>>()?)
    }

    /// Refreshes the hot keys of the caches whose rebuild strategy is `Scheduled`.
    pub async fn refresh_hot_keys(&self) -> Result<()> {
        let scheduled = self.caches.iter().filter(|registered| registered.is_refreshed_on_schedule);
        try_join_all(scheduled.map(|registered| registered.cache.refresh_hot_keys())).await?;
        Ok(())
    }
}
