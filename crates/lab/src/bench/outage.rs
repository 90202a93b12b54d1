//! Reads and orders while Redis or MySQL is killed or paused. Each fault starts with its round.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use anyhow::Result;
use flashmart_domain::Strategy;
use flashmart_stack::{Process, wait_until};
use serde_json::json;

use super::{
    BenchContext, PRODUCT_COUNT,
    orders::run_sale,
    reads::{read_fresh, read_products},
    results::{ResultRow, Threshold},
    runner::{BenchmarkTarget, compare_throughput},
};
use crate::{
    harness::Instance,
    load::{Load, LoadStats},
};

#[derive(Clone, Copy)]
enum Fault {
    Killed,
    Paused,
}

/// An instance, the server to inject faults into, and the maximum recovery time so far.
struct Outage<'a> {
    instance: &'a Instance,
    server: &'a Process,
    max_recovery: &'a Cell<Duration>,
}

impl Outage<'_> {
    async fn run_with_fault(
        &self,
        fault: Option<Fault>,
        workload: impl Future<Output = Result<LoadStats>>,
    ) -> Result<LoadStats> {
        match fault {
            None => return workload.await,
            Some(Fault::Killed) => self.server.kill(),
            Some(Fault::Paused) => self.server.pause(),
        }
        let stats = workload.await;
        match fault {
            Some(Fault::Killed) => self.server.try_restart().await?,
            _ => self.server.resume(),
        }
        let (restored_at, healthy) =
            (Instant::now(), json!({"mysql": "up", "redis": "up", "feed": "current"}));
        let health = async || self.instance.api.get("/health/ready").await;
        wait_until("health reports every dependency up", async || {
            health().await.is_ok_and(|it| it.body == healthy)
        })
        .await;
        self.max_recovery.set(self.max_recovery.get().max(restored_at.elapsed()));
        stats
    }
}

pub async fn run(bench: &BenchContext) -> Result<()> {
    let (instance, max_recovery) =
        (&bench.environment.instance_builder().start().await?, &Cell::default());
    let server = bench.environment.redis.find_primary().await.process();
    let redis = Outage { instance, server, max_recovery };
    let hot = measure_under_faults(bench, "Hot product read", "Redis", &redis, |load| {
        read_fresh(load, 1)
    })
    .await?;
    let buy = |load| run_sale(bench, instance, Strategy::Batch, load);
    for [healthy, killed, paused] in
        [&hot, &measure_under_faults(bench, "Orders on one sale", "Redis", &redis, buy).await?]
    {
        bench.results.add_ratio_goal(killed, healthy, 0.9);
        bench.results.add_ratio_goal(paused, healthy, 0.9);
    }

    let without_l1 = &bench.start_instance_without_l1(true).await?;
    let redis = Outage { instance: without_l1, server, max_recovery };
    let misses = measure_under_faults(bench, "Read without L1", "Redis", &redis, |load| {
        read_fresh(load, PRODUCT_COUNT)
    });
    let misses = misses.await?;
    let without_redis = || hot[1..].iter().chain(&misses[1..]).flatten().map(|row| row.median);
    let failed: u64 = without_redis().map(|round| round.error_count).sum();
    let max_ms = without_redis().map(|round| round.max_ms).fold(0.0, f64::max);
    bench.results.add_goal("Failed reads without Redis", failed as f64, Threshold::AtMost(0.0));
    bench.results.add_goal(
        "Maximum read latency without Redis, ms",
        max_ms,
        Threshold::AtMost(250.0),
    );

    let mysql = Outage { instance, server: bench.environment.mysql.process(), max_recovery };
    let read_any_tier =
        |load| read_products(load, "/api/v1", 1, &["local", "redis", "mysql", "stale"]);
    let rows = measure_under_faults(bench, "Cached read", "MySQL", &mysql, read_any_tier).await?;
    let failed: u64 = rows.iter().flatten().map(|row| row.median.error_count).sum();
    bench.results.add_goal(
        "Failed cached reads without MySQL",
        failed as f64,
        Threshold::AtMost(0.0),
    );
    let description = "Maximum recovery time after Redis or MySQL returns, s";
    bench.results.add_goal(description, max_recovery.get().as_secs_f64(), Threshold::AtMost(5.0));
    Ok(())
}

/// Measures `workload` with the server up, killed and paused.
async fn measure_under_faults<F: Future<Output = Result<LoadStats>>>(
    bench: &BenchContext,
    description: &str,
    server: &str,
    outage: &Outage<'_>,
    workload: impl Fn(Load) -> F + Copy,
) -> Result<[Option<ResultRow>; 3]> {
    let states = [("up", None), ("killed", Some(Fault::Killed)), ("paused", Some(Fault::Paused))];
    let states = states.map(|(state, fault)| (format!("{server} {state}"), fault));
    let targets = states.each_ref().map(|(name, fault)| {
        BenchmarkTarget::new(name, outage.instance, move |load| {
            outage.run_with_fault(*fault, workload(load))
        })
    });
    compare_throughput(bench, description, targets.each_ref().map(Some)).await
}
