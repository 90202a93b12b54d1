//! Multi-level cache: read throughput from MySQL, from Redis (L2) and from the local cache (L1).

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result, ensure};
use flashmart_cache::read_through::{Policy, RebuildStrategy};
use flashmart_domain::ProductId;
use flashmart_stack::find_program;
use tokio::{process::Command, time::timeout};

use super::fixtures::{
    OPERATION_TIMEOUT, create_products, get_load_count, start_instance_with_policy,
};
use super::{Experiment, ExperimentResult, Metric, Parameters, unit};
use crate::{
    harness::{EnvironmentOptions, TestEnvironment},
    load::{Load, LoadStats},
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "tiers",
    title: Text::new("Cache tiers", "多级缓存"),
    question: Text::new(
        "How many reads per second does each cache tier serve?",
        "每一级缓存每秒能处理多少次读请求？",
    ),
    method: Text::new(
        "One instance serves 500 products over HTTP: with no cache, with Redis, and with Redis \
         and the local cache (L1). After one pass that fills the caches, closed-loop clients read \
         the products round-robin, and every response is validated. As a reference, \
         redis-benchmark sends plain GETs to the same Redis from the same number of clients, \
         without HTTP.",
        "一个服务实例通过 HTTP 提供 500 个商品，依次采用三种配置：不使用缓存、使用 Redis、\
         使用 Redis 加本地缓存。先读一遍以填充缓存，随后各客户端轮流读取商品，收到响应后立即发出\
         下一个请求，并校验每个响应。作为参照，redis-benchmark 以同样多的客户端向同一个 Redis \
         直接发送 GET，不经过 HTTP。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

const PRODUCT_COUNT: usize = 500;
/// redis-benchmark takes a request count, not a duration. This count takes about one second.
const BENCHMARK_GETS_PER_SECOND: f64 = 50_000.0;

const THROUGHPUT: Metric = Metric::charted(Text::new("Reads", "读请求"), unit::PER_SECOND);
const P99: Metric = Metric::charted(Text::new("Latency, p99", "p99 延迟"), unit::MILLISECONDS);
const P50: Metric = Metric::table_only(Text::new("Latency, p50", "p50 延迟"), unit::MILLISECONDS);
const MYSQL_READS: Metric =
    Metric::table_only(Text::new("Reads that reach MySQL", "到达 MySQL 的读请求"), unit::PERCENT);

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    let ids: Arc<[_]> = create_products(&environment, PRODUCT_COUNT).await?.into();
    let mut result = ExperimentResult::default();
    let mut measure = async |variant: Text, policy| {
        let instance = start_instance_with_policy(&environment, policy).await?;
        let load = |duration| Load::new(&[instance.address], parameters.clients, duration);
        read_products(load(OPERATION_TIMEOUT).with_max_requests(PRODUCT_COUNT as u64), &ids)
            .await?;
        let loads_before = get_load_count(&instance).await?;
        let stats = read_products(load(parameters.duration()), &ids).await?;
        let mysql_percent =
            100.0 * (get_load_count(&instance).await? - loads_before) / stats.valid as f64;
        result.record(&variant, &THROUGHPUT, stats.throughput());
        result.record(&variant, &P50, stats.latency_ms(0.5));
        result.record(&variant, &P99, stats.latency_ms(0.99));
        result.record(&variant, &MYSQL_READS, mysql_percent);
        anyhow::Ok(mysql_percent)
    };

    let redis_only = Policy { local_bytes: 0, ..Policy::default() };
    let no_cache =
        Policy { redis: false, rebuild: RebuildStrategy::Unprotected, ..redis_only.clone() };
    let mysql_only = measure(Text::new("MySQL only", "仅 MySQL"), no_cache).await?;
    let redis = measure(Text::untranslated("Redis"), redis_only).await?;
    let both = Text::new("Redis and local cache", "Redis 加本地缓存");
    let both = measure(both, Policy::default()).await?;
    benchmark_redis(&environment, parameters, &mut result).await?;

    result.expect(
        Text::new(
            "With no cache, every read reaches MySQL.",
            "没有缓存时，每次读请求都到达 MySQL。",
        ),
        mysql_only >= 100.0,
    );
    // Not zero: a Redis lookup that exceeds the 100 ms timeout falls back to MySQL.
    result.expect(
        Text::new(
            "With Redis, fewer than 50% of reads reach MySQL.",
            "使用 Redis 后，多数读请求不再到达 MySQL。",
        ),
        redis < 50.0,
    );
    result.expect(
        Text::new(
            "With the local cache, fewer than 10% of reads reach MySQL.",
            "加上本地缓存后，到达 MySQL 的不足十分之一。",
        ),
        both < 10.0,
    );
    Ok(result)
}

async fn read_products(load: Load, ids: &Arc<[ProductId]>) -> Result<LoadStats> {
    let ids = Arc::clone(ids);
    let id = move |index: u64| ids[index as usize % ids.len()];
    let requested_id = id.clone();
    let stats = load.run(
        move |index, request| request.get(format_args!("/api/v1/products/{}", requested_id(index))),
        move |index, response| {
            response.status == 200 && response.body_contains(&format!("\"id\":{},", id(index)))
        },
    );
    let stats = stats.await?;
    ensure!(
        stats.invalid + stats.failed == 0,
        "{} reads failed or were invalid",
        stats.invalid + stats.failed
    );
    Ok(stats)
}

async fn benchmark_redis(
    environment: &TestEnvironment,
    parameters: Parameters,
    result: &mut ExperimentResult,
) -> Result<()> {
    let Ok(program) = find_program("redis-benchmark") else {
        eprintln!("redis-benchmark is not installed; skipping its row");
        return Ok(());
    };
    let redis = environment.redis.find_primary().await;
    let value = "x".repeat(256);
    redis.command::<()>(&["SET", "benchmark", &value]).await?;
    let get_count = (BENCHMARK_GETS_PER_SECOND * parameters.seconds) as u64;
    let mut benchmark = Command::new(program);
    benchmark
        .args(["-u", &redis.url(), "-c", &parameters.clients.to_string()])
        .args(["-n", &get_count.to_string(), "--csv", "GET", "benchmark"])
        .kill_on_drop(true);
    let output = timeout(OPERATION_TIMEOUT, benchmark.output()).await??;

    let mut table = csv::Reader::from_reader(&output.stdout[..]);
    let stderr = String::from_utf8_lossy(&output.stderr);
    let row: HashMap<String, String> = (table.deserialize().next())
        .with_context(|| format!("redis-benchmark printed no result: {stderr}"))??;
    for (metric, column) in [(THROUGHPUT, "rps"), (P50, "p50_latency_ms"), (P99, "p99_latency_ms")]
    {
        let value = row
            .get(column)
            .with_context(|| format!("redis-benchmark output has no column {column}"))?;
        result.record(&Text::untranslated("redis-benchmark GET"), &metric, value.parse()?);
    }
    Ok(())
}
