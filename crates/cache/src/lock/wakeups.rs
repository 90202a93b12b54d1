//! Waiter notification through pub/sub.
//!
//! A release publishes the owner id of the first waiter, so exactly one waiter wakes and there is
//! no thundering herd. All locks of a process share one subscription.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::namespace::LockNamespace;
use crate::redis::SubscriptionEvent;

#[derive(Default)]
pub(super) struct Wakeups {
    /// By acquisition id.
    waiters: Arc<Mutex<HashMap<u64, Arc<Notify>>>>,
    subscriber_task: Option<AbortOnDropHandle<()>>,
}

impl Wakeups {
    pub fn subscribe(&mut self, namespace: &LockNamespace, owner_id_prefix: &str) {
        let mut subscription = namespace.redis.subscribe(&namespace.wakeup_channel);
        let (waiters, owner_id_prefix) = (self.waiters.clone(), owner_id_prefix.to_owned());
        let task = namespace.redis.runtime().spawn(async move {
            loop {
                match subscription.next().await {
                    SubscriptionEvent::Resync => {
                        waiters.lock().values().for_each(|notify| notify.notify_one());
                    }
                    SubscriptionEvent::Message(owner_id) => {
                        if let Some(id) = parse_acquisition_id(&owner_id, &owner_id_prefix)
                            && let Some(notify) = waiters.lock().get(&id)
                        {
                            notify.notify_one();
                        }
                    }
                }
            }
        });
        self.subscriber_task = Some(AbortOnDropHandle::new(task));
    }

    pub fn register(&self, acquisition_id: u64) -> Waiter<'_> {
        let notify = Arc::new(Notify::new());
        self.waiters.lock().insert(acquisition_id, notify.clone());
        Waiter { wakeups: self, acquisition_id, notify }
    }
}

/// Returns `None` if `owner_id` belongs to another process.
fn parse_acquisition_id(owner_id: &[u8], owner_id_prefix: &str) -> Option<u64> {
    str::from_utf8(owner_id).ok()?.strip_prefix(owner_id_prefix)?.parse().ok()
}

/// A registered waiter. A notification that arrives between two waits is stored for the next.
pub(super) struct Waiter<'a> {
    wakeups: &'a Wakeups,
    acquisition_id: u64,
    notify: Arc<Notify>,
}

impl Waiter<'_> {
    pub async fn wait_for_wakeup(&self) {
        self.notify.notified().await;
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.wakeups.waiters.lock().remove(&self.acquisition_id);
    }
}
