//! The public handle. Every call goes through `Redis::call`, which applies the circuit breaker and
//! the timeout, and reports failures to the supervisor.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use redis::{Cmd, FromRedisValue, cmd};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::address::{Address, InvalidUrl};
use super::connections::ConnectionSet;
use super::deadline::Deadline;
use super::error::{RedisError, parse_reply};
use super::options::RedisOptions;
use super::script::Invocation;
use super::state::ClientState;
use super::subscription::Subscription;
use super::supervisor::start_supervisor;
use crate::circuit_breaker::{CircuitOpen, CircuitState};

/// The COUNT of one SCAN call, which takes the server about 1 ms.
const SCAN_COUNT: usize = 1000;

/// A handle to Redis. It is cheap to clone, and works on any runtime.
#[derive(Clone)]
pub struct Redis {
    state: Arc<ClientState>,
    /// Replaces `command_timeout` for bulk operations.
    timeout_override: Option<Duration>,
    supervisor: Arc<AbortOnDropHandle<()>>,
}

impl Redis {
    /// Connects to one of
    /// - `redis://[user:password@]host[:port][/db]`
    /// - `redis+sentinel://[user:password@]host:port,host:port/name[/db][?options]`
    /// - `redis+cluster://[user:password@]host:port,host:port`
    ///
    /// Use `rediss` instead of `redis` for TLS. The only options are `sentinel_password` and
    /// `sentinel_username`, for sentinels whose credentials differ from the data servers'.
    ///
    /// An unreachable server is not an error: calls fail until the client has reconnected. The
    /// current runtime must outlive the handle.
    pub async fn open(url: &str, mut options: RedisOptions) -> Result<Self, InvalidUrl> {
        let address = Address::parse(url, options.ca_pem.take())?;
        let state = Arc::new(ClientState::new(address, options));
        let supervisor = Arc::new(start_supervisor(Arc::clone(&state)).await);
        Ok(Self { state, timeout_override: None, supervisor })
    }

