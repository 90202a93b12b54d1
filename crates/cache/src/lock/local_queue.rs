//! In-process wait queues, so that Redis sees one waiter per process instead of one per task.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, timeout_at};

/// One queue per lock name. A queue exists only while it has a holder or a waiter.
#[derive(Clone, Default)]
pub(super) struct LocalQueues(Arc<Mutex<HashMap<Arc<str>, LocalQueue>>>);

#[derive(Default)]
struct LocalQueue {
    /// Tokio's mutex is FIFO.
    mutex: Arc<tokio::sync::Mutex<()>>,
    member_count: usize,
}

/// The right to contact Redis for one lock name. Dropping it admits the next waiter.
pub(super) struct LocalPermit {
    queues: LocalQueues,
    name: Arc<str>,
    /// `None` while waiting.
    mutex_guard: Option<OwnedMutexGuard<()>>,
}

impl LocalQueues {
    /// Returns `None` if `deadline` passes first.
    pub async fn acquire(&self, name: &Arc<str>, deadline: Instant) -> Option<LocalPermit> {
        let mutex = {
            let mut queues = self.0.lock();
            let queue = queues.entry(name.clone()).or_default();
            queue.member_count += 1;
            queue.mutex.clone()
        };
        let mut permit =
            LocalPermit { queues: self.clone(), name: name.clone(), mutex_guard: None };
        permit.mutex_guard = Some(match mutex.clone().try_lock_owned() {
            Ok(mutex_guard) => mutex_guard,
            Err(_) if Instant::now() >= deadline => return None,
            Err(_) => timeout_at(deadline, mutex.lock_owned()).await.ok()?,
        });
        Some(permit)
    }
}

impl Drop for LocalPermit {
    fn drop(&mut self) {
        let mut queues = self.queues.0.lock();
        if let Some(queue) = queues.get_mut(&self.name) {
            queue.member_count -= 1;
            if queue.member_count == 0 {
                queues.remove(&self.name);
            }
        }
    }
}
