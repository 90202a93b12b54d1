//! Multi-lock: acquires several mutexes in sorted order (lock ordering), which prevents deadlock.
//!
//! ```text
//! In the caller's order:   A holds X, waits for Y      B holds Y, waits for X
//! In sorted order:         A holds X, acquires Y       B waits for X, and does not hold Y
//! ```
//!
//! A waiter keeps the locks that precede the first busy one, and joins that lock's wait queue.
//! Releasing all and retrying would also prevent deadlock, but could starve a large set. Without
//! contention an acquisition takes one round trip for any number of names.

use std::sync::Arc;
use std::time::Duration;

use super::acquire::Lock;
use super::backend::{AcquireResult, LockBackend, RedisFuture};
use super::context::LockContext;
use super::mutex::MutexGroup;
use super::namespace::LockNamespace;
use crate::redis::{Invocation, Redis, RedisError};

pub(super) fn create_multi_lock(
    context: &Arc<LockContext>,
    namespace: &Arc<LockNamespace>,
    mut names: Vec<String>,
) -> Lock {
    names.sort_unstable();
    names.dedup();
    let redis = namespace.redis.clone();
    let group_size = if redis.is_cluster() { 1 } else { names.len().max(1) };
    let groups = names.chunks(group_size).map(|names| MutexGroup::new(namespace, names)).collect();
    Lock::new(context, MultiLock { redis, names, group_size, groups })
}

struct MultiLock {
    redis: Redis,
    names: Vec<String>,
    group_size: usize,
    /// One group for all names; on a Cluster, where each name has its own slot, one per name.
    groups: Vec<MutexGroup>,
}

impl MultiLock {
    /// Requests all groups at once, then restores the lock order by releasing the groups after
    /// the first busy one. Returns the fencing tokens if all groups were acquired.
    async fn try_acquire_groups(
        &self,
        owner_id: &str,
        lease: Duration,
        will_wait: bool,
    ) -> Result<Option<Vec<u64>>, RedisError> {
        if let [group] = &self.groups[..] {
            let token: Option<u64> =
                self.redis.eval(&group.build_acquire(owner_id, lease, will_wait)).await?;
            return Ok(token.map(|token| vec![token]));
        }
        let acquires: Vec<_> =
            self.groups.iter().map(|group| group.build_acquire(owner_id, lease, false)).collect();
        // Every iteration except the last acquires at least one more group.
        for _ in 0..=self.groups.len() {
            let tokens: Vec<Option<u64>> = self.redis.eval_all(&acquires).await?;
            let Some(busy_index) = tokens.iter().position(Option::is_none) else {
                return Ok(tokens.into_iter().collect());
            };
            let out_of_order = self
                .groups
                .iter()
                .zip(&tokens)
                .skip(busy_index)
                .filter(|(_, token)| token.is_some());
            let mut scripts =
                vec![self.groups[busy_index].build_acquire(owner_id, lease, will_wait)];
            scripts.extend(out_of_order.map(|(group, _)| group.build_release(owner_id)));
            let replies: Vec<Option<u64>> = self.redis.eval_all(&scripts).await?;
            if replies.first() == Some(&None) {
                break;
            }
        }
        Ok(None)
    }

    /// Runs one script per group, and returns whether the owner held every group.
    async fn eval_on_all_groups(
        &self,
        build_script: impl Fn(&MutexGroup) -> Invocation,
    ) -> Result<bool, RedisError> {
        let scripts: Vec<_> = self.groups.iter().map(build_script).collect();
        Ok(self.redis.eval_all(&scripts).await?.into_iter().all(|is_held: bool| is_held))
    }
}

impl LockBackend for MultiLock {
    fn acquire<'a>(
        &'a self,
        owner_id: &'a str,
        lease: Duration,
        will_wait: bool,
    ) -> RedisFuture<'a, AcquireResult> {
        Box::pin(async move {
            Ok(match self.try_acquire_groups(owner_id, lease, will_wait).await? {
                Some(tokens) => AcquireResult::Acquired { tokens },
                None => AcquireResult::Busy { needs_cleanup: true },
            })
        })
    }

    fn renew<'a>(&'a self, owner_id: &'a str, lease: Duration) -> RedisFuture<'a, bool> {
        Box::pin(self.eval_on_all_groups(move |group| group.build_renew(owner_id, lease)))
    }

    fn release<'a>(&'a self, owner_id: &'a str) -> RedisFuture<'a, bool> {
        Box::pin(self.eval_on_all_groups(|group| group.build_release(owner_id)))
    }

    fn find_token_index(&self, name: &str) -> Option<usize> {
        let index = self.names.binary_search_by(|other| other.as_str().cmp(name)).ok()?;
        Some(index / self.group_size)
    }

    fn spans_shards(&self) -> bool {
        self.groups.len() > 1
    }
}
