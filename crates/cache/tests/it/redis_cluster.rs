//! Cluster deployments other than three healthy shards.

use std::time::Duration;

use flashmart_cache::redis::{Subscription, SubscriptionEvent};
use flashmart_cache::{CircuitState, Redis, RedisError, RedisOptions};
use flashmart_stack::{self as stack, Port, wait_until};
use futures_util::future::join_all;
use redis::cmd;
use tokio::time::timeout;

use crate::connections::{LONG_TIMEOUT, connect, scan_keys};

/// In the first, second and third shard's slots.
const KEYS: [&str; 3] = ["b", "c", "a"];

async fn wait_until_delivered(redis: &Redis, channel: &str, subscription: &mut Subscription) {
    let text = rand::random::<u64>().to_string();
    let expected = SubscriptionEvent::Message(text.clone().into());
    wait_until("the subscriber receives the message", async || {
        _ = redis.query::<()>(cmd("PUBLISH").arg(channel).arg(&text)).await;
        let receive = async { while subscription.next().await != expected {} };
        timeout(Duration::from_millis(200), receive).await.is_ok()
    })
    .await;
}

#[tokio::test]
async fn one_node_cluster_supports_subscriptions_and_scan() {
    let bus_port = Port::reserve().unwrap();
    let builder = stack::Redis::builder().config("cluster-enabled", "yes");
    let builder = builder.config("cluster-port", &bus_port.number().to_string());
    let server = builder.start().await.unwrap();
    server.command::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]).await.unwrap();
    let redis = connect(&server.url().replace("redis://", "redis+cluster://")).await;

    wait_until_delivered(&redis, "news", &mut redis.subscribe("news")).await;
    redis.query::<()>(cmd("SET").arg("a").arg(1)).await.unwrap();
    assert_eq!(scan_keys(&redis, "*").await, ["a"]);
    wait_until("no problem is reported", async || redis.current_problem().is_none()).await;
}

/// Fails the shard of `KEYS[0]` with `fail`, and repairs it with `repair`. It has no failover.
async fn assert_other_shards_keep_working(
    fail: impl Fn(&stack::Redis),
    repair: impl AsyncFn(&stack::Redis),
) {
    let builder = stack::Redis::builder().config("cluster-require-full-coverage", "no");
    let builder = builder.config("cluster-replica-no-failover", "yes");
    let cluster = builder.start_cluster().await.unwrap();
    let redis = connect(&cluster.url()).await;
    for key in KEYS {
        redis.query::<()>(cmd("SET").arg(key).arg(key)).await.unwrap();
    }
    // The channel hashes to the slots of the shard that fails.
    let mut subscription = redis.subscribe(KEYS[0]);
    wait_until_delivered(&redis, KEYS[0], &mut subscription).await;

    let failed_node = cluster.find_primary_of(KEYS[0]).await;
    fail(failed_node);
    let short_timeout_redis = redis.with_timeout(Duration::from_millis(100));
    wait_until("the shard's circuit is open", async || {
        let get = cmd("GET").arg(KEYS[0]).take();
        let results = join_all((0..20).map(|_| short_timeout_redis.query::<()>(&get))).await;
        assert_eq!(redis.circuit_state(), CircuitState::Closed);
        results.iter().all(|result| matches!(result, Err(RedisError::CircuitOpen(_))))
    })
    .await;

    let options = RedisOptions { command_timeout: LONG_TIMEOUT, ..RedisOptions::default() };
    let started_during_outage = Redis::open(&cluster.url(), options).await.unwrap();
    for redis in [&redis, &started_during_outage] {
        wait_until("the problem names the shard", async || {
            let expected = format!(":{} is down", failed_node.port());
            redis.current_problem().is_some_and(|problem| problem.contains(&expected))
        })
        .await;
        let results = redis.get_each::<String>(&KEYS).await;
        assert!(
            matches!(&results[..], [Err(_), Ok(Some(c)), Ok(Some(a))] if c == "c" && a == "a"),
            "{results:?}"
        );
        assert_eq!(redis.circuit_state(), CircuitState::Closed);
        wait_until_delivered(redis, KEYS[0], &mut subscription).await;
    }

    repair(failed_node).await;
    for redis in [&redis, &started_during_outage] {
        wait_until("the shard has recovered", async || {
            redis.current_problem().is_none() && redis.get_many::<String>(&KEYS).await.is_ok()
        })
        .await;
    }
}

#[tokio::test]
async fn killed_shard_fails_only_its_own_keys() {
    assert_other_shards_keep_working(
        |node| node.process().kill(),
        async |node| node.process().restart().await,
    )
    .await;
}

#[tokio::test]
async fn frozen_shard_fails_only_its_own_keys() {
    assert_other_shards_keep_working(
        |node| node.process().pause(),
        async |node| node.process().resume(),
    )
    .await;
}
