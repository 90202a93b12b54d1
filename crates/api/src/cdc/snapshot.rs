//! Saves the change feed's state and its binlog checkpoint in Redis, for warm starts.

use std::sync::Arc;

use flashmart_cache::{
    Redis,
    bloom_filter::BloomFilter,
    invalidation::cdc::{ChangeFeed, Snapshot, Version},
};
use flashmart_repository::binlog::Position;
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::entity::TrackedEntity;

pub struct SnapshotWriter {
    feed: ChangeFeed,
    redis: Redis,
    key_prefix: String,
    bloom_filters: Vec<Arc<BloomFilter>>,
    /// The last heartbeat that the feed has applied, and the binlog position just after it.
    checkpoint: Mutex<Option<(Version, Position)>>,
}

impl SnapshotWriter {
    pub fn new(
        feed: &ChangeFeed,
        redis: &Redis,
        key_prefix: &str,
        entities: &[TrackedEntity],
    ) -> Self {
        let with_filter = entities.iter().filter(|entity| entity.scan_keys.is_some());
        Self {
            feed: feed.clone(),
            redis: redis.clone(),
            key_prefix: key_prefix.to_owned(),
            bloom_filters: with_filter.map(|entity| feed.bloom_filter(entity.name)).collect(),
            checkpoint: Mutex::default(),
        }
    }

    pub fn set_checkpoint(&self, version: Version, position: Position) {
        *self.checkpoint.lock() = Some((version, position));
    }

    /// Does nothing while the feed lags or a Bloom filter is incomplete. The previous snapshot
    /// remains valid.
    pub async fn save(&self) -> anyhow::Result<()> {
        let is_complete = self.feed.is_current()
            && self.bloom_filters.iter().all(|filter| filter.key_count().is_some());
        let Some((version, position)) = self.checkpoint.lock().clone().filter(|_| is_complete)
        else {
            return Ok(());
        };
        let feed = self.feed.clone();
        let snapshot = spawn_blocking(move || Snapshot::capture(&feed, version, position)).await?;
        Ok(snapshot.save(&self.redis, &self.key_prefix).await?)
    }
}
