//! Snapshots of the change feed's state, which let a new process start with a warm cache.
//!
//! A snapshot records which keys had changed and which existed up to a checkpoint in the log. That
//! never becomes false, so an outdated snapshot from a restored Redis is safe: the process replays
//! the log from the checkpoint. Any process may overwrite it, because all read the same log.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use redis::cmd;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::change_feed::ChangeFeed;
use super::feed_state::FeedState;
use super::heartbeat::Version;
use super::watermarks::{Watermarks, WatermarksSnapshot};
use crate::bloom_filter::{BloomFilter, BloomFilterSnapshot};
use crate::key_hash::hash_key;
use crate::redis::{Redis, RedisError};

/// Longer than the default command timeout, because a snapshot is several megabytes.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(1);

/// Replaying more log than this would take longer than a cold start.
const TTL: Duration = Duration::from_hours(24);

/// The reason that a snapshot was not saved.
#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    /// The checkpoint cannot be serialised as JSON.
    #[error("cannot serialise the snapshot: {0}")]
    Encoding(#[from] serde_json::Error),
    /// The Redis command failed.
    #[error(transparent)]
    Redis(#[from] RedisError),
}

/// A feed's watermarks and complete Bloom filters, with the CDC worker's checkpoint `C`.
#[derive(Serialize, Deserialize)]
pub struct Snapshot<C> {
    #[serde(rename = "bookmark")]
    checkpoint: C,
    #[serde(rename = "tick")]
    version: Version,
    database_id: u64,
    seed: u64,
    hash_sample: u64,
    #[serde(rename = "notes")]
    watermarks: HashMap<String, WatermarksSnapshot>,
    #[serde(rename = "filters")]
    bloom_filters: HashMap<String, BloomFilterSnapshot>,
}

impl<C> Snapshot<C> {
    /// Captures the state of `feed`. `checkpoint` is the log position just after the heartbeat
    /// `version`, which `feed` must have applied. The feed may advance concurrently: a higher
    /// watermark or an extra key only causes a miss.
    pub fn capture(feed: &ChangeFeed, version: Version, checkpoint: C) -> Self {
        let database_id = feed.database_id();
        let state = feed.clone_state();
        Self {
            checkpoint,
            version,
            database_id,
            seed: state.hash_seed,
            hash_sample: compute_hash_sample(state.hash_seed),
            watermarks: (state.watermarks.into_iter())
                .map(|(entity, watermarks)| (entity, watermarks.to_snapshot()))
                .collect(),
            bloom_filters: (state.bloom_filters.into_iter())
                .filter_map(|(entity, filter)| Some((entity, filter.to_snapshot()?)))
                .collect(),
        }
    }

    /// Returns a feed and the checkpoint from which the log must be replayed into it. Returns
    /// `None` if the snapshot was written by a build that hashes keys differently.
    pub fn restore_feed(self) -> Option<(ChangeFeed, C)> {
        let seed = self.seed;
        if self.hash_sample != compute_hash_sample(seed) {
            return None;
        }
        let state = FeedState {
            hash_seed: seed,
            last_version: self.version,
            watermarks: (self.watermarks.into_iter())
                .map(|(entity, saved)| (entity, Arc::new(Watermarks::from_snapshot(seed, saved))))
                .collect(),
            bloom_filters: (self.bloom_filters.into_iter())
                .map(|(entity, saved)| (entity, Arc::new(BloomFilter::from_snapshot(seed, saved))))
                .collect(),
        };
        Some((ChangeFeed::from_state(state, self.database_id), self.checkpoint))
    }
}

impl<C: Serialize + DeserializeOwned> Snapshot<C> {
    /// Replaces this database's snapshot in Redis.
    pub async fn save(&self, redis: &Redis, key_prefix: &str) -> Result<(), SnapshotError> {
        let mut command = cmd("SET");
        command.arg(format_redis_key(key_prefix, self.database_id));
        command.arg(serde_json::to_vec(self)?).arg("EX").arg(TTL.as_secs());
        Ok(redis.with_timeout(TRANSFER_TIMEOUT).query(&command).await?)
    }

    /// Returns `None` if the snapshot is missing or malformed, or if Redis is unavailable.
    pub async fn load(redis: &Redis, key_prefix: &str, database_id: u64) -> Option<Self> {
        let mut command = cmd("GET");
        command.arg(format_redis_key(key_prefix, database_id));
        let json: Option<Vec<u8>> =
            redis.with_timeout(TRANSFER_TIMEOUT).query(&command).await.ok()?;
        serde_json::from_slice(&json?).ok()
    }
}

fn format_redis_key(key_prefix: &str, database_id: u64) -> String {
    format!("{key_prefix}:{database_id:x}:snapshot")
}

/// Detects a platform or compiler version on which `Hash` produces different bytes.
fn compute_hash_sample(seed: u64) -> u64 {
    hash_key(seed, &(1_u64, "text", [2_u8; 16]))
}
