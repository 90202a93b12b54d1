//! The cache patterns end to end, on two instances.
//!
//! A test that passes much traffic through a proxy uses the multi-threaded runtime, so that the
//! test's own clients do not delay the proxy's tasks.

use std::time::Duration;

use chrono::{TimeDelta, Utc};
use flashmart_stack::{MySql, Proxy, wait_until};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{
    Instance, InstanceBuilder, Method, Response, TestEnvironment, count_outcomes,
};

/// Identifies the SELECT that loads products.
const PRODUCT_LOAD_SQL: &str = "LEFT JOIN products ON products.id IN";

/// Encodes `ids` as bound parameters. They identify the execution of a prepared statement, whose
/// text is sent only when it is prepared.
fn encode_parameters(ids: &[u64]) -> Vec<u8> {
    ids.iter().flat_map(|id| id.to_le_bytes()).collect()
}

async fn get_product(instance: &Instance, id: u64) -> Response {
    instance.get(&format!("products/{id}")).await.assert_status(200)
}

async fn get_price(instance: &Instance, id: u64) -> u64 {
    get_product(instance, id).await.get_u64("price_cents")
}

async fn set_price(instance: &Instance, id: u64, price_cents: u64) {
    instance.update_price(id, price_cents).await.assert_status(200);
}

/// Reads product `id` until `X-Cache` is `tier`.
async fn wait_for_tier(instance: &Instance, id: u64, tier: &str) {
    let description = format!("product {id} is served from tier {tier}");
    wait_until(&description, async || get_product(instance, id).await.header("X-Cache") == tier)
        .await;
}

async fn get_cache_stats(instance: &Instance, entity: &str) -> Value {
    let report = instance.request_as_admin(Method::GET, "admin/cache").await.assert_status(200);
    let mut caches = report.body["caches"].as_array().unwrap().iter();
    caches.find(|cache| cache["entity"] == entity).unwrap().clone()
}

/// Returns `flashmart_cache_{name}_total` of the product cache.
async fn get_counter(instance: &Instance, name: &str) -> u64 {
    instance.get_metric(&format!("flashmart_cache_{name}_total{{entity=\"product\"")).await as u64
}

/// Inserts products 1 to `count`, priced at 1,000 cents.
async fn insert_products(env: &TestEnvironment, count: u64) {
    let rows: Vec<_> = (1..=count).map(|id| format!("({id}, 'Teapot', '', 1000)")).collect();
    let insert = "INSERT INTO products (id, name, description, price_cents) VALUES";
    env.execute_sql(&format!("{insert} {}", rows.join(","))).await;
}

async fn list_product_keys(env: &TestEnvironment) -> Vec<String> {
    env.redis.command(&["KEYS", "*{product:*"]).await.unwrap()
}

async fn start_mysql_proxy() -> Proxy {
    Proxy::start(MySql::shared().await.port()).await
}

/// Starts an instance with empty caches, which waits for a slow Redis instead of bypassing it.
async fn start_cold(builder: InstanceBuilder) -> Instance {
    builder.without_warm_up().with_long_redis_timeout().start().await
}

async fn wait_for_subscribers(env: &TestEnvironment, expected_count: usize) {
    wait_until("every instance has subscribed to product evictions", async || {
        let list_channels = ["PUBSUB", "CHANNELS", "*evict:product"];
        let channels: Vec<String> = env.redis.command(&list_channels).await.unwrap();
        let Some(channel) = channels.first() else { return false };
        let reply: (String, usize) =
            env.redis.command(&["PUBSUB", "NUMSUB", channel]).await.unwrap();
        reply.1 == expected_count
    })
    .await;
}

