//! What CDC needs to know about a cached entity. `cache_registry.rs` derives it.

use flashmart_cache::{bloom_filter::BloomRebuild, invalidation::cdc::ChangeFeed};
use flashmart_repository::{
    self as repository, Pool,
    binlog::{RowKey, TrackedTable},
};
use futures_util::future::BoxFuture;

/// Inserts every existing key of an entity into a Bloom filter that is being rebuilt.
pub type KeyScanner =
    for<'a> fn(Pool, &'a BloomRebuild<'a>) -> BoxFuture<'a, repository::Result<()>>;

/// A cached entity, as the binlog reader sees it.
#[derive(Clone, Copy)]
pub struct TrackedEntity {
    pub(crate) name: &'static str,
    pub(crate) tables: &'static [TrackedTable],
    /// Converts a key column's value to the entity's key type, and reports it to the feed.
    pub(crate) record_change: fn(&ChangeFeed, RowKey),
    pub(crate) scan_keys: Option<KeyScanner>,
}
