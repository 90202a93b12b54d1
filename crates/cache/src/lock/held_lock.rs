//! The state of one acquisition that its guard and the watchdog share.
//!
//! The holder tracks the lease's expiry locally, from the time at which it sent the request. It
//! therefore detects a lost lock even when Redis is unreachable.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::backend::LockBackend;
use super::lease::Lease;
use super::local_queue::LocalPermit;
use crate::redis::RedisError;

/// The delay before retrying a renewal that failed with a Redis error.
const RENEWAL_RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct HeldLock {
    pub acquisition_id: u64,
    pub owner_id: String,
    pub backend: Arc<dyn LockBackend>,
    pub lease: Lease,
    expires_at: Mutex<Instant>,
    /// Notified when a renewal finds that the lock was lost before `expires_at`.
    revoked: Notify,
    local_permit: Mutex<Option<LocalPermit>>,
}

impl HeldLock {
    pub fn new(
        acquisition_id: u64,
        owner_id: String,
        backend: Arc<dyn LockBackend>,
        lease: Lease,
        local_permit: Option<LocalPermit>,
    ) -> Self {
        Self {
            acquisition_id,
            owner_id,
            backend,
            lease,
            expires_at: Mutex::new(Instant::now()),
            revoked: Notify::new(),
            local_permit: Mutex::new(local_permit),
        }
    }

    pub fn start_lease(&self, requested_at: Instant) {
        *self.expires_at.lock() = self.lease.compute_expiry(requested_at);
    }

    pub fn is_lost(&self) -> bool {
        let expires_at = self.expires_at.lock();
        *expires_at <= Instant::now()
    }

    pub async fn wait_until_lost(&self) {
        loop {
            let revoked = self.revoked.notified();
            if self.is_lost() {
                return;
            }
            let expires_at = *self.expires_at.lock();
            _ = timeout_at(expires_at, revoked).await;
        }
    }

    /// Lets the next waiter in this process send its request to Redis.
    pub fn release_local_permit(&self) {
        self.local_permit.lock().take();
    }

    /// Returns the time of the next renewal, or `None` if the lock is lost. A loss is permanent.
    pub async fn renew(&self) -> Option<Instant> {
        if self.is_lost() {
            return None;
        }
        let requested_at = Instant::now();
        let Ok(is_held) = self.backend.renew(&self.owner_id, self.lease.duration()).await else {
            return Some(Instant::now() + RENEWAL_RETRY_INTERVAL);
        };
        let mut expires_at = self.expires_at.lock();
        if is_held && Instant::now() < *expires_at {
            *expires_at = self.lease.compute_expiry(requested_at);
            return Some(self.lease.compute_next_renewal(requested_at));
        }
        *expires_at = requested_at;
        self.revoked.notify_waiters();
        None
    }

    /// Releases the local permit as soon as the command is queued. The next waiter's acquire
    /// follows on the same connection, so a handover within a process costs one round trip.
    pub async fn release(&self) -> Result<bool, RedisError> {
        let release = self.backend.release(&self.owner_id);
        tokio::join!(biased; release, async { self.release_local_permit() }).0
    }
}
