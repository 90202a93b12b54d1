//! Cache warm-up: a cold start compared with per-key and pipelined preloading.

use anyhow::Result;
use flashmart_cache::read_through::{Policy, WARM_UP_BATCH_SIZE};
use tokio::time::Instant;

use super::cache_node::{CacheNode, read_all_once};
use super::fixtures::create_products;
use super::{Experiment, ExperimentResult, Metric, Parameters, unit};
use crate::{
    harness::{EnvironmentOptions, TestEnvironment},
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "warm-up",
    title: Text::new("Warm-up", "缓存预热"),
    question: Text::new(
        "What does a cold start cost, and what does warm-up cost?",
        "冷启动的开销有多大？预热的开销又有多大？",
    ),
    method: Text::new(
        "There are 2,000 × --seconds products. One product cache preloads Redis in three \
         variants: not at all, with one query and one round trip per key, and with one query and \
         one pipeline per 1,000 keys. The clients then read every product once through a second \
         cache whose local cache (L1) is empty, as on a newly started instance.",
        "商品数为 --seconds 乘以 2,000。一个商品缓存实例以三种方式填充 Redis：不预热；\
         每个键一次查询加一次往返；每 1,000 个键一次查询加一次管道。\
         随后客户端通过另一个实例把每个商品读取一遍，该实例的本地缓存为空，相当于刚刚启动。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

const PRODUCTS_PER_SECOND: f64 = 2000.0;

const WARM_UP_TIME: Metric =
    Metric::charted(Text::new("Warm-up time", "预热耗时"), unit::MILLISECONDS);
const WARM_UP_QUERIES: Metric =
    Metric::charted(Text::new("Warm-up queries", "预热的查询次数"), unit::COUNT);
const MISSES: Metric = Metric::charted(
    Text::new("First reads that reach MySQL", "首轮到达 MySQL 的读请求"),
    unit::COUNT,
);
const FIRST_PASS_TIME: Metric =
    Metric::charted(Text::new("Duration of the first pass", "首轮读取耗时"), unit::MILLISECONDS);

struct WarmUpCost {
    queries: usize,
    misses: usize,
}

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    let ids =
        create_products(&environment, (PRODUCTS_PER_SECOND * parameters.seconds) as usize).await?;
    let node = CacheNode::start(&environment).await?;
    let mut result = ExperimentResult::default();
    let mut measure = async |variant: Text, prefix, batch_size: Option<usize>| {
        let [warming_cache, reading_cache] =
            [(); 2].map(|()| node.build_cache(prefix, Policy::default()));
        let started_at = Instant::now();
        for keys in batch_size.into_iter().flat_map(|size| ids.chunks(size)) {
            warming_cache.warm_up(keys.iter().copied()).await?;
        }
        let elapsed = batch_size.map(|_| started_at.elapsed()).unwrap_or_default();
        let queries = warming_cache.stats().queries;
        let pass = read_all_once(&reading_cache, &ids, parameters.clients).await?;

        result.record(&variant, &WARM_UP_TIME, unit::to_milliseconds(elapsed));
        result.record(&variant, &WARM_UP_QUERIES, queries as f64);
        result.record(&variant, &MISSES, pass.loads);
        result.record(&variant, &FIRST_PASS_TIME, unit::to_milliseconds(pass.elapsed));
        anyhow::Ok(WarmUpCost { queries: queries as usize, misses: pass.loads as usize })
    };

    let cold = measure(Text::new("Cold start", "冷启动"), "cold", None).await?;
    let per_key = measure(Text::new("Per key", "逐键预热"), "per-key", Some(1)).await?;
    let pipelined =
        measure(Text::new("Pipelined", "管道批量预热"), "pipelined", Some(ids.len())).await?;

    result.expect(
        Text::new(
            "After a cold start, every first read reaches MySQL.",
            "冷启动后，首轮的每次读请求都到达 MySQL。",
        ),
        cold.misses == ids.len(),
    );
    result.expect(
        Text::new(
            "After either warm-up, no read reaches MySQL.",
            "经过任一种预热后，没有读请求到达 MySQL。",
        ),
        per_key.misses + pipelined.misses == 0,
    );
    result.expect(
        Text::new(
            "Per-key warm-up runs one query per key; pipelined warm-up runs one per 1,000 keys.",
            "逐键预热每个键查询一次；管道批量预热每 1,000 个键查询一次。",
        ),
        per_key.queries == ids.len() && pipelined.queries == ids.len().div_ceil(WARM_UP_BATCH_SIZE),
    );
    Ok(result)
}
