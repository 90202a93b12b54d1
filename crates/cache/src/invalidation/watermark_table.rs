//! A fixed-size, lock-free table of monotonically increasing watermarks, indexed by key hash.
//!
//! Colliding keys share a slot. A collision can only raise a key's watermark, which causes an
//! extra miss but never a stale hit. CDC stores versions in it; cache-aside stores eviction times.

use std::sync::atomic::{AtomicU64, Ordering};

/// `SLOT_COUNT` is a constant so that the modulo on the read path compiles to a mask.
pub(super) struct WatermarkTable<const SLOT_COUNT: usize> {
    /// A lower bound for every slot.
    floor: AtomicU64,
    slots: Box<[AtomicU64]>,
}

impl<const SLOT_COUNT: usize> WatermarkTable<SLOT_COUNT> {
    pub fn new(floor: u64) -> Self {
        let slots = (0..SLOT_COUNT).map(|_| AtomicU64::new(0)).collect();
        Self { floor: AtomicU64::new(floor), slots }
    }

    pub fn slot_index(key_hash: u64) -> usize {
        key_hash as usize % SLOT_COUNT
    }

    pub fn get(&self, key_hash: u64) -> u64 {
        self.slots[Self::slot_index(key_hash)].load(Ordering::Acquire).max(self.floor())
    }

    pub fn floor(&self) -> u64 {
        self.floor.load(Ordering::Acquire)
    }

    /// Ignores an out-of-range `slot_index`, which only a malformed snapshot can contain.
    pub fn raise_slot(&self, slot_index: usize, watermark: u64) {
        if let Some(slot) = self.slots.get(slot_index) {
            slot.fetch_max(watermark, Ordering::Release);
        }
    }

    pub fn raise_floor(&self, watermark: u64) {
        self.floor.fetch_max(watermark, Ordering::Release);
    }

    /// Each slot's index and watermark, without the floor applied.
    pub fn iter_slots(&self) -> impl Iterator<Item = (usize, u64)> {
        self.slots.iter().map(|slot| slot.load(Ordering::Acquire)).enumerate()
    }
}
