//! The acquire loop that all lock types share.
//!
//! After a failed attempt, a waiter sleeps until a release notifies it through pub/sub. It also
//! polls, because a notification can be lost and an expiring lease sends none.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::backend::{AcquireResult, LockBackend};
use super::context::LockContext;
use super::guard::{Acquisition, Guard};
use super::lease::{Lease, MAX_DURATION};
use crate::redis::RedisError;

/// The timeout of [`Lock::lock`]: twice the default lease, so it outlasts a crashed holder.
const DEFAULT_WAIT_TIMEOUT: Duration = Duration::from_secs(60);
/// Each poll also refreshes the waiter's entry in the wait queue.
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Consecutive Redis errors before the lock is reported unavailable. It tolerates one broken
/// connection, and leaves the caller time to proceed without the lock.
const MAX_CONSECUTIVE_ERRORS: u32 = 3;
/// The delay after a Redis error, which allows for a reconnect.
const ERROR_RETRY_DELAY: Duration = Duration::from_millis(50);

/// The reason that a lock was not acquired.
#[derive(Debug, Clone, thiserror::Error)]
pub enum LockError {
    /// Other owners held the lock until the wait timed out.
    #[error("timed out waiting for the lock")]
    TimedOut,
    /// Redis failed, so the state of the lock is unknown.
    #[error("the lock is unavailable: {0}")]
    Unavailable(#[from] RedisError),
}

/// A handle to a named lock, which does not hold it. Cheap to create and to clone.
#[derive(Clone)]
pub struct Lock {
    context: Arc<LockContext>,
    backend: Arc<dyn LockBackend>,
    /// If set, waiters in this process queue under this name, and only the first contacts Redis.
    local_queue_name: Option<Arc<str>>,
    poll_interval: Duration,
}

impl Lock {
    pub(super) fn new(context: &Arc<LockContext>, backend: impl LockBackend + 'static) -> Self {
        Self {
            context: context.clone(),
            backend: Arc::new(backend),
            local_queue_name: None,
            poll_interval: DEFAULT_POLL_INTERVAL,
        }
    }

    pub(super) fn with_local_queue(self, name: &str) -> Self {
        Self { local_queue_name: Some(name.into()), ..self }
    }

    pub(super) fn with_poll_interval(self, poll_interval: Duration) -> Self {
        Self { poll_interval, ..self }
    }

    /// Waits up to 60 s for the lock, and holds it with the default watchdog lease.
    pub async fn lock(&self) -> Result<Guard, LockError> {
        self.try_lock(DEFAULT_WAIT_TIMEOUT, Lease::default()).await
    }

    /// Waits up to `wait` for the lock. With a zero `wait` it makes one attempt. Cancel-safe.
    pub async fn try_lock(&self, wait: Duration, lease: Lease) -> Result<Guard, LockError> {
        let result = self.acquire(Instant::now() + wait.min(MAX_DURATION), lease).await;
        match &result {
            Ok(_) => metrics::counter!("flashmart_lock_attempts_total", "outcome" => "acquired"),
            Err(LockError::TimedOut) => {
                metrics::counter!("flashmart_lock_attempts_total", "outcome" => "timed_out")
            }
            Err(LockError::Unavailable(_)) => {
                metrics::counter!("flashmart_lock_attempts_total", "outcome" => "unavailable")
            }
        }
        .increment(1);
        result
    }

    async fn acquire(&self, deadline: Instant, lease: Lease) -> Result<Guard, LockError> {
        let local_permit = match &self.local_queue_name {
            Some(name) => {
                let permit = self.context.local_queues.acquire(name, deadline).await;
                Some(permit.ok_or(LockError::TimedOut)?)
            }
            None => None,
        };
        let mut acquisition = Acquisition::new(&self.context, &self.backend, lease, local_permit);
        // Registered before the first attempt, so that a release just after it is not missed.
        let waiter = self.context.wakeups.register(acquisition.lock.acquisition_id);
        let mut error_count = 0;
        loop {
            let requested_at = Instant::now();
            let needed_cleanup = std::mem::replace(&mut acquisition.needs_cleanup, true);
            let (owner_id, will_wait) = (&acquisition.lock.owner_id, requested_at < deadline);
            match self.backend.acquire(owner_id, lease.duration(), will_wait).await {
                // The lease started after `requested_at`. If the reply was so slow that the lease
                // may have expired, the attempt counts as failed.
                Ok(AcquireResult::Acquired { tokens }) => {
                    if Instant::now() < lease.compute_expiry(requested_at) {
                        return Ok(Guard::new(acquisition, tokens, requested_at));
                    }
                }
                Ok(AcquireResult::Busy { needs_cleanup }) => {
                    acquisition.needs_cleanup = needed_cleanup || needs_cleanup;
                    error_count = 0;
                }
                Err(error) if error.was_not_sent() => {
                    acquisition.needs_cleanup = needed_cleanup || self.backend.spans_shards();
                    return Err(error.into());
                }
                Err(error) => {
                    error_count += 1;
                    if error.is_rejection()
                        || error_count == MAX_CONSECUTIVE_ERRORS
                        || Instant::now() >= deadline
                    {
                        return Err(error.into());
                    }
                    sleep(ERROR_RETRY_DELAY).await;
                    continue;
                }
            }
            if Instant::now() >= deadline {
                acquisition.release().await;
                return Err(LockError::TimedOut);
            }
            // Jitter keeps contenders from colliding again. Polling within the lease renews the
            // locks that a multi-lock waiter already holds.
            let poll_interval = self.poll_interval.min(lease.duration() / 3);
            let poll_at = Instant::now() + poll_interval.mul_f64(rand::random_range(0.5..1.0));
            _ = timeout_at(deadline.min(poll_at), waiter.wait_for_wakeup()).await;
        }
    }
}
