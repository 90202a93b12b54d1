//! Runs one workload on several benchmark targets, in interleaved rounds.

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::{FutureExt, future::LocalBoxFuture};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::{
    BenchContext, CONNECTIONS,
    results::{ResultRow, RoundStats, Threshold},
};
use crate::{
    harness::Instance,
    load::{Load, LoadStats},
};

/// Fills pools and caches. A JVM gets its own, longer warm-up.
const WARM_UP: Duration = Duration::from_secs(1);

/// An HTTP server process.
#[derive(Clone, Copy)]
pub struct ServerProcess {
    pub address: SocketAddr,
    pub pid: u32,
}

impl From<&Instance> for ServerProcess {
    fn from(instance: &Instance) -> Self {
        Self { address: instance.address, pid: instance.process.pid() }
    }
}

/// A server under test, and the function that runs the workload against it.
pub struct BenchmarkTarget<'a> {
    pub name: &'a str,
    pub server: ServerProcess,
    pub connections: usize,
    workload: Box<dyn Fn(Load) -> LocalBoxFuture<'a, Result<LoadStats>> + 'a>,
}

impl<'a> BenchmarkTarget<'a> {
    pub fn new<F: Future<Output = Result<LoadStats>> + 'a>(
        name: &'a str,
        server: impl Into<ServerProcess>,
        workload: impl Fn(Load) -> F + 'a,
    ) -> Self {
        let workload = Box::new(move |load| workload(load).boxed_local());
        Self { name, server: server.into(), connections: CONNECTIONS, workload }
    }

    /// Runs one round: closed-loop, or limited to `request_rate` requests per second.
    pub async fn run_round(
        &self,
        duration: Duration,
        request_rate: Option<f64>,
    ) -> Result<RoundStats> {
        let load = Load::new(&[self.server.address], self.connections, duration);
        let load = request_rate.map_or(load.clone(), |rate| load.with_rate(rate));
        let before = ResourceUsage::measure(self.server.pid)?;
        let stats = (self.workload)(load).await?;
        let after = ResourceUsage::measure(self.server.pid)?;
        ensure!(
            stats.valid > 0,
            "{} returned no valid response and {} invalid ones",
            self.name,
            stats.invalid
        );
        Ok(RoundStats {
            rate: stats.throughput(),
            p50_ms: stats.latency_ms(0.5),
            p99_ms: stats.latency_ms(0.99),
            max_ms: stats.latency_ms(1.0),
            cpu_micros: (after.cpu - before.cpu).as_micros() as f64 / stats.valid as f64,
            memory_mb: after.memory_mb,
            error_count: stats.invalid + stats.failed,
        })
    }
}

/// The CPU time and memory of a process.
pub struct ResourceUsage {
    pub cpu: Duration,
    /// Current resident set size.
    pub memory_mb: f64,
}

impl ResourceUsage {
    pub fn measure(pid: u32) -> Result<Self> {
        let (mut system, pid) = (System::new()?, Pid::from_u32(pid));
        let refresh_kind = ProcessRefreshKind::nothing().with_cpu().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, refresh_kind);
        let process =
            system.process(pid).with_context(|| format!("server process {pid} has exited"))?;
        Ok(Self {
            cpu: Duration::from_millis(process.accumulated_cpu_time()),
            memory_mb: process.memory() as f64 / 1e6,
        })
    }
}

/// Warms up and measures each target that is `Some`, and records its result row.
pub async fn compare_throughput<const N: usize>(
    bench: &BenchContext,
    workload: &str,
    targets: [Option<&BenchmarkTarget<'_>>; N],
) -> Result<[Option<ResultRow>; N]> {
    for target in targets.iter().flatten() {
        target.run_round(WARM_UP, None).await?;
    }
    let rows = run_interleaved_rounds(bench, workload, targets, None).await?;
    rows.iter().flatten().for_each(|row| bench.results.add_row(row));
    Ok(rows)
}

/// Compares p99 latency with Spring's, with both at half of Spring's peak throughput.
pub async fn compare_p99<'a>(
    bench: &BenchContext,
    flashmart: &BenchmarkTarget<'a>,
    spring: Option<&BenchmarkTarget<'a>>,
    spring_peak: &Option<ResultRow>,
) -> Result<()> {
    let Some(spring_peak) = spring_peak else { return Ok(()) };
    let workload = format!("{}, at half of Spring's rate", spring_peak.workload);
    let request_rate = Some(spring_peak.median.rate / 2.0);
    if let [Some(flashmart), Some(spring)] =
        run_interleaved_rounds(bench, &workload, [Some(flashmart), spring], request_rate).await?
    {
        let (flashmart, spring) = (flashmart.median.p99_ms, spring.median.p99_ms);
        let description = format!("{workload}: p99 of {flashmart:.2} ms ÷ Spring's {spring:.2} ms");
        bench.results.add_goal(&description, flashmart / spring, Threshold::AtMost(0.5));
    }
    Ok(())
}

async fn run_interleaved_rounds<const N: usize>(
    bench: &BenchContext,
    workload: &str,
    targets: [Option<&BenchmarkTarget<'_>>; N],
    request_rate: Option<f64>,
) -> Result<[Option<ResultRow>; N]> {
    let mut samples = targets.map(|target| target.map(|target| (target, Vec::new())));
    for _ in 0..bench.round_count {
        for (target, rounds) in samples.iter_mut().flatten() {
            rounds.push(target.run_round(bench.round_duration, request_rate).await?);
        }
    }
    Ok(samples.map(|sample| {
        sample.map(|(target, rounds)| ResultRow::new(workload, target.name, &rounds))
    }))
}
