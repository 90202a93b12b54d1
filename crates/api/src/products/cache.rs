//! The cache of products.

use flashmart_cache::{bloom_filter::BloomRebuild, read_through::Policy};
use flashmart_domain::{Product, ProductId};
use flashmart_repository::{
    Pool, Result, Versioned, binlog::TrackedTable, product::ProductRepository,
};

use crate::{cache_registry::CachedEntity, cdc::KeyScanner, config::Settings};

/// Ids per query of the Bloom filter's scan: a few milliseconds of MySQL's time.
const SCAN_PAGE_SIZE: u32 = 10_000;

pub struct ProductEntity;

impl CachedEntity for ProductEntity {
    type Key = ProductId;
    type Value = Product;

    const NAME: &str = "product";
    const TABLES: &[TrackedTable] = &[TrackedTable::new("products", "id")];
    const SCHEMA_VERSION: u32 = 2;
    /// Anybody can request any product id, so a Bloom filter prevents cache penetration.
    const SCAN_KEYS: Option<KeyScanner> = Some(|pool, filter| Box::pin(scan_ids(pool, filter)));

    fn build_policy(settings: &Settings) -> Policy {
        settings.variant.product_policy.clone().unwrap_or_else(|| Policy {
            bloom: true,
            rebuild: settings.cache.rebuild_strategy(),
            ..settings.cache.build_policy(settings.cache.local_cache_mib.into())
        })
    }

    async fn load(pool: Pool, ids: &[ProductId]) -> Result<Versioned<ProductId, Product>> {
        ProductRepository::new(pool).load_products(ids).await
    }
}

async fn scan_ids(pool: Pool, filter: &BloomRebuild<'_>) -> Result<()> {
    let repository = ProductRepository::new(pool);
    let mut after = ProductId(0);
    // The scan starts after id 0, which an operator could still have given to a product.
    filter.insert(&after);
    loop {
        let ids = repository.list_ids(after, SCAN_PAGE_SIZE).await?;
        ids.iter().for_each(|id| filter.insert(id));
        match ids.last() {
            Some(last) => after = *last,
            None => return Ok(()),
        }
    }
}
