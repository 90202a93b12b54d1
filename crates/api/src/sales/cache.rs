//! The cache of sales' terms. The remaining stock changes too often, and has a micro-cache.

use flashmart_cache::read_through::Policy;
use flashmart_domain::{Sale, SaleId};
use flashmart_repository::{Pool, Result, Versioned, binlog::TrackedTable, sale::SaleRepository};

use crate::{cache_registry::CachedEntity, config::Settings};

pub struct SaleEntity;

impl CachedEntity for SaleEntity {
    type Key = SaleId;
    type Value = Sale;

    const NAME: &str = "sale";
    const TABLES: &[TrackedTable] = &[TrackedTable::new("sales", "id")];

    fn build_policy(settings: &Settings) -> Policy {
        Policy { rebuild: settings.cache.rebuild_strategy(), ..settings.cache.build_policy(8) }
    }

    async fn load(pool: Pool, ids: &[SaleId]) -> Result<Versioned<SaleId, Sale>> {
        SaleRepository::new(pool).load_sales(ids).await
    }
}
