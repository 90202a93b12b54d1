//! One suite for all four flash sale strategies, on two instances.

use chrono::{TimeDelta, Utc};
use flashmart_stack::wait_until;
use serde_json::json;

use crate::harness::{
    MAX_CONCURRENCY, Method, Request, TestEnvironment, count_outcomes,
    count_outcomes_with_concurrency,
};

/// `sql` runs one transaction per request, serialized by the row lock, and by design sheds requests
/// that queue for long. This many fit in the connection pools, so none is shed on a slow machine.
const SQL_STRATEGY_CONCURRENCY: usize = 8;

macro_rules! test_each_strategy {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn batch() { super::$test("batch").await }
            #[tokio::test]
            async fn lock() { super::$test("lock").await }
            #[tokio::test]
            async fn lua() { super::$test("lua").await }
            #[tokio::test]
            async fn sql() { super::$test("sql").await }
        }
    )+};
}

test_each_strategy!(
    thousand_buyers_get_exactly_100_units,
    repeated_purchases_by_one_buyer_create_one_order,
    repeated_idempotency_key_creates_one_order,
    sale_opens_with_full_stock_and_returns_unsold_units_at_its_end,
    concurrent_cancels_restore_stock_and_limit_once,
);

/// Sends `requests` at the highest concurrency for `strategy`, and counts each outcome.
async fn send_concurrently(strategy: &str, requests: impl Iterator<Item = Request>) -> String {
    let concurrency = if strategy == "sql" { SQL_STRATEGY_CONCURRENCY } else { MAX_CONCURRENCY };
    count_outcomes_with_concurrency(requests, concurrency).await
}

async fn thousand_buyers_get_exactly_100_units(strategy: &str) {
    let env = TestEnvironment::new().await;
    let instances = env.start_two_instances().await;
    let sale_id = instances[0].create_sale(100, json!({"strategy": strategy})).await;
    let tokens = env.create_buyer_tokens(1000).await;

    let mut outcomes = Vec::new();
    for chunk in tokens.chunks(MAX_CONCURRENCY) {
        let targets = instances.iter().cycle().zip(chunk);
        let purchases = targets.map(|(instance, token)| instance.purchase(sale_id, token));
        outcomes.push(send_concurrently(strategy, purchases).await);
    }

    let sold_out = "sold_out: 250";
    assert_eq!(outcomes, ["201: 100, sold_out: 150", sold_out, sold_out, sold_out]);
    assert_eq!(env.count_orders().await, 100);
    env.assert_audit_balanced().await;
}

async fn repeated_purchases_by_one_buyer_create_one_order(strategy: &str) {
    let env = TestEnvironment::new().await;
    let instances = env.start_two_instances().await;
    let sale_id = instances[0].create_sale(10, json!({"strategy": strategy})).await;
    let tokens = env.create_buyer_tokens(10).await;

    let repeated =
        instances.iter().cycle().take(100).map(|each| each.purchase(sale_id, &tokens[0]));
    assert_eq!(send_concurrently(strategy, repeated).await, "201: 1, limit_reached: 99");
    let other_buyers = tokens[1..].iter().map(|token| instances[1].purchase(sale_id, token));
    assert_eq!(send_concurrently(strategy, other_buyers).await, "201: 9");
    env.assert_audit_balanced().await;
}

