//! One primary server: its connection pool, its health-check commands and, on a Cluster, its own
//! circuit breaker. Outside a Cluster there is exactly one shard.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use deadpool_redis::{Connection, Manager, Pool, PoolError};
use redis::cluster_routing::Slot;
use redis::{AsyncConnectionConfig, Client, Cmd, cmd};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::address::{Address, Node};
use super::deadline::Deadline;
use super::error::RedisError;
use super::options::RedisOptions;
use crate::circuit_breaker::{CircuitBreaker, CircuitState, Telemetry};

/// For establishing one connection, including the TLS handshake.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Far above the command timeout, so that scheduling delays do not fail a health check.
pub(super) const PING_TIMEOUT: Duration = Duration::from_secs(1);
/// Maximum number of dedicated connections. They are opened on demand.
const POOL_SIZE: usize = 64;
/// Commands buffered per connection. A burst of this size is written in one system call.
const SEND_QUEUE_CAPACITY: usize = 1024;

pub(super) struct Shard {
    pub node: Node,
    pub client: Client,
    /// Used only on a Cluster.
    pub breaker: CircuitBreaker,
    /// A key in one of this shard's slots. It is never stored.
    pub probe_key: String,
    pool: Pool,
}

impl Shard {
    /// Opens no connection.
    pub fn new(
        address: &Address,
        options: &RedisOptions,
        node: Node,
        slots: &[RangeInclusive<u16>],
    ) -> Result<Self, RedisError> {
        let client = address.create_client(address.build_connection_info(&node))?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(None)
            .set_pipeline_buffer_size(SEND_QUEUE_CAPACITY);
        let manager = Manager::new_with_config(client.get_connection_info().clone(), config)?;
        let pool = Pool::builder(manager).max_size(POOL_SIZE).build();
        Ok(Self {
            node,
            client,
            breaker: CircuitBreaker::create(options.name, options.circuit_breaker, Telemetry::None),
            probe_key: find_probe_key(&options.probe_prefix, slots),
            pool: pool.map_err(|_| RedisError::Disconnected)?,
        })
    }

    /// A half-open shard is unavailable: only the supervisor sends its probe calls.
    pub fn is_available(&self) -> bool {
        self.breaker.state() == CircuitState::Closed
    }

    /// Checks out a dedicated connection. A new socket is opened on `runtime`, because a socket
    /// stops working when the runtime that opened it shuts down.
    pub async fn check_out(&self, runtime: &Handle) -> Result<Connection, RedisError> {
        let pool = self.pool.clone();
        let checkout = AbortOnDropHandle::new(runtime.spawn(async move { pool.get().await }));
        match checkout.await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(PoolError::Backend(error))) => Err(error.into()),
            Ok(Err(_)) | Err(_) => Err(RedisError::Disconnected),
        }
    }

    /// Sends the ping command on a dedicated connection.
    pub async fn ping_directly(&self, runtime: &Handle) -> Result<(), RedisError> {
        let ping = async {
            let mut connection = self.check_out(runtime).await?;
            Ok::<_, RedisError>(self.build_ping().exec_async(&mut connection).await?)
        };
        Deadline::after(PING_TIMEOUT).enforce(ping).await
    }

    /// Deleting a nonexistent key has no effect. Unlike PING, it is refused by a replica, by a
    /// Cluster that is down, and by a server that accepts no writes.
    pub fn build_ping(&self) -> Cmd {
        cmd("DEL").arg(&self.probe_key).take()
    }

    /// Commands that fail if the user may not run scripts, write or publish, or if the server is
    /// out of memory under `noeviction`. With XX and a nonexistent key, the SET stores nothing.
    /// Lower-case names distinguish them from application traffic in MONITOR or a packet capture.
    pub fn build_capability_probes(&self) -> [Cmd; 3] {
        [
            cmd("eval").arg("return 0").arg(1).arg(&self.probe_key).take(),
            cmd("set").arg(&self.probe_key).arg("").arg("XX").take(),
            cmd("publish").arg(&self.probe_key).arg("").take(),
        ]
    }
}

pub(super) fn iter_slots(ranges: &[RangeInclusive<u16>]) -> impl Iterator<Item = Slot> {
    ranges.iter().cloned().flatten().filter_map(Slot::new)
}

fn find_probe_key(prefix: &str, slot_ranges: &[RangeInclusive<u16>]) -> String {
    let slots: HashSet<_> = iter_slots(slot_ranges).collect();
    // A hash tag in the prefix would put every candidate in the same slot.
    let base_key = format!("{}:probe", prefix.replace('{', "%7B"));
    if slots.is_empty() {
        return base_key;
    }
    let mut candidates = (0_u32..).map(|suffix| format!("{base_key}:{suffix}"));
    candidates.find(|key| slots.contains(&Slot::for_key(key))).unwrap_or_default()
}
