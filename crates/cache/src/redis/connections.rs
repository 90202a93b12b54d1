//! The connections to the current primaries. A failover replaces the whole [`ConnectionSet`].
//!
//! On a Cluster each command passes the circuit breaker of its key's shard. Commands for a failed
//! shard are therefore rejected immediately, and the other shards are unaffected.

use std::collections::HashMap;

use deadpool_redis::Connection;
use futures_util::future::join_all;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, Slot, SlotAddr};
use redis::{Arg, Cmd, Pipeline, RedisResult, Value};
use tokio::runtime::Handle;

use super::address::{Address, Node, build_tcp_settings};
use super::deadline::Deadline;
use super::error::{RedisError, parse_reply};
use super::options::RedisOptions;
use super::shard::{CONNECT_TIMEOUT, Shard, iter_slots};
use super::topology::{Topology, discover_topology};
use crate::circuit_breaker::CircuitOpen;

/// Enough for a MOVED redirection followed by an ASK. The circuit breaker handles longer failures.
const CLUSTER_RETRY_COUNT: u32 = 3;

pub(super) struct ConnectionSet {
    pub topology: Topology,
    /// In the order of `topology`. Never empty.
    pub shards: Vec<Shard>,
    /// Empty outside a Cluster.
    shard_index_by_slot: HashMap<Slot, usize>,
    multiplexed: Multiplexed,
}

enum Multiplexed {
    Single(MultiplexedConnection),
    Cluster(ClusterConnection),
}

impl ConnectionSet {
    /// Discovers the primaries and connects to them. On a Cluster, one live shard is sufficient.
    pub async fn connect(
        address: &Address,
        options: &RedisOptions,
        known_nodes: &[Node],
        runtime: &Handle,
    ) -> Result<Self, RedisError> {
        let topology = discover_topology(address, known_nodes).await?;
        let mut shards = Vec::new();
        let mut shard_index_by_slot = HashMap::new();
        for (node, slots) in &topology {
            shard_index_by_slot.extend(iter_slots(slots).map(|slot| (slot, shards.len())));
            shards.push(Shard::new(address, options, node.clone(), slots)?);
        }
        let multiplexed = match &shards[..] {
            [shard] if !address.is_cluster() => {
                let mut connection = Connection::take(shard.check_out(runtime).await?);
                shard.build_ping().exec_async(&mut connection).await?;
                Multiplexed::Single(connection)
            }
            _ => Multiplexed::Cluster(connect_cluster(address, &shards, runtime).await?),
        };
        Ok(Self { topology, shards, shard_index_by_slot, multiplexed })
    }

    /// `None` outside a Cluster, and for a slot that no shard serves.
    pub fn find_shard_index(&self, key: &[u8]) -> Option<usize> {
        self.shard_index_by_slot.get(&Slot::for_key(key)).copied()
    }

    /// Sends `command` and returns the reply, which may be an error reply.
    pub async fn send(&self, command: &Cmd, deadline: Deadline) -> Result<Value, RedisError> {
        let Multiplexed::Cluster(connection) = &self.multiplexed else {
            return deadline.enforce(self.send_unguarded(command)).await;
        };
        let Some(shard) = self.select_shard(command) else {
            return deadline.enforce(self.send_unguarded(command)).await;
        };
        if !shard.is_available() {
            return Err(CircuitOpen.into());
        }
        let permit = shard.breaker.try_call()?.allow_slow_call();
        let result = if has_name(command, "PUBLISH") {
            deadline.enforce(send_to_shard(connection.clone(), shard, command)).await
        } else {
            deadline.enforce(self.send_unguarded(command)).await
        };
        let is_outage = match &result {
            Ok(reply @ Value::ServerError(_)) => {
                parse_reply::<()>(reply.clone()).is_err_and(|error| error.is_outage())
            }
            Ok(_) => false,
            Err(error) => error.is_outage(),
        };
        if is_outage {
            permit.failure()
        } else {
            permit.success()
        }
        result
    }