#[tokio::test]
async fn etag_is_the_same_in_every_tier_and_changes_with_the_product() {
    let env = TestEnvironment::new().await;
    let (a, b) = tokio::join!(
        start_cold(env.build_instance()),
        start_cold(env.build_instance().env("FLASHMART_LOCAL_CACHE_MIB", 0))
    );
    let id = a.create_product(1).await;
    let path = format!("products/{id}");

    let first_read = get_product(&a, id).await;
    assert_eq!(first_read.header("X-Cache"), "mysql");
    let etag = first_read.header("ETag");
    for (instance, tier) in [(&a, "local"), (&b, "redis")] {
        wait_for_tier(instance, id, tier).await;
        let not_modified = instance.get(&path).header("If-None-Match", etag).await;
        assert_eq!((not_modified.status, not_modified.header("ETag")), (304, etag));
        assert_ne!(not_modified.header("X-Cache"), "");
    }

    let updated = b.update_price(id, 1200).header("If-Match", etag).await.assert_status(200);
    b.update_price(id, 1400).header("If-Match", etag).await.assert_status(412);
    let modified = a.get(&path).header("If-None-Match", etag).await.assert_status(200);
    assert_eq!(modified.get_u64("price_cents"), 1200);
    assert_eq!(modified.header("ETag"), updated.header("ETag"));
}

#[tokio::test]
async fn users_sales_and_orders_are_cached_and_a_payment_invalidates_the_other_instance() {
    let env = TestEnvironment::new().await;
    let ([a, b], token) = (env.start_two_instances().await, env.create_buyer_token().await);
    let sale_id = a.create_sale(1, json!({})).await;
    let order_id = a.purchase(sale_id, &token).await.assert_status(201).get_string("id");
    let order_path = format!("orders/{order_id}");

    for path in ["me", &format!("sales/{sale_id}"), &order_path] {
        wait_until(&format!("{path} is served from L1"), async || {
            b.get(path).token(&token).await.assert_status(200).header("X-Cache") == "local"
        })
        .await;
    }
    a.pay_order(&order_id, &token).await.assert_status(200);
    assert_eq!(b.get(&order_path).token(&token).await.get_string("status"), "paid");
}

#[tokio::test(flavor = "multi_thread")]
async fn concurrent_misses_on_two_instances_cause_one_load() {
    let (env, proxy) = (TestEnvironment::new().await, start_mysql_proxy().await);
    let start = || start_cold(env.build_proxied_instance(&proxy));
    let (a, b) = tokio::join!(start(), start());
    let id = a.create_product(1).await;
    let path = format!("products/{id}");
    wait_for_tier(&a, id, "local").await;
    wait_for_tier(&b, id, "local").await;
    // The delay makes both instances miss before either has loaded.
    proxy.select_connections(PRODUCT_LOAD_SQL).delay(Duration::from_millis(100));
    let count_loads = async || get_counter(&a, "loads").await + get_counter(&b, "loads").await;
    let initial_load_count = count_loads().await;

    set_price(&a, id, 1200).await;
    let reads = [&a, &b].into_iter().cycle().take(1000).map(|instance| instance.get(&path));
    assert_eq!(count_outcomes(reads).await, "200: 1000");

    assert_eq!(count_loads().await - initial_load_count, 1);
    assert_eq!(get_price(&b, id).await, 1200);
}

/// Returns the price that A serves after B selects 1,000, A commits 1,200, and B fills Redis.
async fn get_price_after_stale_fill(freshness: &str) -> u64 {
    let (env, proxy) = (TestEnvironment::new().await, start_mysql_proxy().await);
    // An id that no other statement binds.
    env.execute_sql("ALTER TABLE products AUTO_INCREMENT = 987654321").await;
    let start =
        |builder: InstanceBuilder| start_cold(builder.env("FLASHMART_FRESHNESS", freshness));
    let (a, b) =
        tokio::join!(start(env.build_instance()), start(env.build_proxied_instance(&proxy)));
    let id = a.create_product(1).await;

    let select_reply = proxy.hold_reply_to(encode_parameters(&[id]));
    let concurrent_write = async {
        select_reply.wait_until_reached().await;
        set_price(&a, id, 1200).await;
        select_reply.release();
    };
    tokio::join!(b.get(&format!("products/{id}")).into_future(), concurrent_write);
    get_price(&a, id).await
}

