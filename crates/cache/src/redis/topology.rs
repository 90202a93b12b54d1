//! Topology discovery: finds the current primaries through Sentinel or `CLUSTER SLOTS`.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::{join_all, select_ok};
use redis::aio::ConnectionLike;
use redis::{AsyncConnectionConfig, ErrorKind, RedisConnectionInfo, Value, cmd};

use super::address::{Address, Deployment, Node};
use super::deadline::Deadline;
use super::error::{RedisError, parse_reply};

/// Bounds the delay that an unresponsive sentinel adds to the vote.
const SENTINEL_TIMEOUT: Duration = Duration::from_millis(500);
/// For connecting to one Cluster node and reading its slot map.
pub(super) const CLUSTER_SLOTS_TIMEOUT: Duration = Duration::from_secs(1);

/// Each primary with its Cluster slots. Outside a Cluster: one primary, with no slots.
pub(super) type Topology = BTreeMap<Node, Vec<RangeInclusive<u16>>>;

/// On a Cluster, `known_nodes` are queried in addition to the seeds, which may all be down.
pub(super) async fn discover_topology(
    address: &Address,
    known_nodes: &[Node],
) -> Result<Topology, RedisError> {
    let primary = match &address.deployment {
        Deployment::Standalone => address.seeds[0].clone(),
        Deployment::Sentinel { master_name, credentials } => {
            query_sentinels(address, master_name, credentials.as_deref()).await?
        }
        Deployment::Cluster => {
            let extra_nodes = known_nodes.iter().filter(|node| !address.seeds.contains(node));
            let queries = address.seeds.iter().chain(extra_nodes).map(|node| {
                let query = connect_and_query_slots(address, node);
                Box::pin(Deadline::after(CLUSTER_SLOTS_TIMEOUT).enforce(query))
            });
            return Ok(select_ok(queries).await?.0);
        }
    };
    Ok(Topology::from([(primary, Vec::new())]))
}

async fn connect_and_query_slots(address: &Address, node: &Node) -> Result<Topology, RedisError> {
    let client = address.create_client(address.build_connection_info(node))?;
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
    query_cluster_slots(&mut connection, node).await
}

/// Reads the slot map from `connection`, which is connected to `queried_node`.
pub(super) async fn query_cluster_slots(
    connection: &mut impl ConnectionLike,
    queried_node: &Node,
) -> Result<Topology, RedisError> {
    let rows: Vec<Vec<Value>> = cmd("CLUSTER").arg("SLOTS").query_async(connection).await?;
    let mut topology = Topology::new();
    // A row is [first slot, last slot, [primary's host, port, ...], replicas...].
    for row in rows {
        let [first_slot, last_slot, Value::Array(primary), ..] = &row[..] else { continue };
        let [host, port, ..] = &primary[..] else { continue };
        // A node that has met no other node does not know its own address. An empty or null host
        // means the host of the node that replied.
        let host = parse_reply::<Option<String>>(host.clone())?
            .filter(|host| !matches!(host.as_str(), "" | "0.0.0.0" | "::"))
            .unwrap_or_else(|| queried_node.0.clone());
        let slots = parse_reply(first_slot.clone())?..=parse_reply(last_slot.clone())?;
        topology.entry((host, parse_reply(port.clone())?)).or_default().push(slots);
    }
    if topology.is_empty() {
        let cause = (ErrorKind::ClusterConnectionNotFound, "the Cluster has no assigned slots");
        return Err(RedisError::Failed(cause.into()));
    }
    Ok(topology)
}

/// Returns the primary that most sentinels report. A partitioned sentinel reports an outdated one.
async fn query_sentinels(
    address: &Address,
    master_name: &str,
    credentials: Option<&RedisConnectionInfo>,
) -> Result<Node, RedisError> {
    let queries = address.seeds.iter().map(|sentinel| {
        let query = query_sentinel(address, sentinel, master_name, credentials);
        Deadline::after(SENTINEL_TIMEOUT).enforce(query)
    });
    let replies = join_all(queries).await;
    // Among errors, prefer an error reply such as WRONGPASS to an unreachable sentinel.
    let rank_reply = |reply: &&Result<Node, RedisError>| match reply {
        Ok(node) => 1 + replies.iter().flatten().filter(|other| *other == node).count(),
        Err(error) => usize::from(error.server_code().is_some()),
    };
    replies.iter().max_by_key(rank_reply).cloned().unwrap_or(Err(RedisError::Disconnected))
}

/// Without `credentials`, tries no authentication first, and then the data servers' credentials.
async fn query_sentinel(
    address: &Address,
    sentinel: &Node,
    master_name: &str,
    credentials: Option<&RedisConnectionInfo>,
) -> Result<Node, RedisError> {
    let info = address.build_connection_info(sentinel);
    let query_as = |credentials: RedisConnectionInfo| {
        let client = address.create_client(info.clone().set_redis_settings(credentials));
        async move {
            let mut connection = client?.get_multiplexed_async_connection().await?;
            let mut command = cmd("SENTINEL");
            command.arg("GET-MASTER-ADDR-BY-NAME").arg(master_name);
            command.query_async::<Option<Node>>(&mut connection).await
        }
    };
    let reply = match query_as(credentials.cloned().unwrap_or_default()).await {
        Err(error) if error.code() == Some("NOAUTH") && credentials.is_none() => {
            query_as(info.redis_settings().clone().set_db(0)).await
        }
        reply => reply,
    };
    let primary = reply.map_err(|error| match error.code() {
        Some(code @ ("NOAUTH" | "WRONGPASS")) => {
            let (detail, (host, port)) = (error.detail().unwrap_or_default(), sentinel);
            let detail = format!("{detail} (sentinel {host}:{port}; check sentinel_password)");
            redis::make_extension_error(code.to_owned(), Some(detail))
        }
        _ => error,
    })?;
    primary.ok_or_else(|| {
        let kind = ErrorKind::MasterNameNotFoundBySentinel;
        RedisError::Failed((kind, "unknown master name", master_name.to_owned()).into())
    })
}
