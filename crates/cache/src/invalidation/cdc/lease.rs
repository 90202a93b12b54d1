//! Lease: the period during which this process may trust its watermarks.
//!
//! When a process reads its own heartbeat from the log, it has applied every change committed
//! before it sent that heartbeat. The lease lasts [`LEASE_DURATION`] from the send time, on the
//! process's monotonic clock. Clocks of different machines are never compared.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The maximum staleness of a read, and the maximum time that a writer waits for an unresponsive
/// process. It is long enough to tolerate a slow commit.
pub const LEASE_DURATION: Duration = Duration::from_secs(2);

/// Tracks this process's own heartbeats.
#[derive(Default)]
pub(super) struct Lease {
    last_serial: u64,
    /// Oldest first. Heartbeats older than [`LEASE_DURATION`] cannot renew it, and are dropped.
    in_flight: VecDeque<SentHeartbeat>,
    /// The send time of the newest heartbeat that has been read back.
    caught_up_to: Option<Instant>,
}

struct SentHeartbeat {
    serial: u64,
    sent_at: Instant,
    renews_lease: bool,
}

impl Lease {
    pub fn next_serial(&self) -> u64 {
        self.last_serial + 1
    }

    pub fn lag(&self, now: Instant) -> Option<Duration> {
        self.caught_up_to.map(|sent_at| now.duration_since(sent_at))
    }

    pub fn is_caught_up(&self, now: Instant) -> bool {
        self.lag(now).is_some_and(|lag| lag < LEASE_DURATION)
    }

    /// Registers a heartbeat that is about to be sent, and returns its serial.
    pub fn register_heartbeat(&mut self, renews_lease: bool, now: Instant) -> u64 {
        self.in_flight.retain(|heartbeat| now < heartbeat.sent_at + LEASE_DURATION);
        self.last_serial += 1;
        let serial = self.last_serial;
        self.in_flight.push_back(SentHeartbeat { serial, sent_at: now, renews_lease });
        serial
    }

    /// Returns the lease's new expiry time, if the heartbeat with `serial` renews it.
    pub fn on_own_heartbeat(&mut self, serial: u64) -> Option<Instant> {
        let index = self.in_flight.iter().position(|heartbeat| heartbeat.serial == serial)?;
        let heartbeat = self.in_flight.drain(..=index).next_back()?;
        self.caught_up_to = Some(heartbeat.sent_at);
        heartbeat.renews_lease.then(|| heartbeat.sent_at + LEASE_DURATION)
    }

    /// Prevents the heartbeats in flight from renewing the lease.
    pub fn cancel_renewals(&mut self) {
        for heartbeat in &mut self.in_flight {
            heartbeat.renews_lease = false;
        }
    }
}
