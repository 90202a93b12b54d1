//! Watchdog: automatic lease renewal for every lock that this process holds.
//!
//! A short lease frees a crashed holder's lock quickly, but expires under a slow holder. Renewal
//! avoids that trade-off. One task schedules all renewals, so an acquisition needs no task and no
//! timer of its own.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::held_lock::HeldLock;

/// The scheduler's maximum sleep, which is also the update interval of `flashmart_locks_held`.
const MAX_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Watchdog {
    scheduler: Arc<RenewalScheduler>,
    _task: AbortOnDropHandle<()>,
}

struct RenewalScheduler {
    schedule: Mutex<Schedule>,
    wakeup_advanced: Notify,
}

struct Schedule {
    /// Each lock by acquisition id, with its next renewal; `None` while a renewal is in flight.
    locks: HashMap<u64, (Arc<HeldLock>, Option<Instant>)>,
    next_wakeup: Instant,
}

impl Watchdog {
    pub fn start(runtime: &Handle) -> Self {
        let schedule = Mutex::new(Schedule { locks: HashMap::new(), next_wakeup: Instant::now() });
        let scheduler = Arc::new(RenewalScheduler { schedule, wakeup_advanced: Notify::new() });
        Self { _task: AbortOnDropHandle::new(runtime.spawn(scheduler.clone().run())), scheduler }
    }

    /// Starts renewing `lock`, whose acquire command was sent at `requested_at`.
    pub fn register(&self, lock: &Arc<HeldLock>, requested_at: Instant) {
        let mut schedule = self.scheduler.schedule.lock();
        schedule.locks.insert(lock.acquisition_id, (lock.clone(), None));
        let renew_at = lock.lease.compute_next_renewal(requested_at);
        self.scheduler.schedule_renewal(&mut schedule, lock.acquisition_id, renew_at);
    }

    pub fn deregister(&self, acquisition_id: u64) {
        self.scheduler.schedule.lock().locks.remove(&acquisition_id);
    }
}

impl RenewalScheduler {
    fn schedule_renewal(&self, schedule: &mut Schedule, acquisition_id: u64, renew_at: Instant) {
        let Some((_, next_renewal)) = schedule.locks.get_mut(&acquisition_id) else {
            return;
        };
        *next_renewal = Some(renew_at);
        if renew_at < schedule.next_wakeup {
            schedule.next_wakeup = renew_at;
            self.wakeup_advanced.notify_one();
        }
    }

    async fn run(self: Arc<Self>) {
        let mut reported_count = 0.0;
        loop {
            let next_wakeup = {
                let mut schedule = self.schedule.lock();
                let now = Instant::now();
                let mut next_wakeup = now + MAX_SLEEP;
                for (lock, next_renewal) in schedule.locks.values_mut() {
                    if next_renewal.take_if(|renew_at| *renew_at <= now).is_some() {
                        tokio::spawn(self.clone().renew(lock.clone()));
                    }
                    next_wakeup = next_wakeup.min(next_renewal.unwrap_or(next_wakeup));
                }
                // Incremented rather than set, because several watchdogs share the gauge.
                let held_count = schedule.locks.len() as f64;
                metrics::gauge!("flashmart_locks_held")
                    .increment(held_count - std::mem::replace(&mut reported_count, held_count));
                schedule.next_wakeup = next_wakeup;
                next_wakeup
            };
            _ = timeout_at(next_wakeup, self.wakeup_advanced.notified()).await;
        }
    }

    async fn renew(self: Arc<Self>, lock: Arc<HeldLock>) {
        let next_renewal = lock.renew().await;
        let mut schedule = self.schedule.lock();
        if let Some(renew_at) = next_renewal {
            self.schedule_renewal(&mut schedule, lock.acquisition_id, renew_at);
        } else if schedule.locks.remove(&lock.acquisition_id).is_some() {
            metrics::counter!("flashmart_locks_lost_total").increment(1);
            lock.release_local_permit();
        }
    }
}
