//! The change feed against a real binlog, without caches or HTTP.

use flashmart::{
    cdc::{self, CdcHandle},
    list_tracked_entities,
};
use flashmart_cache::{Redis, RedisOptions, invalidation::cdc::Version};
use flashmart_domain::{OrderId, ProductId};
use flashmart_repository::Pool;
use flashmart_stack::{MySql, Proxy, wait_until};
use uuid::Uuid;

use crate::harness::{TestEnvironment, database_faults::build_semi_sync_statements};

/// Creates a table of the numbers 0 to 999, for bulk inserts.
const CREATE_NUMBERS: &str = "CREATE TABLE numbers AS
    WITH RECURSIVE counter (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM counter WHERE n < 999)
    SELECT n FROM counter";

async fn start_cdc_at(env: &TestEnvironment, database_url: &str) -> CdcHandle {
    let redis = Redis::open(&env.redis.url(), RedisOptions::default()).await.unwrap();
    let pool = Pool::connect(database_url).await.unwrap();
    cdc::start(&pool, &redis, "flashmart", &list_tracked_entities()).await.unwrap()
}

/// Starts the feed, and waits until its Bloom filter of products is built.
async fn start_cdc(env: &TestEnvironment) -> CdcHandle {
    let handle = start_cdc_at(env, &env.database_url).await;
    let filter = handle.feed().bloom_filter("product");
    wait_until("the Bloom filter is built", async || filter.key_count().is_some()).await;
    handle
}

async fn get_current_version(env: &TestEnvironment) -> Version {
    Version(env.query_i64("SELECT tick FROM clock").await.cast_unsigned())
}

async fn insert_product(env: &TestEnvironment, id: u64) {
    let insert = format!("INSERT INTO products (id, name, price_cents) VALUES ({id}, 'Tea', 1)");
    env.execute_sql(&insert).await;
}

/// Waits until the feed has read everything that was committed before the call.
async fn wait_until_caught_up(handle: &CdcHandle) {
    handle.feed().wait_for_peer_acks().await;
    handle.feed().wait_until_current().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn after_the_write_barrier_a_peer_has_the_change_or_is_not_current() {
    let env = TestEnvironment::new().await;
    let (a, b) = (start_cdc(&env).await, start_cdc(&env).await);
    let (watermarks, filter) = (b.feed().watermarks("product"), b.feed().bloom_filter("product"));
    let mut asserted_count = 0;

    for id in 1..=100 {
        let version_before_write = get_current_version(&env).await;
        insert_product(&env, id).await;
        a.feed().wait_for_peer_acks().await;
        if b.feed().is_current() {
            assert!(watermarks.get(&ProductId(id)) > version_before_write);
            assert!(filter.may_contain(&ProductId(id)));
            asserted_count += 1;
        }
    }
    assert!(asserted_count > 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn stopping_releases_the_lease() {
    let env = TestEnvironment::new().await;
    let handle = start_cdc(&env).await;

    handle.stop().await;

    assert!(!handle.feed().is_current());
    assert_eq!(env.query_i64("SELECT present FROM clock").await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn feed_starts_and_stops_without_redis() {
    let env = TestEnvironment::new().await;
    env.redis.process().kill();

    let handle = start_cdc(&env).await;

    assert!(!handle.feed().bloom_filter("product").may_contain(&ProductId(1)));
    handle.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn restart_from_a_snapshot_scans_no_product_and_replays_missed_changes() {
    let mysql = MySql::start().await;
    let env = TestEnvironment::with_mysql(&mysql).await;
    let insert = "INSERT INTO products (id, name, price_cents) SELECT n + 1, 'Tea', 1 FROM numbers";
    env.execute_sql(&format!("{CREATE_NUMBERS}; {insert}")).await;
    let first_handle = start_cdc(&env).await;
    wait_until_caught_up(&first_handle).await;
    first_handle.save_snapshot().await.unwrap();
    first_handle.stop().await;
    let cached_version = get_current_version(&env).await;
    env.execute_sql("UPDATE products SET id = 5000 WHERE id = 7").await;

    let proxy = Proxy::start(mysql.port()).await;
    let scan_count = proxy.count("FROM products");
    let feed = start_cdc_at(&env, &proxy.url(&env.database_url)).await.feed();

    let (watermarks, filter) = (feed.watermarks("product"), feed.bloom_filter("product"));
    let is_invalidated = |id: &u64| watermarks.get(&ProductId(*id)) > cached_version;
    assert!(is_invalidated(&7) && is_invalidated(&5000));
    assert!((1..=1000).filter(is_invalidated).count() < 10);
    assert!(filter.may_contain(&ProductId(5000)) && !filter.may_contain(&ProductId(5001)));
    assert_eq!(scan_count.get(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn start_without_a_snapshot_invalidates_every_earlier_version() {
    let env = TestEnvironment::new().await;
    start_cdc(&env).await.stop().await;
    let cached_version = get_current_version(&env).await;
    env.redis.command::<()>(&["FLUSHALL"]).await.unwrap();

    let watermarks = start_cdc(&env).await.feed().watermarks("product");

    assert!((1..=1000).all(|id| watermarks.get(&ProductId(id)) > cached_version));
}

#[tokio::test(flavor = "multi_thread")]
async fn bulk_order_expiry_invalidates_each_order_without_a_full_invalidation() {
    let mysql = MySql::start().await;
    let env = TestEnvironment::with_mysql(&mysql).await;
    env.execute_sql(CREATE_NUMBERS).await;
    let handle = start_cdc(&env).await;
    let startup_version = get_current_version(&env).await;

    env.execute_sql(
        "INSERT INTO orders (id, user_id, total_cents, expires_at)
         SELECT UNHEX(LPAD(HEX(a.n * 1000 + b.n), 32, '0')), 1, 1, NOW()
         FROM numbers a, numbers b WHERE a.n < 20",
    )
    .await;
    let pending_version = get_current_version(&env).await;
    env.execute_sql("UPDATE orders SET status = 'expired'").await;
    wait_until_caught_up(&handle).await;

    let watermarks = handle.feed().watermarks("order");
    assert!((0..20_000).all(|id| watermarks.get(&OrderId(Uuid::from_u128(id))) > pending_version));
    assert!(handle.feed().watermarks("product").get(&ProductId(1)) <= startup_version);
}

#[tokio::test(flavor = "multi_thread")]
async fn bloom_filter_rebuild_keeps_a_product_that_is_logged_but_not_yet_visible() {
    let mysql = MySql::start().await;
    let env = TestEnvironment::with_mysql(&mysql).await;
    let handle = start_cdc(&env).await;
    let filter = handle.feed().bloom_filter("product");
    let (start_stall, end_stall) = build_semi_sync_statements(&mysql);
    env.execute_sql(&start_stall).await;

    let rebuild_before_commit = async {
        wait_until("the binlog event arrives", async || filter.may_contain(&ProductId(7))).await;
        let result = handle.rebuild_bloom_filters().await;
        env.execute_sql(&end_stall).await;
        result
    };
    let ((), rebuild_result) = tokio::join!(insert_product(&env, 7), rebuild_before_commit);

    assert!(filter.may_contain(&ProductId(7)));
    assert!(rebuild_result.is_err(), "the rebuild's heartbeat cannot commit during the stall");
    handle.rebuild_bloom_filters().await.unwrap();
    assert!(filter.may_contain(&ProductId(7)));
}
