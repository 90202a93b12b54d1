//! L2: the Redis cache that all processes share, with keys `prefix:database_id:{entity:key}`.
//!
//! Concurrent lookups are batched into one MGET. Every record is written with a TTL. The hash tag
//! puts a record and its rebuild lock in the same Cluster slot.

use std::fmt::Display;
use std::marker::PhantomData;
use std::time::Duration;

use redis::cmd;
use tokio::time::timeout;

use super::error::CacheError;
use super::policy::Policy;
use super::record::{Origin, Record, to_millis};
use super::source::Source;
use super::tiers::Tiers;
use crate::batcher::{Batcher, BatcherConfig};
use crate::redis::{Invocation, RedisError, Script};

/// One MGET is in flight while the next accumulates. 256 keys occupy Redis for well under 1 ms.
/// The queue exceeds a process's connection count, so it fills only if Redis stalls.
const LOOKUP_BATCHING: BatcherConfig =
    BatcherConfig { concurrency: 2, max_batch_size: 256, queue_capacity: 16_384 };
/// Timeout for a pipeline of about 1,000 writes or deletes, which no reader waits for.
const BULK_TIMEOUT: Duration = Duration::from_secs(2);

static FILL: Script = Script::new(include_str!("fill.lua"));

pub(super) struct L2Cache<S> {
    entity: &'static str,
    policy: Policy,
    tiers: Tiers,
    lookups: Batcher<String, Result<Option<Vec<u8>>, RedisError>>,
    source: PhantomData<fn() -> S>,
}

impl<S: Source> L2Cache<S> {
    pub fn new(entity: &'static str, policy: &Policy, tiers: &Tiers) -> Self {
        let redis = tiers.redis().clone();
        let lookups =
            Batcher::spawn(tiers.redis().runtime(), LOOKUP_BATCHING, move |keys: Vec<String>| {
                let redis = redis.clone();
                async move { redis.get_each(&keys).await }
            });
        Self { entity, policy: policy.clone(), tiers: tiers.clone(), lookups, source: PhantomData }
    }

    pub fn format_key(&self, database_id: u64, key: &impl Display) -> String {
        format!("{}:{database_id:x}:{{{}:{key}}}", self.tiers.key_prefix(), self.entity)
    }

    /// Returns `None` if the record is missing or malformed.
    pub async fn get(
        &self,
        database_id: u64,
        key: &S::Key,
    ) -> Result<Option<Record<S::Value>>, CacheError> {
        let origin = Origin::from_redis(database_id);
        // Without its own timeout, a lookup queued behind a hung batch would wait for two.
        let lookup_timeout = self.tiers.redis().command_timeout() * 5 / 4;
        let lookup = self.lookups.submit(self.format_key(database_id, key));
        let response = timeout(lookup_timeout, lookup).await;
        let encoded = response.map_err(|_| RedisError::Timeout(lookup_timeout))???;
        Ok(encoded.and_then(|encoded| Record::decode(&encoded, S::SCHEMA_VERSION, origin)))
    }

    /// Stores `record` unless Redis has a higher version. The same script releases `lock`, given
    /// as its Redis key and owner id.
    pub async fn fill(
        &self,
        key: &S::Key,
        record: &Record<S::Value>,
        lock: Option<(&str, u64)>,
    ) -> Result<(), RedisError> {
        self.tiers.redis().eval(&self.build_fill(key, record, lock)).await
    }

    /// Stores `records` in a pipeline. SET NX is several times cheaper for Redis than the fill
    /// script, so the script's version check runs only for keys that already exist.
    pub async fn fill_many(
        &self,
        records: &[(&S::Key, &Record<S::Value>)],
    ) -> Result<(), RedisError> {
        let redis = self.tiers.redis().with_timeout(BULK_TIMEOUT);
        let commands = records.iter().map(|(key, record)| {
            let mut command = cmd("SET");
            command.arg(self.format_key(record.origin.database_id, key));
            command.arg(record.encode(S::SCHEMA_VERSION));
            command.arg("NX").arg("PX").arg(self.compute_redis_ttl_ms(record));
            command
        });
        let was_stored: Vec<bool> = redis.pipeline(commands.collect()).await?;
        let fills: Vec<_> = (records.iter().zip(was_stored))
            .filter(|(_, was_stored)| !was_stored)
            .map(|((key, record), _)| self.build_fill(key, record, None))
            .collect();
        redis.eval_all::<()>(&fills).await.map(drop)
    }

    /// Deletes this entity's records and returns their count. Uses SCAN, as KEYS blocks Redis.
    pub async fn clear(&self, database_id: u64) -> Result<u64, RedisError> {
        let redis = self.tiers.redis().with_timeout(BULK_TIMEOUT);
        let empty_key = self.format_key(database_id, &"");
        let escaped: String = empty_key.chars().flat_map(|character| ['\\', character]).collect();
        let mut scan = redis.scan(&format!("{}*}}", escaped.trim_end_matches("\\}")));
        let mut deleted_count = 0;
        while let Some(keys) = scan.next_batch().await? {
            deleted_count += redis.query::<u64>(cmd("UNLINK").arg(keys)).await?;
        }
        Ok(deleted_count)
    }

    fn build_fill(
        &self,
        key: &S::Key,
        record: &Record<S::Value>,
        lock: Option<(&str, u64)>,
    ) -> Invocation {
        let (lock_key, owner_id) = lock.unzip();
        let fill = FILL
            .keys((self.format_key(record.origin.database_id, key), lock_key))
            .arg(record.encode(S::SCHEMA_VERSION))
            .arg(self.compute_redis_ttl_ms(record));
        if self.tiers.invalidation().is_versioned() {
            fill.arg(record.version.0).arg(owner_id)
        } else {
            fill.arg("").arg(owner_id)
        }
    }

    /// The physical TTL: the record's logical TTL plus the grace period.
    fn compute_redis_ttl_ms(&self, record: &Record<S::Value>) -> u64 {
        to_millis(record.ttl.saturating_add(self.policy.get_grace_period(record.entry.is_some())))
    }
}
