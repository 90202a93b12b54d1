//! A ranking (leaderboard) in a Redis sorted set, replaced atomically.
//!
//! A reader gets one complete ranking together with its timestamp. The ranking is derived data
//! that the database can recompute, so it has a TTL and may be missing.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use redis::{FromRedisValue, ToRedisArgs};

use crate::redis::{Redis, RedisError, Script, format_tagged_key};

static REPLACE: Script = Script::new(include_str!("replace.lua"));
static GET_TOP: Script = Script::new(include_str!("get_top.lua"));

/// One named ranking.
#[derive(Debug, Clone)]
pub struct Ranking {
    redis: Redis,
    /// The sorted set, and a metadata hash with its timestamp and size.
    keys: [String; 2],
    ttl: Duration,
}

/// The highest entries of a ranking.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TopEntries<M> {
    /// Members with their scores, in descending order of score.
    pub entries: Vec<(M, u64)>,
    /// When the scores were computed, with millisecond precision.
    pub as_of: SystemTime,
}

impl Ranking {
    /// Creates a handle to a ranking that expires `ttl` after its last replacement.
    pub fn new(redis: Redis, key_prefix: &str, name: &str, ttl: Duration) -> Self {
        let keys =
            ["", ":about"].map(|suffix| format_tagged_key(key_prefix, "ranking", name) + suffix);
        Self { redis, keys, ttl }
    }

    /// Replaces the ranking, unless the stored `as_of` is later. Scores are exact below 2^53.
    pub async fn replace<M: ToRedisArgs>(
        &self,
        entries: &[(M, u64)],
        as_of: SystemTime,
    ) -> Result<(), RedisError> {
        let as_of_ms = as_of.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        let replace = REPLACE.keys(&self.keys).arg(as_of_ms).arg(self.ttl.as_millis() as u64);
        self.redis.eval(&replace.arg(entries)).await
    }

    /// Returns the `count` highest entries, or `None` if the ranking is missing. An empty ranking
    /// is `Some`.
    pub async fn get_top<M: FromRedisValue>(
        &self,
        count: usize,
    ) -> Result<Option<TopEntries<M>>, RedisError> {
        let reply: Option<(u64, Vec<(M, f64)>)> =
            self.redis.eval(&GET_TOP.keys(&self.keys).arg(count)).await?;
        Ok(reply.map(|(as_of_ms, entries)| TopEntries {
            entries: entries.into_iter().map(|(member, score)| (member, score as u64)).collect(),
            as_of: UNIX_EPOCH + Duration::from_millis(as_of_ms),
        }))
    }
}
