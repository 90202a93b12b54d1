//! Antipattern: releasing a lock with an unconditional DEL, without checking the owner.
//!
//! ```text
//! A  acquires the lock; its lease expires while it works
//! B  acquires the lock
//! A  DEL: releases B's lock
//! C  acquires the lock while B is in the critical section
//! ```

use flashmart_cache::RedisError;
use redis::cmd;

use super::set_nx_lock::SetNxLock;

/// Returns whether the key was deleted.
pub async fn unlock(lock: SetNxLock) -> Result<bool, RedisError> {
    lock.redis.query(cmd("DEL").arg(&lock.key)).await
}
