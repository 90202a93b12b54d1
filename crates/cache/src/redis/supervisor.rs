//! The background task that checks health and reconnects, so that no request waits for either.
//!
//! It pings each shard, reconnects with exponential backoff after a failure or a failover, opens
//! the circuit during an outage, and sends the probe calls that close it. It also probes writes,
//! scripts and pub/sub, because a server can answer pings and still reject those.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use redis::Cmd;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::backoff::Backoff;
use super::connections::ConnectionSet;
use super::deadline::Deadline;
use super::error::{RedisError, parse_reply};
use super::health::Problem;
use super::shard::{PING_TIMEOUT, Shard};
use super::state::ClientState;
use super::topology::{CLUSTER_SLOTS_TIMEOUT, Topology, discover_topology, query_cluster_slots};
use crate::circuit_breaker::{CircuitBreaker, CircuitState};

/// The interval between checks while no call fails.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// The minimum interval between checks, however many calls fail.
const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(25);
/// The interval of the topology check and the capability probe, which cost more than a ping.
const FULL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// For discovery and connection together, with an unresponsive node in each step.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// The maximum also bounds the recovery time after an outage.
const INITIAL_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// Makes one connection attempt, then continues in the background.
pub(super) async fn start_supervisor(state: Arc<ClientState>) -> AbortOnDropHandle<()> {
    let mut supervisor = Supervisor { state, last_full_check_at: Instant::now() };
    let mut has_outage = supervisor.run_check().await;
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut backoff = Backoff::new(INITIAL_BACKOFF, MAX_BACKOFF);
        loop {
            if has_outage {
                sleep(backoff.next_delay()).await;
            } else {
                backoff.reset();
                sleep(MIN_CHECK_INTERVAL).await;
                _ = timeout(CHECK_INTERVAL, supervisor.state.call_failed.notified()).await;
            }
            has_outage = supervisor.run_check().await;
        }
    }))
}

struct Supervisor {
    state: Arc<ClientState>,
    last_full_check_at: Instant,
}

enum ShardStatus {
    Healthy,
    /// The Cluster node is unreachable or unusable. The other shards' connections are unaffected.
    Down(RedisError),
    /// The multiplexed connection failed, and a new one may work.
    ConnectionFailed(RedisError),
}

impl Supervisor {
    /// Runs one check and publishes its result. Returns whether the server or a shard is down.
    async fn run_check(&mut self) -> bool {
        let outage = match self.state.connections.load_full() {
            Some(connections) => self.check_connections(&connections).await.err(),
            None => self.reconnect(false).await.err(),
        };
        let has_outage = outage.is_some();
        let has_unavailable_shard = (self.state.connections.load().iter())
            .any(|connections| !connections.shards.iter().all(Shard::is_available));
        let is_circuit_open = self.state.breaker.state() != CircuitState::Closed;
        self.state.health.update(outage, is_circuit_open || has_unavailable_shard);
        has_outage
    }

    async fn check_connections(&mut self, connections: &ConnectionSet) -> Result<(), Problem> {
        let shards = &connections.shards;
        let statuses =
            join_all(shards.iter().map(|shard| self.check_shard(connections, shard))).await;
        let mut healthy_shards = Vec::new();
        let mut shard_problem = None;
        let (mut needs_reconnect, mut has_timeout) = (false, false);
        for (shard, status) in shards.iter().zip(&statuses) {
            let (ShardStatus::Down(error) | ShardStatus::ConnectionFailed(error)) = status else {
                healthy_shards.push(shard);
                continue;
            };
            needs_reconnect |= matches!(status, ShardStatus::ConnectionFailed(_));
            has_timeout |= matches!(error, RedisError::Timeout(_));
            let (host, port) = &shard.node;
            shard_problem = Some(Problem::new(&format!("shard {host}:{port} is down"), error));
            self.state.health.record_outage_error(error);
        }

        let Some(&healthy_shard) = healthy_shards.first() else {
            // A closed socket may need only a reconnect. A timeout is an outage.
            if has_timeout {
                self.state.breaker.trip();
            }
            return self.reconnect(false).await;
        };
        self.send_half_open_calls(&self.state.breaker, connections, healthy_shard).await;

        if self.last_full_check_at.elapsed() >= FULL_CHECK_INTERVAL {
            self.last_full_check_at = Instant::now();
            self.probe_capabilities(connections, &healthy_shards).await;
            // Slot migration alone needs no reconnect, since the Cluster client follows MOVED. But
            // an outdated slot map would attribute live keys to a failed shard.
            needs_reconnect |= self.query_topology(healthy_shard).await.is_ok_and(|topology| {
                !topology.keys().eq(connections.topology.keys())
                    || (shard_problem.is_some() && topology != connections.topology)
            });
        }
        if needs_reconnect {
            // Under Sentinel the old primary must not be used: it accepts writes for a few
            // seconds after its demotion, and they are then discarded.
            self.reconnect(self.state.address.is_cluster()).await?;
        }
        shard_problem.map_or(Ok(()), Err)
    }

