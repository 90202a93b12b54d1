//! Cache avalanche: many keys miss at once, because they expire together or Redis loses its data.

use std::time::Duration;

use anyhow::Result;
use flashmart_cache::read_through::{Cache, Policy};
use flashmart_domain::ProductId;
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep_until};

use super::cache_node::{CacheNode, ProductSource, read_all_once};
use super::fixtures::create_products;
use super::{Event, Experiment, ExperimentResult, Metric, Parameters, TimeSeries, Timeline, unit};
use crate::{
    harness::{EnvironmentOptions, TestEnvironment},
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "avalanche",
    title: Text::new("Cache avalanche", "缓存雪崩"),
    question: Text::new(
        "When many keys are lost at once, what is the peak load on MySQL?",
        "大量键同时失效时，MySQL 承受的峰值有多高？",
    ),
    method: Text::new(
        "The product cache is warmed with 200 products at once, and the clients read all of them \
         ten times per TTL. The TTL is --seconds, and at least 1 s. One cache uses that TTL for \
         every key; another adds 0 to 100% random jitter (the service adds up to 20% to 30 \
         minutes). Then Redis is flushed under two more caches with long TTLs, one without and \
         one with the local cache (L1). Loads from MySQL are counted per pass.",
        "在同一时刻向商品缓存预热 200 个商品，客户端在每个 TTL 内把它们全部读取十轮。\
         TTL 等于 --seconds，至少 1 秒。一份缓存的所有键使用相同的 TTL；另一份为每个键随机延长 \
         0 至 100%（默认配置在 30 分钟的基础上最多延长 20%）。随后改用很长的 TTL，在另外两份缓存运行时\
         清空 Redis：一份没有本地缓存，一份有。统计每一轮的回源次数。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

const PRODUCT_COUNT: usize = 200;
const MIN_TTL: Duration = Duration::from_secs(1);
const PASSES_PER_TTL: u32 = 10;
/// Enough passes for every jittered key to expire once.
const EXPIRY_PASSES: u32 = 23;
const PASSES_AROUND_FLUSH: u32 = 3;

const PEAK_LOADS: Metric = Metric::charted(
    Text::new("Peak loads per pass over 200 products", "单轮读取 200 个商品的最高回源次数"),
    unit::COUNT,
);
const TOTAL_LOADS: Metric = Metric::table_only(Text::new("Total loads", "回源总次数"), unit::COUNT);
const PEAK_EXPIRIES: Metric = Metric::table_only(
    Text::new("Peak expiries per pass", "同一轮内到期的键的最大个数"),
    Text::new("keys", "个"),
);

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    let ttl = parameters.duration().max(MIN_TTL);
    let readers = Readers {
        ids: create_products(&environment, PRODUCT_COUNT).await?,
        node: CacheNode::start(&environment).await?,
        clients: parameters.clients,
        pass_interval: ttl / PASSES_PER_TTL,
    };
    let mut result = ExperimentResult::default();
    run_mass_expiry(&readers, ttl, &mut result).await?;
    run_redis_flush(&readers, &mut result).await?;
    Ok(result)
}

async fn run_mass_expiry(
    readers: &Readers,
    ttl: Duration,
    result: &mut ExperimentResult,
) -> Result<()> {
    let policy = |jitter| Policy { ttl, jitter, ..Policy::default() };
    let mut fixed =
        readers.warm_cache(Text::new("Fixed TTL", "固定 TTL"), "fixed", policy(0.0)).await?;
    let mut jittered = readers
        .warm_cache(Text::new("TTL with jitter", "TTL 加随机抖动"), "jittered", policy(1.0))
        .await?;
    let (fixed_peak, jittered_peak) = tokio::try_join!(
        readers.count_peak_expiries(&fixed),
        readers.count_peak_expiries(&jittered)
    )?;
    readers.run_passes([&mut fixed, &mut jittered], EXPIRY_PASSES).await?;

    // The TTL may expire during a pass, which splits the spike across two passes.
    let has_spike =
        fixed.series.points.windows(2).any(|it| it[0].1 + it[1].1 >= PRODUCT_COUNT as f64);
    result.expect(
        Text::new(
            "With a fixed TTL, all keys are reloaded in one spike.",
            "TTL 固定时，所有键集中回源。",
        ),
        has_spike && fixed_peak == PRODUCT_COUNT,
    );
    result.expect(
        Text::new(
            "With jitter, fewer than 25% of the keys expire in any one pass.",
            "加入随机抖动后，任何一轮内到期的键都不足四分之一。",
        ),
        jittered_peak < PRODUCT_COUNT / 4 && jittered.loads().sum::<f64>() >= PRODUCT_COUNT as f64,
    );
    let peak_expiries = [(&fixed, fixed_peak), (&jittered, jittered_peak)]
        .map(|(it, keys)| (it.series.variant.clone(), keys));
    let name = Text::new("TTL expiry: loads per pass", "TTL 到期：每轮的回源次数");
    record_loads(result, name, [fixed, jittered], Vec::new());
    for (variant, keys) in peak_expiries {
        result.record(&variant, &PEAK_EXPIRIES, keys as f64);
    }
    Ok(())
}

async fn run_redis_flush(readers: &Readers, result: &mut ExperimentResult) -> Result<()> {
    let redis_only = Policy { local_bytes: 0, ..Policy::default() };
    let unprotected = Text::new("Redis flushed, no local cache", "Redis 被清空，无本地缓存");
    let mut unprotected = readers.warm_cache(unprotected, "unprotected", redis_only).await?;
    let local = Text::new("Redis flushed, with local cache", "Redis 被清空，有本地缓存");
    let mut local = readers.warm_cache(local, "local", Policy::default()).await?;

    readers.run_passes([&mut unprotected, &mut local], PASSES_AROUND_FLUSH).await?;
    readers.node.redis.query::<()>(&redis::cmd("FLUSHDB")).await?;
    let flush = Event {
        second: unprotected.warmed_at.elapsed().as_secs_f64(),
        label: Text::untranslated("FLUSHDB"),
    };
    readers.run_passes([&mut unprotected, &mut local], PASSES_AROUND_FLUSH).await?;

    result.expect(
        Text::new(
            "Without a local cache, a flush makes every key load from MySQL at once.",
            "只有 Redis 时，清空会让所有键同时回源。",
        ),
        unprotected.loads().any(|loads| loads >= PRODUCT_COUNT as f64),
    );
    result.expect(
        Text::new("With a local cache, a flush causes no loads.", "有本地缓存时，没有任何键回源。"),
        local.loads().all(|loads| loads == 0.0),
    );
    let name = Text::new("Redis data loss: loads per pass", "Redis 丢失全部数据：每轮的回源次数");
    record_loads(result, name, [unprotected, local], vec![flush]);
    Ok(())
}

fn record_loads(
    result: &mut ExperimentResult,
    name: Text,
    observed: [ObservedCache; 2],
    events: Vec<Event>,
) {
    for it in &observed {
        result.record(&it.series.variant, &PEAK_LOADS, it.loads().fold(0.0, f64::max));
        result.record(&it.series.variant, &TOTAL_LOADS, it.loads().sum());
    }
    result.add_timeline(Timeline {
        metric: Metric::charted(name, unit::COUNT),
        lines: observed.map(|it| it.series).into(),
        events,
    });
}

struct Readers {
    node: CacheNode,
    ids: Vec<ProductId>,
    clients: usize,
    pass_interval: Duration,
}

/// A cache and its load count per pass.
struct ObservedCache {
    cache: Cache<ProductSource>,
    warmed_at: Instant,
    series: TimeSeries,
}

impl ObservedCache {
    fn loads(&self) -> impl Iterator<Item = f64> {
        self.series.points.iter().map(|(_, loads)| *loads)
    }
}

impl Readers {
    async fn warm_cache(
        &self,
        variant: Text,
        prefix: &str,
        policy: Policy,
    ) -> Result<ObservedCache> {
        let cache = self.node.build_cache(prefix, policy);
        cache.warm_up(self.ids.iter().copied()).await?;
        let series = TimeSeries { variant, points: Vec::new() };
        Ok(ObservedCache { cache, warmed_at: Instant::now(), series })
    }

    async fn run_passes(&self, observed: [&mut ObservedCache; 2], passes: u32) -> Result<()> {
        let started_at = Instant::now();
        let read = async |it: &mut ObservedCache| {
            for pass in 1..=passes {
                sleep_until(started_at + self.pass_interval * pass).await;
                let second = it.warmed_at.elapsed().as_secs_f64();
                let pass = read_all_once(&it.cache, &self.ids, self.clients).await?;
                it.series.points.push((second, pass.loads));
            }
            anyhow::Ok(())
        };
        let [left, right] = observed;
        tokio::try_join!(read(left), read(right))?;
        Ok(())
    }

    /// The maximum number of keys that expire within one pass interval. It uses the expiry times
    /// stored in Redis, because a scheduling delay would cluster the observed loads.
    async fn count_peak_expiries(&self, observed: &ObservedCache) -> Result<usize> {
        let read_entry = async |id| self.node.read_redis_entry(&observed.cache.redis_key(id)).await;
        let entries = try_join_all(self.ids.iter().map(read_entry)).await?;
        let count_in_window = |start_ms: u64| {
            let pass = start_ms..start_ms + self.pass_interval.as_millis() as u64;
            entries.iter().filter(|it| pass.contains(&it.expires_ms)).count()
        };
        Ok(entries.iter().map(|it| count_in_window(it.expires_ms)).max().unwrap_or(0))
    }
}
