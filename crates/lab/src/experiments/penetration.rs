//! Cache penetration: reads of ids that do not exist, against null caching and the Bloom filter.

use std::time::Duration;

use anyhow::{Result, ensure};
use flashmart_cache::read_through::Policy;
use tokio::time::{sleep, timeout};

use super::fixtures::{
    OPERATION_TIMEOUT, create_products, get_load_count, start_instance_with_policy,
};
use super::{Experiment, ExperimentResult, Metric, Parameters, unit};
use crate::{
    harness::{EnvironmentOptions, Instance, TestEnvironment},
    load::Load,
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "penetration",
    title: Text::new("Cache penetration", "缓存穿透"),
    question: Text::new(
        "How many reads of nonexistent ids reach MySQL?",
        "查询不存在的 ID 时，有多少读请求会到达 MySQL？",
    ),
    method: Text::new(
        "One instance has 1,000 products. The clients request nonexistent ids over HTTP, and \
         every response must be 404. Phase 1 requests one list of ids ten times; phase 2 sends \
         the same number of requests, each with a unique id. Each phase has 1,000 × --seconds \
         requests. The instance counts the ids that it loads from MySQL.",
        "一个服务实例有 1,000 个商品。客户端通过 HTTP 查询不存在的 ID，每个响应都必须是 404。\
         先把同一批 ID 反复查询十遍，再发出同样多的请求，每次都用新的 ID。每个阶段的请求数为 \
         --seconds 乘以 1,000。实例统计自己向 MySQL 查询的 ID 个数。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

const PRODUCT_COUNT: usize = 1000;
const REPEATED_IDS_PER_SECOND: f64 = 100.0;
const PASS_COUNT: u64 = 10;
/// Greater than every product id.
const FIRST_NONEXISTENT_ID: u64 = 1_000_000_000;

const REPEATED_ID_LOADS: Metric = Metric::charted(
    Text::new("Reads that reach MySQL, repeated ids", "ID 重复时到达 MySQL 的请求"),
    unit::PERCENT,
);
const UNIQUE_ID_LOADS: Metric = Metric::charted(
    Text::new("Reads that reach MySQL, unique ids", "每次都是新 ID 时到达 MySQL 的请求"),
    unit::PERCENT,
);
const NULL_ENTRIES: Metric = Metric::charted(
    Text::new("Null entries in Redis", "Redis 中的空值键"),
    Text::new("keys", "个"),
);

/// Percentages of the reads.
struct LoadPercentages {
    repeated: f64,
    new: f64,
}

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    create_products(&environment, PRODUCT_COUNT).await?;
    let repeated_id_count = (REPEATED_IDS_PER_SECOND * parameters.seconds) as u64;
    let read_count = repeated_id_count * PASS_COUNT;
    let mut result = ExperimentResult::default();
    let mut next_id = FIRST_NONEXISTENT_ID;
    let mut measure = async |variant: Text, policy: Policy| {
        let instance = start_instance_with_policy(&environment, policy.clone()).await?;
        if policy.bloom {
            timeout(OPERATION_TIMEOUT, wait_for_bloom_filter(&instance)).await??;
        }
        let keys_before = count_null_entries(&environment).await?;
        let mut repeated = 0.0;
        for _ in 0..PASS_COUNT {
            repeated +=
                read_nonexistent_ids(&instance, parameters, next_id, repeated_id_count).await?;
        }
        let new =
            read_nonexistent_ids(&instance, parameters, next_id + repeated_id_count, read_count)
                .await?;
        next_id += repeated_id_count + read_count;

        let [repeated, new] =
            [repeated, new].map(|load_count| 100.0 * load_count / read_count as f64);
        result.record(&variant, &REPEATED_ID_LOADS, repeated);
        result.record(&variant, &UNIQUE_ID_LOADS, new);
        result.record(
            &variant,
            &NULL_ENTRIES,
            count_null_entries(&environment).await? - keys_before,
        );
        anyhow::Ok(LoadPercentages { repeated, new })
    };

    let null_caching = Policy::default();
    let unprotected = Policy { null_ttl: Duration::ZERO, ..null_caching.clone() };
    let bloom_filter = Policy { bloom: true, ..unprotected.clone() };
    let both = Policy { bloom: true, ..null_caching.clone() };
    let unprotected = measure(Text::new("No mitigation", "无防护"), unprotected).await?;
    let null_caching = measure(Text::new("Null caching", "缓存空值"), null_caching).await?;
    let bloom_filter = measure(Text::new("Bloom filter", "布隆过滤器"), bloom_filter).await?;
    let both = measure(Text::new("Both (service default)", "两者兼用（默认配置）"), both).await?;

    result.expect(
        Text::new(
            "With no mitigation, nearly every read reaches MySQL.",
            "无防护时，几乎每次读请求都到达 MySQL。",
        ),
        unprotected.repeated.min(unprotected.new) > 90.0,
    );
    result.expect(
        Text::new(
            "Null caching blocks repeated ids, but not unique ids.",
            "缓存空值能拦截重复的 ID，无法拦截新的 ID。",
        ),
        null_caching.repeated < 20.0 && null_caching.new > 90.0,
    );
    result.expect(
        Text::new(
            "The Bloom filter blocks more than 80% of the reads in both phases.",
            "布隆过滤器对两种请求的拦截率都超过 80%。",
        ),
        [bloom_filter, both].iter().all(|it| it.repeated.max(it.new) < 20.0),
    );
    Ok(result)
}

/// Reads `count` ids from `first_id` once each. Returns the number loaded from MySQL.
async fn read_nonexistent_ids(
    instance: &Instance,
    parameters: Parameters,
    first_id: u64,
    count: u64,
) -> Result<f64> {
    let loads_before = get_load_count(instance).await?;
    let load = Load::new(&[instance.address], parameters.clients, OPERATION_TIMEOUT)
        .with_max_requests(count);
    let stats = load.run(
        move |number, request| request.get(format_args!("/api/v1/products/{}", first_id + number)),
        |_, response| response.status == 404,
    );
    let valid_count = stats.await?.valid;
    ensure!(valid_count == count, "only {valid_count} of {count} nonexistent ids returned 404");
    Ok(get_load_count(instance).await? - loads_before)
}

/// The Bloom filter is built in the background after startup, and rejects no id until then.
async fn wait_for_bloom_filter(instance: &Instance) -> Result<()> {
    for id in (0..FIRST_NONEXISTENT_ID).rev() {
        if instance.api.get(&format!("products/{id}")).await?.header("x-cache") == "bloom" {
            break;
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

async fn count_null_entries(environment: &TestEnvironment) -> Result<f64> {
    let ten_digit_ids = ["KEYS", "*{product:1?????????}"];
    let keys: Vec<String> = environment.redis.find_primary().await.command(&ten_digit_ids).await?;
    Ok(keys.len() as f64)
}
