//! Orders on one sale, and rejections after it is sold out.

use std::{sync::Arc, time::Instant};

use anyhow::{Result, ensure};
use flashmart_cache::invalidation::cdc::HEARTBEAT_INTERVAL;
use flashmart_domain::Strategy;
use flashmart_stack::wait_until;
use redis::AsyncTypedCommands;
use sqlx::{AssertSqlSafe, Executor};

use super::{
    BenchContext, CONNECTIONS,
    bare::BareServer,
    results::Threshold,
    runner::{BenchmarkTarget, compare_p99, compare_throughput},
    select_token,
    spring::{Jvm, select_fastest_jvm},
};
use crate::{
    harness::Instance,
    load::{Load, LoadStats},
};

/// More than any round can sell.
pub const LARGE_STOCK: u64 = 100_000_000;
/// Equal to the Spring baseline's limit.
const PER_USER_LIMIT: u64 = 10;

/// POSTs to `path`, rotating through `tokens`. A response is valid if it has `status` and its body
/// contains `body_text`.
pub async fn post_purchases(
    load: Load,
    path: String,
    tokens: &Arc<[String]>,
    (status, body_text): (u16, &'static str),
) -> Result<LoadStats> {
    let tokens = tokens.clone();
    load.run(
        move |index, request| request.send("POST", &path, select_token(&tokens, index), ""),
        move |_, response| response.status == status && response.body_contains(body_text),
    )
    .await
}

pub fn purchases_path(sale: u64) -> String {
    format!("/api/v1/sales/{sale}/purchases")
}

pub const PLACED: (u16, &str) = (201, "pending");

/// Opens a new sale and runs `load` against it.
pub async fn run_sale(
    bench: &BenchContext,
    instance: &Instance,
    strategy: Strategy,
    load: Load,
) -> Result<LoadStats> {
    let sale = instance.api.open_sale(LARGE_STOCK, PER_USER_LIMIT, strategy).await?;
    verify_persisted(bench, post_purchases(load, purchases_path(sale), &bench.buyer_tokens, PLACED))
        .await
}

/// Runs `place_orders`, and fails unless MySQL has a new order for each valid response.
pub async fn verify_persisted(
    bench: &BenchContext,
    place_orders: impl Future<Output = Result<LoadStats>>,
) -> Result<LoadStats> {
    // Order ids are UUIDv7, so later orders have greater ids.
    let lower_bound = flashmart_domain::OrderId::generate();
    let stats = place_orders.await?;
    let row_count: i64 = sqlx::query_scalar("SELECT COUNT(*) FROM orders WHERE id > ?")
        .bind(lower_bound.0.as_bytes().as_slice())
        .fetch_one(&mut bench.environment.connect_sql().await?)
        .await?;
    ensure!(
        row_count as u64 >= stats.valid,
        "{} orders were acknowledged, but MySQL has {row_count}",
        stats.valid
    );
    Ok(stats)
}

/// Purchases product 1 from the baseline through `route`. The elapsed time includes draining its
/// queue into MySQL.
pub async fn run_spring_sale(
    bench: &BenchContext,
    jvm: &Jvm,
    route: &str,
    load: Load,
) -> Result<LoadStats> {
    let (mut mysql, mut redis) = (bench.environment.connect_sql().await?, jvm.redis.clone());
    // A schema name is an identifier, which cannot be a bound parameter.
    mysql.execute(AssertSqlSafe(format!("USE {}", jvm.schema))).await?;
    let restock = sqlx::query("UPDATE products SET stock = ? WHERE id = 1").bind(LARGE_STOCK);
    restock.execute(&mut mysql).await?;
    redis.set("baseline:stock:1", LARGE_STOCK).await?;
    redis.del("baseline:bought:1").await?;
    let last_id: i64 =
        sqlx::query_scalar("SELECT CAST(COALESCE(MAX(id), 0) AS SIGNED) FROM orders")
            .fetch_one(&mut mysql)
            .await?;

    let expected = (if route == "queue" { 202 } else { 201 }, "pending");
    let mut stats =
        post_purchases(load, format!("/{route}/purchases/1"), &jvm.tokens, expected).await?;
    let responded_at = Instant::now();
    let mut queued = redis::cmd("XLEN");
    queued.arg("baseline:orders");
    let is_empty =
        async || queued.query_async(&mut redis).await.is_ok_and(|length: u64| length == 0);
    wait_until("the baseline's order stream is empty", is_empty).await;
    stats.elapsed += responded_at.elapsed();
    let new_orders = sqlx::query_scalar("SELECT COUNT(*) FROM orders WHERE id > ?").bind(last_id);
    let row_count: i64 = new_orders.fetch_one(&mut mysql).await?;
    stats.valid = row_count.try_into()?;
    Ok(stats)
}

pub async fn run(bench: &BenchContext) -> Result<()> {
    let instance = bench.environment.instance_builder().start().await?;
    measure_orders(bench, &instance).await?;
    measure_rejections(bench, &instance).await
}

async fn measure_orders(bench: &BenchContext, instance: &Instance) -> Result<()> {
    let target = |name, strategy| {
        BenchmarkTarget::new(name, instance, move |load| run_sale(bench, instance, strategy, load))
    };
    let batch = target("batch", Strategy::Batch);
    let mut many_connections = target("batch, 2,560 connections", Strategy::Batch);
    many_connections.connections = 10 * CONNECTIONS;
    let mut queue =
        select_fastest_jvm(&bench.spring, |jvm, load| run_spring_sale(bench, jvm, "queue", load))
            .await?;
    let mut per_order =
        select_fastest_jvm(&bench.spring, |jvm, load| run_spring_sale(bench, jvm, "sql", load))
            .await?;
    for (target, name) in
        [(&mut queue, "Spring's queue"), (&mut per_order, "Spring's transaction per order")]
    {
        target.iter_mut().for_each(|target| target.name = name);
    }
    let targets = [
        Some(&batch),
        queue.as_ref(),
        Some(&target("sql", Strategy::Sql)),
        per_order.as_ref(),
        Some(&target("lock", Strategy::Lock)),
        Some(&target("lua", Strategy::Lua)),
        Some(&many_connections),
    ];
    let comparison = compare_throughput(bench, "Orders on one sale", targets);
    let (rows, lag) = measure_max_feed_lag(instance, comparison).await;
    let [flashmart, queued, sql, per_order_row, _, _, many_connections] = rows?;

    bench.results.add_ratio_goal(&flashmart, &sql, 20.0);
    bench.results.add_ratio_goal(&flashmart, &queued, 2.0);
    bench.results.add_ratio_goal(&flashmart, &per_order_row, 30.0);
    bench.results.add_ratio_goal(&many_connections, &flashmart, 0.8);
    bench.results.add_goal(
        "Maximum change feed lag during those sales, s",
        lag,
        Threshold::AtMost(2.0),
    );
    compare_p99(bench, &batch, queue.as_ref(), &queued).await?;
    compare_p99(bench, &batch, per_order.as_ref(), &per_order_row).await
}

async fn measure_rejections(bench: &BenchContext, instance: &Instance) -> Result<()> {
    const SOLD_OUT: (u16, &str) = (409, "sold_out");
    let bare = BareServer::start(instance).await?;
    let sale = instance.api.open_sale(1, 1, Strategy::Batch).await?;
    let flashmart = BenchmarkTarget::new("Flashmart", instance, |load| {
        post_purchases(load, purchases_path(sale), &bench.buyer_tokens, SOLD_OUT)
    });
    // The baseline's fastest rejection: its Lua stock check, for a product without stock.
    let spring = select_fastest_jvm(&bench.spring, |jvm, load| {
        post_purchases(load, "/queue/purchases/2".into(), &jvm.tokens, SOLD_OUT)
    });
    let spring = spring.await?;
    let targets = [Some(&bare.as_target()), Some(&flashmart), spring.as_ref()];
    let [bare, row, spring_row] = compare_throughput(bench, "Sold-out rejection", targets).await?;
    bench.results.add_ratio_goal(&row, &bare, 0.7);
    bench.results.add_ratio_goal(&row, &spring_row, 5.0);
    compare_p99(bench, &flashmart, spring.as_ref(), &spring_row).await
}

async fn measure_max_feed_lag<T>(
    instance: &Instance,
    operation: impl Future<Output = T>,
) -> (T, f64) {
    let mut operation = std::pin::pin!(operation);
    let mut interval = tokio::time::interval(HEARTBEAT_INTERVAL);
    let mut max_lag = 0.0_f64;
    loop {
        let lag = async {
            interval.tick().await;
            instance.api.get_metric("flashmart_feed_lag_seconds").await
        };
        tokio::select! {
            output = &mut operation => return (output, max_lag),
            lag = lag => max_lag = max_lag.max(lag.unwrap_or(f64::INFINITY)),
        }
    }
}
