//! The read path of one instance, inside the lab's process.
//!
//! A node has the service's cache, repository and change feed (CDC), on dedicated connections.
//! Without HTTP, an experiment can start readers simultaneously, or pause one after its SELECT.

use std::time::Duration;

use anyhow::{Context, Result};
use flashmart::{
    cdc::{self, CdcHandle},
    list_tracked_entities,
};
use flashmart_cache::{
    Redis,
    bulkhead::Bulkhead,
    invalidation::{InvalidationMode, cdc::Version},
    read_through::{BoxError, Cache, Loaded, Policy, Source, Tiers},
};
use flashmart_domain::{Product, ProductId};
use flashmart_repository::{Pool, Versioned, product::ProductRepository};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use tokio::time::Instant;

use super::{connections::connect_redis, fixtures::OPERATION_TIMEOUT};
use crate::harness::TestEnvironment;

/// The name under which the service's change feed reports changes of products.
const PRODUCT_ENTITY: &str = "product";
const FEED_KEY_PREFIX: &str = "flashmart";

pub struct CacheNode {
    pub products: ProductRepository,
    pub redis: Redis,
    cdc: CdcHandle,
}

impl CacheNode {
    pub async fn start(environment: &TestEnvironment) -> Result<Self> {
        // The service's 100 ms timeout would fall back to MySQL on a busy machine, and add loads.
        let redis = connect_redis(&environment.redis.url(), OPERATION_TIMEOUT).await?;
        let pool = Pool::connect(&environment.database_url).await?;
        let cdc = cdc::start(&pool, &redis, FEED_KEY_PREFIX, &list_tracked_entities()).await?;
        Ok(Self { products: ProductRepository::new(pool), redis, cdc })
    }

    pub fn cdc_invalidation(&self) -> InvalidationMode {
        InvalidationMode::Cdc(self.cdc.feed())
    }

    /// Builds an empty product cache. Caches with the same `prefix` share their Redis keys.
    pub fn build_cache(&self, prefix: &str, policy: Policy) -> Cache<ProductSource> {
        self.build_cache_with(
            ProductSource(self.products.clone()),
            prefix,
            policy,
            self.cdc_invalidation(),
        )
    }

    pub fn build_cache_with<S: Source>(
        &self,
        source: S,
        prefix: &str,
        policy: Policy,
        invalidation: InvalidationMode,
    ) -> Cache<S> {
        let tiers = Tiers::new(self.redis.clone(), invalidation, Bulkhead::default(), prefix);
        Cache::new(PRODUCT_ENTITY, source, policy, &tiers)
    }

    /// Reads and decodes the L2 entry at `key`.
    pub async fn read_redis_entry(&self, key: &str) -> Result<RedisEntry> {
        let json: Option<String> = self.redis.query(redis::cmd("GET").arg(key)).await?;
        Ok(serde_json::from_str(&json.with_context(|| format!("{key} is not in Redis"))?)?)
    }
}

/// The fields of an L2 product entry that experiments inspect.
#[derive(Deserialize)]
pub struct RedisEntry {
    pub expires_ms: u64,
    pub value: Product,
}

pub struct ProductSource(pub ProductRepository);

impl Source for ProductSource {
    type Key = ProductId;
    type Value = Product;

    async fn load(&self, ids: &[ProductId]) -> Result<Loaded<ProductId, Product>, BoxError> {
        let Versioned { version, rows, .. } = self.0.load_products(ids).await?;
        Ok(Loaded::with_version(Version(version), rows))
    }
}

/// The cost of reading each product once.
pub struct PassStats {
    pub loads: f64,
    pub elapsed: Duration,
}

pub async fn read_all_once(
    cache: &Cache<ProductSource>,
    ids: &[ProductId],
    clients: usize,
) -> Result<PassStats> {
    let (loads_before, started_at) = (cache.stats().loads, Instant::now());
    let read = async |id| {
        cache.get(id).await?.entry.map(drop).with_context(|| format!("product {id} not found"))
    };
    stream::iter(ids).map(read).buffer_unordered(clients).try_collect::<()>().await?;
    let elapsed = started_at.elapsed();
    Ok(PassStats { loads: (cache.stats().loads - loads_before) as f64, elapsed })
}
