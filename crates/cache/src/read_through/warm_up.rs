//! Cache warm-up (preloading): fills L1 and L2 before reads arrive, against a cold-start avalanche.
//!
//! Each batch costs one query and one Redis pipeline. Warmed records have versions and jittered
//! TTLs like any others, so warm-up is safe during writes, and the records do not expire together.

use super::error::CacheError;
use super::l1::L1Cache;
use super::l2::L2Cache;
use super::loader::Loader;
use super::source::Source;
use super::stats::CacheMetrics;
use crate::invalidation::InvalidationMode;

/// Keys per query and pipeline. Larger batches gain little, and delay other Redis clients.
pub const WARM_UP_BATCH_SIZE: usize = 1000;

pub(super) struct WarmUp<'a, S: Source> {
    pub loader: &'a Loader<S>,
    pub l1: &'a L1Cache<S::Key, S::Value>,
    /// `None` if the policy disables L2.
    pub l2: Option<&'a L2Cache<S>>,
    pub invalidation: &'a InvalidationMode,
    pub metrics: &'a CacheMetrics,
}

impl<S: Source> WarmUp<'_, S> {
    /// Returns the number of `keys` that exist and have a valid row.
    pub async fn run(&self, keys: &[S::Key]) -> Result<usize, CacheError> {
        let mut found_count = 0;
        for batch in keys.chunks(WARM_UP_BATCH_SIZE) {
            found_count += self.load_batch(batch).await?;
        }
        Ok(found_count)
    }

    async fn load_batch(&self, keys: &[S::Key]) -> Result<usize, CacheError> {
        let l2 = self.l2.filter(|_| !self.invalidation.is_feed_lagging());
        let results = self.loader.load_many(keys).await?;
        let mut found_count = 0;
        let mut cacheable_records = Vec::new();
        for (key, result) in keys.iter().zip(&results) {
            let Ok(record) = result else { continue };
            self.l1.insert(key, record);
            found_count += usize::from(record.entry.is_some());
            if record.is_cacheable() {
                cacheable_records.push((key, record));
            }
        }
        if let Some(l2) = l2.filter(|_| !cacheable_records.is_empty()) {
            l2.fill_many(&cacheable_records).await?;
        }
        self.metrics.warmed.increment(found_count as u64);
        Ok(found_count)
    }
}
