//! Change feed: one process's view of the database's log. It performs no I/O.
//!
//! - Readers check [`ChangeFeed::is_current`], then use the watermarks and Bloom filters.
//! - Writers call [`ChangeFeed::wait_for_peer_acks`] after their commit.
//! - The CDC worker writes the feed's heartbeats, and reports the log's events in log order.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use metrics::{counter, histogram};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::timeout_at;

use super::feed_state::FeedState;
use super::heartbeat::{Heartbeat, HeartbeatPayload, Version};
use super::lease::{LEASE_DURATION, Lease};
use super::watermarks::Watermarks;
use super::write_barrier::WriteBarrier;
use crate::bloom_filter::BloomFilter;

/// A handle to the change feed. Clones share its state.
#[derive(Clone)]
pub struct ChangeFeed(Arc<SharedState>);

struct SharedState {
    process_id: u64,
    created_at: Instant,
    /// The lease's expiry time, in nanoseconds since `created_at`.
    lease_expiry_nanos: AtomicU64,
    database_id: AtomicU64,
    protocol: Mutex<ProtocolState>,
    heartbeat_requested: Notify,
    heartbeat_received: Notify,
}

#[derive(Default)]
struct ProtocolState {
    feed_state: FeedState,
    lease: Lease,
    write_barrier: WriteBarrier,
    /// The serial and version of the newest own heartbeat that has been read back.
    last_own_heartbeat: (u64, Version),
    /// The next heartbeat invalidates every key.
    full_invalidation_pending: bool,
    /// Part of the log was skipped, so the next heartbeat need not be the last one's successor.
    log_skipped: bool,
    /// The id of a restored database, until a heartbeat replaces it.
    retired_database_id: Option<u64>,
    ack_request_pending: bool,
    shutting_down: bool,
}

impl Default for ChangeFeed {
    fn default() -> Self {
        Self::new()
    }
}

/// Methods for readers and writers.
impl ChangeFeed {
    /// Creates a feed that is not current, and whose first heartbeat invalidates every key.
    pub fn new() -> Self {
        let feed_state = FeedState { hash_seed: rand::random(), ..FeedState::default() };
        let feed = Self::from_state(feed_state, 0);
        feed.record_log_skip("start");
        feed
    }

    pub(super) fn from_state(feed_state: FeedState, database_id: u64) -> Self {
        let created_at = Instant::now();
        let mut protocol = ProtocolState { feed_state, ..ProtocolState::default() };
        protocol.write_barrier.record_missed_heartbeats(created_at);
        Self(Arc::new(SharedState {
            process_id: rand::random(),
            created_at,
            lease_expiry_nanos: AtomicU64::new(0),
            database_id: AtomicU64::new(database_id),
            protocol: Mutex::new(protocol),
            heartbeat_requested: Notify::new(),
            heartbeat_received: Notify::new(),
        }))
    }

    pub(super) fn clone_state(&self) -> FeedState {
        self.0.protocol.lock().feed_state.clone()
    }

    /// Whether this process holds a lease. If so, the watermarks and Bloom filters reflect every
    /// change committed more than [`LEASE_DURATION`] ago, and every write that has passed the
    /// write barrier. Call this before reading them.
    pub fn is_current(&self) -> bool {
        self.to_nanos(Instant::now()) < self.0.lease_expiry_nanos.load(Ordering::Acquire)
    }

    /// The database's random id. Values cached under another id are invalid.
    pub fn database_id(&self) -> u64 {
        self.0.database_id.load(Ordering::Acquire)
    }

    /// The watermarks of `entity`. This locks the feed, so keep the result.
    pub fn watermarks(&self, entity: &'static str) -> Arc<Watermarks> {
        Arc::clone(self.0.protocol.lock().feed_state.get_or_create_watermarks(entity))
    }

    /// The Bloom filter of `entity`, which is incomplete until its first rebuild. This locks the
    /// feed, so keep the result.
    pub fn bloom_filter(&self, entity: &'static str) -> Arc<BloomFilter> {
        Arc::clone(self.0.protocol.lock().feed_state.get_or_create_bloom_filter(entity))
    }

