//! Antipattern: checking the owner and deleting the lock in two commands (a check-then-act race).
//!
//! ```text
//! A  GET: the owner is A
//!    the lease expires, and B acquires the lock
//! A  DEL: releases B's lock
//! ```
//!
//! The fix is an atomic compare-and-delete: `lock/lua/mutex_release.lua` in the cache crate.

use flashmart_cache::RedisError;
use redis::cmd;

use super::{blind_unlock, set_nx_lock::SetNxLock};

/// Returns whether the key was deleted. `delay` simulates a delay between the two commands, such as
/// CPU contention, a GC pause or a TCP retransmission.
pub async fn unlock(lock: SetNxLock, delay: impl Future<Output = ()>) -> Result<bool, RedisError> {
    let current_owner: Option<String> = lock.redis.query(cmd("GET").arg(&lock.key)).await?;
    if current_owner.as_ref() != Some(&lock.owner) {
        return Ok(false);
    }
    delay.await;
    blind_unlock::unlock(lock).await
}
