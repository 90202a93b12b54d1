//! The `SET NX PX` lock of most tutorials. Acquisition is correct; the antipatterns are in the
//! release.

use std::time::Duration;

use flashmart_cache::{Redis, RedisError};
use redis::cmd;

pub struct SetNxLock {
    pub(super) redis: Redis,
    pub(super) key: String,
    pub(super) owner: String,
}

impl SetNxLock {
    /// Returns `None` if another owner holds the lock.
    pub async fn try_lock(
        redis: &Redis,
        key: &str,
        lease: Duration,
    ) -> Result<Option<Self>, RedisError> {
        let owner = format!("{:x}", rand::random::<u128>());
        let mut set = cmd("SET");
        set.arg(&[key, &owner, "NX", "PX"]);
        let is_acquired: bool = redis.query(set.arg(lease.as_millis() as u64)).await?;
        Ok(is_acquired.then(|| Self { redis: redis.clone(), key: key.to_owned(), owner }))
    }
}
