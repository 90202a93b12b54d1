//! The interface between a cache and its source of truth.

use std::fmt::Display;
use std::hash::Hash;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::BoxError;
use crate::invalidation::cdc::Version;

/// The source of truth behind a cache, typically one table.
pub trait Source: Send + Sync + 'static {
    /// Its `Display` text is part of the Redis key, so distinct keys must have distinct texts.
    type Key: Hash + Eq + Clone + Display + Send + Sync + 'static;
    /// Cached as JSON.
    type Value: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// Increment this when the JSON form of `Value` changes. Records with another schema version
    /// are misses.
    const SCHEMA_VERSION: u32 = 1;

    /// Loads the rows of `keys`. With CDC, it must read the version in the same statement or
    /// before it. The future is dropped when the bulkhead's timeout elapses.
    fn load(
        &self,
        keys: &[Self::Key],
    ) -> impl Future<Output = Result<Loaded<Self::Key, Self::Value>, BoxError>> + Send;
}

/// The result of one query. A requested key in neither `rows` nor `failures` does not exist.
#[derive(Debug)]
pub struct Loaded<K, V> {
    /// The database's logical clock, read with or before the rows. Used only with CDC.
    pub version: Version,
    /// The rows, in any order.
    pub rows: Vec<(K, V)>,
    /// The keys whose row exists but is invalid, for example because it cannot be decoded. Their
    /// readers get [`CacheError::InvalidRow`](super::CacheError::InvalidRow); nothing is cached.
    pub failures: Vec<(K, BoxError)>,
}

impl<K, V> Loaded<K, V> {
    /// Creates a result without a version, for cache-aside invalidation.
    pub fn new(rows: Vec<(K, V)>) -> Self {
        Self::with_version(Version::default(), rows)
    }

    /// Creates a result whose rows reflect every change before `version`.
    pub fn with_version(version: Version, rows: Vec<(K, V)>) -> Self {
        Self { version, rows, failures: Vec::new() }
    }
}
