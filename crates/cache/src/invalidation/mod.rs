//! Cache invalidation: how a cache learns that a row has changed.
//!
//! | Mode | Mechanism | Staleness bound | Module |
//! |---|---|---|---|
//! | [`Cdc`](InvalidationMode::Cdc) | change data capture, with versions and watermarks | the lease, 2 s | [`cdc`] |
//! | [`Delete`](InvalidationMode::Delete) | cache-aside with delete after commit | the TTL | `delete` |
//! | [`DoubleDelete`](InvalidationMode::DoubleDelete) | the same, with a delayed second delete | the TTL | `delete` |

pub mod cdc;
pub(crate) mod delete;
pub(crate) mod eviction_channel;
mod watermark_table;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use self::cdc::ChangeFeed;

/// The invalidation mechanism of a process's caches.
#[derive(Clone)]
pub enum InvalidationMode {
    /// Every hit is validated against the change feed. A stale value is always marked as stale.
    Cdc(ChangeFeed),
    /// Cache-aside: the writer deletes the key after its commit. A slow reader, a crashed writer
    /// or an external write leaves a stale value until its TTL expires.
    Delete {
        /// Separates the keys of databases that share a Redis server.
        database_id: SharedDatabaseId,
    },
    /// Delayed double delete: also removes a stale value stored within `delay` of the commit.
    DoubleDelete {
        /// Separates the keys of databases that share a Redis server.
        database_id: SharedDatabaseId,
        /// The interval between the two deletes.
        delay: Duration,
    },
}

impl InvalidationMode {
    /// The current database id, which is part of every cached value's Redis key.
    pub fn database_id(&self) -> u64 {
        match self {
            Self::Cdc(feed) => feed.database_id(),
            Self::Delete { database_id } | Self::DoubleDelete { database_id, .. } => {
                database_id.get()
            }
        }
    }

    /// Whether values carry a version.
    pub(crate) fn is_versioned(&self) -> bool {
        matches!(self, Self::Cdc(_))
    }

    /// Whether the mode is CDC and the change feed is not current.
    pub(crate) fn is_feed_lagging(&self) -> bool {
        matches!(self, Self::Cdc(feed) if !feed.is_current())
    }
}

/// A database id that can be replaced at run time. Clones share the value.
#[derive(Debug, Clone, Default)]
pub struct SharedDatabaseId(Arc<AtomicU64>);

impl SharedDatabaseId {
    /// Creates a handle with the initial value `database_id`.
    pub fn new(database_id: u64) -> Self {
        Self(Arc::new(AtomicU64::new(database_id)))
    }

    /// Returns the current id.
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Acquire)
    }

    /// Replaces the id, for example after a restore. Later reads ignore every value that was
    /// cached under another id, in L1 and in L2, even as a stale fallback.
    pub fn set(&self, database_id: u64) {
        self.0.store(database_id, Ordering::Release);
    }
}
