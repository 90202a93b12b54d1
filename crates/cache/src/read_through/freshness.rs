//! Freshness validation: the condition that every L1 or L2 hit must satisfy.
//!
//! ```text
//! Without the version check:                  With it:
//!   reader  SELECT price = 100                  record.version = 40
//!   writer  COMMIT price = 120, DEL key         watermark(key) = 41
//!   reader  SET key = 100                       40 < 41: a miss for every reader
//!   stale until the TTL expires
//! ```

use std::fmt::Display;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Instant;

use super::record::Record;
use super::tiers::Tiers;
use crate::bloom_filter::BloomFilter;
use crate::invalidation::cdc::{ChangeFeed, LEASE_DURATION, Version, Watermarks};
use crate::invalidation::delete::DeleteInvalidator;
use crate::invalidation::eviction_channel::EvictionChannel;
use crate::invalidation::{InvalidationMode, SharedDatabaseId};

/// Computed once when a read arrives, so that a stream of later writes cannot starve the read.
#[derive(Clone, Copy)]
pub(super) struct FreshnessRequirement {
    pub arrived_at: Instant,
    pub database_id: u64,
    rule: Rule,
}

/// An opaque value that changes whenever its key is invalidated, and sometimes without that.
///
/// It validates data that is derived from a row but cached elsewhere. Get the token before reading
/// the row, and treat the data as stale once the key has another token. While the change feed is
/// lagging the token does not change, so the data also needs a TTL.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ChangeToken {
    database_id: u64,
    rule: Rule,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rule {
    /// CDC with a current feed: the record's version is at least the key's watermark.
    MinVersion(Version),
    /// CDC with a lagging feed: this process loaded the record within `LEASE_DURATION`, so L1
    /// acts as a micro-cache.
    RecentlyLoaded,
    /// Cache-aside: the record was requested after the key's last eviction in this process.
    RequestedAfter(Instant),
}

impl FreshnessRequirement {
    pub fn is_satisfied_by<V>(&self, record: &Record<V>) -> bool {
        let origin = record.origin;
        origin.database_id == self.database_id
            && match self.rule {
                Rule::MinVersion(watermark) => record.version >= watermark,
                Rule::RecentlyLoaded => {
                    origin.is_from_source && self.arrived_at < origin.requested_at + LEASE_DURATION
                }
                Rule::RequestedAfter(evicted_at) => origin.requested_at >= evicted_at,
            }
    }

    pub fn to_change_token(self) -> ChangeToken {
        ChangeToken { database_id: self.database_id, rule: self.rule }
    }

    /// With a lagging feed, a valid L2 record cannot be distinguished from a stale one.
    pub fn can_validate_l2(&self) -> bool {
        !matches!(self.rule, Rule::RecentlyLoaded)
    }
}

/// The invalidation state of one entity in this process.
pub(super) enum ChangeTracker {
    Cdc { feed: ChangeFeed, watermarks: Arc<Watermarks>, bloom_filter: Option<Arc<BloomFilter>> },
    Delete { database_id: SharedDatabaseId, invalidator: Arc<DeleteInvalidator> },
}

impl ChangeTracker {
    pub fn new(
        entity: &'static str,
        tiers: &Tiers,
        use_bloom_filter: bool,
        channel: &EvictionChannel,
    ) -> Self {
        let (database_id, second_delete_delay) = match tiers.invalidation() {
            InvalidationMode::Cdc(feed) => {
                return Self::Cdc {
                    feed: feed.clone(),
                    watermarks: feed.watermarks(entity),
                    bloom_filter: use_bloom_filter.then(|| feed.bloom_filter(entity)),
                };
            }
            InvalidationMode::Delete { database_id } => (database_id, None),
            InvalidationMode::DoubleDelete { database_id, delay } => (database_id, Some(*delay)),
        };
        Self::Delete {
            database_id: database_id.clone(),
            invalidator: DeleteInvalidator::new(
                entity,
                tiers.redis(),
                channel,
                second_delete_delay,
            ),
        }
    }

    pub fn get_requirement(&self, key: &(impl Hash + Display)) -> FreshnessRequirement {
        let arrived_at = Instant::now();
        let (rule, database_id) = match self {
            Self::Cdc { feed, watermarks, .. } if feed.is_current() => {
                (Rule::MinVersion(watermarks.get(key)), feed.database_id())
            }
            Self::Cdc { feed, .. } => (Rule::RecentlyLoaded, feed.database_id()),
            Self::Delete { database_id, invalidator } => {
                (Rule::RequestedAfter(invalidator.get_last_eviction(key)), database_id.get())
            }
        };
        FreshnessRequirement { arrived_at, database_id, rule }
    }

    /// Whether the Bloom filter excludes `key`. With a lagging feed the filter may lack new keys,
    /// so it is not consulted.
    pub fn is_definitely_absent(
        &self,
        key: &impl Hash,
        requirement: &FreshnessRequirement,
    ) -> bool {
        match (self, requirement.rule) {
            (Self::Cdc { bloom_filter: Some(filter), .. }, Rule::MinVersion(_)) => {
                !filter.may_contain(key)
            }
            _ => false,
        }
    }
}
