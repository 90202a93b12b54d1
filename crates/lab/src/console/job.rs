//! A cancellable background job, of which at most one runs at a time.

use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::error::{ConsoleError, Result};

#[derive(Default)]
pub struct ExclusiveJob(Mutex<Option<CancellationToken>>);

impl ExclusiveJob {
    /// The job is running until the guard is dropped, or [`stop`](Self::stop) cancels its token.
    pub fn try_start(&self) -> Result<DropGuard> {
        let mut current = self.0.lock();
        if is_active(&current) {
            return Err(ConsoleError::Busy);
        }
        Ok(current.insert(CancellationToken::new()).clone().drop_guard())
    }

    pub fn is_running(&self) -> bool {
        is_active(&self.0.lock())
    }

    pub fn stop(&self) {
        if let Some(token) = &*self.0.lock() {
            token.cancel();
        }
    }
}

fn is_active(token: &Option<CancellationToken>) -> bool {
    token.as_ref().is_some_and(|token| !token.is_cancelled())
}
