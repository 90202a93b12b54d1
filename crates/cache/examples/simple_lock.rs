//! A distributed lock on plain Redis commands: the simplest correct version. Read this first.
//!
//! `cargo run -p flashmart-cache --example simple_lock` (starts its own Redis server)
//!
//! The full version, `src/lock/`, adds:
//! - a watchdog, because this lease expires even if the holder is still working;
//! - fencing tokens, because a paused holder can still write after its lease has expired;
//! - a FIFO wait queue with pub/sub notification, because callers here must poll, and can starve;
//! - a guard that releases the lock on cancellation or panic, and retries after a lost reply;
//! - reentrant, read-write and multi-key locks, and Redlock.

use redis::aio::MultiplexedConnection as Connection;
use redis::{RedisResult, cmd};

/// The lock of a crashed holder is released after this time.
const LEASE_MS: u64 = 30_000;

/// Compare-and-delete must be atomic. Between a separate GET and DEL the lease could expire, and
/// the DEL would then release the next holder's lock.
const UNLOCK_SCRIPT: &str = "
    if redis.call('GET', KEYS[1]) == ARGV[1] then
        return redis.call('DEL', KEYS[1])
    end
    return 0";

/// Returns the owner id if the lock was acquired. One SET stores the key and its TTL together:
/// with SETNX followed by EXPIRE, a crash in between would leave the lock held forever.
async fn try_lock(redis: &mut Connection, key: &str) -> RedisResult<Option<u64>> {
    let owner_id: u64 = rand::random();
    let is_acquired: bool = cmd("SET")
        .arg(key)
        .arg(owner_id)
        .arg("NX")
        .arg("PX")
        .arg(LEASE_MS)
        .query_async(redis)
        .await?;
    Ok(is_acquired.then_some(owner_id))
}

/// Returns `false` if `owner_id` does not hold the lock.
async fn unlock(redis: &mut Connection, key: &str, owner_id: u64) -> RedisResult<bool> {
    cmd("EVAL").arg(UNLOCK_SCRIPT).arg(1).arg(key).arg(owner_id).query_async(redis).await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = flashmart_stack::Redis::builder().start().await?;
    let mut redis = redis::Client::open(server.url())?.get_multiplexed_async_connection().await?;
    let key = "lock:report";

    let owner_id = try_lock(&mut redis, key).await?.ok_or(anyhow::anyhow!("{key} is busy"))?;
    println!("B locks while A holds the lock: {}", try_lock(&mut redis, key).await?.is_some());
    println!("B unlocks A's lock: {}", unlock(&mut redis, key, !owner_id).await?);
    println!("A unlocks: {}", unlock(&mut redis, key, owner_id).await?);
    println!("B locks: {}", try_lock(&mut redis, key).await?.is_some());
    Ok(())
}
