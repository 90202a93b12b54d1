//! Request ids, and the requests that are logged even while the access log is sampled.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::harness::{Instance, Method, Response, TestEnvironment, count_outcomes};

/// Above the 500 ms threshold of a slow request.
const SLOW_REQUEST_DURATION: Duration = Duration::from_millis(700);

/// Runs `scenario` while 8 clients read continuously, which exhausts the access log's rate limit.
async fn run_under_read_load<T>(instance: &Instance, scenario: impl Future<Output = T>) -> T {
    assert_eq!(count_outcomes((0..200).map(|_| instance.get("products/1"))).await, "200: 200");
    let readers = join_all((0..8).map(async |_| {
        loop {
            instance.get("products/1").await;
            sleep(Duration::from_millis(5)).await;
        }
    }));
    tokio::select! {
        _ = readers => unreachable!("the readers never finish"),
        result = scenario => result,
    }
}

/// Returns the access log record of `response`, after asserting its status and `user_id`.
async fn get_log_record(instance: &Instance, response: &Response, expected_user_id: u64) -> Value {
    let record = instance.wait_for_request_log(response.header("X-Request-Id")).await;
    assert_eq!(record["status"], response.status, "{record}");
    assert_eq!(record["user_id"], expected_user_id, "{record}");
    record
}

#[tokio::test]
async fn valid_request_id_is_kept_and_an_invalid_one_is_replaced() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let send_with_id = |request_id: &str| a.get("products/1").header("X-Request-Id", request_id);

    for valid_id in ["42", "trace-7_a.b", "0192f4e6-6148-7785-8e01-eff7bc5adcd5"] {
        assert_eq!(send_with_id(valid_id).await.header("X-Request-Id"), valid_id);
        assert_eq!(a.wait_for_request_log(valid_id).await["path"], "/api/v1/products/1");
    }
    for invalid_id in ["", "two words", "\",\"level\":\"ERROR", &"x".repeat(1000)] {
        let response = send_with_id(invalid_id).await;
        let generated_id = response.header("X-Request-Id");
        assert!(!generated_id.is_empty() && generated_id != invalid_id, "{invalid_id}");
    }
}

#[tokio::test]
async fn slow_request_is_always_logged_with_its_user() {
    let env = TestEnvironment::new().await;
    let (a, proxy) = env.start_proxied_instance().await;
    let (user_id, token) = a.create_user("alice", "correct horse").await;
    let sale_id = a.create_sale(5, json!({"per_user_limit": 5})).await;

    run_under_read_load(&a, async {
        for _ in 0..4 {
            let commit = proxy.hold(";COMMIT");
            let purchase = a.purchase(sale_id, &token).spawn();
            commit.wait_until_reached().await;
            sleep(SLOW_REQUEST_DURATION).await;
            commit.release();
            let response = purchase.await.unwrap().unwrap().assert_status(201);
            get_log_record(&a, &response, user_id).await;
        }
    })
    .await;
}

#[tokio::test]
async fn server_error_is_always_logged_with_its_user_and_cause() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let (user_id, token) = a.create_user("alice", "correct horse").await;
    let product_id = a.create_product(5).await;
    env.fail_order_inserts("injected failure").await;

    run_under_read_load(&a, async {
        let failed = a.check_out(&[(product_id, 1)], &token).await.assert_status(500);
        let record = get_log_record(&a, &failed, user_id).await;
        assert!(record["cause"].as_str().unwrap().contains("injected failure"), "{record}");

        let enable_read_only = a.request_as_admin(Method::PUT, "admin/read-only");
        enable_read_only.json(json!({"enabled": true})).await.assert_status(200);
        for _ in 0..10 {
            let rejected = a.check_out(&[(product_id, 1)], &token).await.assert_status(503);
            let record = get_log_record(&a, &rejected, user_id).await;
            assert!(record["cause"].as_str().unwrap().contains("read-only"), "{record}");
        }
    })
    .await;
}

#[tokio::test]
async fn admin_write_is_always_logged_with_its_user() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let (product_id, _) = (a.create_product(5).await, a.create_product(5).await);

    run_under_read_load(&a, async {
        let restocks = (0..60).map(|_| a.restock_product(product_id, 1));
        let other_writes = [
            a.update_price(product_id, 1),
            a.request_as_admin(Method::DELETE, "products/2"),
            a.request_as_admin(Method::POST, "admin/load-test-tokens").json(json!({"count": 1})),
        ];
        for write in restocks.chain(other_writes) {
            let response = write.await;
            assert!(response.is_success(), "{response:?}");
            get_log_record(&a, &response, 1).await;
        }
    })
    .await;
}
