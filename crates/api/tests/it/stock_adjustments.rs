//! Stock adjustments: bounds, idempotency, history, and their effect on the audit and best-sellers.

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::harness::{AssertProblem, Instance, Method, Request, TestEnvironment, count_outcomes};

const PATH: &str = "products/1/stock-adjustments";

fn adjust_stock(instance: &Instance, delta: impl Into<Value>, reason: &str) -> Request {
    let body = json!({"delta": delta.into(), "reason": reason});
    instance.request_as_admin(Method::POST, PATH).json(body)
}

#[tokio::test]
async fn adjustments_are_recorded_and_do_not_count_as_sales() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    adjust_stock(&a, 1, "No such product").await.assert_problem(404, "not_found");
    a.request_as_admin(Method::GET, PATH).await.assert_problem(404, "not_found");
    a.create_product(10).await;
    a.check_out(&[(1, 2)], &token).await.assert_status(201);

    let problem = adjust_stock(&a, -9, "Too many").await.assert_problem(409, "insufficient_stock");
    let expected_detail = "delta -9 would make the stock negative: product 1 has 8";
    assert_eq!(problem.get_string("detail"), expected_detail);
    for delta in [json!(0), json!(1.5), json!("1"), json!(-1_000_000_001), json!(i64::MIN)] {
        let problem = adjust_stock(&a, delta, "Invalid").await.assert_problem(422, "invalid");
        assert_eq!(problem.get_string("field"), "delta");
    }
    for reason in [" ".to_owned(), "长".repeat(201)] {
        assert_eq!(adjust_stock(&a, 1, &reason).await.get_string("field"), "reason");
    }
    assert_eq!(adjust_stock(&a, -8, "仓库进水 💧").await.body, json!({"available": 0}));
    assert_eq!(adjust_stock(&a, 3, "'; <b>found</b>").await.body, json!({"available": 3}));

    let admin = a.request_as_admin(Method::GET, "me").await.body;
    let mut query = "limit=1".to_owned();
    for (id, delta, reason, next) in
        [(2, 3, "'; <b>found</b>", Some(2)), (1, -8, "仓库进水 💧", None)]
    {
        let page = a.request_as_admin(Method::GET, &format!("{PATH}?{query}")).await.body;
        let created_at = page["items"][0]["created_at"].as_str().unwrap();
        let age = Utc::now() - created_at.parse::<DateTime<Utc>>().unwrap();
        assert!(age.abs() < TimeDelta::minutes(10), "{created_at}");
        let expected = json!({
            "id": id, "product_id": 1, "delta": delta, "reason": reason,
            "user_id": admin["id"], "username": admin["username"], "created_at": created_at,
        });
        assert_eq!(page, json!({"items": [expected], "next": next}));
        query = format!("limit=1&after={id}");
    }
    assert_eq!(a.get("best-sellers").await.body["items"], json!([{"product_id": 1, "sold": 2}]));
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn concurrent_adjustments_and_checkouts_remove_each_unit_once() {
    let env = TestEnvironment::new().await;
    let (instances, token) = tokio::join!(env.start_two_instances(), env.create_buyer_token());
    instances[0].create_product(25).await;
    let list_targets = |count| instances.iter().cycle().take(count);

    let retries = list_targets(6).map(|it| adjust_stock(it, -5, "Lost").idempotency_key("k"));
    assert_eq!(count_outcomes(retries).await, "200: 6");
    let other_request = adjust_stock(&instances[0], -4, "Lost").idempotency_key("k");
    other_request.await.assert_problem(422, "key_reused");

    let requests = list_targets(20)
        .flat_map(|it| [adjust_stock(it, -1, "Broken"), it.check_out(&[(1, 1)], &token)]);
    let responses = join_all(requests.map(Request::into_future)).await;
    let count_status = |status| responses.iter().filter(|it| it.status == status).count() as i64;
    assert_eq!((count_status(200) + count_status(201), count_status(409)), (20, 20));
    let stored_count = env.query_i64("SELECT COUNT(*) FROM stock_adjustments").await;
    assert_eq!(stored_count, 1 + count_status(200));
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn product_with_a_reused_id_inherits_no_stock_and_no_adjustments() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    a.create_product(10).await;
    adjust_stock(&a, -3, "First product").await.assert_status(200);
    let replace =
        "DELETE FROM products; INSERT INTO products (id, name, price_cents) VALUES (1, 'New', 1)";

    env.execute_sql(replace).await;
    adjust_stock(&a, -1, "No stock").await.assert_problem(409, "insufficient_stock");
    assert_eq!(adjust_stock(&a, 2, "Second product").await.get_u64("available"), 2);
    env.assert_audit_balanced().await;

    env.execute_sql(replace).await;
    a.restock_product(1, 4).await.assert_status(200);
    assert_eq!(a.request_as_admin(Method::GET, PATH).await.body["items"], json!([]));
    env.assert_audit_balanced().await;
}
