//! Invalidation watermarks: for each key, the first heartbeat after its last change.
//!
//! An entry is valid if `entry.version >= watermark(key)`. A watermark may be too high, which
//! causes a miss, but is never too low. Keys can therefore share slots, and memory is constant.

use std::collections::HashSet;
use std::hash::Hash;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::heartbeat::Version;
use crate::invalidation::watermark_table::WatermarkTable;
use crate::key_hash::hash_key;

/// 512 KiB per entity. With a million cached keys, one change causes about 15 extra misses.
type VersionTable = WatermarkTable<{ 1 << 16 }>;

/// The watermarks of one entity's keys. Lookups are lock-free.
pub struct Watermarks {
    seed: u64,
    table: VersionTable,
    /// The slots changed since the last heartbeat. The next heartbeat becomes their watermark.
    pending_slots: Mutex<HashSet<usize>>,
}

/// The serialised form of [`Watermarks`]. It omits slots at or below `floor`.
#[derive(Serialize, Deserialize)]
pub(super) struct WatermarksSnapshot {
    floor: u64,
    slots: Vec<(usize, u64)>,
}

impl Watermarks {
    pub(super) fn new(seed: u64, floor: Version) -> Self {
        Self { seed, table: VersionTable::new(floor.0), pending_slots: Mutex::default() }
    }

    /// Returns the minimum version of a valid entry of `key`. Check that the change feed is
    /// current before this call.
    pub fn get(&self, key: &(impl Hash + ?Sized)) -> Version {
        Version(self.table.get(hash_key(self.seed, key)))
    }

    // The watermark is deferred to the next heartbeat, because a binlog event can arrive before
    // its row is visible. With immediate invalidation:
    //   writer  writes price = 120 to the binlog
    //   feed    receives the event, invalidates the key
    //   reader  SELECT price = 100, caches it until the TTL expires
    //   writer  makes price = 120 visible
    // That reader cannot have seen the next heartbeat, so its version is below the watermark.
    pub(super) fn record_change(&self, key: &(impl Hash + ?Sized)) {
        self.pending_slots.lock().insert(VersionTable::slot_index(hash_key(self.seed, key)));
    }

    pub(super) fn apply_pending_changes(&self, version: Version) {
        for slot_index in std::mem::take(&mut *self.pending_slots.lock()) {
            self.table.raise_slot(slot_index, version.0);
        }
    }

    pub(super) fn invalidate_all(&self, version: Version) {
        self.table.raise_floor(version.0);
    }

    pub(super) fn to_snapshot(&self) -> WatermarksSnapshot {
        let floor = self.table.floor();
        let slots = self.table.iter_slots().filter(|(_, watermark)| *watermark > floor);
        WatermarksSnapshot { floor, slots: slots.collect() }
    }

    pub(super) fn from_snapshot(seed: u64, snapshot: WatermarksSnapshot) -> Self {
        let watermarks = Self::new(seed, Version(snapshot.floor));
        for (slot_index, watermark) in snapshot.slots {
            watermarks.table.raise_slot(slot_index, watermark);
        }
        watermarks
    }
}
