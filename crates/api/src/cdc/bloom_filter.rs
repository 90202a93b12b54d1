//! Builds an entity's Bloom filter: at a cold start, after a full invalidation, and when it is full.

use std::{sync::Arc, time::Duration};

use flashmart_cache::{bloom_filter::BloomFilter, invalidation::cdc::ChangeFeed};
use flashmart_repository::{Pool, Result};
use tokio::{sync::Mutex, time::sleep};

use super::{
    entity::{KeyScanner, TrackedEntity},
    heartbeat::HeartbeatWriter,
    snapshot::SnapshotWriter,
};

/// Keeps repeated full invalidations from causing a continuous table scan.
const MIN_REBUILD_INTERVAL: Duration = Duration::from_secs(1);

pub struct BloomFilterBuilder {
    pub filter: Arc<BloomFilter>,
    scan_keys: KeyScanner,
    pool: Pool,
    feed: ChangeFeed,
    heartbeats: Arc<HeartbeatWriter>,
    snapshots: Arc<SnapshotWriter>,
    /// Held for the duration of a scan.
    rebuild_lock: Mutex<()>,
}

impl BloomFilterBuilder {
    /// Returns `None` if `entity` has no Bloom filter.
    pub fn new(
        entity: &TrackedEntity,
        pool: &Pool,
        feed: &ChangeFeed,
        heartbeats: &Arc<HeartbeatWriter>,
        snapshots: &Arc<SnapshotWriter>,
    ) -> Option<Self> {
        Some(Self {
            scan_keys: entity.scan_keys?,
            filter: feed.bloom_filter(entity.name),
            pool: pool.clone(),
            feed: feed.clone(),
            heartbeats: heartbeats.clone(),
            snapshots: snapshots.clone(),
            rebuild_lock: Mutex::default(),
        })
    }

    pub async fn run(self: Arc<Self>) {
        loop {
            self.filter.wait_until_rebuild_needed().await;
            self.feed.wait_until_current().await;
            if let Err(error) = self.rebuild().await {
                tracing::warn!(%error, "cannot rebuild the Bloom filter");
            } else if let Err(error) = self.snapshots.save().await {
                tracing::debug!(%error, "cannot save the new Bloom filter");
            }
            sleep(MIN_REBUILD_INTERVAL).await;
        }
    }

    pub async fn rebuild(&self) -> Result<()> {
        let _guard = self.rebuild_lock.lock().await;
        // From here on, the feed inserts the keys that are logged.
        let rebuild = self.filter.begin_rebuild();
        // The heartbeat makes every key that was logged before then visible to the scan.
        self.heartbeats.write_heartbeat().await?;
        (self.scan_keys)(self.pool.clone(), &rebuild).await?;
        if rebuild.finish() {
            metrics::counter!("flashmart_feed_bloom_rebuilds_total").increment(1);
        }
        Ok(())
    }
}
