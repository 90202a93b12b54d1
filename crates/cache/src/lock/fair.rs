//! Fair lock: FIFO order across all processes.
//!
//! It is the mutex without the local queue. Each waiter has its own entry in the Redis wait queue
//! (`lua/wait_queue.lua`), and refreshes it by polling. An entry expires 1.5 s after its last
//! refresh. Entries expire concurrently, so 100 crashed waiters cause no more delay than one.

use std::sync::Arc;

use super::acquire::Lock;
use super::context::LockContext;
use super::mutex::MutexGroup;
use super::namespace::LockNamespace;

pub(super) fn create_fair_lock(
    context: &Arc<LockContext>,
    namespace: &Arc<LockNamespace>,
    name: &str,
) -> Lock {
    Lock::new(context, MutexGroup::new(namespace, &[name]))
}
