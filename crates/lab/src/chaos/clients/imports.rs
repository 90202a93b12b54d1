//! Imports small CSV files, and retries those with an unknown outcome under the same key.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::chaos::{
    cluster::ChaosCluster,
    history::{Import, Operation},
};

const MAX_ATTEMPTS: usize = 3;

pub async fn run(cluster: &ChaosCluster) {
    let import_count = AtomicU64::new(0);
    let import_next = async || import_file(cluster, import_count.fetch_add(1, Relaxed)).await;
    cluster.run_at_rate(0.5, import_next).await;
}

async fn import_file(cluster: &ChaosCluster, index: u64) {
    let category = format!("import-{index}");
    let rows = format!("Imported,1,1,{category}\n").repeat(Import::ROW_COUNT as usize);
    let file = format!("name,price,stock,category\n{rows}");
    let mut acknowledged = false;
    for _ in 0..MAX_ATTEMPTS {
        let (instance, path) = (cluster.pick_instance(), "admin/products/import");
        let (call, _) = cluster
            .send_request(Operation::Import, instance, path, |request| {
                let request = request.token(&cluster.environment.admin_token);
                request.idempotency_key(&category).bytes(file.clone())
            })
            .await;
        acknowledged = call.succeeded();
        if !call.is_indeterminate() {
            break;
        }
    }
    cluster.history().imports.push(Import { category, acknowledged });
}