    /// Returns a handle with another `timeout`, for bulk operations. The circuit breaker never
    /// counts its calls as slow.
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout_override: Some(timeout), ..self.clone() }
    }

    /// The timeout of one call.
    pub fn command_timeout(&self) -> Duration {
        self.timeout_override.unwrap_or(self.state.options.command_timeout)
    }

    /// The state of the circuit breaker. It stays closed while Redis is partly usable; see
    /// [`current_problem`](Self::current_problem).
    pub fn circuit_state(&self) -> CircuitState {
        self.state.breaker.state()
    }

    /// Describes why Redis is unavailable or degraded, with the server's own error, or returns
    /// `None` if it is healthy. A background check keeps it current without application traffic.
    pub fn current_problem(&self) -> Option<String> {
        self.state.health.current_problem().or_else(|| {
            (self.circuit_state() != CircuitState::Closed).then(|| CircuitOpen.to_string())
        })
    }

    /// Whether this is a Cluster, where the keys of one script must share a slot.
    pub fn is_cluster(&self) -> bool {
        self.state.address.is_cluster()
    }

    /// The runtime on which the client was opened, for tasks that must outlive their caller's.
    pub fn runtime(&self) -> &Handle {
        &self.state.runtime
    }

    /// Runs one command.
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, RedisError> {
        self.call(|connections, deadline| async move {
            parse_reply(connections.send(command, deadline).await?)
        })
        .await
    }

    /// Runs `commands` in one round trip, and fails if any of them fails. They are not a
    /// transaction. On a Cluster they may use different slots, and run in any order.
    pub async fn pipeline<T: FromRedisValue>(
        &self,
        commands: Vec<Cmd>,
    ) -> Result<Vec<T>, RedisError> {
        self.call(|connections, deadline| async move {
            connections.send_all(commands, deadline).await?.into_iter().map(parse_reply).collect()
        })
        .await
    }

    /// Runs one script.
    pub async fn eval<T: FromRedisValue>(&self, invocation: &Invocation) -> Result<T, RedisError> {
        self.call(|connections, deadline| async move {
            let reply = connections.send(invocation.evalsha_command(), deadline).await?;
            invocation.parse_or_eval(reply, &connections, deadline).await
        })
        .await
    }

    /// Runs scripts in one round trip, in any order, and fails if any of them fails.
    pub async fn eval_all<T: FromRedisValue>(
        &self,
        invocations: &[Invocation],
    ) -> Result<Vec<T>, RedisError> {
        self.call(|connections, deadline| async move {
            let commands = invocations.iter().map(Invocation::evalsha_command).cloned().collect();
            let replies = connections.send_all(commands, deadline).await?;
            let mut results = Vec::with_capacity(invocations.len());
            for (invocation, reply) in invocations.iter().zip(replies) {
                results.push(invocation.parse_or_eval(reply, &connections, deadline));
            }
            try_join_all(results).await
        })
        .await
    }

    /// Returns the value of each key in one round trip, and fails if any key's shard fails.
    pub async fn get_many<T: FromRedisValue>(
        &self,
        keys: &[impl AsRef<[u8]>],
    ) -> Result<Vec<Option<T>>, RedisError> {
        self.get_each(keys).await.into_iter().collect()
    }

    /// Returns a separate result for each key, in one round trip. On a Cluster it sends one MGET
    /// per shard, so that a failed shard fails only its own keys.
    pub async fn get_each<T: FromRedisValue>(
        &self,
        keys: &[impl AsRef<[u8]>],
    ) -> Vec<Result<Option<T>, RedisError>> {
        let Some(connections) = self.state.connections.load_full().filter(|_| self.is_cluster())
        else {
            return self.send_mget(keys.iter().map(AsRef::as_ref).collect()).await;
        };
        let mut key_indices_by_shard = HashMap::<_, Vec<usize>>::new();
        for (key_index, key) in keys.iter().enumerate() {
            let shard_index = connections.find_shard_index(key.as_ref());
            key_indices_by_shard.entry(shard_index).or_default().push(key_index);
        }
        let mut lookups = Vec::new();
        for key_indices in key_indices_by_shard.values() {
            lookups.push(self.send_mget(key_indices.iter().map(|&i| keys[i].as_ref()).collect()));
        }
        let results = join_all(lookups).await.into_iter().flatten();
        let mut results: Vec<_> = key_indices_by_shard.values().flatten().zip(results).collect();
        results.sort_unstable_by_key(|(key_index, _)| **key_index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    async fn send_mget<T: FromRedisValue>(
        &self,
        keys: Vec<&[u8]>,
    ) -> Vec<Result<Option<T>, RedisError>> {
        if keys.is_empty() {
            return Vec::new();
        }
        match self.query::<Vec<Option<T>>>(cmd("MGET").arg(&keys)).await {
            Ok(values) => values.into_iter().map(Ok).collect(),
            Err(error) => keys.iter().map(|_| Err(error.clone())).collect(),
        }
    }

    /// Iterates over the keys that match the glob `pattern`, on every primary. It uses SCAN, which
    /// unlike KEYS does not block the server. A key may be returned more than once.
    pub fn scan(&self, pattern: &str) -> Scan {
        Scan { redis: self.clone(), pattern: pattern.to_owned(), shard_index: 0, cursor: 0 }
    }

    /// Subscribes to `channel` on a dedicated connection.
    pub fn subscribe(&self, channel: &str) -> Subscription {
        Subscription::spawn(&self.state, channel, Arc::clone(&self.supervisor))
    }

    /// Checks out a dedicated connection, for WATCH, WAIT and blocking reads. Its commands have no
    /// timeout and no circuit breaker. On a Cluster it is connected to the first primary.
    pub async fn get_dedicated_connection(&self) -> Result<deadpool_redis::Connection, RedisError> {
        self.call(|connections, deadline| async move {
            let shard = connections.shards.first().ok_or(RedisError::Disconnected)?;
            deadline.enforce(shard.check_out(self.runtime())).await
        })
        .await
    }

    /// `operation` must enforce the deadline that it receives.
    async fn call<T, F>(
        &self,
        operation: impl FnOnce(Arc<ConnectionSet>, Deadline) -> F,
    ) -> Result<T, RedisError>
    where
        F: Future<Output = Result<T, RedisError>>,
    {
        let state = &*self.state;
        let mut permit = state.breaker.try_call()?;
        if self.timeout_override.is_some() {
            permit = permit.allow_slow_call();
        }
        let result = match state.connections.load_full() {
            Some(connections) => {
                operation(connections, Deadline::after(self.command_timeout())).await
            }
            None => Err(RedisError::Disconnected),
        };
        match &result {
            // A shard's circuit breaker rejected the call.
            Err(RedisError::CircuitOpen(_)) => {}
            Err(error) if error.is_outage() => {
                self.count_failure();
                state.health.record_outage_error(error);
                state.call_failed.notify_one();
                // On a Cluster the failure has been recorded for its shard only.
                if !self.is_cluster() {
                    permit.failure();
                }
            }
            Err(error) if error.is_rejection() => {
                self.count_failure();
                state.health.record_rejection("a command was rejected", error);
                permit.success();
            }
            _ => permit.success(),
        }
        result
    }

    fn count_failure(&self) {
        let name = self.state.options.name;
        metrics::counter!("flashmart_redis_failures_total", "name" => name).increment(1);
    }
}

impl std::fmt::Debug for Redis {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Redis").field("name", &self.state.options.name).finish_non_exhaustive()
    }
}

/// A cursor over the keys that match a pattern. See [`Redis::scan`].
#[derive(Debug)]
pub struct Scan {
    redis: Redis,
    pattern: String,
    shard_index: usize,
    cursor: u64,
}

impl Scan {
    /// Returns the next non-empty batch of keys, or `None` at the end.
    pub async fn next_batch(&mut self) -> Result<Option<Vec<String>>, RedisError> {
        loop {
            let mut command = cmd("SCAN");
            command.arg(self.cursor).arg("MATCH").arg(&self.pattern).arg("COUNT").arg(SCAN_COUNT);
            let (shard_index, runtime) = (self.shard_index, self.redis.runtime());
            let page = self.redis.call(|connections, deadline| async move {
                let Some(shard) = connections.shards.get(shard_index) else {
                    return Ok(None);
                };
                let mut connection = deadline.enforce(shard.check_out(runtime)).await?;
                let query = command.query_async::<(u64, Vec<String>)>(&mut connection);
                deadline.enforce(query).await.map(Some)
            });
            let Some((cursor, keys)) = page.await? else {
                return Ok(None);
            };
            self.cursor = cursor;
            self.shard_index += usize::from(cursor == 0);
            if !keys.is_empty() {
                return Ok(Some(keys));
            }
        }
    }
}
