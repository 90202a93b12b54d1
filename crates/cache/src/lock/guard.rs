//! The lock guard (RAII): releases the lock on unlock, drop, cancellation or panic.
//!
//! An [`Acquisition`] exists from before the first command is sent, and tracks whether Redis may
//! hold state for its owner id. Dropping it removes that state in a background task.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::backend::LockBackend;
use super::context::LockContext;
use super::held_lock::HeldLock;
use super::lease::Lease;
use super::local_queue::LocalPermit;
use crate::redis::Backoff;

/// A failed release is retried, or a short outage would block the lock for its whole lease.
const INITIAL_RELEASE_BACKOFF: Duration = Duration::from_millis(200);
const MAX_RELEASE_BACKOFF: Duration = Duration::from_secs(1);

/// The result of [`Guard::unlock`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum UnlockResult {
    /// The lock was held until the unlock, and has been released.
    Released,
    /// The lock had been lost, so another owner may have held it in the meantime.
    Lost,
    /// The release failed. It is retried in the background until the lease expires.
    Deferred,
}

/// A held lock. Dropping it releases the lock in the background.
#[must_use = "dropping the guard releases the lock"]
pub struct Guard {
    acquisition: Acquisition,
    tokens: Vec<u64>,
}

impl Guard {
    pub(super) fn new(acquisition: Acquisition, tokens: Vec<u64>, requested_at: Instant) -> Self {
        acquisition.lock.start_lease(requested_at);
        acquisition.context.watchdog.register(&acquisition.lock, requested_at);
        Self { acquisition, tokens }
    }

    /// The fencing token, which is greater than that of every earlier holder. A Redlock has none,
    /// and returns 0. For a multi-lock, use [`token_of`](Self::token_of).
    pub fn token(&self) -> u64 {
        self.tokens.first().copied().unwrap_or(0)
    }

    /// The fencing token of one of the names passed to [`Locks::multi`](super::Locks::multi).
    pub fn token_of(&self, name: &str) -> Option<u64> {
        self.tokens.get(self.acquisition.lock.backend.find_token_index(name)?).copied()
    }

    /// Whether the lease has expired or a renewal has found the lock missing. The lock can be lost
    /// right after this returns `false`; only the fencing token prevents that race.
    pub fn is_lost(&self) -> bool {
        self.acquisition.lock.is_lost()
    }

    /// Completes when the lock is lost. Use it in `select!` to cancel the protected work.
    pub async fn lost(&self) {
        self.acquisition.lock.wait_until_lost().await;
    }

    /// Releases the lock and waits for the result.
    pub async fn unlock(self) -> UnlockResult {
        self.acquisition.release().await
    }
}

impl std::fmt::Debug for Guard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Guard")
            .field("owner_id", &self.acquisition.lock.owner_id)
            .field("tokens", &self.tokens)
            .finish()
    }
}

/// One acquisition, from its first attempt to its release.
pub(super) struct Acquisition {
    context: Arc<LockContext>,
    pub lock: Arc<HeldLock>,
    /// Redis may hold the lock or a wait-queue entry for this owner id.
    pub needs_cleanup: bool,
}

impl Acquisition {
    pub fn new(
        context: &Arc<LockContext>,
        backend: &Arc<dyn LockBackend>,
        lease: Lease,
        local_permit: Option<LocalPermit>,
    ) -> Self {
        let id = context.next_acquisition_id.fetch_add(1, Ordering::Relaxed);
        let owner_id = format!("{}{id}", context.owner_id_prefix);
        let lock = HeldLock::new(id, owner_id, backend.clone(), lease, local_permit);
        Self { context: context.clone(), lock: Arc::new(lock), needs_cleanup: false }
    }

    pub async fn release(mut self) -> UnlockResult {
        if !self.needs_cleanup {
            return UnlockResult::Released;
        }
        // First, or a renewal could race with the release and count the lock as lost.
        self.context.watchdog.deregister(self.lock.acquisition_id);
        let Ok(was_held) = self.lock.release().await else {
            return UnlockResult::Deferred;
        };
        self.needs_cleanup = false;
        if was_held { UnlockResult::Released } else { UnlockResult::Lost }
    }
}

impl Drop for Acquisition {
    fn drop(&mut self) {
        self.context.watchdog.deregister(self.lock.acquisition_id);
        if self.needs_cleanup {
            let retry_permits = self.context.deferred_release_permits.clone();
            self.context.runtime.spawn(release_with_retries(self.lock.clone(), retry_permits));
        }
    }
}

async fn release_with_retries(lock: Arc<HeldLock>, retry_permits: Arc<Semaphore>) {
    let deadline = Instant::now() + lock.lease.duration();
    let Err(error) = lock.release().await else { return };
    // If the lock is not held and Redis rejects scripts, it rejected the acquire too. Retrying
    // the release of every such attempt would be a retry storm.
    if error.is_rejection() && lock.is_lost() {
        return;
    }
    let Ok(_permit) = retry_permits.try_acquire() else { return };
    let mut backoff = Backoff::new(INITIAL_RELEASE_BACKOFF, MAX_RELEASE_BACKOFF);
    while Instant::now() < deadline {
        sleep(backoff.next_delay()).await;
        if lock.release().await.is_ok() {
            return;
        }
    }
}
