//! The well-behaved clients: a light, rate-limited load, of which every request is recorded.

mod buyers;
mod catalog;
mod imports;
mod payments;
mod sale_admin;
mod stampedes;

use super::cluster::ChaosCluster;

pub async fn run(cluster: &ChaosCluster) {
    tokio::join!(
        catalog::run(cluster),
        imports::run(cluster),
        buyers::run(cluster),
        sale_admin::run(cluster),
        stampedes::run(cluster)
    );
}
