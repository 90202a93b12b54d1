//! The result of a cache read: a pre-serialised value, and the tier that supplied it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

use super::error::CacheError;

/// The result of [`Cache::get`](super::Cache::get).
#[derive(Debug)]
pub struct CacheResult<V> {
    /// The tier that supplied the result.
    pub tier: Tier,
    /// `None` if the key does not exist.
    pub entry: Option<Arc<Entry<V>>>,
}

impl<V: DeserializeOwned> CacheResult<V> {
    /// The deserialised value, or `None` if the key does not exist.
    pub fn value(&self) -> Result<Option<&V>, CacheError> {
        self.entry.as_deref().map(Entry::value).transpose()
    }
}

/// The tier that supplied a result.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// L1, the in-process cache.
    Local,
    /// L2, Redis.
    Redis,
    /// The source, possibly through a load shared with other readers.
    Source,
    /// The Bloom filter, which excluded the key.
    Bloom,
    /// Stale-if-error: the source was unavailable, and the value may be outdated.
    Stale {
        /// The time since the value was loaded from the source.
        age: Duration,
    },
}

/// A value stored as JSON. Most readers only forward the bytes, so deserialisation is lazy.
#[derive(Debug)]
pub struct Entry<V> {
    json: Bytes,
    etag: Bytes,
    value: OnceLock<Box<V>>,
}

impl<V> Entry<V> {
    /// Serialises `value` and computes its ETag.
    pub fn new(value: &V) -> Result<Self, CacheError>
    where
        V: Serialize,
    {
        Ok(Self::from_json(&serde_json::to_vec(value)?))
    }

    /// The JSON and the ETag share one exactly sized allocation.
    pub(super) fn from_json(json: &[u8]) -> Self {
        let etag = format!("\"{:016x}\"", xxh3_64(json));
        let mut buffer = Bytes::from([json, etag.as_bytes()].concat());
        Self { json: buffer.split_to(json.len()), etag: buffer, value: OnceLock::new() }
    }

    /// The value as JSON. The bytes are not copied.
    pub fn json(&self) -> Bytes {
        self.json.clone()
    }

    /// A quoted hash of the JSON, for the HTTP `ETag` header.
    pub fn etag(&self) -> Bytes {
        self.etag.clone()
    }

    /// The value, deserialised on first use. It fails only if `V` changed without an increment of
    /// [`Source::SCHEMA_VERSION`](super::Source::SCHEMA_VERSION).
    pub fn value(&self) -> Result<&V, CacheError>
    where
        V: DeserializeOwned,
    {
        if let Some(value) = self.value.get() {
            return Ok(value);
        }
        let value = serde_json::from_slice(&self.json)?;
        Ok(self.value.get_or_init(|| value))
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.json
    }
}
