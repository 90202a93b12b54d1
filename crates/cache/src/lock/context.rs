//! The in-process state that a set of locks shares.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::local_queue::LocalQueues;
use super::wakeups::Wakeups;
use super::watchdog::Watchdog;

/// Maximum number of releases being retried at once. Further locks expire with their lease.
const MAX_DEFERRED_RELEASES: usize = 4096;

pub(super) struct LockContext {
    /// Random. An owner id is this prefix followed by an acquisition id.
    pub owner_id_prefix: String,
    pub next_acquisition_id: AtomicU64,
    pub runtime: Handle,
    pub local_queues: LocalQueues,
    pub wakeups: Wakeups,
    pub watchdog: Watchdog,
    pub deferred_release_permits: Arc<Semaphore>,
}

impl LockContext {
    pub fn new(runtime: &Handle) -> Self {
        Self {
            owner_id_prefix: format!("{:016x}:", rand::random::<u64>()),
            next_acquisition_id: AtomicU64::new(0),
            runtime: runtime.clone(),
            local_queues: LocalQueues::default(),
            wakeups: Wakeups::default(),
            watchdog: Watchdog::start(runtime),
            deferred_release_permits: Arc::new(Semaphore::new(MAX_DEFERRED_RELEASES)),
        }
    }
}
