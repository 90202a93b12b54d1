//! Bloom filter against cache penetration: rejects nonexistent keys without any I/O.
//!
//! False positives are possible; false negatives are not. The filter reports every key as possibly
//! present until a full key scan has completed it. The change feed inserts every changed key, so
//! each process maintains its own complete filter. A Bloom filter supports neither deletion nor
//! resizing, so it is rebuilt on a schedule, when over capacity, and after a full invalidation.

use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arc_swap::ArcSwapOption;
use base64::prelude::{BASE64_STANDARD, Engine};
use fastbloom::AtomicBloomFilter;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::key_hash::hash_key;

/// Half of the documented 1%, which leaves a margin for sampling error at full capacity.
const FALSE_POSITIVE_RATE: f64 = 0.005;

/// Takes 1.4 MB, so a smaller size for small tables would save little.
const MIN_CAPACITY: usize = 1_000_000;

/// The keys of one entity that may exist. Lookups are lock-free.
pub struct BloomFilter {
    seed: u64,
    /// The bit set that serves lookups. `None` while the filter is incomplete.
    active: ArcSwapOption<BitSet>,
    /// The bit set being rebuilt. Inserts and swaps hold this lock, so a swap loses no key.
    rebuilding: Mutex<Option<Arc<BitSet>>>,
    state_changed: Notify,
}

struct BitSet {
    bits: AtomicBloomFilter,
    capacity: usize,
    key_count: AtomicUsize,
}

impl BitSet {
    fn insert_hash(&self, hash: u64) {
        let was_present = self.bits.insert_hash(hash);
        self.key_count.fetch_add(usize::from(!was_present), Ordering::Relaxed);
    }

    fn key_count(&self) -> usize {
        self.key_count.load(Ordering::Relaxed)
    }

    fn is_over_capacity(&self) -> bool {
        self.key_count() > self.capacity
    }
}

impl BloomFilter {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            seed,
            active: ArcSwapOption::empty(),
            rebuilding: Mutex::new(None),
            state_changed: Notify::new(),
        }
    }

    /// Returns `false` only if `key` does not exist. Valid only while the change feed is current.
    pub fn may_contain(&self, key: &(impl Hash + ?Sized)) -> bool {
        let active = self.active.load();
        active.as_ref().is_none_or(|active| active.bits.contains_hash(hash_key(self.seed, key)))
    }

    /// The approximate number of keys, or `None` while the filter is incomplete.
    pub fn key_count(&self) -> Option<usize> {
        self.active.load().as_ref().map(|active| active.key_count())
    }

    /// The size of the bit set, or 0 while the filter is incomplete.
    pub fn size_bytes(&self) -> usize {
        self.active.load().as_ref().map_or(0, |active| active.bits.num_bits() / 8)
    }

    /// Waits until the filter is incomplete or over capacity. Only one task may wait at a time.
    pub async fn wait_until_rebuild_needed(&self) {
        while self.active.load_full().is_some_and(|active| !active.is_over_capacity()) {
            self.state_changed.notified().await;
        }
    }

    /// Starts building a bit set for twice the current key count, and cancels any rebuild in
    /// progress. The old bit set keeps serving lookups, and the change feed inserts into both.
    ///
    /// Call this, then commit a heartbeat, then scan the keys. Without the heartbeat:
    ///
    /// ```text
    /// writer   writes the INSERT of key 7 to the binlog
    /// feed     inserts 7 into the old bit set
    /// rebuild  starts; its scan misses 7, which is not visible yet
    /// writer   makes 7 visible: a false negative in the new bit set
    /// ```
    pub fn begin_rebuild(&self) -> BloomRebuild<'_> {
        let capacity = MIN_CAPACITY.max(2 * self.key_count().unwrap_or(0));
        let bit_set = Arc::new(BitSet {
            bits: AtomicBloomFilter::with_false_pos(FALSE_POSITIVE_RATE).expected_items(capacity),
            capacity,
            key_count: AtomicUsize::new(0),
        });
        *self.rebuilding.lock() = Some(Arc::clone(&bit_set));
        BloomRebuild { filter: self, bit_set }
    }

    pub(crate) fn insert(&self, key: &(impl Hash + ?Sized)) {
        let hash = hash_key(self.seed, key);
        let rebuilding = self.rebuilding.lock();
        if let Some(bit_set) = &*rebuilding {
            bit_set.insert_hash(hash);
        }
        if let Some(active) = &*self.active.load() {
            active.insert_hash(hash);
            if active.is_over_capacity() {
                self.state_changed.notify_one();
            }
        }
    }

    /// Marks the filter incomplete and cancels any rebuild, because inserts may have been missed.
    pub(crate) fn reset(&self) {
        let mut rebuilding = self.rebuilding.lock();
        *rebuilding = None;
        self.active.store(None);
        self.state_changed.notify_one();
    }

    pub(crate) fn to_snapshot(&self) -> Option<BloomFilterSnapshot> {
        let active = self.active.load_full()?;
        let bytes: Vec<u8> = active.bits.iter().flat_map(u64::to_le_bytes).collect();
        Some(BloomFilterSnapshot {
            capacity: active.capacity,
            key_count: active.key_count(),
            hash_count: active.bits.num_hashes(),
            bits: BASE64_STANDARD.encode(bytes),
        })
    }

    /// A malformed `snapshot` gives an incomplete filter.
    pub(crate) fn from_snapshot(seed: u64, snapshot: BloomFilterSnapshot) -> Self {
        let filter = Self::new(seed);
        let bytes = BASE64_STANDARD.decode(snapshot.bits).unwrap_or_default();
        if let (words @ [_, ..], []) = bytes.as_chunks() {
            let words = words.iter().copied().map(u64::from_le_bytes).collect();
            filter.active.store(Some(Arc::new(BitSet {
                bits: AtomicBloomFilter::from_vec(words).hashes(snapshot.hash_count),
                capacity: snapshot.capacity,
                key_count: AtomicUsize::new(snapshot.key_count),
            })));
        }
        filter
    }
}

/// The serialised form of a complete [`BloomFilter`].
#[derive(Serialize, Deserialize)]
pub(crate) struct BloomFilterSnapshot {
    capacity: usize,
    #[serde(rename = "keys")]
    key_count: usize,
    #[serde(rename = "hashes")]
    hash_count: u32,
    bits: String,
}

/// A rebuild in progress. Dropping it leaves the active bit set unchanged.
pub struct BloomRebuild<'a> {
    filter: &'a BloomFilter,
    bit_set: Arc<BitSet>,
}

impl BloomRebuild<'_> {
    /// Inserts a key that the scan returned.
    pub fn insert(&self, key: &(impl Hash + ?Sized)) {
        self.bit_set.insert_hash(hash_key(self.filter.seed, key));
    }

    /// Activates the new bit set. Returns `false` if a full invalidation or a later rebuild has
    /// cancelled this rebuild.
    pub fn finish(self) -> bool {
        let mut rebuilding = self.filter.rebuilding.lock();
        let Some(bit_set) = rebuilding.take_if(|current| Arc::ptr_eq(current, &self.bit_set))
        else {
            return false;
        };
        self.filter.active.store(Some(bit_set));
        self.filter.state_changed.notify_one();
        true
    }
}

impl Drop for BloomRebuild<'_> {
    fn drop(&mut self) {
        self.filter.rebuilding.lock().take_if(|current| Arc::ptr_eq(current, &self.bit_set));
    }
}
