//! Cache breakdown (cache stampede): a hot key expires under concurrent reads, with each rebuild
//! strategy.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use flashmart_cache::read_through::{Cache, Policy, RebuildStrategy};
use flashmart_domain::ProductId;
use futures_util::future::{poll_immediate, try_join_all};
use tokio::time::{Instant, sleep};

use super::cache_node::{CacheNode, ProductSource};
use super::fixtures::create_products;
use super::{Experiment, ExperimentResult, Metric, Parameters, unit};
use crate::{
    harness::{EnvironmentOptions, TestEnvironment},
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "breakdown",
    title: Text::new("Cache breakdown", "缓存击穿"),
    question: Text::new(
        "When a hot key expires, how many loads reach MySQL, and which reads block?",
        "热点键过期时，要回源多少次？哪些读请求会阻塞？",
    ),
    method: Text::new(
        "Two product caches, each with its own connections, share one Redis and one MySQL. One \
         product is hot, with a TTL of 200 ms. Every 240 ms all clients read it simultaneously, \
         half through each cache. A read counts as blocked if it is not served from process \
         memory. Scheduled refresh runs every 50 ms, and reloads the key after half of its TTL.",
        "两个商品缓存实例各有独立的连接，共用一个 Redis 和一个 MySQL。一个商品是热点，TTL 为 200 \
         毫秒。每 240 毫秒为一轮，所有客户端同时读取它，两个实例各承担一半。\
         未命中本地缓存的读请求计为阻塞。定时刷新每 50 毫秒运行一次，在 TTL 过半后重新加载。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

const TTL: Duration = Duration::from_millis(200);
/// The TTL, plus time for a background load.
const ROUND_INTERVAL: Duration = Duration::from_millis(240);
const MIN_ROUNDS: u32 = 3;
const REFRESH_INTERVAL: Duration = Duration::from_millis(50);
/// A key is hot above about 128 recent reads, and the counter is halved periodically.
const HOT_READS: u64 = 512;

const LOADS: Metric =
    Metric::charted(Text::new("Loads from MySQL per round", "每轮的回源次数"), unit::COUNT);
const BLOCKED_READS: Metric =
    Metric::charted(Text::new("Blocked reads", "阻塞的读请求"), unit::PERCENT);
const MAX_LATENCY: Metric =
    Metric::charted(Text::new("Maximum read latency", "最大读延迟"), unit::MILLISECONDS);

struct RebuildCost {
    loads_per_round: f64,
    blocked_percent: f64,
    max_latency: Duration,
}

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    let id = create_products(&environment, 1).await?[0];
    let nodes = [CacheNode::start(&environment).await?, CacheNode::start(&environment).await?];
    let mut result = ExperimentResult::default();
    let mut measure = async |variant: Text, rebuild| {
        let policy = Policy { ttl: TTL, jitter: 0.0, rebuild, ..Policy::default() };
        let caches =
            (nodes.each_ref()).map(|it| it.build_cache(&format!("{rebuild:?}"), policy.clone()));
        let is_scheduled = rebuild == RebuildStrategy::Scheduled;
        let cost = tokio::select! {
            cost = run_rounds(&caches, id, parameters) => cost?,
            Err(error) = run_scheduled_refresh(&caches), if is_scheduled => return Err(error),
        };
        result.record(&variant, &LOADS, cost.loads_per_round);
        result.record(&variant, &BLOCKED_READS, cost.blocked_percent);
        result.record(&variant, &MAX_LATENCY, unit::to_milliseconds(cost.max_latency));
        Ok(cost)
    };

    let unprotected =
        measure(Text::new("No mitigation", "无防护"), RebuildStrategy::Unprotected).await?;
    let mutex = measure(Text::new("Mutex", "互斥锁"), RebuildStrategy::Mutex).await?;
    let logical =
        measure(Text::new("Logical expiry", "逻辑过期"), RebuildStrategy::LogicalExpiry).await?;
    let scheduled =
        measure(Text::new("Scheduled refresh", "定时刷新"), RebuildStrategy::Scheduled).await?;

    result.expect(
        Text::new(
            "With no mitigation, most concurrent reads load from MySQL.",
            "无防护时，多数读请求都会回源。",
        ),
        unprotected.loads_per_round > parameters.clients as f64 / 2.0,
    );
    result.expect(
        Text::new(
            "With the mutex, each expiry causes about one load, and reads block.",
            "使用互斥锁时，每次过期约回源一次，读请求会阻塞。",
        ),
        (0.5..1.5).contains(&mutex.loads_per_round) && mutex.blocked_percent > 0.0,
    );
    result.expect(
        Text::new(
            "With logical expiry, each expiry causes at most about one load, and no read blocks.",
            "使用逻辑过期时，每次过期至多约回源一次，读请求不阻塞。",
        ),
        (0.0 < logical.loads_per_round && logical.loads_per_round < 1.5)
            && logical.blocked_percent == 0.0,
    );
    result.expect(
        Text::new(
            "With scheduled refresh, the key is reloaded before it expires, and no read blocks.",
            "使用定时刷新时，键在过期前重新加载，读请求不阻塞。",
        ),
        scheduled.loads_per_round > 0.0 && scheduled.blocked_percent == 0.0,
    );
    Ok(result)
}

async fn run_rounds(
    caches: &[Cache<ProductSource>; 2],
    id: ProductId,
    parameters: Parameters,
) -> Result<RebuildCost> {
    let round_count =
        (parameters.duration().div_duration_f64(ROUND_INTERVAL) as u32).max(MIN_ROUNDS);
    let loads = || caches.iter().map(|it| it.stats().loads).sum::<u64>();
    let make_hot_and_wait = async || {
        for cache in caches {
            while cache.stats().hot_keys.first().is_none_or(|it| it.recent_reads < HOT_READS) {
                cache.get(&id).await?;
            }
        }
        sleep(ROUND_INTERVAL).await;
        anyhow::Ok(())
    };

    make_hot_and_wait().await?;
    let (loads_before, mut reads) = (loads(), Vec::new());
    for _ in 0..round_count {
        let readers = caches.iter().cycle().take(parameters.clients);
        reads.extend(try_join_all(readers.map(|cache| time_read(cache, id))).await?);
        make_hot_and_wait().await?;
    }
    let blocked = reads.iter().filter(|(blocked, _)| *blocked).count();
    Ok(RebuildCost {
        loads_per_round: (loads() - loads_before) as f64 / f64::from(round_count),
        blocked_percent: 100.0 * blocked as f64 / reads.len() as f64,
        max_latency: reads.iter().map(|(_, elapsed)| *elapsed).max().unwrap_or_default(),
    })
}

/// Returns whether the read blocked, and its latency.
async fn time_read(cache: &Cache<ProductSource>, id: ProductId) -> Result<(bool, Duration)> {
    let started_at = Instant::now();
    let mut read = pin!(cache.get(&id));
    let (blocked, hit) = match poll_immediate(&mut read).await {
        Some(hit) => (false, hit?),
        None => (true, read.await?),
    };
    hit.entry.with_context(|| format!("product {id} not found"))?;
    Ok((blocked, started_at.elapsed()))
}

/// The service's hot-key refresh job, at a shorter interval.
async fn run_scheduled_refresh(caches: &[Cache<ProductSource>]) -> Result<()> {
    loop {
        try_join_all(caches.iter().map(Cache::refresh_hot)).await?;
        sleep(REFRESH_INTERVAL).await;
    }
}
