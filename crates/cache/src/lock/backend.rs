//! The Redis operations that each lock type implements.

use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::redis::RedisError;

pub(super) type RedisFuture<'a, T> = BoxFuture<'a, Result<T, RedisError>>;

/// Every operation is idempotent. `owner_id` is unique to one acquisition.
pub(super) trait LockBackend: Send + Sync {
    /// Makes one attempt. If the lock is busy and `will_wait` is set, the owner is enqueued.
    fn acquire<'a>(
        &'a self,
        owner_id: &'a str,
        lease: Duration,
        will_wait: bool,
    ) -> RedisFuture<'a, AcquireResult>;

    /// Restarts the lease. Returns `false` if the owner no longer holds the lock.
    fn renew<'a>(&'a self, owner_id: &'a str, lease: Duration) -> RedisFuture<'a, bool>;

    /// Removes the owner from the lock and its wait queue. Returns whether it held the lock.
    fn release<'a>(&'a self, owner_id: &'a str) -> RedisFuture<'a, bool>;

    /// The index of the fencing token of `name` in [`AcquireResult::Acquired`].
    fn find_token_index(&self, _name: &str) -> Option<usize> {
        None
    }

    /// Whether an attempt may have reached one Cluster shard although another shard refused it.
    fn spans_shards(&self) -> bool {
        false
    }
}

pub(super) enum AcquireResult {
    Acquired {
        tokens: Vec<u64>,
    },
    Busy {
        /// The attempt left a wait-queue entry or a subset of the locks, which must be released.
        needs_cleanup: bool,
    },
}

impl AcquireResult {
    pub fn from_token(token: Option<u64>, needs_cleanup: bool) -> Self {
        token.map_or(Self::Busy { needs_cleanup }, |token| Self::Acquired { tokens: vec![token] })
    }
}

pub(super) fn to_millis(duration: Duration) -> u64 {
    duration.as_millis() as u64
}
