//! The cache of the read-only switch, which every write reads.

use std::fmt;

use flashmart_cache::read_through::{Policy, RebuildStrategy};
use flashmart_repository::{
    Pool, Result, Versioned,
    binlog::{RowKey, TrackedTable},
    switches::SwitchesRepository,
};

use crate::{
    cache_registry::{CacheKey, CachedEntity},
    config::Settings,
};

/// The only key of [`SwitchesEntity`].
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ReadOnlyKey;

impl fmt::Display for ReadOnlyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("read-only")
    }
}

impl CacheKey for ReadOnlyKey {
    fn from_row_key(_: RowKey) -> Option<Self> {
        Some(Self)
    }
}

pub struct SwitchesEntity;

impl CachedEntity for SwitchesEntity {
    type Key = ReadOnlyKey;
    type Value = bool;

    const NAME: &str = "switches";
    const TABLES: &[TrackedTable] = &[TrackedTable::new("switches", "id")];

    /// Logical expiry, so that no write waits for the value to be reloaded.
    fn build_policy(settings: &Settings) -> Policy {
        Policy { rebuild: RebuildStrategy::LogicalExpiry, ..settings.cache.build_policy(1) }
    }

    async fn load(pool: Pool, _: &[ReadOnlyKey]) -> Result<Versioned<ReadOnlyKey, bool>> {
        Ok(SwitchesRepository::new(pool).load_read_only().await?.into_domain(|_| ReadOnlyKey))
    }
}
