//! HTTP caching: preconditions (RFC 9110, section 13) and `Cache-Control`.

use serde_json::json;

use crate::harness::{Method, TestEnvironment};

#[tokio::test]
async fn reads_evaluate_if_match_and_if_none_match() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let sale_id = a.create_sale(5, json!({})).await;
    let order_id = a.purchase(sale_id, &env.admin_token).await.assert_status(201).get_string("id");

    for path in ["products/1", "me", &format!("orders/{order_id}")] {
        let build_read = || a.request_as_admin(Method::GET, path);
        let etag = build_read().await.assert_status(200).header("ETag").to_owned();
        let (weak_etag, etag_list) = (format!("W/{etag}"), format!("\"other\", {etag}"));
        for (header, value, expected_status) in [
            ("If-Match", &*etag, 200),
            ("If-Match", &etag_list, 200),
            ("If-Match", "*", 200),
            ("If-Match", "\"other\"", 412),
            ("If-Match", &weak_etag, 412),
            ("If-None-Match", &etag, 304),
            ("If-None-Match", &weak_etag, 304),
            ("If-None-Match", &etag_list, 304),
            ("If-None-Match", "*", 304),
            ("If-None-Match", "\"other\"", 200),
        ] {
            let status = build_read().header(header, value).await.status;
            assert_eq!(status, expected_status, "{path}, {header}: {value}");
        }
        let both_headers =
            build_read().header("If-Match", "\"other\"").header("If-None-Match", &etag);
        both_headers.await.assert_status(412);
    }
    a.get("products/99").header("If-Match", "\"other\"").await.assert_status(404);
}

#[tokio::test]
async fn write_with_a_failed_precondition_changes_nothing() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    a.create_product(5).await;
    let etag = a.get("products/1").await.header("ETag").to_owned();
    let weak_etag = format!("W/{etag}");
    let initial_checksums = env.get_table_checksums().await;

    for (header, value) in [
        ("If-None-Match", "*"),
        ("If-None-Match", &etag),
        ("If-None-Match", &weak_etag),
        ("If-Match", "\"other\""),
        ("If-Match", &weak_etag),
        ("If-Match", "unquoted"),
    ] {
        for write in [a.update_price(1, 1), a.request_as_admin(Method::DELETE, "products/1")] {
            assert_eq!(write.header(header, value).await.status, 412, "{header}: {value}");
        }
    }
    assert_eq!(env.get_table_checksums().await, initial_checksums);

    a.update_price(1, 1).header("If-None-Match", "\"other\"").await.assert_status(200);
    a.update_price(1, 2).header("If-Match", "*").await.assert_status(200);
}

#[tokio::test]
async fn cache_control_forces_revalidation_and_keeps_private_data_out_of_shared_caches() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let (_, token) = a.create_user("alice", "correct horse").await;
    let sale_id = a.create_sale(5, json!({})).await;
    let order_id = a.purchase(sale_id, &token).await.assert_status(201).get_string("id");
    let order_path = format!("orders/{order_id}");

    let public_reads = [
        a.get("products"),
        a.get("products/1"),
        a.get("products/1").header("If-None-Match", "*"),
        a.request(Method::HEAD, "products/1"),
        a.get("products/1/stock"),
        a.get("sales"),
        a.get("sales/1"),
        a.get("best-sellers"),
        a.get("products/99"),
    ];
    let private_reads = [
        a.get("me").token(&token),
        a.get("me").token(&token).header("If-None-Match", "*"),
        a.get("orders").token(&token),
        a.get(&order_path).token(&token),
        a.get("admin/users").token(&token),
        a.request_as_admin(Method::GET, "admin/users"),
        a.request_as_admin(Method::GET, "admin/audit"),
    ];
    let writes = [
        a.log_in("alice", "correct horse"),
        a.pay_order(&order_id, &token),
        a.purchase(sale_id, &token),
        a.update_price(1, 1),
    ];

    for (requests, expected) in [
        (Vec::from(public_reads), "no-cache"),
        (Vec::from(private_reads), "private, no-cache"),
        (Vec::from(writes), "no-store"),
    ] {
        for request in requests {
            let description = format!("{request:?}");
            assert_eq!(request.await.header("Cache-Control"), expected, "{description}");
        }
    }
}
