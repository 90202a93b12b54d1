//! A lock that the members of one owner group hold concurrently: the backend of the reentrant lock
//! and the read-write lock.
//!
//! Redis stores a set of holders instead of a hold count. Adding or removing a set member is
//! idempotent, whereas a count becomes wrong when a command is retried after a lost reply.

use std::sync::Arc;
use std::time::Duration;

use super::backend::{AcquireResult, LockBackend, RedisFuture, to_millis};
use super::fencing::format_token_counter_key;
use super::namespace::LockNamespace;
use crate::redis::Script;

static ACQUIRE: Script = script!("wait_queue", "token", "shared", "shared_acquire");
static RENEW: Script = script!("wait_queue", "shared", "shared_renew");
static RELEASE: Script = script!("wait_queue", "shared", "shared_release");

/// Determines an acquisition's owner group.
pub(super) enum LockMode {
    /// The group consists of this acquisition only.
    Exclusive,
    /// The group is all readers. A new reader queues behind existing waiters.
    Read,
    /// The group is this owner's acquisitions. A nested one bypasses the wait queue, whose waiters
    /// are waiting for this owner.
    Reentrant(String),
}

pub(super) struct SharedLock {
    namespace: Arc<LockNamespace>,
    /// In the order that `lua/shared.lua` declares.
    keys: [String; 5],
    mode: LockMode,
}

impl SharedLock {
    pub fn new(namespace: &Arc<LockNamespace>, key_type: &str, name: &str, mode: LockMode) -> Self {
        let [holders, owner_group, wait_queue, waiter_expiries] =
            ["", ":tenant", ":line", ":lapses"]
                .map(|suffix| namespace.format_key(key_type, name) + suffix);
        let token_counter = format_token_counter_key(namespace, name);
        let keys = [holders, owner_group, wait_queue, waiter_expiries, token_counter];
        Self { namespace: namespace.clone(), keys, mode }
    }
}

impl LockBackend for SharedLock {
    fn acquire<'a>(
        &'a self,
        owner_id: &'a str,
        lease: Duration,
        will_wait: bool,
    ) -> RedisFuture<'a, AcquireResult> {
        let (group_id, is_reentrant) = match &self.mode {
            LockMode::Exclusive => (owner_id, false),
            LockMode::Read => ("readers", false),
            LockMode::Reentrant(owner) => (owner.as_str(), true),
        };
        let acquire = ACQUIRE.keys(&self.keys).arg(owner_id).arg(to_millis(lease)).arg(will_wait);
        let acquire = acquire.arg(group_id).arg(is_reentrant).arg(&self.namespace.wakeup_channel);
        Box::pin(async move {
            Ok(AcquireResult::from_token(self.namespace.redis.eval(&acquire).await?, will_wait))
        })
    }

    fn renew<'a>(&'a self, owner_id: &'a str, lease: Duration) -> RedisFuture<'a, bool> {
        let renew = RENEW.keys(&self.keys).arg(owner_id).arg(to_millis(lease));
        Box::pin(async move { self.namespace.redis.eval(&renew).await })
    }

    fn release<'a>(&'a self, owner_id: &'a str) -> RedisFuture<'a, bool> {
        let release = RELEASE.keys(&self.keys).arg(owner_id).arg(&self.namespace.wakeup_channel);
        Box::pin(async move { self.namespace.redis.eval(&release).await })
    }
}
