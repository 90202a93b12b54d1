//! A cached value with its validation metadata, and its encoding in Redis:
//!
//! ```json
//! {"stamp":41,"loaded_ms":1767225600000,"expires_ms":1767227400000,"exists":true,"check":7203…,"value":{…}}
//! ```
//!
//! `stamp` is the version. Malformed JSON or a wrong checksum is a miss. The checksum covers the
//! value, so an L2 hit need not deserialise it.
//!
//! The wall clock is read once, when a record enters the process. From then on the record ages on
//! the monotonic clock, so a wall-clock step cannot extend its TTL.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::entry::{CacheResult, Entry, Tier};
use crate::invalidation::cdc::Version;

pub(super) struct Record<V> {
    /// `None` if the key does not exist (null caching).
    pub entry: Option<Arc<Entry<V>>>,
    pub version: Version,
    pub origin: Origin,
    /// The logical TTL, measured from the load. Zero if the record must not be cached.
    pub ttl: Duration,
    /// When the record entered this process, and its age at that instant.
    received_at: Instant,
    initial_age_ms: u64,
}

/// The request that brought a record into this process.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub database_id: u64,
    /// Taken immediately before the query or the Redis command was sent.
    pub requested_at: Instant,
    pub is_from_source: bool,
}

impl Origin {
    pub fn from_source(database_id: u64) -> Self {
        Self { database_id, requested_at: Instant::now(), is_from_source: true }
    }

    pub fn from_redis(database_id: u64) -> Self {
        Self { database_id, requested_at: Instant::now(), is_from_source: false }
    }
}

#[derive(Deserialize)]
struct StoredRecord<'a> {
    #[serde(rename = "stamp")]
    version: Version,
    loaded_ms: u64,
    expires_ms: u64,
    exists: bool,
    #[serde(rename = "check")]
    checksum: u64,
    #[serde(borrow)]
    value: &'a RawValue,
}

impl<V> Record<V> {
    /// Creates a record that has just been loaded from the source.
    pub fn new(
        entry: Option<Arc<Entry<V>>>,
        version: Version,
        origin: Origin,
        ttl: Duration,
    ) -> Self {
        // Redis TTLs have millisecond resolution, and `PX 0` is an error.
        let ttl = Duration::from_millis(to_millis(ttl));
        Self { entry, version, origin, ttl, received_at: Instant::now(), initial_age_ms: 0 }
    }

    pub fn into_result(self, tier: Tier) -> CacheResult<V> {
        CacheResult { tier, entry: self.entry }
    }

    pub fn json(&self) -> &[u8] {
        self.entry.as_ref().map_or(b"null", |entry| entry.as_bytes())
    }

    pub fn is_cacheable(&self) -> bool {
        !self.ttl.is_zero()
    }

    /// The time from the load until `now`.
    pub fn age_at(&self, now: Instant) -> Duration {
        Duration::from_millis(self.initial_age_ms) + now.saturating_duration_since(self.received_at)
    }

    /// The version is the first field, because `fill.lua` parses only a prefix.
    pub fn encode(&self, schema_version: u32) -> Vec<u8> {
        let loaded_ms = get_unix_time_ms().saturating_sub(to_millis(self.age_at(Instant::now())));
        let exists = self.entry.is_some();
        let header = format!(
            r#"{{"stamp":{},"loaded_ms":{loaded_ms},"expires_ms":{},"exists":{exists},"check":{},"value":"#,
            self.version.0,
            loaded_ms.saturating_add(to_millis(self.ttl)),
            compute_checksum(self.json(), self.version, exists, schema_version),
        );
        [header.as_bytes(), self.json(), b"}"].concat()
    }

    pub fn decode(encoded: &[u8], schema_version: u32, origin: Origin) -> Option<Self> {
        let stored: StoredRecord = serde_json::from_slice(encoded).ok()?;
        let json = stored.value.get().as_bytes();
        let checksum = compute_checksum(json, stored.version, stored.exists, schema_version);
        (stored.checksum == checksum).then(|| Self {
            entry: stored.exists.then(|| Arc::new(Entry::from_json(json))),
            version: stored.version,
            origin,
            ttl: Duration::from_millis(stored.expires_ms.saturating_sub(stored.loaded_ms)),
            received_at: Instant::now(),
            // 0 if `loaded_ms` is in the future, so a slow wall clock adds at most one TTL.
            initial_age_ms: get_unix_time_ms().saturating_sub(stored.loaded_ms),
        })
    }
}

/// Implemented manually, because the derive would require `V: Clone`.
impl<V> Clone for Record<V> {
    fn clone(&self) -> Self {
        Self { entry: self.entry.clone(), ..*self }
    }
}

fn compute_checksum(json: &[u8], version: Version, exists: bool, schema_version: u32) -> u64 {
    let seed = u64::from(schema_version) << 1 | u64::from(exists);
    xxh3_64_with_seed(&version.0.to_le_bytes(), xxh3_64_with_seed(json, seed))
}

fn get_unix_time_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, to_millis)
}

pub(super) fn to_millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
