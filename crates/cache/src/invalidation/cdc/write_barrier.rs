//! Write barrier: tracks which peers a writer must wait for, to give read-your-writes on every
//! instance.
//!
//! A peer that could still serve the stale value holds a lease from a heartbeat that precedes the
//! writer's heartbeat in the log. The writer has therefore received that heartbeat, after it was
//! sent. It is sufficient to wait for each peer seen within the last `LEASE_DURATION`, until the
//! peer acknowledges the writer's heartbeat, relinquishes its lease, or its lease expires.

use std::collections::HashMap;
use std::time::Instant;

use super::heartbeat::{HeartbeatPayload, Version};
use super::lease::LEASE_DURATION;

#[derive(Default)]
pub(super) struct WriteBarrier {
    /// The newest heartbeat of each peer seen within the last [`LEASE_DURATION`], by sender.
    peers: HashMap<u64, Peer>,
    /// Until this instant, a peer may hold a lease from a heartbeat that this process missed.
    unknown_leases_expire_at: Option<Instant>,
}

struct Peer {
    payload: HeartbeatPayload,
    lease_expires_at: Instant,
}

impl WriteBarrier {
    pub fn record_peer_heartbeat(&mut self, payload: HeartbeatPayload, now: Instant) {
        self.peers.retain(|_, peer| now < peer.lease_expires_at);
        // A heartbeat that timed out at its sender may commit after a newer one.
        if self.peers.get(&payload.sender).is_none_or(|peer| peer.payload.serial < payload.serial) {
            let peer = Peer { payload, lease_expires_at: now + LEASE_DURATION };
            self.peers.insert(payload.sender, peer);
        }
    }

    pub fn record_missed_heartbeats(&mut self, now: Instant) {
        self.unknown_leases_expire_at = Some(now + LEASE_DURATION);
    }

    /// Returns the latest lease expiry among peers that have not acknowledged `version`.
    pub fn get_ack_deadline(&self, version: Version) -> Option<Instant> {
        (self.peers.values())
            .filter(|peer| peer.payload.renews_lease && peer.payload.read_up_to < version)
            .map(|peer| peer.lease_expires_at)
            .chain(self.unknown_leases_expire_at)
            .max()
    }
}
