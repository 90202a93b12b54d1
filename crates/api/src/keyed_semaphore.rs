//! A semaphore for each key, which keeps one user, address or row from occupying a shared resource.
//!
//! The excess requests of one key wait here, in memory, instead of in the shared queue or pool.

use std::{collections::HashMap, hash::Hash, sync::Arc};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

type Semaphores<K> = Arc<Mutex<HashMap<K, Arc<Semaphore>>>>;

/// It stores only the keys that have a holder or a waiter, so the number of open connections
/// bounds its memory.
pub struct KeyedSemaphore<K> {
    semaphores: Semaphores<K>,
    permits_per_key: usize,
}

/// Releases its permit when dropped.
pub struct KeyedPermit<K: Hash + Eq> {
    permit: Option<OwnedSemaphorePermit>,
    semaphores: Semaphores<K>,
    key: K,
}

impl<K: Hash + Eq + Clone> KeyedSemaphore<K> {
    pub fn new(permits_per_key: usize) -> Self {
        Self { semaphores: Arc::default(), permits_per_key }
    }

    /// Waits in FIFO order for a permit of `key`. Returns `None` at `deadline`. Cancel-safe.
    pub async fn acquire(&self, key: K, deadline: Instant) -> Option<KeyedPermit<K>> {
        let create = || Arc::new(Semaphore::new(self.permits_per_key));
        // Created first, so that it is dropped last and removes the entry if this is cancelled.
        let mut guard = KeyedPermit { permit: None, semaphores: self.semaphores.clone(), key };
        let semaphore =
            self.semaphores.lock().entry(guard.key.clone()).or_insert_with(create).clone();
        guard.permit = Some(timeout_at(deadline, semaphore.acquire_owned()).await.ok()?.ok()?);
        Some(guard)
    }
}

impl<K: Hash + Eq> Drop for KeyedPermit<K> {
    fn drop(&mut self) {
        self.permit = None;
        let mut semaphores = self.semaphores.lock();
        if semaphores.get(&self.key).is_some_and(|semaphore| Arc::strong_count(semaphore) == 1) {
            semaphores.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn one_key_does_not_block_another_and_unused_keys_are_removed() {
        let semaphore = KeyedSemaphore::new(1);
        let first = semaphore.acquire("a", Instant::now()).await.unwrap();
        assert!(semaphore.acquire("a", Instant::now()).await.is_none());
        assert!(semaphore.acquire("b", Instant::now()).await.is_some());
        drop(first);
        assert!(semaphore.semaphores.lock().is_empty());
    }
}
