//! Read-write lock: many readers or one writer, without starvation of either.
//!
//! ```text
//! Without a wait queue:  R1 ────────        R3 ────────       overlapping readers starve W
//!                               R2 ──────────      R4 ──────
//! With it:               R1 ────────  W ───  R2 ───           R2 arrived after W, and waits
//! ```
//!
//! Each reader has its own lease, and a writer waits for all of them. The lock is neither reentrant
//! nor upgradable: a reader that requests the write lock, or the read lock while a writer waits,
//! blocks on itself.

use std::sync::Arc;

use super::acquire::Lock;
use super::context::LockContext;
use super::namespace::LockNamespace;
use super::shared::{LockMode, SharedLock};

/// A pair of a read lock and a write lock.
#[derive(Clone)]
pub struct ReadWriteLock {
    read: Lock,
    write: Lock,
}

impl ReadWriteLock {
    pub(super) fn new(
        context: &Arc<LockContext>,
        namespace: &Arc<LockNamespace>,
        name: &str,
    ) -> Self {
        let create_lock =
            |mode| Lock::new(context, SharedLock::new(namespace, "read-write", name, mode));
        Self { read: create_lock(LockMode::Read), write: create_lock(LockMode::Exclusive) }
    }

    /// The shared (read) lock.
    pub fn read(&self) -> &Lock {
        &self.read
    }

    /// The exclusive (write) lock.
    pub fn write(&self) -> &Lock {
        &self.write
    }
}
