//! Repeating a request has no second effect: `Idempotency-Key` on orders and admin writes, and
//! repeated cancels.

use flashmart_stack::wait_until;
use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{
    AssertProblem, Instance, Method, Request, Response, TestEnvironment, build_sale_body,
};

/// Sends one request 10 times concurrently with one key, across `instances`. Asserts that all get
/// the same body and that all but one are replays, and returns one response.
async fn send_duplicates(
    instances: &[Instance; 2],
    expected_status: u16,
    build_request: impl Fn(&Instance) -> Request,
) -> Response {
    let requests = instances.iter().cycle().take(10).map(build_request);
    let mut responses =
        join_all(requests.map(|each| each.idempotency_key("k").into_future())).await;
    for response in &responses {
        assert_eq!((response.status, &response.body), (expected_status, &responses[0].body));
    }
    let replays = responses.iter().filter(|each| each.header("Idempotent-Replayed") == "true");
    assert_eq!(replays.count(), 9);
    responses.remove(0)
}

#[tokio::test]
async fn restock_with_one_key_adds_stock_once() {
    let env = TestEnvironment::new().await;
    let instances = env.start_two_instances().await;
    let a = &instances[0];
    let (product_id, other_id) = (a.create_product(5).await, a.create_product(5).await);

    let response =
        send_duplicates(&instances, 200, |each| each.restock_product(product_id, 10)).await;

    assert_eq!(response.get_u64("available"), 15);
    a.restock_product(product_id, 10).idempotency_key("\"k\"").await.assert_status(200);
    for different_request in [
        a.restock_product(product_id, 11),
        a.restock_product(other_id, 10),
        a.request_as_admin(Method::POST, "sales").json(build_sale_body(product_id, 1, json!({}))),
    ] {
        different_request.idempotency_key("k").await.assert_problem(422, "key_reused");
    }
    assert_eq!(env.query_i64("SELECT SUM(available) FROM product_stock").await, 20);
    let new_key = a.restock_product(product_id, 10).idempotency_key("K").await;
    assert_eq!(new_key.get_u64("available"), 25);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn product_creation_with_one_key_creates_one_product() {
    let env = TestEnvironment::new().await;
    let instances = env.start_two_instances().await;
    let body = json!({"name": "Wok", "price_cents": 900, "stock": 5});

    send_duplicates(&instances, 201, |instance| {
        instance.request_as_admin(Method::POST, "products").json(body.clone())
    })
    .await;

    assert_eq!(env.query_i64("SELECT COUNT(*) FROM products").await, 1);
    let other_admin_token = env.create_admin_tokens(2).await.remove(1);
    let same_key = instances[0].post("products").token(&other_admin_token).idempotency_key("k");
    let response = same_key.json(body).await.assert_status(201);
    assert_eq!(response.header("Idempotent-Replayed"), "", "keys must be scoped to the user");
}

#[tokio::test]
async fn sale_creation_with_one_key_allocates_stock_once() {
    let env = TestEnvironment::new().await;
    let instances = env.start_two_instances().await;
    let a = &instances[0];
    let body = build_sale_body(a.create_product(1).await, 5, json!({}));
    let create_sale =
        |each: &Instance| each.request_as_admin(Method::POST, "sales").json(body.clone());

    // A rejected request does not consume its key.
    create_sale(a).idempotency_key("k").await.assert_problem(409, "sold_out");
    a.restock_product(1, 9).await.assert_status(200);
    send_duplicates(&instances, 201, create_sale).await;

    assert_eq!(env.query_i64("SELECT COUNT(*) FROM sales").await, 1);
    assert_eq!(env.query_i64("SELECT available FROM product_stock").await, 5);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn quoted_and_unquoted_keys_identify_the_same_order() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    let sale_id = a.create_sale(5, json!({"per_user_limit": 5})).await;
    let lines = [(a.create_product(5).await, 1)];
    let purchase = |key| a.purchase(sale_id, &token).idempotency_key(key);
    let check_out = |key| a.check_out(&lines, &token).idempotency_key(key);

    for (original, retry) in
        [(purchase("k"), purchase("\"k\"")), (check_out("\"c\""), check_out("c"))]
    {
        let original = original.await.assert_status(201);
        let retry = retry.await.assert_status(201);
        assert_eq!((retry.header("Idempotent-Replayed"), &retry.body), ("true", &original.body));
    }
    purchase("\"\"").await.assert_status(400);
    purchase("k").idempotency_key("second header").await.assert_status(400);
    assert_eq!(env.count_orders().await, 2);
}

#[tokio::test]
async fn repeated_cancel_in_a_lua_sale_leaves_the_stock_gate_unchanged() {
    let env = TestEnvironment::new().await;
    let a = env.build_instance().with_long_redis_timeout().start().await;
    let token = env.create_buyer_token().await;
    let sale_id = a.create_sale(5, json!({"strategy": "lua"})).await;
    let order_id = a.purchase(sale_id, &token).await.assert_status(201).get_string("id");
    a.cancel_order(&order_id, &token).await.assert_status(200);
    let count_gate_results = async |verdict| {
        a.get_metric(&format!("flashmart_gate_verdicts_total{{verdict=\"{verdict}\"}}")).await
    };
    let exceed_limit = || a.purchase(sale_id, &token).json(json!({"quantity": 2}));
    wait_until("the gate has loaded the stock", async || {
        exceed_limit().await.assert_problem(409, "limit_reached");
        count_gate_results("limit_reached").await > 0.0
    })
    .await;
    let initial_count = count_gate_results("limit_reached").await;

    for _ in 0..10 {
        a.cancel_order(&order_id, &token).await.assert_status(200);
        exceed_limit().await.assert_problem(409, "limit_reached");
    }

    let rejected_by_gate = count_gate_results("limit_reached").await - initial_count;
    assert_eq!(rejected_by_gate, 10.0, "a purchase bypassed the gate");
}
