//! Reentrant lock: its owner may acquire it again, and it is free once every guard is released.
//!
//! In Java the owner is the thread. An async task migrates between threads and shares them with
//! other tasks, so here the owner is an explicit value. Nested acquisitions share one fencing
//! token, because a new token for the inner one would invalidate the outer one.

use std::sync::Arc;

use super::acquire::Lock;
use super::context::LockContext;
use super::namespace::LockNamespace;
use super::shared::{LockMode, SharedLock};

/// The identity of a reentrant lock's owner. Clones are the same owner.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Owner(u128);

impl Owner {
    /// Creates an owner that is unique across all processes.
    pub fn unique() -> Self {
        Self(rand::random())
    }
}

pub(super) fn create_reentrant_lock(
    context: &Arc<LockContext>,
    namespace: &Arc<LockNamespace>,
    name: &str,
    owner: &Owner,
) -> Lock {
    let mode = LockMode::Reentrant(format!("{:032x}", owner.0));
    Lock::new(context, SharedLock::new(namespace, "reentrant", name, mode))
}