#[tokio::test]
async fn delete_after_commit_serves_a_stale_fill() {
    assert_eq!(get_price_after_stale_fill("delete").await, 1000);
}

#[tokio::test]
async fn version_check_rejects_a_stale_fill() {
    assert_eq!(get_price_after_stale_fill("binlog").await, 1200);
}

#[tokio::test]
async fn delete_modes_delete_once_or_twice_and_evict_on_the_other_instance() {
    for (freshness, expected_delete_count) in [("delete", 1), ("double-delete", 2)] {
        let env = TestEnvironment::new().await;
        insert_products(&env, 1).await;
        let start = || start_cold(env.build_instance().env("FLASHMART_FRESHNESS", freshness));
        let (a, b) = tokio::join!(start(), start());
        wait_for_subscribers(&env, 2).await;
        wait_for_tier(&b, 1, "local").await;

        set_price(&a, 1, 1200).await;
        wait_until("B serves the new price", async || get_price(&b, 1).await == 1200).await;
        wait_until("every delete is sent", async || {
            get_counter(&a, "deletes").await == expected_delete_count
        })
        .await;
    }
}

#[tokio::test]
async fn failed_load_releases_the_rebuild_lock() {
    let (env, proxy) = (TestEnvironment::new().await, start_mysql_proxy().await);
    let (a, b) = tokio::join!(
        start_cold(env.build_instance()),
        start_cold(env.build_proxied_instance(&proxy))
    );
    let id = a.create_product(1).await;

    let _lost_reply = proxy.lose_reply_to(PRODUCT_LOAD_SQL);
    assert_eq!(b.get(&format!("products/{id}")).await.outcome(), "unavailable");
    assert_eq!(get_product(&a, id).await.header("X-Cache"), "mysql");
    assert_eq!(get_counter(&b, "failed_queries").await, 1);
    assert_eq!(get_counter(&a, "lock_waits").await, 0);
}

#[tokio::test]
async fn frozen_redis_causes_bounded_loads_and_is_used_again_after_recovery() {
    let env = TestEnvironment::new().await;
    insert_products(&env, 10).await;
    let (a, b) = tokio::join!(
        env.build_instance().without_warm_up().start(),
        env.build_instance().without_warm_up().env("FLASHMART_LOCAL_CACHE_MIB", 0).start()
    );

    env.redis.process().pause();
    let reads = (1..=10).cycle().take(500).map(|id| a.get(&format!("products/{id}")));
    assert_eq!(count_outcomes(reads).await, "200: 500");
    let load_count = get_counter(&a, "loads").await;
    assert!(load_count < 50, "{load_count} loads for 10 products");
    set_price(&b, 1, 1200).await;
    assert_eq!(get_price(&a, 1).await, 1200);
    assert_eq!(a.request_as_admin(Method::DELETE, "admin/cache").await.outcome(), "unavailable");

    env.redis.process().resume();
    wait_for_tier(&b, 1, "redis").await;
    assert_eq!(get_price(&b, 1).await, 1200);
}

#[tokio::test]
async fn redis_evictions_at_maxmemory_cause_no_wrong_response() {
    let env = TestEnvironment::new().await;
    insert_products(&env, 5000).await;
    let start = || start_cold(env.build_instance().env("FLASHMART_LOCAL_CACHE_MIB", 0));
    let (a, b) = tokio::join!(start(), start());
    let limit_memory = ["CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", "2mb"];
    env.redis.command::<()>(&limit_memory).await.unwrap();

    for updated_id in 1..=5 {
        a.request_as_admin(Method::POST, "admin/cache/warm").await;
        set_price(&a, updated_id, 1200).await;
        let prices = join_all((1..=100).map(|id| get_price(&b, id))).await;
        let expected = (1..=100).map(|id| if id <= updated_id { 1200 } else { 1000 });
        assert_eq!(prices, expected.collect::<Vec<_>>());
    }
    let stats: String = env.redis.command(&["INFO", "stats"]).await.unwrap();
    assert!(!stats.contains("\nevicted_keys:0"), "Redis did not reach maxmemory");
}

