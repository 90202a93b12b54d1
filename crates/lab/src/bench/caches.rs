//! Cache consistency, warm-up time and restart time.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use flashmart::Variant;
use flashmart_cache::read_through::Policy;
use flashmart_stack::http::Method;
use flashmart_stack::{Proxy, wait_until};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    BenchContext, PRODUCT_COUNT,
    reads::{parse_number_after, read_products},
    results::{Threshold, quantile},
    start_seeded_environment,
};
use crate::{
    harness::Instance,
    load::{Load, Response},
};

const MILLION: u64 = 1_000_000;

pub async fn run(bench: &BenchContext) -> Result<()> {
    measure_warm_up_and_sql_updates(bench).await?;
    count_stale_reads(bench).await?;
    measure_restart(bench).await
}

async fn measure_warm_up_and_sql_updates(bench: &BenchContext) -> Result<()> {
    let cold_builder = || bench.environment.instance_builder().env("FLASHMART_WARM_UP_PRODUCTS", 0);
    let instances = [cold_builder().start().await?, cold_builder().start().await?];
    let mut seconds = Vec::new();
    for _ in 0..bench.round_count {
        instances[0].api.send_as_admin(Method::DELETE, "admin/cache", Value::Null).await?;
        let started_at = Instant::now();
        let warmed =
            instances[0].api.send_as_admin(Method::POST, "admin/cache/warm", Value::Null).await?;
        seconds.push(started_at.elapsed().as_secs_f64());
        ensure!(
            warmed["products"] == PRODUCT_COUNT,
            "expected {PRODUCT_COUNT} warmed products, got {warmed}"
        );
    }
    bench.results.add_goal(
        "Warm-up of 100,000 products, s",
        quantile(seconds, 0.5),
        Threshold::AtMost(2.0),
    );

    let mut max_delay = Duration::ZERO;
    let mut connection = bench.environment.connect_sql().await?;
    for price in 1..=10 {
        let update = sqlx::query("UPDATE products SET price_cents = ? WHERE id = 2").bind(price);
        update.execute(&mut connection).await?;
        let committed = Instant::now();
        for instance in &instances {
            let get_product = async || instance.api.get("products/2").await;
            let is_visible =
                async || get_product().await.is_ok_and(|it| it.body["price_cents"] == price);
            wait_until("the SQL update is visible", is_visible).await;
        }
        max_delay = max_delay.max(committed.elapsed());
    }
    let description = "SQL update visible on two instances, maximum of 10, s";
    bench.results.add_goal(description, max_delay.as_secs_f64(), Threshold::AtMost(1.0));
    Ok(())
}

/// Reads one product a million times while its price is raised, loads are delayed, and stale
/// entries are written back to Redis.
async fn count_stale_reads(bench: &BenchContext) -> Result<()> {
    let proxy = Proxy::start(bench.environment.mysql.port()).await;
    proxy.select_connections("products.id IN").delay(Duration::from_millis(2));
    let instance = || {
        bench
            .environment
            .instance_builder()
            .env("DATABASE_URL", proxy.url(&bench.environment.database_url))
    };
    let redis_only = Policy { local_bytes: 0, ..Policy::default() };
    let variant = Variant { product_policy: Some(redis_only), ..Variant::default() };
    let instances = [instance().start().await?, instance().variant(variant).start().await?];
    let product = instances[0].api.create_product(0).await?;

    let acknowledged = Arc::new(AtomicU64::new(0));
    let min_prices: Arc<[AtomicU64]> = (0..MILLION).map(|_| AtomicU64::new(0)).collect();
    let (acknowledged_price, min_prices_writer) = (acknowledged.clone(), min_prices.clone());
    let load =
        Load::new(&[instances[0].address, instances[1].address], 256, Duration::from_secs(300));
    let load = load.with_max_requests(MILLION);
    let reads = load.run(
        move |index, request| {
            min_prices_writer[index as usize].store(acknowledged_price.load(SeqCst), SeqCst);
            request.get(format_args!("/api/v1/products/{product}"));
        },
        move |index, response: &Response<'_>| {
            let min_price = min_prices[index as usize].load(SeqCst);
            parse_number_after(response.body, "\"price_cents\":")
                .is_some_and(|price| price >= min_price)
        },
    );
    let updates = raise_price_forever(bench, &instances, product, &acknowledged);
    let stats = tokio::select! {
        stats = reads => stats?,
        Err(error) = updates => return Err(error),
    };
    let writes = acknowledged.load(SeqCst) - 1000;
    let description = format!(
        "Stale or failed among {} reads during {writes} writes",
        stats.valid + stats.invalid
    );
    bench.results.add_goal(
        &description,
        (stats.invalid + stats.failed) as f64,
        Threshold::AtMost(0.0),
    );
    Ok(())
}

async fn raise_price_forever(
    bench: &BenchContext,
    instances: &[Instance; 2],
    product: u64,
    acknowledged: &AtomicU64,
) -> Result<Infallible> {
    let (redis, path) =
        (bench.environment.redis.find_primary().await, format!("products/{product}"));
    instances[1].api.get(&path).await?;
    let keys: Vec<String> = redis.command(&["KEYS", &format!("*{{product:{product}}}")]).await?;
    let key = keys.first().context("the product is not in Redis")?;
    let mut price = 1000;
    loop {
        price += 1;
        let stale_entry: Option<String> = redis.command(&["GET", key]).await?;
        instances[price as usize % 2]
            .api
            .send_as_admin(Method::PATCH, &path, json!({"price_cents": price}))
            .await?;
        acknowledged.store(price, SeqCst);
        for _ in 0..3 {
            sleep(Duration::from_millis(5)).await;
            if let Some(stale_entry) = &stale_entry {
                redis.command::<()>(&["SET", key, stale_entry, "EX", "60"]).await?;
            }
        }
    }
}

async fn measure_restart(bench: &BenchContext) -> Result<()> {
    let environment = start_seeded_environment(MILLION).await?;
    let instance = environment.instance_builder().start().await?;
    instance.api.send_as_admin(Method::POST, "admin/cache/warm?limit=1000000", Value::Null).await?;
    let keys = async || instance.api.get_metric("flashmart_feed_bloom_keys").await.unwrap_or(0.0);
    wait_until("the Bloom filter is complete", async || keys().await > 0.0).await;
    instance.process.terminate();
    instance.process.wait().await;

    let started_at = Instant::now();
    instance.process.try_restart().await?;
    let description = "Restart with a million products: time until ready, s";
    bench.results.add_goal(description, started_at.elapsed().as_secs_f64(), Threshold::AtMost(2.0));
    let load = Load::new(&[instance.address], 16, bench.round_duration).with_max_requests(10_000);
    let stats = read_products(load, "/api/v1", MILLION, &["redis", "local"]).await?;
    let description = format!(
        "Reads from MySQL among the first {} after the restart",
        stats.valid + stats.invalid
    );
    bench.results.add_goal(&description, stats.invalid as f64, Threshold::AtMost(0.0));
    Ok(())
}
