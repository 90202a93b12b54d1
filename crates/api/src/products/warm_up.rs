//! Cache warm-up for products: at start, and on an admin's request.
//!
//! A warm-up only saves later readers a query. So the shop serves while it runs, and a failed
//! warm-up needs no repair.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use flashmart_cache::read_through::{Tier, WARM_UP_BATCH_SIZE};
use flashmart_domain::ProductId;
use flashmart_repository::product::ProductRepository;
use futures_util::{TryStreamExt, stream};
use serde::Serialize;
use tokio::{sync::Mutex, time::timeout};
use utoipa::ToSchema;

use super::cache::ProductEntity;
use crate::{
    cache_registry::EntityCache,
    database::Database,
    error::{Error, Result},
};

/// MySQL reads one batch while Redis stores another. More would compete with requests.
const CONCURRENT_BATCHES: usize = 2;
/// Products between two progress lines: about one line a second.
const LOG_INTERVAL: u64 = 50_000;
/// The maximum wait for an earlier warm-up: enough for a million products.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

/// The progress of this instance's latest warm-up.
#[derive(Serialize, ToSchema)]
pub struct WarmUpProgress {
    running: bool,
    /// The products that it has cached.
    products: u64,
}

/// Runs one warm-up at a time.
pub struct ProductWarmer {
    cache: EntityCache<ProductEntity>,
    database: Database,
    running: Mutex<()>,
    warmed_count: AtomicU64,
}

impl ProductWarmer {
    pub fn new(cache: EntityCache<ProductEntity>, database: &Database) -> Self {
        Self {
            cache,
            database: database.clone(),
            running: Mutex::default(),
            warmed_count: AtomicU64::default(),
        }
    }

    pub fn get_progress(&self) -> WarmUpProgress {
        let running = self.running.try_lock().is_err();
        WarmUpProgress { running, products: self.warmed_count.load(Ordering::Relaxed) }
    }

    /// Loads the first `limit` products into L1 and L2.
    pub async fn warm_up(&self, limit: u32) -> Result<WarmUpProgress> {
        let _guard = timeout(QUEUE_TIMEOUT, self.running.lock()).await.map_err(|_| {
            Error::overloaded(format!("an earlier warm-up took over {QUEUE_TIMEOUT:?}"))
        })?;
        let started_at = Instant::now();
        self.warmed_count.store(0, Ordering::Relaxed);

        let batches = stream::try_unfold((ProductId(0), limit), |(after, remaining)| async move {
            let ids = self.list_batch(after, remaining).await?;
            let next = ids.last().map(|last| (*last, remaining - ids.len() as u32));
            Ok::<_, Error>(next.map(|next| (ids, next)))
        });
        let warm_batch = |ids| async move {
            let batch_count = self.cache.warm_up(ids).await? as u64;
            let previous_count = self.warmed_count.fetch_add(batch_count, Ordering::Relaxed);
            let products = previous_count + batch_count;
            if previous_count / LOG_INTERVAL < products / LOG_INTERVAL {
                tracing::info!(products, limit, "warming the cache");
            }
            Ok(())
        };
        batches.try_for_each_concurrent(CONCURRENT_BATCHES, warm_batch).await?;

        let products = self.warmed_count.load(Ordering::Relaxed);
        tracing::info!(products, seconds = started_at.elapsed().as_secs_f64(), "the cache is warm");
        Ok(WarmUpProgress { running: false, products })
    }

    /// Warms up unless one sample product is in Redis already. If instances start together, the
    /// rebuild lock lets only one load the sample, and that one warms up.
    pub async fn warm_up_if_cold(&self, limit: u32) -> Result<()> {
        if let Some(sample) = self.list_batch(ProductId(0), limit).await?.last()
            && self.cache.get(sample).await?.tier == Tier::Source
        {
            self.warm_up(limit).await?;
        }
        Ok(())
    }

    async fn list_batch(&self, after: ProductId, remaining: u32) -> Result<Vec<ProductId>> {
        let repository = ProductRepository::new(self.database.pool.clone());
        self.database
            .call(repository.list_ids(after, remaining.min(WARM_UP_BATCH_SIZE as u32)))
            .await
    }
}
