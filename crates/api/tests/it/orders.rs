//! Checkout and the order lifecycle, on two instances.

use std::time::Duration;

use chrono::{DateTime, Utc};
use flashmart_domain::Cents;
use flashmart_stack::wait_until;
use futures_util::future::join_all;
use serde_json::json;

use crate::harness::{Instance, TestEnvironment, count_outcomes};

#[tokio::test]
async fn carts_in_opposite_order_neither_deadlock_nor_oversell_with_or_without_redis() {
    let env = TestEnvironment::new().await;
    let instances = env.start_two_instances().await;
    let token = env.create_buyer_token().await;

    for scenario in ["with Redis", "without Redis"] {
        let (x, y) = (instances[0].create_product(60).await, instances[0].create_product(50).await);
        let carts = [[(x, 1), (y, 1)], [(y, 1), (x, 1)]];
        let targets = instances.iter().zip(&carts).cycle().take(80);
        let checkouts = targets.map(|(instance, cart)| instance.check_out(cart, &token));
        assert_eq!(count_outcomes(checkouts).await, "201: 50, sold_out: 30", "{scenario}");

        let select_stock = format!("SELECT available FROM product_stock WHERE product_id = {x}");
        assert_eq!(env.query_i64(&select_stock).await, 10, "a checkout must be atomic");
        env.redis.process().kill();
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn invalid_quantity_or_overflowing_total_changes_nothing() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    let (cheap_id, expensive_id) = (a.create_product(5).await, a.create_product(5).await);
    let max_cents = Cents::MAX.get();
    a.update_price(expensive_id, max_cents).await.assert_status(200);
    let sale_id = a.create_sale(5, json!({"price_cents": max_cents, "per_user_limit": 5})).await;

    for quantity in [json!(-5), json!(0), json!(1u64 << 63), json!(1.5), json!("1")] {
        let purchase = a.purchase(sale_id, &token).json(json!({"quantity": quantity}));
        assert_eq!(purchase.await.assert_status(422).get_string("field"), "quantity");
        let cart = json!({"items": [{"product_id": cheap_id, "quantity": quantity}]});
        let checkout = a.post("orders").token(&token).json(cart);
        assert_eq!(checkout.await.assert_status(422).get_string("field"), "items[0].quantity");
    }
    for overflowing in [
        a.purchase(sale_id, &token).json(json!({"quantity": 2})),
        a.check_out(&[(expensive_id, 2)], &token),
        a.check_out(&[(cheap_id, 1), (expensive_id, 1)], &token),
    ] {
        assert_eq!(overflowing.await.assert_status(422).get_string("field"), "quantity");
    }
    let unknown_product = a.check_out(&[(cheap_id, 1), (u64::MAX, 1)], &token);
    assert_eq!(unknown_product.await.assert_status(404).get_string("field"), "product_id");
    assert_eq!(env.count_orders().await, 0);

    let order_at_max_total = a.purchase(sale_id, &token).await.assert_status(201);
    let orders = a.get("orders").token(&token).await;
    assert_eq!(orders.body["items"], json!([order_at_max_total.body]));
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn order_is_visible_only_to_its_owner_and_has_one_final_status() {
    let env = TestEnvironment::new().await;
    let [a, b] = env.start_two_instances().await;
    let [owner_token, other_token] = env.create_buyer_tokens(2).await.try_into().unwrap();
    let cart = [(a.create_product(5).await, 2)];

    for (action, final_status, conflicting_action) in
        [("pay", "paid", "cancel"), ("cancel", "cancelled", "pay")]
    {
        let check_out =
            |instance: &Instance| instance.check_out(&cart, &owner_token).idempotency_key(action);
        let created = check_out(&a).await.assert_status(201);
        let order_id = created.get_string("id");
        let get_order = |token| b.get(&format!("orders/{order_id}")).token(token);
        let post_action = |instance: &Instance, action, token| {
            instance.post(&format!("orders/{order_id}/{action}")).token(token)
        };
        assert_eq!(get_order(&owner_token).await.body, created.body);

        for token in [&other_token, &env.admin_token] {
            get_order(token).header("If-None-Match", "*").await.assert_status(404);
            post_action(&b, action, token).await.assert_status(404);
        }
        assert_eq!(env.get_order_statuses().await[&order_id], "pending");

        for _ in 0..2 {
            let response = post_action(&a, action, &owner_token).await.assert_status(200);
            assert_eq!(response.get_string("status"), final_status);
        }
        assert_eq!(
            post_action(&b, conflicting_action, &owner_token).await.outcome(),
            "order_state"
        );
        let replay = check_out(&b).await.assert_status(201);
        assert_eq!(replay.get_string("id"), order_id);
        assert_eq!(replay.get_string("status"), final_status);
    }
    assert_eq!(b.get("orders").token(&other_token).await.body["items"], json!([]));
    let same_key = b.check_out(&cart, &other_token).idempotency_key("pay").await.assert_status(201);
    assert_eq!(same_key.header("Idempotent-Replayed"), "", "keys must be scoped to the user");
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn payment_racing_expiry_is_either_paid_or_restocked() {
    let env = TestEnvironment::new().await;
    let start = || env.build_instance().env("FLASHMART_ORDER_TIMEOUT_SECS", 1).start();
    let (a, b) = tokio::join!(start(), start());
    let (sale_id, tokens) = (a.create_sale(40, json!({})).await, env.create_buyer_tokens(40).await);

    // The payments are spread from 1 s before `expires_at` to 1 s after it.
    let purchase_and_pay = async |(token, index): (&String, u64)| {
        let order = a.purchase(sale_id, token).await.assert_status(201);
        let expires_at: DateTime<Utc> = order.get_string("expires_at").parse().unwrap();
        tokio::time::sleep(Duration::from_millis(50 * index)).await;
        let is_overdue = Utc::now() > expires_at;
        let outcome = b.pay_order(&order.get_string("id"), token).await.outcome();
        assert!(outcome == "order_state" || outcome == "200" && !is_overdue, "{outcome}");
        (order.get_string("id"), if outcome == "200" { "paid" } else { "expired" }.to_owned())
    };
    let results = join_all(tokens.iter().zip(0..).map(purchase_and_pay)).await;
    let expected_statuses = results.into_iter().collect();
    wait_until("the unpaid orders expire", async || {
        env.get_order_statuses().await == expected_statuses
    })
    .await;

    let expired_count = expected_statuses.values().filter(|status| *status == "expired").count();
    assert_eq!(env.query_i64("SELECT remaining FROM sale_stock").await, expired_count as i64);
    wait_until("the buyer of an expired order can buy again", async || {
        a.purchase(sale_id, &tokens[39]).await.status == 201
    })
    .await;
    env.assert_audit_balanced().await;
}
