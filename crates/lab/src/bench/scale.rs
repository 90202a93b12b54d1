//! MySQL overhead per instance: heartbeats, the binlog reader, and write barrier acknowledgements.

use std::time::Duration;

use anyhow::Result;
use flashmart_domain::Strategy;
use tokio::time::sleep;

use super::{
    BenchContext, CONNECTIONS,
    orders::{LARGE_STOCK, PLACED, post_purchases, purchases_path, verify_persisted},
    results::format_value,
    runner::ResourceUsage,
};
use crate::load::Load;

/// Until an instance has followed the change feed for this long, its write barriers wait for a full
/// lease.
const SETTLE_TIME: Duration = Duration::from_secs(3);

pub async fn run(bench: &BenchContext) -> Result<()> {
    let (mut instances, mut rows) = (Vec::new(), Vec::new());
    for count in [1, 2, 4, 8, 16] {
        while instances.len() < count {
            instances.push(bench.environment.instance_builder().start().await?);
        }
        sleep(SETTLE_TIME).await;
        let addresses: Vec<_> = instances.iter().map(|instance| instance.address).collect();
        let ((), idle) = measure_mysql_cpu(bench, sleep(bench.round_duration)).await?;

        let admin = bench.environment.admin_token.clone();
        let one_writer = Load::new(&addresses, 1, bench.round_duration);
        let updates = one_writer.run(
            move |index, request| {
                let change = format!(r#"{{"price_cents":{index}}}"#);
                request.send("PATCH", "/api/v1/products/3", &admin, &change);
            },
            |_, response| response.status == 200,
        );
        let updates = updates.await?;

        let sale = instances[0].api.open_sale(LARGE_STOCK, 10, Strategy::Batch).await?;
        let load = Load::new(&addresses, CONNECTIONS, bench.round_duration);
        let purchases = verify_persisted(
            bench,
            post_purchases(load, purchases_path(sale), &bench.buyer_tokens, PLACED),
        );
        let (orders, busy) = measure_mysql_cpu(bench, purchases).await?;
        let orders = orders?;

        let values = [
            count as f64,
            100.0 * idle.div_duration_f64(bench.round_duration),
            updates.latency_ms(0.5),
            orders.throughput(),
            busy.as_micros() as f64 / orders.valid as f64,
        ];
        rows.push(values.map(format_value).into());
    }
    let header = [
        "Instances",
        "MySQL when idle, % of a core",
        "Update with write barrier, p50 ms",
        "Orders per second on one sale",
        "MySQL CPU µs per order",
    ];
    bench.results.add_table(&header, rows);
    Ok(())
}

async fn measure_mysql_cpu<T>(
    bench: &BenchContext,
    operation: impl Future<Output = T>,
) -> Result<(T, Duration)> {
    let pid = bench.environment.mysql.process().pid();
    let before = ResourceUsage::measure(pid)?.cpu;
    let output = operation.await;
    Ok((output, ResourceUsage::measure(pid)?.cpu - before))
}