    /// Sends `command` on the multiplexed connection, with no deadline and no circuit breaker.
    pub async fn send_unguarded(&self, command: &Cmd) -> RedisResult<Value> {
        match &self.multiplexed {
            Multiplexed::Single(connection) => {
                connection.clone().send_packed_command(command).await
            }
            Multiplexed::Cluster(connection) => {
                restore_error_reply(connection.clone().req_packed_command(command).await)
            }
        }
    }

    /// Sends `commands` in one round trip, and returns their replies in order.
    pub async fn send_all(
        &self,
        commands: Vec<Cmd>,
        deadline: Deadline,
    ) -> Result<Vec<Value>, RedisError> {
        match &self.multiplexed {
            Multiplexed::Single(connection) if commands.len() > 1 => {
                let mut pipeline = Pipeline::with_capacity(commands.len());
                for command in commands {
                    pipeline.add_command(command);
                }
                let mut connection = connection.clone();
                deadline
                    .enforce(connection.send_packed_commands(&pipeline, 0, pipeline.len()))
                    .await
            }
            // A Cluster pipeline is limited to one slot. Concurrent commands are routed separately
            // and still share round trips. A failed shard must not cancel the other commands.
            _ => {
                let replies = join_all(commands.iter().map(|command| self.send(command, deadline)));
                replies.await.into_iter().collect()
            }
        }
    }

    /// A Cluster forwards each message to every node, so PUBLISH can use any available shard.
    fn select_shard(&self, command: &Cmd) -> Option<&Shard> {
        let is_script = has_name(command, "EVALSHA") || has_name(command, "EVAL");
        let first_key = get_argument(command, if is_script { 3 } else { 1 })?;
        let shard = self.shards.get(self.find_shard_index(first_key)?)?;
        if has_name(command, "PUBLISH") && !shard.is_available() {
            return self.shards.iter().find(|shard| shard.is_available()).or(Some(shard));
        }
        Some(shard)
    }
}

/// Opens the circuit of each unreachable shard, and connects through the others. deadpool's
/// Cluster manager is not used, because it accepts neither TCP settings nor certificates.
async fn connect_cluster(
    address: &Address,
    shards: &[Shard],
    runtime: &Handle,
) -> Result<ClusterConnection, RedisError> {
    let pings = join_all(shards.iter().map(|shard| shard.ping_directly(runtime))).await;
    let mut live_nodes = Vec::new();
    let mut last_error = RedisError::Disconnected;
    for (shard, ping) in shards.iter().zip(pings) {
        match ping {
            Ok(()) => live_nodes.push(address.build_connection_info(&shard.node)),
            Err(error) => {
                shard.breaker.trip();
                last_error = error;
            }
        }
    }
    if live_nodes.is_empty() {
        return Err(last_error);
    }
    let mut builder = ClusterClient::builder(live_nodes)
        .tcp_settings(build_tcp_settings())
        .connection_timeout(CONNECT_TIMEOUT)
        .retries(CLUSTER_RETRY_COUNT)
        .min_retry_wait(1)
        .max_retry_wait(20);
    if let Some(certificates) = address.certificates.clone() {
        builder = builder.certs(certificates);
    }
    Ok(builder.build()?.get_async_connection().await?)
}

async fn send_to_shard(
    mut connection: ClusterConnection,
    shard: &Shard,
    command: &Cmd,
) -> RedisResult<Value> {
    let route = Route::with_key(&shard.probe_key, SlotAddr::Master);
    let routing = RoutingInfo::SingleNode(SingleNodeRoutingInfo::SpecificNode(route));
    restore_error_reply(connection.route_command(command.clone(), routing).await)
}

/// The Cluster client returns some error replies as `Err`; a single connection returns all as `Ok`.
fn restore_error_reply(result: RedisResult<Value>) -> RedisResult<Value> {
    result.or_else(|error| match error.code() {
        Some(_) => redis::ServerError::try_from(error).map(Value::ServerError),
        None => Err(error),
    })
}

fn get_argument(command: &Cmd, index: usize) -> Option<&[u8]> {
    match command.args_iter().nth(index)? {
        Arg::Simple(bytes) => Some(bytes),
        _ => None,
    }
}

fn has_name(command: &Cmd, name: &str) -> bool {
    get_argument(command, 0).is_some_and(|actual| actual.eq_ignore_ascii_case(name.as_bytes()))
}
