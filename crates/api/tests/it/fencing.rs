//! Checkout's Redis lock, and the fencing token that MySQL checks.

use std::time::Duration;

use flashmart_stack::{MySql, Proxy};

use crate::harness::{Instance, TestEnvironment};

const FENCED_METRIC: &str = "flashmart_selling_fenced_total";
const LONGER_THAN_LOCK_LEASE: Duration = Duration::from_millis(2500);

/// Returns the owner of the lock on the product's stock.
async fn get_lock_owner(env: &TestEnvironment, product_id: u64) -> Option<String> {
    let pattern = format!("*:lock:{{product:{product_id}}}");
    let keys: Vec<String> = env.redis.command(&["KEYS", &pattern]).await.unwrap();
    env.redis.command(&["GET", keys.first()?]).await.unwrap()
}

async fn start_proxied_instance(env: &TestEnvironment) -> (Instance, Proxy) {
    let proxy = Proxy::start(MySql::shared().await.port()).await;
    (env.build_proxied_instance(&proxy).with_long_redis_timeout().start().await, proxy)
}

#[tokio::test]
async fn mysql_rejects_the_token_of_a_holder_paused_past_its_lease() {
    let env = TestEnvironment::new().await;
    let start_b = env.build_instance().with_long_redis_timeout().start();
    let ((a, proxy), b) = tokio::join!(start_proxied_instance(&env), start_b);
    let token = env.create_buyer_token().await;
    let last_unit = [(b.create_product(1).await, 1)];

    let locking_read = proxy.hold("FOR UPDATE");
    let paused_checkout = a.check_out(&last_unit, &token).spawn();
    locking_read.wait_until_reached().await;
    a.process.pause();
    b.check_out(&last_unit, &token).await.assert_status(201);
    locking_read.release();
    a.process.resume();

    assert_ne!(paused_checkout.await.unwrap().unwrap().status, 201);
    assert!(a.get_metric(FENCED_METRIC).await > 0.0);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn checkout_advances_a_token_counter_that_redis_lost() {
    let env = TestEnvironment::new().await;
    let a = env.build_instance().with_long_redis_timeout().start().await;
    let (product_id, token) = (a.create_product(1).await, env.create_buyer_token().await);
    // A token issued by a Redis server whose clock was years ahead.
    let stored_fence = 8_000_000_000_000_000;
    env.execute_sql(&format!("UPDATE product_stock SET fence = {stored_fence}")).await;
    env.redis.command::<()>(&["FLUSHALL"]).await.unwrap();

    a.check_out(&[(product_id, 1)], &token).await.assert_status(201);

    assert!(env.query_i64("SELECT fence FROM product_stock").await > stored_fence);
    assert!(a.get_metric(FENCED_METRIC).await > 0.0);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn lock_is_held_during_a_slow_commit_and_released_after_it() {
    let env = TestEnvironment::new().await;
    let (a, proxy) = start_proxied_instance(&env).await;
    let (product_id, token) = (a.create_product(1).await, env.create_buyer_token().await);

    let commit = proxy.hold(";COMMIT");
    let checkout = a.check_out(&[(product_id, 1)], &token).spawn();
    commit.wait_until_reached().await;
    let initial_owner = get_lock_owner(&env, product_id).await;
    tokio::time::sleep(LONGER_THAN_LOCK_LEASE).await;
    let final_owner = get_lock_owner(&env, product_id).await;
    commit.release();

    checkout.await.unwrap().unwrap().assert_status(201);
    assert!(initial_owner.is_some());
    assert_eq!(final_owner, initial_owner);
    assert_eq!(get_lock_owner(&env, product_id).await, None);
    env.assert_audit_balanced().await;
}
