//! Hot-key detection in constant memory, with the Misra-Gries heavy-hitters algorithm.
//!
//! One read in 16 is sampled. When the table is full, a sample of an untracked key decrements every
//! count. Any key with more than 1/257 of the samples therefore stays in the table. Counts are
//! halved periodically, so a key that is no longer read stops being hot.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::Hash;

use parking_lot::Mutex;
use serde::Serialize;

/// Reads per sample. An unsampled read costs one random number.
const SAMPLING_PERIOD: u32 = 16;
const MAX_TRACKED_KEYS: usize = 256;
/// About 128 recent reads, which is well above sampling noise.
const HOT_THRESHOLD: u32 = 8;

/// A frequently read key.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct HotKey {
    /// The key's `Display` text.
    pub key: String,
    /// The estimated number of reads in about the last 10 s.
    pub recent_reads: u64,
}

pub(super) struct HotKeyDetector<K> {
    sample_counts: Mutex<HashMap<K, u32>>,
}

impl<K: Hash + Eq + Clone> HotKeyDetector<K> {
    pub fn new() -> Self {
        Self { sample_counts: Mutex::new(HashMap::with_capacity(MAX_TRACKED_KEYS)) }
    }

    /// Never blocks: if another thread holds the lock, the sample is discarded.
    pub fn sample_read(&self, key: &K) {
        if !rand::random::<u32>().is_multiple_of(SAMPLING_PERIOD) {
            return;
        }
        let Some(mut sample_counts) = self.sample_counts.try_lock() else {
            return;
        };
        if let Some(count) = sample_counts.get_mut(key) {
            *count = count.saturating_add(1);
        } else if sample_counts.len() < MAX_TRACKED_KEYS {
            sample_counts.insert(key.clone(), 1);
        } else {
            reduce_counts(&mut sample_counts, |count| count - 1);
        }
    }

    pub fn decay_counts(&self) {
        reduce_counts(&mut self.sample_counts.lock(), |count| count / 2);
    }

    pub fn is_hot(&self, key: &K) -> bool {
        self.sample_counts.lock().get(key).is_some_and(|count| *count >= HOT_THRESHOLD)
    }

    /// Returns the hot keys with their estimated read counts, in descending order.
    pub fn list_hot_keys(&self) -> Vec<(K, u64)> {
        let mut hot_keys: Vec<_> = (self.sample_counts.lock().iter())
            .filter(|(_, count)| **count >= HOT_THRESHOLD)
            .map(|(key, count)| (key.clone(), u64::from(*count) * u64::from(SAMPLING_PERIOD)))
            .collect();
        hot_keys.sort_by_key(|(_, read_count)| Reverse(*read_count));
        hot_keys
    }
}

/// Applies `reduce` to every count, and removes the keys whose count reaches 0.
fn reduce_counts<K>(sample_counts: &mut HashMap<K, u32>, reduce: impl Fn(u32) -> u32) {
    sample_counts.retain(|_, count| {
        *count = reduce(*count);
        *count > 0
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_hot_key_among_unique_keys_and_decays_it() {
        let detector = HotKeyDetector::new();
        for unique_key in 1..200_000 {
            detector.sample_read(&unique_key);
            if unique_key % 20 == 0 {
                detector.sample_read(&0);
            }
        }
        assert!(detector.sample_counts.lock().len() <= MAX_TRACKED_KEYS);
        assert!(matches!(detector.list_hot_keys()[..], [(0, 5_000..15_000)]));

        (0..8).for_each(|_| detector.decay_counts());
        assert!(!detector.is_hot(&0));
    }
}
