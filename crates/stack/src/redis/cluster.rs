//! A Cluster of three primaries with a replica each, which fails over within seconds.

use super::Redis;
use super::launcher::{Launcher, ServerMode};
use crate::error::{Error, unwrap_or_panic};
use crate::url_parts::format_hosts;
use crate::wait::poll;

const SHARD_COUNT: usize = 3;
const SLOT_COUNT: usize = 16_384;
/// A lower value causes spurious failovers on a loaded machine.
const NODE_TIMEOUT_MS: &str = "2000";

/// A running Cluster.
pub struct Cluster {
    nodes: Vec<Redis>,
}

impl Cluster {
    /// Starts a Cluster that is ready to fail over. See also [`RedisBuilder::start_cluster`](super::RedisBuilder::start_cluster).
    ///
    /// # Panics
    /// If it does not start.
    pub async fn start() -> Self {
        unwrap_or_panic(Redis::builder().start_cluster().await)
    }

    pub(super) async fn bootstrap(mut launcher: Launcher) -> Result<Self, Error> {
        launcher.add_directive("cluster-node-timeout", NODE_TIMEOUT_MS);
        launcher.add_directive("cluster-replica-validity-factor", "0");
        // CLUSTER SLOTS omits a replica whose replication offset is 0.
        launcher.add_directive("repl-ping-replica-period", "1");
        let mut nodes = Vec::new();
        for epoch in 1..=2 * SHARD_COUNT {
            let node = launcher.launch(ServerMode::ClusterNode).await?;
            node.command::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &epoch.to_string()]).await?;
            for other in &nodes {
                send_meet(&node, other).await?;
            }
            nodes.push(node);
        }

        let (primaries, replicas) = nodes.split_at(SHARD_COUNT);
        for (shard, primary) in primaries.iter().enumerate() {
            let first = (shard * SLOT_COUNT / SHARD_COUNT).to_string();
            let last = ((shard + 1) * SLOT_COUNT / SHARD_COUNT - 1).to_string();
            primary.command::<()>(&["CLUSTER", "ADDSLOTSRANGE", &first, &last]).await?;
        }
        for (primary, replica) in primaries.iter().zip(replicas) {
            attach_replica(replica, primary).await?;
        }
        for node in &nodes {
            poll("the Cluster's topology has converged", || check_converged(node)).await?;
        }
        Ok(Self { nodes })
    }

    /// `redis+cluster://host:port,host:port,…`
    pub fn url(&self) -> String {
        let hosts = format_hosts(self.nodes.iter().map(Redis::port));
        format!("redis+cluster://{}{hosts}", self.nodes[0].credentials())
    }

    /// All six servers, whatever their roles are now.
    pub fn nodes(&self) -> &[Redis] {
        &self.nodes
    }

    /// The live primary that serves `key`. During a failover, waits for the new one.
    ///
    /// # Panics
    /// If there is none for 90 seconds.
    pub async fn find_primary_of(&self, key: &str) -> &Redis {
        let find_slot_owner = || async {
            for node in &self.nodes {
                // Every other node replies MOVED or CLUSTERDOWN.
                if node.command::<bool>(&["EXISTS", key]).await.is_ok() {
                    return Some(node);
                }
            }
            None
        };
        unwrap_or_panic(poll("a primary serves the key", find_slot_owner).await)
    }

    /// Kills the primary that serves `key` and returns it. After a restart it rejoins as a replica.
    pub async fn kill_primary_of(&self, key: &str) -> &Redis {
        let primary = self.find_primary_of(key).await;
        primary.process().kill();
        primary
    }
}

async fn send_meet(node: &Redis, other: &Redis) -> Result<(), Error> {
    let (port, bus_port) = (other.port().to_string(), other.secondary_port.number().to_string());
    node.command(&["CLUSTER", "MEET", "127.0.0.1", &port, &bus_port]).await
}

async fn attach_replica(replica: &Redis, primary: &Redis) -> Result<(), Error> {
    let id: String = primary.command(&["CLUSTER", "MYID"]).await?;
    let accepted = || async { replica.command::<()>(&["CLUSTER", "REPLICATE", &id]).await.ok() };
    poll("the replica has discovered its primary", accepted).await?;
    let synced = || async { replica.is_synced_replica().await.then_some(()) };
    poll("the replica has synced", synced).await
}

async fn check_converged(node: &Redis) -> Option<()> {
    let node_table: String = node.command(&["CLUSTER", "NODES"]).await.ok()?;
    let has_all_replicas = node_table.matches("slave").count() == SHARD_COUNT;
    (has_all_replicas && node.reply_contains(&["CLUSTER", "INFO"], "cluster_state:ok").await)
        .then_some(())
}
