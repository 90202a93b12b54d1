//! Cache-aside invalidation: delete after commit, and delayed double delete.
//!
//! The writer deletes the key from Redis, then broadcasts an L1 eviction to every process. It needs
//! no binlog, but only the TTL bounds staleness after this race:
//!
//! ```text
//! reader  misses, SELECT price = 100
//! writer  COMMIT price = 120, DEL key
//! reader  SET key = 100                stale until the TTL expires
//! writer  DEL key again after `delay`  no help if the writer crashed or the reader is slower
//! ```
//!
//! A delete that does not reach Redis, or a write that bypasses the service, has the same effect.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::Counter;
use redis::cmd;

use super::eviction_channel::EvictionChannel;
use super::watermark_table::WatermarkTable;
use crate::key_hash::hash_key_text;
use crate::redis::Redis;

/// Colliding keys evict each other from L1, which costs one Redis lookup.
type EvictionTimes = WatermarkTable<{ 1 << 14 }>;

/// The cache-aside invalidation state of one entity in one process.
pub(crate) struct DeleteInvalidator {
    entity: &'static str,
    redis: Redis,
    channel: EvictionChannel,
    second_delete_delay: Option<Duration>,
    delete_counter: Counter,
    created_at: Instant,
    /// Each key's last eviction, in nanoseconds since `created_at`. Removing the L1 entry would
    /// not be enough: a Redis lookup already in flight would insert the stale value again.
    /// Indexed by the key's text, because that is what a broadcast contains.
    eviction_times: EvictionTimes,
}

impl DeleteInvalidator {
    pub fn new(
        entity: &'static str,
        redis: &Redis,
        channel: &EvictionChannel,
        second_delete_delay: Option<Duration>,
    ) -> Arc<Self> {
        Arc::new(Self {
            entity,
            redis: redis.clone(),
            channel: channel.clone(),
            second_delete_delay,
            delete_counter: metrics::counter!("flashmart_cache_deletes_total", "entity" => entity),
            created_at: Instant::now(),
            eviction_times: EvictionTimes::new(0),
        })
    }

    /// Deletes `redis_key` and evicts `key` from every L1, then schedules the second delete if
    /// there is one. Both are separate tasks, so cancelling the caller cancels neither.
    pub async fn invalidate(self: &Arc<Self>, key: String, redis_key: String) {
        let runtime = self.redis.runtime();
        if let Some(delay) = self.second_delete_delay {
            let second_delete = Arc::clone(self).delete_key(key.clone(), redis_key.clone());
            runtime.spawn(async move {
                tokio::time::sleep(delay).await;
                second_delete.await;
            });
        }
        _ = runtime.spawn(Arc::clone(self).delete_key(key, redis_key)).await;
    }

    /// L2 before L1. In the other order, a process could refill its L1 with the stale L2 value.
    async fn delete_key(self: Arc<Self>, key: String, redis_key: String) {
        let delete_result = self.redis.query::<()>(cmd("UNLINK").arg(&redis_key)).await;
        self.evict_key(&key);
        self.delete_counter.increment(1);
        if let Err(error) = delete_result.and(self.channel.publish_key(key).await) {
            // A Redis-wide problem has its own single warning.
            if self.redis.current_problem().is_some() {
                tracing::debug!(entity = self.entity, redis_key, %error, "invalidation failed");
            } else {
                tracing::warn!(
                    entity = self.entity, redis_key, %error,
                    "invalidation failed; a stale value may be served until its TTL expires"
                );
            }
        }
    }

    /// An L1 entry of `key` is valid only if it was requested at or after the returned instant.
    pub fn get_last_eviction(&self, key: &impl Display) -> Instant {
        self.created_at + Duration::from_nanos(self.eviction_times.get(hash_key_text(key)))
    }

    pub fn evict_key(&self, key: &str) {
        let slot_index = EvictionTimes::slot_index(hash_key_text(key));
        self.eviction_times.raise_slot(slot_index, self.elapsed_nanos());
    }

    pub fn evict_all(&self) {
        self.eviction_times.raise_floor(self.elapsed_nanos());
    }

    fn elapsed_nanos(&self) -> u64 {
        self.created_at.elapsed().as_nanos() as u64
    }
}
