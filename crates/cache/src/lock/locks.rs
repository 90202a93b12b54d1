//! The factory for every lock type that uses one Redis deployment.

use std::sync::Arc;

use super::acquire::Lock;
use super::context::LockContext;
use super::fair::create_fair_lock;
use super::fencing::raise_token_counter;
use super::multi::create_multi_lock;
use super::mutex::create_mutex;
use super::namespace::LockNamespace;
use super::read_write::ReadWriteLock;
use super::reentrant::{Owner, create_reentrant_lock};
use crate::redis::{Redis, RedisError};

/// Creates locks by name. Create one per process, and clone it.
#[derive(Clone)]
pub struct Locks {
    namespace: Arc<LockNamespace>,
    context: Arc<LockContext>,
}

impl Locks {
    /// Every Redis key starts with `key_prefix`. Locks with the same prefix, type and name exclude
    /// each other across processes.
    pub fn new(redis: Redis, key_prefix: &str) -> Self {
        let namespace = LockNamespace::new(redis, key_prefix);
        let mut context = LockContext::new(namespace.redis.runtime());
        context.wakeups.subscribe(&namespace, &context.owner_id_prefix);
        Self { namespace, context: Arc::new(context) }
    }

    /// The mutex `name`. It is not reentrant: a holder that locks it again blocks on itself.
    pub fn mutex(&self, name: &str) -> Lock {
        create_mutex(&self.context, &self.namespace, name)
    }

    /// The mutex `name`, granted in the order in which the requests reach Redis.
    pub fn fair(&self, name: &str) -> Lock {
        create_fair_lock(&self.context, &self.namespace, name)
    }

    /// The mutexes of all `names`, as one lock. Order and duplicates are irrelevant.
    pub fn multi(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Lock {
        create_multi_lock(
            &self.context,
            &self.namespace,
            names.into_iter().map(Into::into).collect(),
        )
    }

    /// The reentrant lock `name` for `owner`. It is independent of the mutex `name`.
    pub fn reentrant(&self, name: &str, owner: &Owner) -> Lock {
        create_reentrant_lock(&self.context, &self.namespace, name, owner)
    }

    /// The read-write lock `name`. It is independent of the mutex `name`.
    pub fn read_write(&self, name: &str) -> ReadWriteLock {
        ReadWriteLock::new(&self.context, &self.namespace, name)
    }

    /// Makes every later fencing token of `name` greater than `floor`.
    ///
    /// Use it when a resource rejects the current holder because Redis lost its counter and its
    /// clock is behind: raise the counter to the resource's token, unlock, and lock again.
    pub async fn raise_token(&self, name: &str, floor: u64) -> Result<(), RedisError> {
        raise_token_counter(&self.namespace, name, floor).await
    }
}
