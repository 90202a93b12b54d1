//! Editing, ending and listing sales, and `expected_total_cents`.

use std::cell::{Cell, RefCell};

use chrono::{TimeDelta, Utc};
use flashmart_stack::wait_until;
use futures_util::future::join_all;
use serde_json::{Value, json};
use sqlx::Executor;

use crate::harness::{
    AssertProblem, Instance, Method, Request, STRATEGIES, TestEnvironment, build_sale_body,
    count_outcomes,
};

fn change_sale(instance: &Instance, sale_id: u64, change: Value) -> Request {
    instance.request_as_admin(Method::PATCH, &format!("sales/{sale_id}")).json(change)
}

fn end_sale(instance: &Instance, sale_id: u64) -> Request {
    instance.request_as_admin(Method::POST, &format!("sales/{sale_id}/end"))
}

async fn get_product_stock(env: &TestEnvironment, product_id: u64) -> i64 {
    env.query_i64(&format!("SELECT available FROM product_stock WHERE product_id = {product_id}"))
        .await
}

#[tokio::test]
async fn stock_moves_between_the_sale_and_its_product_within_both_bounds() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    let sale_id = a.create_sale(10, json!({"per_user_limit": 10})).await;
    a.restock_product(1, 5).await.assert_status(200);
    a.purchase(sale_id, &token).json(json!({"quantity": 4})).await.assert_status(201);

    for (stock, expected_detail) in [
        (3, "stock 3 is less than the 4 units in pending and paid orders"),
        (16, "stock 16 needs 6 more units, but product 1 has 5"),
    ] {
        let change = change_sale(&a, sale_id, json!({"stock": stock, "price_cents": 1}));
        let problem = change.await.assert_problem(409, "insufficient_stock");
        assert_eq!(problem.get_string("detail"), expected_detail);
    }
    for (stock, remaining, status) in [(15, 11, "open"), (4, 0, "sold_out"), (5, 1, "open")] {
        let sale = change_sale(&a, sale_id, json!({"stock": stock})).await.assert_status(200);
        assert_eq!((sale.get_u64("remaining"), &*sale.get_string("status")), (remaining, status));
        assert_eq!(sale.get_u64("price_cents"), 500, "a rejected change has no effect");
        assert_eq!(a.get(&format!("sales/{sale_id}")).await.body, sale.body);
        assert_eq!(get_product_stock(&env, 1).await, 15 - stock);
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn invalid_times_are_rejected_and_an_ended_sale_cannot_be_changed() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let after_hours = |hours| Utc::now() + TimeDelta::hours(hours);
    let sale_id = a.create_sale(10, json!({"starts_at": after_hours(-3)})).await;

    for (change, field) in [
        (json!({"starts_at": after_hours(2)}), "starts_at"),
        (json!({"starts_at": after_hours(3), "ends_at": after_hours(2)}), "ends_at"),
        (json!({"ends_at": after_hours(-1)}), "ends_at"),
        (json!({"ends_at": "tomorrow"}), "ends_at"),
        (json!({"stock": 0}), "stock"),
        (json!({"strategy": "sql"}), "strategy"),
    ] {
        let problem = change_sale(&a, sale_id, change).await.assert_problem(422, "invalid");
        assert_eq!(problem.get_string("field"), field);
    }
    change_sale(&a, 99, json!({})).await.assert_problem(404, "not_found");
    end_sale(&a, 99).await.assert_problem(404, "not_found");

    let ended = end_sale(&a, sale_id).await.assert_status(200);
    assert_eq!((&*ended.get_string("status"), ended.get_u64("remaining")), ("ended", 0));
    assert_eq!(end_sale(&a, sale_id).await.assert_status(200).body, ended.body);
    let reopen = change_sale(&a, sale_id, json!({"ends_at": after_hours(5)}));
    reopen.await.assert_problem(409, "sale_ended");

    let past = json!({"starts_at": after_hours(-2), "ends_at": after_hours(-1)});
    let create = a.request_as_admin(Method::POST, "sales").json(build_sale_body(1, 1, past));
    assert_eq!(create.await.assert_problem(422, "invalid").get_string("field"), "ends_at");
    assert_eq!(get_product_stock(&env, 1).await, 10);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn lists_and_single_reads_agree_on_status_and_product_name() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    let soon = json!({"starts_at": Utc::now() + TimeDelta::minutes(30)});
    for overrides in [&soon, &json!({}), &json!({}), &soon, &json!({}), &json!({})] {
        a.create_sale(1, overrides.clone()).await;
    }
    a.purchase(3, &token).await.assert_status(201);
    end_sale(&a, 4).await.assert_status(200);
    a.request_as_admin(Method::DELETE, "products/5").await.assert_status(204);
    let rename = a.request_as_admin(Method::PATCH, "products/6").json(json!({"name": "茶壶"}));
    rename.await.assert_status(200);

    let all_sales = a.get("sales?status=").await.assert_status(200).body["items"].take();
    let names: Value =
        all_sales.as_array().unwrap().iter().map(|sale| sale["product_name"].clone()).collect();
    assert_eq!(names, json!(["Teapot", "Teapot", "Teapot", "Teapot", null, "茶壶"]));
    for (status, ids) in
        [("scheduled", &[1][..]), ("open", &[2, 6]), ("sold_out", &[3]), ("ended", &[4, 5])]
    {
        let mut after = json!(0);
        for id in ids {
            let page = a.get(&format!("sales?status={status}&limit=1&after={after}")).await.body;
            let sale = a.get(&format!("sales/{id}")).await.body;
            assert_eq!(sale["status"], status);
            assert_eq!((&page["items"], &all_sales[id - 1]), (&json!([sale]), &sale));
            after = page["next"].clone();
        }
        assert_eq!(after, Value::Null, "{status}");
    }
    let problem = a.get("sales?status=closed").await.assert_problem(400, "malformed");
    assert_eq!(problem.get_string("field"), "status");
}

