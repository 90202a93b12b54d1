//! `FLASHMART_MAX_UNPAID_UNITS`: the units that one buyer may hold in unpaid checkouts.

use serde_json::json;

use crate::harness::{
    AssertProblem, Instance, TestEnvironment, count_outcomes, database_faults::expire_orders,
};

async fn start_with_limit(env: &TestEnvironment, max_unpaid_units: u64) -> Instance {
    env.build_instance().env("FLASHMART_MAX_UNPAID_UNITS", max_unpaid_units).start().await
}

#[tokio::test]
async fn default_limit_is_1000_units_and_0_disables_it() {
    let env = TestEnvironment::new().await;
    let (default, unlimited) = tokio::join!(env.start_instance(), start_with_limit(&env, 0));
    let (product_id, token) = (default.create_product(5000).await, env.create_buyer_token().await);

    default.check_out(&[(product_id, 1001)], &token).await.assert_problem(409, "unpaid_limit");
    default.check_out(&[(product_id, 1000)], &token).await.assert_status(201);
    unlimited.check_out(&[(product_id, 4000)], &token).await.assert_status(201);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn limit_sums_the_checkouts_of_one_buyer_and_excludes_sales_and_replays() {
    let env = TestEnvironment::new().await;
    let a = start_with_limit(&env, 5).await;
    let [token, other_token] = env.create_buyer_tokens(2).await.try_into().unwrap();
    let (x, y) = (a.create_product(100).await, a.create_product(100).await);
    let sale_id = a.create_sale(20, json!({"per_user_limit": 20})).await;
    let purchase_ten = || a.purchase(sale_id, &token).json(json!({"quantity": 10}));
    let keyed_checkout = || a.check_out(&[(x, 2), (y, 2)], &token).idempotency_key("k");

    purchase_ten().await.assert_status(201);
    a.check_out(&[(x, 3), (y, 3)], &token).await.assert_problem(409, "unpaid_limit");
    keyed_checkout().await.assert_status(201);
    a.check_out(&[(y, 2)], &token).await.assert_problem(409, "unpaid_limit");
    a.check_out(&[(y, 1)], &token).await.assert_status(201);

    assert_eq!(keyed_checkout().await.assert_status(201).header("Idempotent-Replayed"), "true");
    purchase_ten().await.assert_status(201);
    a.check_out(&[(x, 5)], &other_token).await.assert_status(201);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn limit_holds_for_concurrent_checkouts_of_different_products_on_two_instances() {
    let env = TestEnvironment::new().await;
    let (a, b) = tokio::join!(start_with_limit(&env, 10), start_with_limit(&env, 10));
    let mut product_ids = Vec::new();
    for _ in 0..20 {
        product_ids.push(a.create_product(100).await);
    }

    for token in env.create_buyer_tokens(5).await {
        let targets = [&a, &b].into_iter().cycle().zip(&product_ids);
        let checkouts = targets.map(|(instance, &id)| instance.check_out(&[(id, 3)], &token));
        assert_eq!(count_outcomes(checkouts).await, "201: 3, unpaid_limit: 17");
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn payment_cancellation_and_expiry_each_release_the_units_once() {
    let env = TestEnvironment::new().await;
    let (a, b) = tokio::join!(start_with_limit(&env, 5), start_with_limit(&env, 5));
    let (product_id, token) = (a.create_product(100).await, env.create_buyer_token().await);
    let reach_limit = async || {
        let order = a.check_out(&[(product_id, 5)], &token).await.assert_status(201);
        b.check_out(&[(product_id, 1)], &token).await.assert_problem(409, "unpaid_limit");
        order.get_string("id")
    };

    let order_id = reach_limit().await;
    let payments = [b.pay_order(&order_id, &token), a.pay_order(&order_id, &token)];
    assert_eq!(count_outcomes(payments).await, "200: 2");

    let order_id = reach_limit().await;
    let cancels = [b.cancel_order(&order_id, &token), a.cancel_order(&order_id, &token)];
    assert_eq!(count_outcomes(cancels).await, "200: 2");

    expire_orders(&env, &[&reach_limit().await]).await;

    reach_limit().await;
    env.assert_audit_balanced().await;
}
