//! The best-seller ranking: computed by MySQL every few seconds, and shared in a Redis sorted set.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use flashmart_cache::{
    micro_cache::MicroCache,
    ranking::{Ranking, TopEntries},
    read_through::{Tier, Tiers},
};
use flashmart_domain::{BestSeller, ProductId, Time};
use flashmart_repository::product::ProductRepository;
use serde::Serialize;
use utoipa::ToSchema;

use crate::{config::MIB, database::Database, error::Result};

const TOP_N: usize = 20;
/// How long one computed ranking serves all instances.
const RANKING_TTL: Duration = Duration::from_secs(2);

/// The products with the most units in pending and paid orders.
#[derive(Serialize, ToSchema)]
pub struct BestSellers {
    items: Vec<BestSeller>,
    /// When the ranking was computed.
    #[schema(value_type = String, format = DateTime)]
    as_of: Time,
}

pub struct BestSellerCache {
    /// `None` if caching is off.
    ranking: Option<Ranking>,
    local: MicroCache<(), BestSellers>,
    database: Database,
}

impl BestSellerCache {
    pub fn new(tiers: &Tiers, key_prefix: &str, database: &Database) -> Self {
        Self {
            ranking: (tiers.is_caching_enabled()).then(|| {
                Ranking::new(tiers.redis().clone(), key_prefix, "best-sellers", RANKING_TTL)
            }),
            local: MicroCache::new("best_sellers", MIB, tiers),
            database: database.clone(),
        }
    }

    pub async fn get(&self) -> Result<(Arc<BestSellers>, Tier)> {
        let load = || {
            let (ranking, database) = (self.ranking.clone(), self.database.clone());
            async move {
                let TopEntries { entries, as_of } =
                    get_or_compute_ranking(ranking.as_ref(), &database).await?;
                let to_item = |(id, sold)| BestSeller { product_id: ProductId(id), sold };
                Ok(BestSellers {
                    items: entries.into_iter().map(to_item).collect(),
                    as_of: as_of.into(),
                })
            }
        };
        Ok(self.local.get((), load).await?)
    }
}

async fn get_or_compute_ranking(
    ranking: Option<&Ranking>,
    database: &Database,
) -> Result<TopEntries<u64>> {
    if let Some(ranking) = ranking
        && let Ok(Some(top)) = ranking.get_top(TOP_N).await
    {
        return Ok(top);
    }
    let as_of = SystemTime::now();
    let repository = ProductRepository::new(database.pool.clone());
    let best_sellers = database.call(repository.list_best_sellers(TOP_N as u64)).await?;
    let entries: Vec<_> = best_sellers.iter().map(|item| (item.product_id.0, item.sold)).collect();
    if let Some(ranking) = ranking {
        ranking.replace(&entries, as_of).await.ok();
    }
    Ok(TopEntries { entries, as_of })
}
