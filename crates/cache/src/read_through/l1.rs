//! L1: the in-process (local) cache, bounded in bytes.
//!
//! Records are evicted only for capacity, not on expiry or invalidation: readers validate each
//! hit, and stale-if-error needs the outdated record. moka's TinyLFU admission policy keeps hot
//! keys resident during a scan or a flood of nonexistent keys.

use std::hash::Hash;

use moka::ops::compute::Op;

use super::record::Record;

/// Memory per record excluding its JSON: the entry, its ETag, and moka's table and queues.
const RECORD_OVERHEAD_BYTES: usize = 480;

/// Contains `None` if the policy disables L1.
pub(super) struct L1Cache<K, V>(Option<moka::sync::Cache<K, Record<V>>>);

impl<K, V> L1Cache<K, V>
where
    K: Hash + Eq + Clone + Send + Sync + 'static,
    V: Send + Sync + 'static,
{
    pub fn new(max_bytes: u64) -> Self {
        let weigh_record = |_: &K, record: &Record<V>| {
            u32::try_from(RECORD_OVERHEAD_BYTES + record.json().len()).unwrap_or(u32::MAX)
        };
        let builder = moka::sync::Cache::builder().max_capacity(max_bytes).weigher(weigh_record);
        Self((max_bytes > 0).then(|| builder.build()))
    }

    pub fn get(&self, key: &K) -> Option<Record<V>> {
        self.0.as_ref()?.get(key)
    }

    /// Keeps the existing record if it was requested later and its version is not lower, so that
    /// a slow reader cannot overwrite a newer value.
    pub fn insert(&self, key: &K, record: &Record<V>) {
        let Some(records) = &self.0 else { return };
        let is_newer = |existing: &Record<V>| {
            existing.version >= record.version
                && existing.origin.requested_at > record.origin.requested_at
        };
        records.entry_by_ref(key).and_compute_with(|existing| match existing {
            Some(existing) if is_newer(existing.value()) => Op::Nop,
            _ if record.is_cacheable() => Op::Put(record.clone()),
            _ => Op::Remove,
        });
    }

    pub fn clear(&self) {
        if let Some(records) = &self.0 {
            records.invalidate_all();
        }
    }

    /// Returns the number of records and their total size in bytes.
    pub fn measure_size(&self) -> (u64, u64) {
        self.0.as_ref().map_or((0, 0), |records| {
            records.run_pending_tasks();
            (records.entry_count(), records.weighted_size())
        })
    }
}