#[tokio::test(flavor = "multi_thread")]
async fn warm_up_during_an_update_reports_progress_leaves_no_stale_value_and_sets_ttls() {
    let (env, proxy) = (TestEnvironment::new().await, start_mysql_proxy().await);
    insert_products(&env, 1200).await;
    let (a, b) = tokio::join!(
        start_cold(env.build_instance()),
        start_cold(env.build_proxied_instance(&proxy))
    );
    let get_progress =
        async || b.request_as_admin(Method::GET, "admin/cache").await.body["warm_up"].take();

    let first_batch_reply = proxy.hold_reply_to(encode_parameters(&[1, 2, 3]));
    let concurrent_write = async {
        first_batch_reply.wait_until_reached().await;
        set_price(&a, 1, 1200).await;
        wait_until("the second batch is cached", async || get_progress().await["products"] == 200)
            .await;
        assert_eq!(get_progress().await["running"], true);
        first_batch_reply.release();
    };
    let warm_up = b.request_as_admin(Method::POST, "admin/cache/warm").into_future();
    let (response, ()) = tokio::join!(warm_up, concurrent_write);
    assert_eq!(response.body, json!({"running": false, "products": 1200}));

    let keys = list_product_keys(&env).await;
    assert_eq!(keys.len(), 1200);
    for key in keys.iter().step_by(20) {
        let ttl_secs: i64 = env.redis.command(&["TTL", key]).await.unwrap();
        assert!((1500..=2160).contains(&ttl_secs), "{key} has a TTL of {ttl_secs} s");
    }
    assert_eq!((get_price(&a, 1).await, get_price(&b, 1).await), (1200, 1200));
}

#[tokio::test]
async fn warm_up_validates_and_applies_its_limit() {
    let env = TestEnvironment::new().await;
    insert_products(&env, 20).await;
    let a = start_cold(env.build_instance()).await;
    let warm_up =
        |limit: &str| a.request_as_admin(Method::POST, &format!("admin/cache/warm?limit={limit}"));

    for invalid_limit in ["0", "-1", "many", "1000001"] {
        assert_eq!(warm_up(invalid_limit).await.assert_status(400).get_string("field"), "limit");
    }
    assert_eq!(warm_up("7").await.assert_status(200).get_u64("products"), 7);
    assert_eq!(get_cache_stats(&a, "product").await["entries"], 7);
}

#[tokio::test]
async fn instance_warms_a_cold_redis_at_startup() {
    let env = TestEnvironment::new().await;
    insert_products(&env, 2500).await;
    let builder = env.build_instance().with_long_redis_timeout();
    let a = builder.env("FLASHMART_WARM_UP_PRODUCTS", 2200).start().await;

    wait_until("the warm-up ends", async || get_counter(&a, "warmed").await == 2200).await;
    assert_eq!(list_product_keys(&env).await.len(), 2200);
    assert_eq!(get_counter(&a, "queries").await, 1 + 3, "one sample query and three batches");
}

#[tokio::test]
async fn sale_that_opens_within_a_minute_is_preloaded_on_every_instance() {
    let env = TestEnvironment::new().await;
    let (a, b) = tokio::join!(start_cold(env.build_instance()), start_cold(env.build_instance()));
    a.create_sale(1, json!({"starts_at": Utc::now() + TimeDelta::minutes(30)})).await;
    a.create_sale(1, json!({"starts_at": Utc::now() + TimeDelta::seconds(55)})).await;

    for instance in [&a, &b] {
        for entity in ["sale", "product"] {
            wait_until(&format!("the {entity} cache has one entry"), async || {
                get_cache_stats(instance, entity).await["entries"] == 1
            })
            .await;
        }
    }
}

