//! The Redis mutex with its watchdog, compared with Redisson's.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::Args;
use flashmart_cache::{Redis, RedisOptions, lock::Locks};
use tokio::{process::Command, task::JoinSet, time::sleep};

use super::{
    BenchContext,
    reads::parse_number_after,
    results::{ResultRow, RoundStats, Threshold, quantile},
};

const HANDOVER_COUNT: usize = 200;
/// Long enough that the other process is waiting when the lock is released.
const HOLD_DURATION: Duration = Duration::from_millis(5);

/// The child process of the handover benchmark. Prints its acquire and release timestamps, in
/// microseconds.
#[derive(Args)]
pub struct HandoverCommand {
    redis_url: String,
}

impl HandoverCommand {
    pub async fn run(self) -> Result<()> {
        let locks = connect_locks(&self.redis_url).await?;
        println!("{}", serde_json::to_string(&record_lock_holds(&locks).await?)?);
        Ok(())
    }
}

pub async fn run(bench: &BenchContext) -> Result<()> {
    let locks = connect_locks(&bench.environment.redis.url()).await?;
    measure_lock_throughput(bench, &locks, "Lock and unlock, one task", (1, 1), 2.0).await?;
    measure_lock_throughput(bench, &locks, "64 tasks on 64 locks", (64, 64), 5.0).await?;
    measure_lock_throughput(bench, &locks, "64 tasks on one lock", (64, 1), 2.0).await?;
    count_round_trips(bench, &locks).await?;
    measure_handover(bench, &locks).await
}

async fn measure_lock_throughput(
    bench: &BenchContext,
    locks: &Locks,
    workload: &str,
    (task_count, lock_count): (usize, usize),
    min_ratio: f64,
) -> Result<()> {
    // The lock benchmark creates its own threads, so either JVM can run it.
    let jvm = bench.spring.as_ref().map(|spring| (&spring.jvms[0], spring.warm_up));
    if let Some((jvm, warm_up)) = jvm {
        jvm.measure_lock_throughput(task_count, lock_count, warm_up).await?;
    }
    let (mut flashmart, mut redisson) = (Vec::new(), Vec::new());
    let round = |rate| RoundStats { rate, ..RoundStats::default() };
    for _ in 0..bench.round_count {
        let pairs = count_lock_cycles(locks, task_count, lock_count, bench.round_duration).await?;
        flashmart.push(round(pairs as f64 / bench.round_duration.as_secs_f64()));
        if let Some((jvm, _)) = jvm {
            redisson.push(round(
                jvm.measure_lock_throughput(task_count, lock_count, bench.round_duration).await?,
            ));
        }
    }
    let flashmart = Some(ResultRow::new(workload, "Flashmart", &flashmart));
    let redisson = jvm.map(|_| ResultRow::new(workload, "Redisson", &redisson));
    flashmart.iter().chain(&redisson).for_each(|row| bench.results.add_row(row));
    bench.results.add_ratio_goal(&flashmart, &redisson, min_ratio);
    Ok(())
}

async fn count_round_trips(bench: &BenchContext, locks: &Locks) -> Result<()> {
    let get_read_count = async || {
        let stats: String =
            bench.environment.redis.find_primary().await.command(&["INFO", "stats"]).await?;
        parse_number_after(stats.as_bytes(), "total_reads_processed:")
            .context("INFO stats has no total_reads_processed")
    };
    let before = get_read_count().await?;
    let pairs = count_lock_cycles(locks, 1, 1, bench.round_duration).await?;
    // Rounded to one decimal, because the counter includes other clients and this INFO command.
    let round_trips =
        ((get_read_count().await? - before) as f64 / pairs as f64 * 10.0).round() / 10.0;
    bench.results.add_goal("Round trips to lock and unlock", round_trips, Threshold::AtMost(2.0));
    Ok(())
}

async fn measure_handover(bench: &BenchContext, locks: &Locks) -> Result<()> {
    let mut child = Command::new(std::env::current_exe()?);
    let child =
        child.args(["handover", &bench.environment.redis.url()]).kill_on_drop(true).output();
    let (parent_holds, output) = tokio::join!(record_lock_holds(locks), child);
    let child_holds: Vec<[u64; 2]> = serde_json::from_slice(&output?.stdout)?;
    let mut holds: Vec<_> = parent_holds?.into_iter().map(|hold| (hold, true)).collect();
    holds.extend(child_holds.into_iter().map(|hold| (hold, false)));
    holds.sort_unstable();
    let gaps = holds.windows(2).filter(|pair| pair[0].1 != pair[1].1);
    let median =
        quantile(gaps.map(|pair| (pair[1].0[0] as f64 - pair[0].0[1] as f64) / 1000.0), 0.5);
    bench.results.add_goal(
        "Handover between two processes, median ms",
        median,
        Threshold::AtMost(1.0),
    );
    Ok(())
}

async fn connect_locks(url: &str) -> Result<Locks> {
    Ok(Locks::new(Redis::open(url, RedisOptions::default()).await?, "bench"))
}

/// Counts the lock/unlock pairs that `task_count` tasks complete on `lock_count` locks in
/// `duration`.
async fn count_lock_cycles(
    locks: &Locks,
    task_count: usize,
    lock_count: usize,
    duration: Duration,
) -> Result<u64> {
    let deadline = Instant::now() + duration;
    let task = |index: usize| {
        let lock = locks.mutex(&format!("rate:{}", index % lock_count));
        async move {
            let mut pairs = 0;
            while Instant::now() < deadline {
                lock.lock().await?.unlock().await;
                pairs += 1;
            }
            anyhow::Ok(pairs)
        }
    };
    (0..task_count).map(task).collect::<JoinSet<_>>().join_all().await.into_iter().sum()
}

async fn record_lock_holds(locks: &Locks) -> Result<Vec<[u64; 2]>> {
    let now =
        || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
    let (lock, mut holds) = (locks.mutex("handover"), Vec::new());
    for _ in 0..HANDOVER_COUNT {
        let guard = lock.lock().await?;
        let acquired_at = now();
        sleep(HOLD_DURATION).await;
        holds.push([acquired_at, now()]);
        guard.unlock().await;
    }
    Ok(holds)
}
