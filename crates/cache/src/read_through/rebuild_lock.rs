//! Rebuild lock (cache mutex) against cache breakdown: one loader per key across all processes.
//!
//! On a miss: acquire the lock, re-check Redis (double-checked locking), load, fill, release. A
//! failed load releases the lock immediately. If the holder crashes, waiters block for at most
//! `policy.rebuild_lease`. The lock is only an optimisation, so it has no watchdog and no fencing
//! token, and without Redis each process loads independently.
//!
//! ```text
//! Without the re-check:
//!   A  misses, locks, loads
//!   B  misses
//!   A  fills, unlocks
//!   B  locks, loads the same value again
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::cmd;
use tokio::time::sleep;

use super::l2::L2Cache;
use super::record::{Origin, Record, to_millis};
use super::source::Source;
use super::stats::CacheMetrics;
use crate::redis::{Redis, RedisError, Script};

/// Waiters poll with exponential backoff, starting at the duration of a typical load.
const INITIAL_BACKOFF: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_millis(32);

static ACQUIRE: Script = Script::new(include_str!("acquire_rebuild_lock.lua"));
static RELEASE: Script = Script::new(include_str!("release_rebuild_lock.lua"));

pub(super) struct RebuildLock<S> {
    redis: Redis,
    l2: Arc<L2Cache<S>>,
    lease: Duration,
    metrics: Arc<CacheMetrics>,
}

pub(super) struct HeldRebuildLock {
    redis_key: String,
    owner_id: u64,
}

pub(super) enum LockOutcome<V> {
    Acquired(HeldRebuildLock),
    /// The re-check found a usable record. The lock is not held.
    AlreadyFilled(Record<V>),
    /// Other processes held the lock for a whole lease.
    TimedOut,
}

impl<S: Source> RebuildLock<S> {
    pub fn new(
        redis: &Redis,
        l2: &Arc<L2Cache<S>>,
        lease: Duration,
        metrics: &Arc<CacheMetrics>,
    ) -> Self {
        Self { redis: redis.clone(), l2: Arc::clone(l2), lease, metrics: Arc::clone(metrics) }
    }

    /// Polls until the lock is acquired, L2 has a record that `is_usable`, or the lease elapses.
    pub async fn acquire(
        &self,
        database_id: u64,
        key: &S::Key,
        is_usable: impl Fn(&Record<S::Value>) -> bool,
    ) -> Result<LockOutcome<S::Value>, RedisError> {
        let deadline = Instant::now() + self.lease;
        let record_key = self.l2.format_key(database_id, key);
        let lock =
            HeldRebuildLock { redis_key: format!("{record_key}:lock"), owner_id: rand::random() };
        let acquire = ACQUIRE.keys((&record_key, &lock.redis_key));
        let acquire = acquire.arg(lock.owner_id).arg(to_millis(self.lease).max(1));
        let mut backoff = INITIAL_BACKOFF;
        loop {
            let origin = Origin::from_redis(database_id);
            let (is_acquired, encoded): (bool, Option<Vec<u8>>) = self.redis.eval(&acquire).await?;
            match encoded.map(|encoded| Record::decode(&encoded, S::SCHEMA_VERSION, origin)) {
                Some(Some(record)) if is_usable(&record) => {
                    if is_acquired {
                        _ = self.release(lock).await;
                    }
                    return Ok(LockOutcome::AlreadyFilled(record));
                }
                // A malformed record may carry a version so high that no fill would replace it.
                Some(None) if is_acquired => {
                    self.redis.query::<()>(cmd("UNLINK").arg(&record_key)).await?;
                }
                _ => {}
            }
            if is_acquired {
                return Ok(LockOutcome::Acquired(lock));
            }
            if origin.requested_at > deadline {
                return Ok(LockOutcome::TimedOut);
            }
            if backoff == INITIAL_BACKOFF {
                self.metrics.lock_waits.increment(1);
            }
            sleep(backoff).await;
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// Stores `record` in L2 and releases `lock`, in one round trip.
    pub async fn fill_and_release(
        &self,
        lock: HeldRebuildLock,
        key: &S::Key,
        record: &Record<S::Value>,
    ) -> Result<(), RedisError> {
        self.l2.fill(key, record, Some((&lock.redis_key, lock.owner_id))).await
    }

    /// If this fails, the lock is released when its lease expires.
    pub async fn release(&self, lock: HeldRebuildLock) -> Result<(), RedisError> {
        self.redis.eval(&RELEASE.keys(&lock.redis_key).arg(lock.owner_id)).await
    }
}