    async fn check_shard(&self, connections: &ConnectionSet, shard: &Shard) -> ShardStatus {
        // A command for an unreachable node makes the Cluster client reload its slot map, which
        // blocks all commands. So a failed shard is first checked on a dedicated connection.
        let was_available = shard.is_available();
        if !was_available && let Err(error) = shard.ping_directly(&self.state.runtime).await {
            return ShardStatus::Down(error);
        }
        match execute(connections, &shard.build_ping(), PING_TIMEOUT).await {
            Ok(()) => {
                self.send_half_open_calls(&shard.breaker, connections, shard).await;
                ShardStatus::Healthy
            }
            Err(error) if was_available && self.state.address.is_cluster() => {
                shard.breaker.trip();
                ShardStatus::Down(error)
            }
            Err(error) => ShardStatus::ConnectionFailed(error),
        }
    }

    /// Closes a half-open `breaker` without waiting for application traffic.
    async fn send_half_open_calls(
        &self,
        breaker: &CircuitBreaker,
        connections: &ConnectionSet,
        shard: &Shard,
    ) {
        while breaker.state() == CircuitState::HalfOpen
            && let Ok(permit) = breaker.try_call()
        {
            let ping_timeout = self.state.options.command_timeout.min(PING_TIMEOUT);
            match execute(connections, &shard.build_ping(), ping_timeout).await {
                Ok(()) => permit.success(),
                Err(_) => permit.failure(),
            }
        }
    }

    async fn probe_capabilities(&self, connections: &ConnectionSet, shards: &[&Shard]) {
        let commands: Vec<_> =
            shards.iter().flat_map(|shard| shard.build_capability_probes()).collect();
        let probes = commands.iter().map(|command| execute(connections, command, PING_TIMEOUT));
        for error in join_all(probes).await.into_iter().filter_map(Result::err) {
            if !error.is_outage() {
                let context = "the health check of scripts, writes and pub/sub was rejected";
                self.state.health.record_rejection(context, &error);
            }
        }
    }

    async fn query_topology(&self, healthy_shard: &Shard) -> Result<Topology, RedisError> {
        if !self.state.address.is_cluster() {
            return discover_topology(&self.state.address, &[]).await;
        }
        let query = async {
            let mut connection = healthy_shard.check_out(&self.state.runtime).await?;
            query_cluster_slots(&mut connection, &healthy_shard.node).await
        };
        Deadline::after(CLUSTER_SLOTS_TIMEOUT).enforce(query).await
    }

    /// Replaces the connections. A failure opens the circuit, unless `has_usable_shard`.
    async fn reconnect(&self, has_usable_shard: bool) -> Result<(), Problem> {
        let state = &*self.state;
        let known_nodes: Vec<_> = (state.connections.load().iter())
            .flat_map(|connections| connections.topology.keys().cloned())
            .collect();
        let connect =
            ConnectionSet::connect(&state.address, &state.options, &known_nodes, &state.runtime);
        let connections = match Deadline::after(RECONNECT_TIMEOUT).enforce(connect).await {
            Ok(connections) => Arc::new(connections),
            Err(error) => {
                if !has_usable_shard {
                    state.breaker.trip();
                }
                return Err(Problem::new("no usable connection", &error));
            }
        };
        state.connections.store(Some(Arc::clone(&connections)));
        state.reconnected.notify_waiters();
        let name = state.options.name;
        metrics::counter!("flashmart_redis_connects_total", "name" => name).increment(1);
        tracing::info!(name, "connected to Redis");

        let shards = connections.shards.iter().filter(|shard| shard.is_available());
        self.probe_capabilities(&connections, &shards.collect::<Vec<_>>()).await;
        Ok(())
    }
}

/// Runs `command` without passing a circuit breaker.
async fn execute(
    connections: &ConnectionSet,
    command: &Cmd,
    timeout: Duration,
) -> Result<(), RedisError> {
    parse_reply(Deadline::after(timeout).enforce(connections.send_unguarded(command)).await?)
}