#[tokio::test]
async fn clearing_the_cache_evicts_on_both_instances() {
    let env = TestEnvironment::new().await;
    let (a, b) = tokio::join!(start_cold(env.build_instance()), start_cold(env.build_instance()));
    let id = a.create_product(1).await;
    wait_for_subscribers(&env, 2).await;
    wait_for_tier(&a, id, "local").await;
    wait_for_tier(&b, id, "local").await;
    env.execute_sql("SET sql_log_bin = 0; UPDATE products SET price_cents = 1200").await;

    let response = a.request_as_admin(Method::DELETE, "admin/cache").await.assert_status(200);
    assert!(response.get_u64("dropped") > 0);
    assert_eq!(get_price(&a, id).await, 1200);
    wait_until("B has evicted its L1 entry", async || get_price(&b, id).await == 1200).await;
}

#[tokio::test]
async fn statistics_and_metrics_count_each_tier_and_report_the_hot_key() {
    let env = TestEnvironment::new().await;
    let a = start_cold(env.build_instance()).await;
    let (hot_id, cold_id) = (a.create_product(1).await, a.create_product(1).await);
    get_product(&a, cold_id).await;

    let mut read_count = 1;
    wait_until("the key is reported as hot", async || {
        read_count += join_all((0..100).map(|_| get_product(&a, hot_id))).await.len() as u64;
        let stats = get_cache_stats(&a, "product").await;
        stats["hot_keys"][0]["key"].as_str() == Some(&hot_id.to_string())
    })
    .await;

    let stats = get_cache_stats(&a, "product").await;
    assert_eq!(stats["reads"], read_count);
    assert_eq!(get_counter(&a, "reads").await, read_count);
    let [hit_count, hit_rate] =
        ["hits", "hit_rate"].map(|field| stats["tiers"]["local"][field].as_f64().unwrap());
    assert!(hit_count > 0.0 && (hit_rate * read_count as f64 - hit_count).abs() < 0.001, "{stats}");
    assert_eq!(stats["hot_keys"].as_array().unwrap().len(), 1);
}

#[tokio::test]
async fn cache_administration_requires_the_admin_role() {
    let env = TestEnvironment::new().await;
    let (a, buyer_token) = (env.start_instance().await, env.create_buyer_token().await);
    for (method, path) in [
        (Method::GET, "admin/cache"),
        (Method::DELETE, "admin/cache"),
        (Method::POST, "admin/cache/warm"),
    ] {
        a.request(method.clone(), path).await.assert_status(401);
        a.request(method, path).token(&buyer_token).await.assert_status(403);
    }
}

/// Reads one product continuously, with a TTL of 1 s, until the counter `counter_name` reaches 2.
async fn read_until_counted(rebuild: &str, counter_name: &str) -> (TestEnvironment, Instance) {
    let env = TestEnvironment::new().await;
    let builder = env.build_instance().env("FLASHMART_REBUILD", rebuild);
    let a = builder.env("FLASHMART_CACHE_TTL_SECS", 1).start().await;
    let id = a.create_product(1).await;
    wait_until(&format!("the counter {counter_name} reaches 2"), async || {
        join_all((0..20).map(|_| get_product(&a, id))).await;
        get_counter(&a, counter_name).await >= 2
    })
    .await;
    (env, a)
}

#[tokio::test]
async fn mutex_rebuild_reloads_an_expired_entry_and_never_serves_it() {
    let (_env, a) = read_until_counted("mutex", "loads").await;
    assert_eq!(get_counter(&a, "served_expired").await, 0);
    assert_eq!(get_counter(&a, "refreshed").await, 0);
}

#[tokio::test]
async fn logical_expiry_serves_an_expired_entry_during_its_reload() {
    let (_env, a) = read_until_counted(" Logical_Expiry ", "served_expired").await;
    wait_until("the entry is reloaded", async || get_counter(&a, "loads").await >= 2).await;
}

#[tokio::test]
async fn scheduled_refresh_reloads_a_hot_key() {
    let (_env, a) = read_until_counted("scheduled", "refreshed").await;
    assert!(a.get_metric("flashmart_job_runs_total{job=\"refresh_hot_keys\"").await >= 2.0);
}
