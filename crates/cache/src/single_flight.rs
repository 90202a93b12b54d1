//! Single flight (request coalescing): concurrent callers with the same key share one execution.
//!
//! It prevents cache breakdown (a cache stampede) within one process. The execution is a separate
//! task, so it continues if the caller that started it is cancelled. The key is released however
//! the task ends, including by a panic.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

type CallMap<K, T> = Arc<Mutex<HashMap<K, SharedCall<T>>>>;

/// The calls in flight, at most one per key.
pub struct SingleFlight<K, T> {
    calls: CallMap<K, T>,
    runtime: Handle,
}

/// A handle to a call in flight. Dropping it does not cancel the call.
#[derive(Clone)]
pub struct SharedCall<T> {
    started_at: Instant,
    output: watch::Receiver<Option<T>>,
}

/// The call's task panicked, or its runtime shut down.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("single-flight call was interrupted before it produced a result")]
pub struct Interrupted;

impl<K, T> SingleFlight<K, T>
where
    K: Hash + Eq + Clone + Send + 'static,
    T: Clone + Send + Sync + 'static,
{
    /// Creates an empty group whose calls run on `runtime`.
    pub fn new(runtime: &Handle) -> Self {
        Self { calls: Arc::default(), runtime: runtime.clone() }
    }

    /// Joins the call in flight for `key`, or spawns `create_future()` if there is none.
    pub fn start_or_join<F>(&self, key: &K, create_future: impl FnOnce() -> F) -> SharedCall<T>
    where
        F: Future<Output = T> + Send + 'static,
    {
        let mut calls = self.calls.lock();
        if let Some(call) = calls.get(key) {
            return call.clone();
        }
        let (sender, output) = watch::channel(None);
        let call = SharedCall { started_at: Instant::now(), output };
        calls.insert(key.clone(), call.clone());
        drop(calls);

        let registration = Registration { calls: Arc::clone(&self.calls), key: key.clone() };
        let future = create_future();
        self.runtime.spawn(async move {
            let output = future.await;
            // Deregister first: a caller that rejects this output and retries must get a new call.
            drop(registration);
            sender.send_replace(Some(output));
        });
        call
    }

    /// Joins the call in flight for `key`, if there is one.
    pub fn try_join(&self, key: &K) -> Option<SharedCall<T>> {
        self.calls.lock().get(key).cloned()
    }
}

impl<T: Clone> SharedCall<T> {
    /// An instant before which the call had done no work.
    pub fn started_at(&self) -> Instant {
        self.started_at
    }

    /// Waits for the call's output.
    pub async fn wait(mut self) -> Result<T, Interrupted> {
        let output = self.output.wait_for(Option::is_some).await;
        output.ok().and_then(|output| output.clone()).ok_or(Interrupted)
    }
}

/// Removes `key` from the map when dropped.
struct Registration<K: Hash + Eq, T> {
    calls: CallMap<K, T>,
    key: K,
}

impl<K: Hash + Eq, T> Drop for Registration<K, T> {
    fn drop(&mut self) {
        self.calls.lock().remove(&self.key);
    }
}