async fn repeated_idempotency_key_creates_one_order(strategy: &str) {
    let env = TestEnvironment::new().await;
    let [a, b] = env.start_two_instances().await;
    let sale_id = a.create_sale(2, json!({"strategy": strategy, "per_user_limit": 5})).await;
    let token = env.create_buyer_token().await;

    let targets = [&a, &b].into_iter().cycle().take(50);
    let retries = targets.map(|instance| instance.purchase(sale_id, &token).idempotency_key("k"));
    assert_eq!(send_concurrently(strategy, retries).await, "201: 50");
    assert_eq!(env.count_orders().await, 1);

    let uppercase_key = a.purchase(sale_id, &token).idempotency_key("K").await.assert_status(201);
    assert_eq!(uppercase_key.header("Idempotent-Replayed"), "");
    assert_eq!(a.purchase(sale_id, &token).await.outcome(), "sold_out");
    let replay = a.purchase(sale_id, &token).idempotency_key("K").await.assert_status(201);
    assert_eq!(replay.header("Idempotent-Replayed"), "true");
    assert_eq!(replay.body, uppercase_key.body);
    let other_body = b.purchase(sale_id, &token).idempotency_key("k").json(json!({"quantity": 2}));
    assert_eq!(other_body.await.assert_status(422).get_string("field"), "Idempotency-Key");
    env.assert_audit_balanced().await;
}

async fn sale_opens_with_full_stock_and_returns_unsold_units_at_its_end(strategy: &str) {
    let env = TestEnvironment::new().await;
    let instances = env.start_two_instances().await;
    let starts_at = Utc::now() + TimeDelta::days(1);
    let overrides = json!({
        "strategy": strategy, "per_user_limit": 10,
        "starts_at": starts_at, "ends_at": starts_at + TimeDelta::days(1),
    });
    let sale_id = instances[0].create_sale(10, overrides).await;
    let token = env.create_buyer_token().await;
    let send_purchases = || {
        let targets = instances.iter().cycle().take(20);
        send_concurrently(strategy, targets.map(|instance| instance.purchase(sale_id, &token)))
    };
    assert_eq!(send_purchases().await, "sale_not_open: 20");

    env.execute_sql("UPDATE sales SET starts_at = UTC_TIMESTAMP(3) + INTERVAL 1 SECOND").await;
    assert_eq!(env.query_i64("SELECT remaining FROM sale_stock").await, 10);
    for instance in &instances {
        wait_until("the sale opens", async || {
            instance.purchase(sale_id, &token).await.status == 201
        })
        .await;
    }
    let count_early_orders =
        "SELECT COUNT(*) FROM orders, sales WHERE expires_at < starts_at + INTERVAL 900 SECOND";
    assert_eq!(env.query_i64(count_early_orders).await, 0);

    env.execute_sql("UPDATE sales SET ends_at = UTC_TIMESTAMP(3)").await;
    let get_product_stock = async || env.query_i64("SELECT available FROM product_stock").await;
    wait_until("the unsold units are returned", async || get_product_stock().await == 8).await;
    wait_until("both instances reject purchases", async || {
        send_purchases().await == "sale_not_open: 20"
    })
    .await;
    let orders = instances[0].get("orders").token(&token).await;
    let order_id = orders.body["items"][0]["id"].as_str().unwrap();
    instances[1].cancel_order(order_id, &token).await.assert_status(200);
    assert_eq!(get_product_stock().await, 9, "after settlement a unit returns to the product");
    env.assert_audit_balanced().await;
}

async fn concurrent_cancels_restore_stock_and_limit_once(strategy: &str) {
    let env = TestEnvironment::new().await;
    let [a, b] = env.start_two_instances().await;
    let sale_id = a.create_sale(1, json!({"strategy": strategy})).await;
    let token = env.create_buyer_token().await;
    let order_id = a.purchase(sale_id, &token).await.assert_status(201).get_string("id");
    a.purchase(sale_id, &token).await.assert_status(409);

    let targets = [&a, &b].into_iter().cycle().take(20);
    let cancels = targets.map(|instance| instance.cancel_order(&order_id, &token));
    assert_eq!(count_outcomes(cancels).await, "200: 20");

    assert_eq!(env.query_i64("SELECT remaining FROM sale_stock").await, 1);
    a.purchase(sale_id, &token).await.assert_status(201);
    let audit = b.request_as_admin(Method::GET, "admin/audit").await;
    assert_eq!(audit.body, json!({"balanced": true, "differences": []}));
}
