//! Heartbeats: updates of the database's logical clock, which every process receives through CDC.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A quarter of the lease duration, so that one slow commit does not expire the lease. Each
/// heartbeat flushes the database's log, so a higher rate would compete with application writes.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// A value of the database's logical clock.
///
/// An entry with version `n` reflects every change logged before heartbeat `n`.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Version(pub u64);

/// The data that a process writes with its heartbeat.
///
/// It converts to and from `[u64; 5]`, in field order, for storage in five integer columns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct HeartbeatPayload {
    /// The sending process's random id.
    pub sender: u64,
    /// The sequence number among the sender's heartbeats.
    pub serial: u64,
    /// The last heartbeat that the sender has applied. The clock must be advanced beyond it.
    pub read_up_to: Version,
    /// A writer is waiting at the write barrier: each peer should send a heartbeat immediately.
    pub requests_ack: bool,
    /// Whether this heartbeat renews the sender's lease. If `false`, the sender has also
    /// relinquished its earlier leases, and writers need not wait for it.
    pub renews_lease: bool,
}

impl From<HeartbeatPayload> for [u64; 5] {
    fn from(payload: HeartbeatPayload) -> Self {
        let HeartbeatPayload { sender, serial, read_up_to, requests_ack, renews_lease } = payload;
        [sender, serial, read_up_to.0, requests_ack.into(), renews_lease.into()]
    }
}

impl From<[u64; 5]> for HeartbeatPayload {
    fn from([sender, serial, read_up_to, requests_ack, renews_lease]: [u64; 5]) -> Self {
        Self {
            sender,
            serial,
            read_up_to: Version(read_up_to),
            requests_ack: requests_ack != 0,
            renews_lease: renews_lease != 0,
        }
    }
}

/// One clock update, as read from the log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Heartbeat {
    /// The clock after the update.
    pub version: Version,
    /// The clock before the update.
    pub previous_version: Version,
    /// The database's random id.
    pub database_id: u64,
    /// The data written by the sender.
    pub payload: HeartbeatPayload,
}
