//! One-shot triggers that fire on a matching request, and counters of matching requests.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use memchr::memmem;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::error::unwrap_or_panic;
use crate::wait::run_with_timeout;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Action {
    HoldRequest,
    HoldReply,
    LoseReply,
}

pub(super) struct FaultTrigger {
    pattern: Vec<u8>,
    pub(super) action: Action,
    pub(super) fired: CancellationToken,
    pub(super) released: CancellationToken,
}

impl FaultTrigger {
    async fn wait_until_fired(&self) {
        let description = format!("a client sends \"{}\"", self.pattern.escape_ascii());
        unwrap_or_panic(run_with_timeout(&description, self.fired.cancelled()).await);
    }
}

struct CounterEntry {
    pattern: Vec<u8>,
    max_per_request: usize,
    count: Weak<AtomicUsize>,
}

#[derive(Default)]
pub(super) struct Triggers {
    pending: Mutex<Vec<Arc<FaultTrigger>>>,
    counters: Mutex<Vec<CounterEntry>>,
}

impl Triggers {
    pub(super) fn add(&self, pattern: &[u8], action: Action) -> Arc<FaultTrigger> {
        let trigger = Arc::new(FaultTrigger {
            pattern: pattern.to_vec(),
            action,
            fired: CancellationToken::new(),
            released: CancellationToken::new(),
        });
        self.pending.lock().push(trigger.clone());
        trigger
    }

    pub(super) fn add_counter(&self, pattern: &[u8], max_per_request: usize) -> Counter {
        let count = Arc::default();
        self.counters.lock().push(CounterEntry {
            pattern: pattern.to_vec(),
            max_per_request,
            count: Arc::downgrade(&count),
        });
        Counter(count)
    }

    /// Counts `request`, and removes and returns the oldest trigger that matches it.
    pub(super) fn inspect(&self, request: &[u8]) -> Option<Arc<FaultTrigger>> {
        self.counters.lock().retain(|CounterEntry { pattern, max_per_request, count }| {
            let Some(count) = count.upgrade() else {
                return false;
            };
            let matches = memmem::find_iter(request, pattern).take(*max_per_request);
            count.fetch_add(matches.count(), Ordering::Relaxed);
            true
        });
        let mut pending = self.pending.lock();
        pending.retain(|trigger| !trigger.released.is_cancelled());
        let index =
            pending.iter().position(|trigger| memmem::find(request, &trigger.pattern).is_some())?;
        Some(pending.remove(index))
    }
}

/// A barrier in front of one request or reply. Dropping it releases it.
#[must_use = "a hold is released when it is dropped"]
pub struct Hold(Arc<FaultTrigger>);

impl Hold {
    pub(super) fn new(trigger: Arc<FaultTrigger>) -> Self {
        Self(trigger)
    }

    /// Waits until the request or reply is being held.
    ///
    /// # Panics
    /// If none arrives within 90 seconds.
    pub async fn wait_until_reached(&self) {
        self.0.wait_until_fired().await;
    }

    /// Forwards the held request or reply.
    pub fn release(self) {}
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.released.cancel();
    }
}

/// A reply that is going to be lost, whether or not this handle is kept.
pub struct LostReply(Arc<FaultTrigger>);

impl LostReply {
    pub(super) fn new(trigger: Arc<FaultTrigger>) -> Self {
        Self(trigger)
    }

    /// Waits until the server has replied and the reply has been dropped.
    ///
    /// # Panics
    /// If that does not happen in 90 seconds.
    pub async fn wait_until_fired(&self) {
        self.0.wait_until_fired().await;
    }

    /// Whether the reply has been dropped yet.
    pub fn has_fired(&self) -> bool {
        self.0.fired.is_cancelled()
    }
}

/// How often clients have sent a pattern since [`Proxy::count`](super::Proxy::count).
pub struct Counter(Arc<AtomicUsize>);

impl Counter {
    pub fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}