#[tokio::test]
async fn retry_after_is_sent_only_before_the_opening() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    let starts_at = Utc::now() + TimeDelta::minutes(30);
    let sale_id = a.create_sale(1, json!({"starts_at": starts_at})).await;

    // Repeats until a rejection has come from the sold-out cache, with no transaction.
    wait_until("a rejection is cached", async || {
        let count_transactions = || a.get_metric("flashmart_selling_transactions_total");
        let (initial_count, sent_at) = (count_transactions().await, Utc::now());
        let rejection = a.purchase(sale_id, &token).await.assert_problem(409, "sale_not_open");
        let retry_after = TimeDelta::seconds(rejection.header("Retry-After").parse().unwrap());
        assert!(Utc::now() + retry_after >= starts_at, "{retry_after}");
        assert!(retry_after <= starts_at - sent_at + TimeDelta::seconds(2), "{retry_after}");
        count_transactions().await == initial_count
    })
    .await;

    end_sale(&a, sale_id).await.assert_status(200);
    let rejection = a.purchase(sale_id, &token).await.assert_problem(409, "sale_not_open");
    assert_eq!(rejection.header("Retry-After"), "");
}

#[tokio::test]
async fn no_instance_rejects_from_a_cache_after_an_acknowledged_change() {
    let env = TestEnvironment::new().await;
    let start_instance = || env.build_instance().with_long_redis_timeout().start();
    let (a, b) = tokio::join!(start_instance(), start_instance());
    let tokens = env.create_buyer_tokens(2).await;
    for instance in [&a, &b] {
        instance.wait_for_health("feed", "current").await;
    }

    for strategy in STRATEGIES {
        let starts_at = Utc::now() + TimeDelta::minutes(30);
        let sale_id = a.create_sale(2, json!({"strategy": strategy, "starts_at": starts_at})).await;
        let assert_change_admits_buyer = async |token: &str, code: &str, change: Value| {
            b.purchase(sale_id, token).await.assert_problem(409, code);
            change_sale(&a, sale_id, change.clone()).await.assert_status(200);
            assert_eq!(b.purchase(sale_id, token).await.outcome(), "201", "{strategy}: {change}");
        };
        let past = Utc::now() - TimeDelta::minutes(1);
        assert_change_admits_buyer(&tokens[0], "sale_not_open", json!({"starts_at": past})).await;
        assert_change_admits_buyer(&tokens[0], "limit_reached", json!({"per_user_limit": 2})).await;
        if strategy == "lua" {
            let sold_out_verdicts = r#"flashmart_gate_verdicts_total{verdict="sold_out"}"#;
            wait_until("the gate has no stock", async || {
                b.purchase(sale_id, &tokens[1]).await.assert_problem(409, "sold_out");
                b.get_metric(sold_out_verdicts).await > 0.0
            })
            .await;
        }
        a.restock_product(sale_id, 1).await.assert_status(200);
        assert_change_admits_buyer(&tokens[1], "sold_out", json!({"stock": 3})).await;
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn changes_and_the_end_are_safe_during_a_running_sale_on_two_instances() {
    const PRODUCT_STOCK: u64 = 100_000;
    let env = TestEnvironment::new().await;
    let (instances, tokens) = tokio::join!(env.start_two_instances(), env.create_buyer_tokens(8));

    for strategy in STRATEGIES {
        let overrides = json!({"strategy": strategy, "per_user_limit": 1000, "price_cents": 1});
        let sale_id = instances[0].create_sale(PRODUCT_STOCK, overrides).await;
        // Each price is higher than the previous one.
        let (acknowledged_price, has_ended) = (Cell::new(1), Cell::new(false));
        let orders = RefCell::new(Vec::new());
        let run_buyer = async |(instance, token): (&Instance, &String)| {
            for attempt in 0.. {
                let (min_price, is_after_end) = (acknowledged_price.get(), has_ended.get());
                let response = instance.purchase(sale_id, token).await;
                if is_after_end {
                    response.assert_problem(409, "sale_not_open");
                    return;
                }
                if response.status != 201 {
                    response.assert_status(409);
                    continue;
                }
                let (order_id, price) =
                    (response.get_string("id"), response.get_u64("total_cents"));
                assert!(price >= min_price, "{strategy}: paid {price} after {min_price} was set");
                if attempt % 3 == 0 {
                    instance.cancel_order(&order_id, token).await.assert_status(200);
                } else {
                    orders.borrow_mut().push(format!("{} {price}", order_id.replace('-', "")));
                }
            }
        };
        let run_admin = async {
            for (price, instance) in (2..8).zip(instances.iter().cycle()) {
                let order_count = orders.borrow().len();
                wait_until("an order is placed", async || orders.borrow().len() > order_count)
                    .await;
                // This races the buyers, who may have ordered more by the time that it runs.
                let stock = orders.borrow().len() + 8;
                let shrink = json!({"stock": stock, "per_user_limit": 1});
                let outcome = change_sale(instance, sale_id, shrink).await.outcome();
                assert!(["200", "insufficient_stock"].contains(&&*outcome), "{outcome}");
                let grow =
                    json!({"stock": 5000 + price, "per_user_limit": 1000, "price_cents": price});
                change_sale(instance, sale_id, grow).await.assert_status(200);
                acknowledged_price.set(price);
            }
            let ends = instances.iter().map(|instance| end_sale(instance, sale_id));
            assert_eq!(count_outcomes(ends).await, "200: 2");
            has_ended.set(true);
        };
        tokio::join!(join_all(instances.iter().cycle().zip(&tokens).map(run_buyer)), run_admin);

        let mut expected_orders = orders.take();
        expected_orders.sort();
        let select_orders = format!(
            "SELECT CONCAT(LOWER(HEX(id)), ' ', price_cents) FROM orders
             WHERE sale_id = {sale_id} AND status = 'pending' ORDER BY id"
        );
        assert_eq!(env.query_strings(&select_orders).await, expected_orders, "{strategy}");
        let unsold = PRODUCT_STOCK as i64 - expected_orders.len() as i64;
        assert_eq!(get_product_stock(&env, sale_id).await, unsold, "{strategy}");
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn change_that_waits_for_a_locked_row_does_not_block_purchases() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    let sale_id = a.create_sale(10, json!({"per_user_limit": 10})).await;

    for (stock, lock) in [
        (9, "BEGIN; SELECT 1 FROM product_stock FOR UPDATE"),
        (8, "BEGIN; SELECT 1 FROM sales FOR UPDATE"),
    ] {
        let mut sql_client = env.connect_sql().await;
        sql_client.execute(lock).await.unwrap();
        let change = change_sale(&a, sale_id, json!({"stock": stock})).spawn();
        let count_waiters = "SELECT COUNT(*) FROM information_schema.processlist \
            WHERE db = DATABASE() AND info LIKE '%FOR UPDATE' AND info NOT LIKE '%sale_stock%'";
        wait_until("the change waits", async || env.query_i64(count_waiters).await == 1).await;
        a.purchase(sale_id, &token).await.assert_status(201);
        sql_client.execute("ROLLBACK").await.unwrap();
        change.await.unwrap().unwrap().assert_status(200);
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn expected_total_rejects_another_price_but_not_a_replay() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    let sale_ids = a.create_sale_per_strategy(4).await;
    let product_id = a.create_product(4).await;
    a.update_price(product_id, 500).await.assert_status(200);
    let purchases = sale_ids
        .map(|id| (format!("sales/{id}"), format!("sales/{id}/purchases"), json!({"quantity": 2})));
    let cart = json!({"items": [{"product_id": product_id, "quantity": 2}]});
    let checkout = (format!("products/{product_id}"), "orders".to_owned(), cart);

    for (price_path, order_path, body) in purchases.into_iter().chain([checkout]) {
        let build_order = |expected_total: u64| {
            let mut body = body.clone();
            body["expected_total_cents"] = expected_total.into();
            a.post(&order_path).token(&token).json(body)
        };
        let (first_key, second_key) = (format!("{price_path}/1"), format!("{price_path}/2"));
        let order = build_order(1000).idempotency_key(&first_key).await.assert_status(201);
        let change =
            a.request_as_admin(Method::PATCH, &price_path).json(json!({"price_cents": 600}));
        change.await.assert_status(200);

        assert_eq!(build_order(1000).idempotency_key(&first_key).await.body, order.body);
        let problem = build_order(1000).await.assert_problem(409, "price_changed");
        let expected_detail = "total_cents is 1200, but expected_total_cents is 1000";
        assert_eq!(problem.get_string("detail"), expected_detail);
        build_order(1201).idempotency_key(&second_key).await.assert_problem(409, "price_changed");
        // The rejections used neither the last 2 units nor the key.
        build_order(1200).idempotency_key(&second_key).await.assert_status(201);
    }
    assert_eq!(env.count_orders().await, 10);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn sale_without_a_stock_row_takes_no_units_from_its_product() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let sale_id = a.create_sale(10, json!({})).await;
    a.restock_product(1, 5).await.assert_status(200);
    env.execute_sql("DELETE FROM sale_stock").await;

    change_sale(&a, sale_id, json!({"stock": 15})).await.assert_problem(409, "sale_ended");
    assert_eq!(get_product_stock(&env, 1).await, 5);
}

#[tokio::test]
async fn negative_buyer_counter_does_not_raise_the_limit() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    let sale_id = a.create_sale(10, json!({"per_user_limit": 1})).await;
    let order_id = a.purchase(sale_id, &token).await.assert_status(201).get_string("id");
    env.execute_sql("DELETE FROM sale_buyers").await;
    a.cancel_order(&order_id, &token).await.assert_status(200);

    a.purchase(sale_id, &token).await.assert_status(201);
    a.purchase(sale_id, &token).await.assert_status(409);
}
