//! Distributed mutex: at most one holder across all processes.
//!
//! Acquire is `SET lock owner_id NX PX lease`, with an owner id unique to the acquisition. Release
//! is an atomic compare-and-delete on that id. Each takes one round trip.
//!
//! Tasks of one process wait in a local queue, and only its head joins the wait queue in Redis.
//! A process with many waiters therefore cannot starve a process with few.

use std::sync::Arc;
use std::time::Duration;

use super::acquire::Lock;
use super::backend::{AcquireResult, LockBackend, RedisFuture, to_millis};
use super::context::LockContext;
use super::fencing::format_token_counter_key;
use super::namespace::LockNamespace;
use crate::redis::{Invocation, Script};

static ACQUIRE: Script = script!("wait_queue", "token", "mutex_acquire");
static RENEW: Script = script!("mutex_renew");
static RELEASE: Script = script!("wait_queue", "mutex_release");

pub(super) fn create_mutex(
    context: &Arc<LockContext>,
    namespace: &Arc<LockNamespace>,
    name: &str,
) -> Lock {
    Lock::new(context, MutexGroup::new(namespace, &[name])).with_local_queue(name)
}

/// One or more mutexes whose keys a single script can access.
pub(super) struct MutexGroup {
    pub namespace: Arc<LockNamespace>,
    token_counter_key: String,
    /// For each name: the lock, its wait queue (`:line`), and its waiters' expiries (`:lapses`).
    pub keys: Vec<String>,
}

impl MutexGroup {
    pub fn new(namespace: &Arc<LockNamespace>, names: &[impl AsRef<str>]) -> Self {
        let keys = names.iter().flat_map(|name| {
            let lock_key = namespace.format_key("lock", name.as_ref());
            let [queue_key, expiries_key] =
                [":line", ":lapses"].map(|suffix| [&lock_key, suffix].concat());
            [lock_key, queue_key, expiries_key]
        });
        let first_name = names.first().map_or("", AsRef::as_ref);
        let token_counter_key = format_token_counter_key(namespace, first_name);
        Self { namespace: namespace.clone(), token_counter_key, keys: keys.collect() }
    }

    pub fn build_acquire(&self, owner_id: &str, lease: Duration, will_wait: bool) -> Invocation {
        let keys = (&self.token_counter_key, &self.keys);
        ACQUIRE.keys(keys).arg(owner_id).arg(to_millis(lease)).arg(will_wait)
    }

    pub fn build_renew(&self, owner_id: &str, lease: Duration) -> Invocation {
        RENEW.keys(&self.keys).arg(owner_id).arg(to_millis(lease))
    }

    pub fn build_release(&self, owner_id: &str) -> Invocation {
        RELEASE.keys(&self.keys).arg(owner_id).arg(&self.namespace.wakeup_channel)
    }
}

impl LockBackend for MutexGroup {
    fn acquire<'a>(
        &'a self,
        owner_id: &'a str,
        lease: Duration,
        will_wait: bool,
    ) -> RedisFuture<'a, AcquireResult> {
        Box::pin(async move {
            let acquire = self.build_acquire(owner_id, lease, will_wait);
            Ok(AcquireResult::from_token(self.namespace.redis.eval(&acquire).await?, will_wait))
        })
    }

    fn renew<'a>(&'a self, owner_id: &'a str, lease: Duration) -> RedisFuture<'a, bool> {
        Box::pin(async move { self.namespace.redis.eval(&self.build_renew(owner_id, lease)).await })
    }

    fn release<'a>(&'a self, owner_id: &'a str) -> RedisFuture<'a, bool> {
        Box::pin(async move { self.namespace.redis.eval(&self.build_release(owner_id)).await })
    }
}
