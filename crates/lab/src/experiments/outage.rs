//! Outages: Redis hangs, then MySQL, under an instance with circuit breakers and one without.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use flashmart::Variant;
use flashmart_cache::CircuitBreakerConfig;
use flashmart_stack::Process;
use tokio::time::{Instant, sleep_until};

use super::{
    Event, Experiment, ExperimentResult, Metric, Parameters, Timeline,
    open_loop::{OpenLoopClients, Operation, RequestLog, RequestRecord, median_latency_ms},
    unit,
};
use crate::{
    harness::{EnvironmentOptions, Instance, TestEnvironment},
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "outage",
    title: Text::new("Outages and circuit breakers", "故障与熔断"),
    question: Text::new(
        "What do clients observe while Redis or MySQL hangs, with and without circuit breakers?",
        "Redis 或 MySQL 无响应时，有无熔断器，客户端的表现有何不同？",
    ),
    method: Text::new(
        "Two instances share the servers; one has its circuit breakers disabled. Clients arrive \
         at each at a constant rate (--clients per second, clamped to 10 to 100). Each reads a \
         cached product, reads an uncached product, and purchases under the lock strategy with an \
         idempotency key, retrying after a 503. Redis is paused for 4 s with its sockets open, \
         and later MySQL for 7 s. Latency is that of the first attempt; the tables cover the \
         period after the breakers have had time to open.",
        "两个实例共用同一套服务器，其中一个关闭了熔断器。客户端以恒定速率到达每个实例（每秒 \
         --clients 个，最少 10 个，最多 100 个）。每个客户端读一个已缓存的商品，\
         读一个未缓存的商品，再带幂等键按 lock 策略下单，遇到 503 则重试。先暂停 Redis 4 \
         秒（连接不断开），再暂停 MySQL 7 秒。延迟指首次请求的延迟；\
         表中数值取自熔断器应已打开的时段。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

/// The fault schedule, in seconds since the start.
const REDIS_OUTAGE: Range<f64> = 2.0..6.0;
const MYSQL_OUTAGE: Range<f64> = 9.0..16.0;
/// The Available guarantee: the service recovers within 5 s of its servers.
const RECOVERED: Range<f64> = MYSQL_OUTAGE.end + 5.0..MYSQL_OUTAGE.end + 6.0;
/// From when the breaker should be open until the last request that times out before the outage
/// ends.
const REDIS_BREAKER_OPEN: Range<f64> = REDIS_OUTAGE.start + 2.0..REDIS_OUTAGE.end - 0.5;
const MYSQL_BREAKER_OPEN: Range<f64> = MYSQL_OUTAGE.start + 3.0..MYSQL_OUTAGE.end - 2.0;

const VARIANTS: [Text; 2] =
    [Text::new("Without breakers", "没有熔断器"), Text::new("With breakers", "有熔断器")];

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    let (unprotected, protected) =
        tokio::try_join!(start_instance(&environment, false), start_instance(&environment, true))?;
    let unprotected_clients =
        OpenLoopClients::prepare(&environment, &unprotected.api, parameters).await?;
    let protected_clients =
        OpenLoopClients::prepare(&environment, &protected.api, parameters).await?;
    let redis = environment.redis.find_primary().await;

    let start = Instant::now();
    let sleep_until_second = |second| sleep_until(start + Duration::from_secs_f64(second));
    let hang = async |server: &Process, seconds: Range<f64>| {
        sleep_until_second(seconds.start).await;
        server.pause();
        sleep_until_second(seconds.end).await;
        server.resume();
    };
    let (unprotected, protected, (), ()) = tokio::join!(
        unprotected_clients.run_until(start, sleep_until_second(RECOVERED.end)),
        protected_clients.run_until(start, sleep_until_second(RECOVERED.end)),
        hang(redis.process(), REDIS_OUTAGE),
        hang(environment.mysql.process(), MYSQL_OUTAGE),
    );

    let mut result = ExperimentResult::default();
    record_latencies(&mut result, [&unprotected, &protected]);
    add_timelines(&mut result, [&unprotected, &protected]);
    add_expectations(&mut result, &unprotected, &protected);
    environment.ensure_reconciled().await?;
    result.expect(
        Text::new(
            "Each client has exactly one order, regardless of retries.",
            "无论重试多少次，每个客户端最终都恰好有一笔订单。",
        ),
        unprotected.has_one_order_per_client(&environment).await?
            && protected.has_one_order_per_client(&environment).await?,
    );
    Ok(result)
}

async fn start_instance(environment: &TestEnvironment, enabled: bool) -> Result<Instance> {
    let variant = Variant {
        breakers: CircuitBreakerConfig { enabled, ..CircuitBreakerConfig::default() },
        ..Variant::default()
    };
    environment.instance_builder().variant(variant).start().await
}

fn record_latencies(result: &mut ExperimentResult, logs: [&RequestLog; 2]) {
    let latency_metrics = [
        (
            Operation::UncachedRead,
            REDIS_BREAKER_OPEN,
            Text::new("Redis hangs: uncached read", "Redis 无响应：读未缓存的商品"),
        ),
        (
            Operation::Purchase,
            REDIS_BREAKER_OPEN,
            Text::new("Redis hangs: purchase", "Redis 无响应：下单"),
        ),
        (
            Operation::CachedRead,
            MYSQL_BREAKER_OPEN,
            Text::new("MySQL hangs: cached read", "MySQL 无响应：读已缓存的商品"),
        ),
        (
            Operation::Purchase,
            MYSQL_BREAKER_OPEN,
            Text::new("MySQL hangs: purchase", "MySQL 无响应：下单"),
        ),
    ];
    let recovery = Metric::table_only(
        Text::new("Recovery time after MySQL resumes", "MySQL 恢复后回到正常所需时间"),
        unit::MILLISECONDS,
    );
    for (variant, records) in VARIANTS.iter().zip(logs) {
        for (operation, seconds, name) in latency_metrics.clone() {
            let metric = Metric::charted(name, unit::MILLISECONDS);
            result.record(variant, &metric, median_latency_ms(&records.filter(operation, seconds)));
        }
        let seconds = (last_degraded_second(records) - MYSQL_OUTAGE.end).max(0.0);
        result.record(variant, &recovery, seconds * 1000.0);
    }
}

fn add_timelines(result: &mut ExperimentResult, logs: [&RequestLog; 2]) {
    let events = [
        (REDIS_OUTAGE.start, Text::new("Redis hangs", "Redis 无响应")),
        (REDIS_OUTAGE.end, Text::new("Redis resumes", "Redis 恢复")),
        (MYSQL_OUTAGE.start, Text::new("MySQL hangs", "MySQL 无响应")),
        (MYSQL_OUTAGE.end, Text::new("MySQL resumes", "MySQL 恢复")),
    ];
    let events = events.map(|(second, label)| Event { second, label });
    let mut add_panel = |name, unit, operation, aggregate| {
        let lines = VARIANTS.into_iter().zip(logs);
        result.add_timeline(Timeline {
            metric: Metric::charted(name, unit),
            lines: lines
                .map(|(variant, records)| records.to_time_series(&variant, operation, aggregate))
                .collect(),
            events: events.to_vec(),
        });
    };
    let name = Text::new("Median purchase latency", "下单延迟的中位数");
    add_panel(
        name,
        unit::MILLISECONDS,
        Operation::Purchase,
        median_latency_ms as fn(&[&RequestRecord]) -> f64,
    );
    let name = Text::new("Purchases that succeed within a second", "一秒内成功的下单");
    add_panel(name, unit::PERCENT, Operation::Purchase, |records| {
        percent_matching(records, |it| it.succeeded && it.latency_ms < 1000.0)
    });
    let name = Text::new("Cached reads that are marked stale", "被标记为 stale 的缓存读取");
    add_panel(name, unit::PERCENT, Operation::CachedRead, |records| {
        percent_matching(records, |it| it.is_stale)
    });
}

fn add_expectations(
    result: &mut ExperimentResult,
    unprotected: &RequestLog,
    protected: &RequestLog,
) {
    let purchase_latency = |records: &RequestLog, seconds| {
        median_latency_ms(&records.filter(Operation::Purchase, seconds))
    };
    let mut before_mysql_outage = protected.all().filter(|it| it.second < REDIS_OUTAGE.end);
    result.expect(
        Text::new(
            "While Redis hangs, every read and every purchase succeeds.",
            "Redis 无响应期间，所有读取和下单都成功。",
        ),
        before_mysql_outage.all(|record| record.succeeded),
    );
    result.expect(
        Text::new(
            "Without a breaker, purchases wait for Redis timeouts, and their latency more than \
             doubles.",
            "没有熔断器时，下单需等待 Redis 超时，延迟在两倍以上。",
        ),
        purchase_latency(unprotected, REDIS_BREAKER_OPEN)
            > 2.0 * purchase_latency(protected, REDIS_BREAKER_OPEN),
    );
    let cached = protected.filter(Operation::CachedRead, MYSQL_OUTAGE);
    let after_breaker_opens = protected.filter(Operation::CachedRead, MYSQL_BREAKER_OPEN);
    result.expect(
        Text::new(
            "While MySQL hangs, every cached read succeeds, and is marked stale within 3 s.",
            "MySQL 无响应期间，已缓存的读请求全部成功，并在 3 秒内被标记为 stale。",
        ),
        cached.iter().all(|it| it.succeeded) && after_breaker_opens.iter().all(|it| it.is_stale),
    );
    result.expect(
        Text::new(
            "While MySQL hangs, the breaker makes purchases fail fast; without it their latency \
             is over 10 times higher.",
            "MySQL 无响应期间，熔断器使下单快速失败；没有熔断器时延迟高出 10 倍以上。",
        ),
        purchase_latency(unprotected, MYSQL_BREAKER_OPEN)
            > 10.0 * purchase_latency(protected, MYSQL_BREAKER_OPEN),
    );
    result.expect(
        Text::new(
            "The service recovers within 5 s after MySQL resumes.",
            "MySQL 恢复后 5 秒内，服务恢复正常。",
        ),
        last_degraded_second(protected) < RECOVERED.start,
    );
}

/// The send time of the last request that failed or got a stale response.
fn last_degraded_second(records: &RequestLog) -> f64 {
    let degraded = records.all().filter(|record| !record.succeeded || record.is_stale);
    degraded.map(|record| record.second).fold(0.0, f64::max)
}

fn percent_matching(records: &[&RequestRecord], predicate: fn(&RequestRecord) -> bool) -> f64 {
    100.0 * records.iter().filter(|record| predicate(record)).count() as f64 / records.len() as f64
}
