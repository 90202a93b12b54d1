//! Product reads from each cache tier, and reads of nonexistent ids.

use anyhow::Result;
use flashmart_stack::http::Method;
use serde_json::Value;

use super::{
    BenchContext, PRODUCT_COUNT,
    bare::BareServer,
    permute_index,
    results::Threshold,
    runner::{BenchmarkTarget, compare_p99, compare_throughput},
    spring::select_fastest_jvm,
};
use crate::{
    harness::Instance,
    load::{Load, LoadStats, Response},
};

const API_PREFIX: &str = "/api/v1";

/// Reads products `1..=count` under `path_prefix`. A response is valid if it has the requested id
/// and its `x-cache` header is in `tiers` or absent (the baseline sends none).
pub async fn read_products(
    load: Load,
    path_prefix: &'static str,
    count: u64,
    tiers: &'static [&str],
) -> Result<LoadStats> {
    let id = move |index| 1 + permute_index(index, count);
    let validate = move |index, response: &Response<'_>| {
        let tier = response.header("x-cache");
        response.status == 200
            && parse_number_after(response.body, "{\"id\":") == Some(id(index))
            && (tier.is_empty() || tiers.iter().any(|expected| expected.as_bytes() == tier))
    };
    load.run(
        move |index, request| request.get(format_args!("{path_prefix}/products/{}", id(index))),
        validate,
    )
    .await
}

/// Reads products `1..=count` from the service. Stale responses are invalid.
pub async fn read_fresh(load: Load, count: u64) -> Result<LoadStats> {
    read_products(load, API_PREFIX, count, &["local", "redis", "mysql"]).await
}

/// Parses the integer that follows the first `label` in `json`.
pub fn parse_number_after(json: &[u8], label: &str) -> Option<u64> {
    let position = json.windows(label.len()).position(|window| window == label.as_bytes())?;
    let digits = json[position + label.len()..].iter().take_while(|byte| byte.is_ascii_digit());
    Some(digits.fold(0, |value, digit| value * 10 + u64::from(digit - b'0')))
}

pub async fn run(bench: &BenchContext) -> Result<()> {
    let instance = bench.environment.instance_builder().start().await?;
    instance.api.send_as_admin(Method::POST, "admin/cache/warm", Value::Null).await?;
    let bare = BareServer::start(&instance).await?;
    measure_hot_read(bench, &instance, &bare).await?;
    measure_redis_tier(bench, &bare).await?;
    measure_mysql_tier(bench).await
}

async fn measure_hot_read(
    bench: &BenchContext,
    instance: &Instance,
    bare: &BareServer,
) -> Result<()> {
    let flashmart = BenchmarkTarget::new("Flashmart", instance, |load| read_fresh(load, 1));
    let all = BenchmarkTarget::new("Flashmart, 100,000 products", instance, |load| {
        read_fresh(load, PRODUCT_COUNT)
    });
    let nonexistent =
        BenchmarkTarget::new("Flashmart, nonexistent ids", instance, |load: Load| async move {
            let first_id = u64::from(rand::random::<u32>()) << 24 | 1 << 60;
            load.run(
                move |index, request| {
                    request.get(format_args!("{API_PREFIX}/products/{}", first_id + index))
                },
                |_, response| response.status == 404,
            )
            .await
        });
    let spring =
        select_fastest_jvm(&bench.spring, |_, load| read_products(load, "/local", 1, &[])).await?;
    let targets = [
        Some(&bare.as_target()),
        Some(&flashmart),
        Some(&nonexistent),
        Some(&all),
        spring.as_ref(),
    ];
    let [bare, hot, nonexistent, all, spring_row] =
        compare_throughput(bench, "Hot product read", targets).await?;

    bench.results.add_ratio_goal(&hot, &bare, 0.85);
    bench.results.add_ratio_goal(&hot, &spring_row, 2.0);
    bench.results.add_ratio_goal(&nonexistent, &hot, 0.8);
    if let (Some(hot), Some(spring_row)) = (&hot, &spring_row) {
        let fraction = hot.median.cpu_micros / spring_row.median.cpu_micros;
        bench.results.add_goal(
            "Hot product read: CPU ÷ Spring's",
            fraction,
            Threshold::AtMost(1.0 / 3.0),
        );
    }
    if let Some(all) = all {
        let description = "Memory at full load with 100,000 products cached, MB";
        bench.results.add_goal(description, all.median.memory_mb, Threshold::AtMost(150.0));
    }
    compare_p99(bench, &flashmart, spring.as_ref(), &spring_row).await
}

async fn measure_redis_tier(bench: &BenchContext, bare: &BareServer) -> Result<()> {
    // Small enough that the baseline caches all of them in Redis during its warm-up.
    const COUNT: u64 = 10_000;
    let instance = bench.start_instance_without_l1(true).await?;
    let flashmart = BenchmarkTarget::new("Flashmart", &instance, |load| {
        read_products(load, API_PREFIX, COUNT, &["redis"])
    });
    let spring =
        select_fastest_jvm(&bench.spring, |_, load| read_products(load, "/redis", COUNT, &[]))
            .await?;
    let targets = [Some(&bare.as_target()), Some(&flashmart), spring.as_ref()];
    let [bare, row, spring_row] = compare_throughput(bench, "Read from Redis", targets).await?;
    bench.results.add_ratio_goal(&row, &bare, 0.5);
    bench.results.add_ratio_goal(&row, &spring_row, 3.0);
    compare_p99(bench, &flashmart, spring.as_ref(), &spring_row).await
}

async fn measure_mysql_tier(bench: &BenchContext) -> Result<()> {
    let instance = bench.start_instance_without_l1(false).await?;
    let flashmart = BenchmarkTarget::new("Flashmart", &instance, |load| {
        read_products(load, API_PREFIX, PRODUCT_COUNT, &["mysql"])
    });
    let spring = select_fastest_jvm(&bench.spring, |_, load| {
        read_products(load, "/mysql", PRODUCT_COUNT, &[])
    })
    .await?;
    let [row, spring_row] =
        compare_throughput(bench, "Read from MySQL", [Some(&flashmart), spring.as_ref()]).await?;
    bench.results.add_ratio_goal(&row, &spring_row, 2.0);
    compare_p99(bench, &flashmart, spring.as_ref(), &spring_row).await
}
