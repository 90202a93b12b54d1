//! Cache stampedes, which test Shielded: concurrent reads of one uncached product on every instance.

use std::{convert::identity, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::chaos::{
    cluster::{ChaosCluster, Node},
    dataset::build_cold_product_insert,
    history::{Operation, Stampede},
};

/// From a product's insert to its stampede. Longer than the change feed's lease, so the insert's
/// invalidation cannot arrive during the stampede.
const PROPAGATION_DELAY: Duration = Duration::from_millis(2200);
const READERS_PER_INSTANCE: usize = 5;

pub async fn run(cluster: &ChaosCluster) {
    let product_ids = Mutex::new(cluster.dataset.cold_product_ids.clone());
    // Inserted during the run, because the warm-up at startup would have cached them.
    let insert_and_stampede = async || {
        let Some(product_id) = product_ids.lock().next() else {
            return;
        };
        if build_cold_product_insert(product_id).execute(&cluster.sql).await.is_ok() {
            sleep(PROPAGATION_DELAY).await;
            run_stampede(cluster, product_id).await;
        }
    };
    cluster.run_at_rate(1.5, insert_and_stampede).await;
}

async fn run_stampede(cluster: &ChaosCluster, product_id: u64) {
    // The id is a bound parameter, which MySQL's binary protocol sends in little-endian order.
    let count_loads = |node: &Node| node.mysql_proxy.count_requests(product_id.to_le_bytes());
    let load_counters: Vec<_> = cluster.nodes.iter().map(count_loads).collect();
    let failures_before = count_redis_failures(cluster).await;
    let path = format!("products/{product_id}");
    let reads = cluster.for_each_instance(async |instance| {
        let read = |_| cluster.send_request(Operation::ReadProduct, instance, &path, identity);
        join_all((0..READERS_PER_INSTANCE).map(read)).await;
    });
    let ((), span) = cluster.measure(reads).await;
    let load_counts = load_counters.iter().map(|counter| counter.get()).collect();
    let redis_failed =
        failures_before.is_none() || failures_before != count_redis_failures(cluster).await;
    cluster.history().stampedes.push(Stampede { span, load_counts, redis_failed });
}

/// `None` if an instance's metrics are unavailable.
async fn count_redis_failures(cluster: &ChaosCluster) -> Option<f64> {
    let mut failures = 0.0;
    for node in &cluster.nodes {
        failures += node.instance.api.get_metric("flashmart_redis_failures_total").await.ok()?;
    }
    Some(failures)
}
