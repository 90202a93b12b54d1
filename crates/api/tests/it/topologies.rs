//! Deployment topologies: Redis Sentinel, Redis Cluster, TLS, and a separate Redis for locks.

use flashmart_stack::{MySql, Redis, wait_until};

use crate::harness::{Instance, OrderLoad, TestEnvironment};

/// Contains every character that is reserved in a URL.
const PASSWORD: &str = "p@ss/w:rd#?%& 密";
/// The hash tag of the stock gate's keys for the `lua` sale of [`OrderLoad`].
const GATE_HASH_TAG: &str = "{3}";

/// Waits until the stock gate and the locks are both in use, which requires a writable primary.
async fn wait_until_redis_is_used(env: &TestEnvironment, instance: &Instance) {
    let count_admitted =
        || instance.get_metric(r#"flashmart_gate_verdicts_total{verdict="admitted"}"#);
    let get_fencing_token = || env.query_i64("SELECT MAX(fence) FROM product_stock");
    let (initial_count, initial_token) = (count_admitted().await, get_fencing_token().await);
    wait_until("the gate admits a purchase and a lock is acquired", async || {
        count_admitted().await > initial_count && get_fencing_token().await > initial_token
    })
    .await;
}

async fn assert_orders_succeed_during(redis_url: String, failover: impl Future<Output = ()>) {
    let env = TestEnvironment::new().await;
    let instances = [env.build_instance().env("REDIS_URL", redis_url).start().await];
    let load = OrderLoad::new(&env, &instances).await;

    load.run_during(async {
        wait_until_redis_is_used(&env, &instances[0]).await;
        failover.await;
        wait_until_redis_is_used(&env, &instances[0]).await;
    })
    .await;

    assert_eq!(load.failures.take(), [].into());
    assert_eq!(load.assert_acknowledged_orders_stored().await, 0);
}

#[tokio::test]
async fn sentinel_failover_during_a_sale_fails_no_order() {
    let sentinel = Redis::builder().password(PASSWORD).start_sentinel().await.unwrap();
    assert_orders_succeed_during(sentinel.url(), async {
        sentinel.kill_primary().await;
        sentinel.find_primary().await;
    })
    .await;
}

#[tokio::test]
async fn cluster_failover_during_a_sale_fails_no_order() {
    let cluster = Redis::builder().password(PASSWORD).start_cluster().await.unwrap();
    assert_orders_succeed_during(cluster.url(), async {
        cluster.kill_primary_of(GATE_HASH_TAG).await;
        cluster.find_primary_of(GATE_HASH_TAG).await;
    })
    .await;
}

#[tokio::test]
async fn serves_with_tls_passwords_least_privileges_and_a_separate_lock_redis() {
    let (mysql, cache_redis) = tokio::join!(
        MySql::builder().password(PASSWORD).tls().start(),
        Redis::builder().password(PASSWORD).tls().start()
    );
    let (mysql, cache_redis) = (mysql.unwrap(), cache_redis.unwrap());
    let env = TestEnvironment::with_mysql(&mysql).await;
    let lock_redis = &env.redis;
    let grants = include_str!("../../../../sql/grants.sql");
    env.execute_sql(&format!(
        "CREATE DATABASE flashmart; CREATE USER 'flashmart'@'%' IDENTIFIED BY '{PASSWORD}';
         {grants} {}",
        grants.replace("flashmart.*", "shop_1.*")
    ))
    .await;
    let build_service_url = |database| mysql.url(database).replace("//root:", "//flashmart:");
    let migrate = env.build_command("migrate").env("DATABASE_URL", build_service_url("flashmart"));
    migrate.expect_success().await;

    let builder = env
        .build_instance()
        .env("DATABASE_URL", build_service_url("shop_1"))
        .env("REDIS_URL", cache_redis.url())
        .env("FLASHMART_REDIS_CA", cache_redis.ca_path().unwrap().display())
        .env("FLASHMART_LOCK_REDIS_URL", lock_redis.url())
        .env("RUST_LOG", "debug");
    let instances = [builder.start().await];
    let (a, load) = (&instances[0], OrderLoad::new(&env, &instances).await);
    load.run_during(wait_until_redis_is_used(&env, a)).await;
    assert_eq!(load.assert_acknowledged_orders_stored().await, 0);
    a.wait_for_health("feed", "current").await;

    let count_token_keys = async |redis: &Redis| {
        redis.command::<Vec<String>>(&["KEYS", "*:token:*"]).await.unwrap().len()
    };
    assert_eq!((count_token_keys(&cache_redis).await, count_token_keys(lock_redis).await), (0, 1));

    assert_eq!(a.get_health("lock_redis").await, "up");
    lock_redis.process().kill();
    a.wait_for_health("lock_redis", "down").await;
    assert_eq!(a.get_health("redis").await, "up");
    let log = a.process.log();
    assert!(!log.contains("p@ss") && !log.contains("p%40ss"), "the log contains a password");
}
