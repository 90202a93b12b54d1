//! The state that a change feed derives from the log, and that a snapshot stores.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use super::heartbeat::Version;
use super::watermarks::Watermarks;
use crate::bloom_filter::BloomFilter;

/// The watermarks and Bloom filters of every entity, by entity name. Clones share both.
#[derive(Clone, Default)]
pub(super) struct FeedState {
    pub hash_seed: u64,
    /// The version of the last heartbeat applied.
    pub last_version: Version,
    pub watermarks: HashMap<String, Arc<Watermarks>>,
    pub bloom_filters: HashMap<String, Arc<BloomFilter>>,
}

impl FeedState {
    /// A new entity's watermarks start at `last_version`, since its earlier changes are unknown.
    pub fn get_or_create_watermarks(&mut self, entity: &str) -> &Arc<Watermarks> {
        if !self.watermarks.contains_key(entity) {
            let watermarks = Watermarks::new(self.hash_seed, self.last_version);
            self.watermarks.insert(entity.to_owned(), Arc::new(watermarks));
        }
        &self.watermarks[entity]
    }

    pub fn get_or_create_bloom_filter(&mut self, entity: &str) -> &Arc<BloomFilter> {
        let entry = self.bloom_filters.entry(entity.to_owned());
        entry.or_insert_with(|| Arc::new(BloomFilter::new(self.hash_seed)))
    }

    pub fn record_change(&mut self, entity: &str, key: &(impl Hash + ?Sized)) {
        self.get_or_create_watermarks(entity).record_change(key);
        if let Some(bloom_filter) = self.bloom_filters.get(entity) {
            bloom_filter.insert(key);
        }
    }

    pub fn reset_bloom_filters(&self) {
        self.bloom_filters.values().for_each(|bloom_filter| bloom_filter.reset());
    }

    /// Raises the watermarks of the changed keys to `version`; of all keys if `invalidate_all`.
    pub fn advance_to(&mut self, version: Version, invalidate_all: bool) {
        for watermarks in self.watermarks.values() {
            watermarks.apply_pending_changes(version);
            if invalidate_all {
                watermarks.invalidate_all(version);
            }
        }
        self.last_version = version;
    }
}