    /// The write barrier: waits until every process with a lease has applied all changes committed
    /// before this call. Concurrent writers share one heartbeat. It takes at most
    /// [`LEASE_DURATION`], after which every earlier lease has expired. Cancel-safe.
    pub async fn wait_for_peer_acks(&self) {
        let started_at = Instant::now();
        let serial = {
            let mut protocol = self.0.protocol.lock();
            protocol.ack_request_pending = true;
            protocol.lease.next_serial()
        };
        self.0.heartbeat_requested.notify_one();
        let deadline = started_at + LEASE_DURATION;
        let result = timeout_at(deadline.into(), self.wait_until_acknowledged(serial)).await;
        let outcome = result.map_or("waited_out", |()| "answered");
        counter!("flashmart_feed_asks_total", "outcome" => outcome).increment(1);
        histogram!("flashmart_feed_ask_seconds").record(started_at.elapsed());
    }

    async fn wait_until_acknowledged(&self, serial: u64) {
        let get_barrier_version = || {
            let (last_serial, version) = self.0.protocol.lock().last_own_heartbeat;
            (last_serial >= serial).then_some(version)
        };
        let version = self.poll_on_heartbeats(get_barrier_version).await;
        loop {
            let next_heartbeat = self.0.heartbeat_received.notified();
            let ack_deadline = self.0.protocol.lock().write_barrier.get_ack_deadline(version);
            match ack_deadline {
                Some(deadline) if Instant::now() < deadline => {
                    _ = timeout_at(deadline.into(), next_heartbeat).await;
                }
                _ => return,
            }
        }
    }

    /// Waits, without a timeout, until the feed is current.
    pub async fn wait_until_current(&self) {
        self.poll_on_heartbeats(|| self.is_current().then_some(())).await;
    }

    /// The time since this process sent the newest heartbeat that it has read back. `None` before
    /// the first one.
    pub fn lag(&self) -> Option<Duration> {
        self.0.protocol.lock().lease.lag(Instant::now())
    }

    /// Calls `poll` now and after each heartbeat, until it returns a value.
    async fn poll_on_heartbeats<T>(&self, poll: impl Fn() -> Option<T>) -> T {
        loop {
            let next_heartbeat = self.0.heartbeat_received.notified();
            if let Some(value) = poll() {
                return value;
            }
            next_heartbeat.await;
        }
    }

    fn to_nanos(&self, instant: Instant) -> u64 {
        instant.duration_since(self.0.created_at).as_nanos() as u64
    }
}

/// Methods for the CDC worker.
impl ChangeFeed {
    /// Waits until a heartbeat is needed ahead of schedule: for a write barrier, for an
    /// acknowledgement, or to acquire the lease.
    pub async fn wait_for_heartbeat_request(&self) {
        self.0.heartbeat_requested.notified().await;
    }

    /// Returns the payload of the next heartbeat. Call it immediately before the write, and write
    /// one heartbeat at a time.
    pub fn next_heartbeat_payload(&self) -> HeartbeatPayload {
        let now = Instant::now();
        let mut protocol = self.0.protocol.lock();
        let renews_lease = protocol.can_hold_lease(now);
        if !renews_lease {
            self.relinquish_lease(&mut protocol);
        }
        HeartbeatPayload {
            sender: self.0.process_id,
            serial: protocol.lease.register_heartbeat(renews_lease, now),
            read_up_to: protocol.feed_state.last_version,
            requests_ack: std::mem::take(&mut protocol.ack_request_pending),
            renews_lease,
        }
    }

    /// If the database still has this id, the next heartbeat must replace it with a random one.
    pub fn retired_database_id(&self) -> Option<u64> {
        self.0.protocol.lock().retired_database_id
    }

