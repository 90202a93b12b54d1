//! Entry point for other services: caches and locks from a Redis URL, with no change feed.
//!
//! Caches created here use cache-aside invalidation: call [`Cache::invalidate`] after each commit.
//! For CDC or batched queries, implement [`Source`] and build [`Tiers`] directly.

use std::fmt::Display;
use std::hash::Hash;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::bulkhead::{Bulkhead, BulkheadConfig};
use crate::invalidation::{InvalidationMode, SharedDatabaseId};
use crate::lock::Locks;
use crate::read_through::{BoxError, Cache, Loaded, Policy, Source, Tiers};
use crate::redis::{InvalidUrl, Redis, RedisOptions};

/// Creates caches and locks that share one Redis connection and key prefix. Cheap to clone.
#[derive(Clone)]
pub struct Client {
    tiers: Tiers,
    locks: Locks,
}

impl Client {
    /// Starts configuring a client. See [`Redis::open`] for the forms of `redis_url`.
    pub fn builder(redis_url: impl Into<String>) -> ClientBuilder {
        ClientBuilder {
            redis_url: redis_url.into(),
            key_prefix: "cache".to_owned(),
            redis_options: RedisOptions::default(),
            bulkhead_config: BulkheadConfig::default(),
            second_delete_delay: None,
        }
    }

    /// Creates a read-through cache. On a miss it calls `load`, which returns `None` if the key
    /// does not exist. `entity` is the cache's name in Redis keys and metrics.
    pub fn create_cache<K, V, F>(
        &self,
        entity: &'static str,
        policy: Policy,
        load: impl Fn(K) -> F + Send + Sync + 'static,
    ) -> Cache<FnSource<K, V>>
    where
        FnSource<K, V>: Source,
        F: Future<Output = Result<Option<V>, BoxError>> + Send + 'static,
    {
        let source = FnSource(Box::new(move |key| Box::pin(load(key))));
        // `load` takes one key, so a batch would only serialise independent queries.
        Cache::new(entity, source, Policy { batch_loads: false, ..policy }, &self.tiers)
    }

    /// The distributed locks under this client's key prefix.
    pub fn locks(&self) -> &Locks {
        &self.locks
    }

    /// The shared state to pass to [`Cache::new`] together with a custom [`Source`].
    pub fn tiers(&self) -> &Tiers {
        &self.tiers
    }
}

/// The configuration of a [`Client`].
#[must_use]
pub struct ClientBuilder {
    redis_url: String,
    key_prefix: String,
    redis_options: RedisOptions,
    bulkhead_config: BulkheadConfig,
    second_delete_delay: Option<Duration>,
}

impl ClientBuilder {
    /// Sets the prefix of every Redis key; the default is `cache`. Services or environments that
    /// share a Redis server need different prefixes.
    pub fn key_prefix(self, key_prefix: impl Into<String>) -> Self {
        Self { key_prefix: key_prefix.into(), ..self }
    }

    /// Sets the command timeout, the circuit breaker and the TLS certificate authority.
    /// `probe_prefix` is replaced by the key prefix.
    pub fn redis_options(self, redis_options: RedisOptions) -> Self {
        Self { redis_options, ..self }
    }

    /// Sets the limits on concurrent loads, shared by all of the client's caches.
    pub fn bulkhead(self, bulkhead_config: BulkheadConfig) -> Self {
        Self { bulkhead_config, ..self }
    }

    /// Enables delayed double delete: each invalidation is repeated after `delay`.
    pub fn double_delete(self, delay: Duration) -> Self {
        Self { second_delete_delay: Some(delay), ..self }
    }

    /// Connects to Redis. An unreachable server is not an error: the client reconnects in the
    /// background, and meanwhile caches load from their source and locks are unavailable.
    pub async fn connect(self) -> Result<Client, InvalidUrl> {
        let options = RedisOptions { probe_prefix: self.key_prefix.clone(), ..self.redis_options };
        let redis = Redis::open(&self.redis_url, options).await?;
        let database_id = SharedDatabaseId::default();
        let invalidation = match self.second_delete_delay {
            Some(delay) => InvalidationMode::DoubleDelete { database_id, delay },
            None => InvalidationMode::Delete { database_id },
        };
        let bulkhead = Bulkhead::with_metrics("cache", self.bulkhead_config);
        Ok(Client {
            tiers: Tiers::new(redis.clone(), invalidation, bulkhead, &self.key_prefix),
            locks: Locks::new(redis, &self.key_prefix),
        })
    }
}

type LoadFn<K, V> = dyn Fn(K) -> BoxFuture<'static, Result<Option<V>, BoxError>> + Send + Sync;

/// The [`Source`] that wraps the closure passed to [`Client::create_cache`].
pub struct FnSource<K, V>(Box<LoadFn<K, V>>);

impl<K, V> Source for FnSource<K, V>
where
    K: Hash + Eq + Clone + Display + Send + Sync + 'static,
    V: Serialize + DeserializeOwned + Send + Sync + 'static,
{
    type Key = K;
    type Value = V;

    async fn load(&self, keys: &[K]) -> Result<Loaded<K, V>, BoxError> {
        let mut rows = Vec::with_capacity(keys.len());
        for key in keys {
            if let Some(value) = (self.0)(key.clone()).await? {
                rows.push((key.clone(), value));
            }
        }
        Ok(Loaded::new(rows))
    }
}
