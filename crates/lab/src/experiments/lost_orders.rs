//! Lost orders when Redis crashes: responding after a stream append, compared with responding after
//! the MySQL commit.

use std::sync::Arc;

use anyhow::Result;
use flashmart_domain::Strategy;
use flashmart_repository::order::OrderRepository;
use flashmart_stack::{Redis, RedisBuilder, wait_until};

use super::{
    Experiment, ExperimentResult, Metric, Parameters, purchase_burst::PurchaseBurst, unit,
};
use crate::{
    antipatterns::{self, Antipattern},
    harness::{EnvironmentOptions, TestEnvironment},
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "lost-orders",
    title: Text::new("Lost orders", "丢单"),
    question: Text::new(
        "Redis crashes during a sale. Is every acknowledged order in MySQL?",
        "秒杀过程中 Redis 崩溃。已返回成功的订单是否都已落库？",
    ),
    method: Text::new(
        "600 buyers send one purchase each for a stock of 600. Redis saves an RDB snapshot after \
         the first 100, is killed just before request 400, and is restarted after the last. The \
         stream variants deduct stock and enqueue the order in one Lua script, respond \
         immediately, and persist orders one at a time in one consumer. When the stream is empty, \
         the order of every 201 response is looked up in MySQL.",
        "600 个买家各下单一次，库存为 600。前 100 个请求之后 Redis 保存一次 RDB 快照，在第 400 \
         个请求发出前被强制终止，最后一个请求结束后重启。Stream 方案用一个 Lua \
         脚本预减库存并将订单入队，立即响应，再由一个消费者逐单异步落库。Stream 清空后，在 MySQL \
         中逐一核对每个 201 响应的订单。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

const BUYER_COUNT: usize = 600;
const SNAPSHOT_AFTER: usize = 100;
const CRASH_AT: usize = 400;

const ACKNOWLEDGED: Metric =
    Metric::charted(Text::new("Acknowledged orders", "已返回成功的订单"), unit::ORDERS);
const LOST: Metric = Metric::charted(
    Text::new("Acknowledged but not in MySQL", "已返回成功但未落库的订单"),
    unit::ORDERS,
);
const MEDIAN_LATENCY: Metric =
    Metric::charted(Text::new("Median latency", "响应延迟的中位数"), unit::MILLISECONDS);
const ERRORS: Metric = Metric::table_only(Text::new("Errors", "错误"), unit::COUNT);

struct Variant {
    name: Text,
    redis: RedisBuilder,
    antipattern: Option<Antipattern>,
    strategy: Strategy,
    description: Text,
    check: fn(&LossCounts) -> bool,
}

struct LossCounts {
    orders: usize,
    errors: u64,
}

fn build_variants() -> [Variant; 4] {
    let after_commit = |strategy: Strategy| {
        let name = strategy.as_str();
        Variant {
            name: Text::owned(format!("After the commit: {name}"), format!("提交后响应：{name}")),
            redis: Redis::builder(),
            antipattern: None,
            strategy,
            description: Text::owned(
                format!("The {name} strategy loses no order, and stays available without Redis."),
                format!("{name} 策略不丢单，Redis 宕机时仍可下单。"),
            ),
            check: |losses| losses.orders == 0 && losses.errors == 0,
        }
    };
    let aof_always = Redis::builder().config("appendonly", "yes").config("appendfsync", "always");
    [
        Variant {
            name: Text::new("Stream, RDB snapshot only", "Stream，仅 RDB 快照"),
            redis: Redis::builder(),
            antipattern: Some(Antipattern::AckBeforeCommit),
            strategy: Strategy::default(),
            description: Text::new(
                "Responding after the stream append loses acknowledged orders.",
                "入队后立即响应，会丢失已返回成功的订单。",
            ),
            check: |losses| losses.orders > 0,
        },
        Variant {
            name: Text::new("Stream, appendfsync always", "Stream，appendfsync always"),
            redis: aof_always,
            antipattern: Some(Antipattern::AckBeforeCommit),
            strategy: Strategy::default(),
            description: Text::new(
                "With appendfsync always no order is lost, but purchases fail while Redis is down.",
                "appendfsync always 不丢单，但 Redis 宕机期间无法下单。",
            ),
            check: |losses| losses.orders == 0 && losses.errors > 0,
        },
        after_commit(Strategy::Lua),
        after_commit(Strategy::Batch),
    ]
}

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    let buyers = environment.issue_buyer_tokens(BUYER_COUNT).await?;
    let (before_snapshot, after_snapshot) = buyers.split_at(SNAPSHOT_AFTER);
    let orders = OrderRepository::new(environment.pool.clone());
    let mut result = ExperimentResult::default();
    for variant in build_variants() {
        let redis = Arc::new(variant.redis.start().await?);
        let instance = environment.instance_builder().env("REDIS_URL", redis.url());
        let instance = instance.antipattern(variant.antipattern).start().await?;
        let burst = PurchaseBurst {
            instances: &[instance.address],
            sale: instance.api.open_sale(BUYER_COUNT as u64, 1, variant.strategy).await?,
            // With more clients, the crash could precede the first response after the snapshot.
            clients: parameters.clients.min(SNAPSHOT_AFTER),
        };

        let before = burst.run(before_snapshot, |_| {}).await?;
        redis.command::<()>(&["SAVE"]).await?;
        let redis_to_kill = redis.clone();
        let crash = move |buyer| {
            if SNAPSHOT_AFTER + buyer as usize == CRASH_AT {
                redis_to_kill.process().kill();
            }
        };
        let after = burst.run(after_snapshot, crash).await?;
        redis.process().try_restart().await?;
        let stream_length =
            async || redis.command::<u64>(&["XLEN", antipatterns::ORDER_STREAM_KEY]).await;
        wait_until("the stream is empty", async || matches!(stream_length().await, Ok(0))).await;

        let acknowledged = [&before.acknowledged[..], &after.acknowledged[..]].concat();
        let persisted_count = orders.load_orders(&acknowledged).await?.rows.len();
        let losses = LossCounts {
            orders: acknowledged.len() - persisted_count,
            errors: before.error_count() + after.error_count(),
        };
        result.record(&variant.name, &ACKNOWLEDGED, acknowledged.len() as f64);
        result.record(&variant.name, &LOST, losses.orders as f64);
        result.record(&variant.name, &MEDIAN_LATENCY, after.stats.latency_ms(0.5));
        result.record(&variant.name, &ERRORS, losses.errors as f64);
        result.expect(variant.description, (variant.check)(&losses));
    }
    Ok(result)
}