    /// Reports an inserted, updated or deleted row. `key` must hash like the cache's key type.
    pub fn record_change(&self, entity: &'static str, key: &(impl Hash + ?Sized)) {
        self.0.protocol.lock().feed_state.record_change(entity, key);
    }

    /// Reports a change whose keys are unknown. The next heartbeat invalidates every key.
    pub fn invalidate_all(&self, reason: &'static str) {
        self.0.protocol.lock().schedule_full_invalidation(reason);
    }

    /// Reports that the worker resumed from a later log position, and so missed both changes and
    /// heartbeats. It implies [`invalidate_all`](Self::invalidate_all).
    pub fn record_log_skip(&self, reason: &'static str) {
        let mut protocol = self.0.protocol.lock();
        protocol.schedule_full_invalidation(reason);
        protocol.log_skipped = true;
    }

    /// Reports a heartbeat from any process, including this one.
    pub fn record_heartbeat(&self, heartbeat: Heartbeat) {
        let now = Instant::now();
        let mut protocol = self.0.protocol.lock();
        if !protocol.check_continuity(heartbeat, now) {
            protocol.schedule_full_invalidation("restore");
            protocol.retired_database_id = Some(heartbeat.database_id);
            protocol.write_barrier.record_missed_heartbeats(now);
            self.relinquish_lease(&mut protocol);
        }
        protocol.retired_database_id.take_if(|id| *id != heartbeat.database_id);
        let invalidate_all = std::mem::take(&mut protocol.full_invalidation_pending);
        protocol.feed_state.advance_to(heartbeat.version, invalidate_all);
        self.0.database_id.store(heartbeat.database_id, Ordering::Release);

        let payload = heartbeat.payload;
        let is_own = payload.sender == self.0.process_id;
        if is_own {
            protocol.last_own_heartbeat =
                protocol.last_own_heartbeat.max((payload.serial, heartbeat.version));
            // Stored after the watermarks: a reader that observes the lease must observe them too.
            if let Some(expires_at) = protocol.lease.on_own_heartbeat(payload.serial) {
                self.0.lease_expiry_nanos.store(self.to_nanos(expires_at), Ordering::Release);
            }
        } else {
            protocol.write_barrier.record_peer_heartbeat(payload, now);
        }

        let needs_ack = !is_own && payload.requests_ack;
        let needs_lease = is_own && !self.is_current();
        if protocol.can_hold_lease(now) && (needs_ack || needs_lease) {
            self.0.heartbeat_requested.notify_one();
        }
        self.0.heartbeat_received.notify_waiters();
    }

    /// Relinquishes the lease permanently. Write one more heartbeat afterwards, so that writers
    /// stop waiting for this process immediately.
    pub fn begin_shutdown(&self) {
        let mut protocol = self.0.protocol.lock();
        protocol.shutting_down = true;
        self.relinquish_lease(&mut protocol);
    }

    fn relinquish_lease(&self, protocol: &mut ProtocolState) {
        protocol.lease.cancel_renewals();
        self.0.lease_expiry_nanos.store(0, Ordering::Release);
    }
}

impl ProtocolState {
    fn can_hold_lease(&self, now: Instant) -> bool {
        self.lease.is_caught_up(now) && self.retired_database_id.is_none() && !self.shutting_down
    }

    /// Returns `false` if `heartbeat` does not continue the clock's history, as after a restore.
    fn check_continuity(&mut self, heartbeat: Heartbeat, now: Instant) -> bool {
        if std::mem::take(&mut self.log_skipped) {
            self.write_barrier.record_missed_heartbeats(now);
            return heartbeat.previous_version >= self.feed_state.last_version;
        }
        heartbeat.previous_version == self.feed_state.last_version
    }

    fn schedule_full_invalidation(&mut self, reason: &'static str) {
        if !std::mem::replace(&mut self.full_invalidation_pending, true) {
            counter!("flashmart_feed_gaps_total", "reason" => reason).increment(1);
            tracing::info!(reason, "full invalidation: all cached values will be reloaded");
        }
        self.feed_state.reset_bloom_filters();
    }
}
