//! Invalid input gets a 4xx that names the field, and changes nothing. Request sizes and read
//! times are limited.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::harness::{AssertProblem, Instance, Method, TestEnvironment, build_sale_body};

const MAX_BODY_BYTES: usize = 128 * 1024;
/// Longer than the server's header and body timeouts.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(60);

#[tokio::test]
async fn invalid_request_names_its_field_and_changes_nothing() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    a.create_product(5).await;
    let token = &env.admin_token;
    let post_json = |path, body: Value| a.request_as_admin(Method::POST, path).json(body);
    let post_bytes = |body: &[u8]| a.request_as_admin(Method::POST, "products").bytes(body);
    let post_product = |field: &str, value| {
        let mut body = json!({"name": "Wok", "price_cents": 1, "stock": 1});
        body[field] = value;
        post_json("products", body)
    };
    let post_sale = |overrides| post_json("sales", build_sale_body(1, 1, overrides));
    let deeply_nested = format!(r#"{{"username":"a","password":{}"#, "[".repeat(50_000));
    let initial_checksums = env.get_table_checksums().await;

    for (request, expected_status, expected_field) in [
        (a.get("products/abc"), 400, "id"),
        (a.get("products/-1"), 400, "id"),
        (a.get("sales/18446744073709551616"), 400, "id"),
        (a.get("orders/1").token(token), 400, "id"),
        (a.get("products?limit=0"), 400, "limit"),
        (a.get("sales?limit=101"), 400, "limit"),
        (a.get("products?after=x"), 400, "after"),
        (a.purchase(1, token).idempotency_key(&"k".repeat(129)), 400, "Idempotency-Key"),
        (post_bytes(b"name=Wok"), 400, "body"),
        (post_bytes(b"[]"), 400, "body"),
        (post_bytes(b"{\"name\": \"\xb2\xe8\"}"), 400, "name"),
        (post_bytes(br#"{"name": "Wok", "price_cents": 1, "stock": 1} {}"#), 400, "body"),
        (post_bytes(br#"{"name": "Wok", "price_cents": 1,}"#), 400, "body"),
        (a.post("users").bytes(deeply_nested), 422, "password"),
        (post_bytes(b""), 422, "name"),
        (post_bytes(br#"{"stock": 1, "stock": 2}"#), 422, "stock"),
        (post_product("name", json!(" \t")), 422, "name"),
        (post_product("name", json!("茶".repeat(201))), 422, "name"),
        (post_product("description", json!("茶".repeat(10_001))), 422, "description"),
        (post_product("price_cents", json!(19.99)), 422, "price_cents"),
        (post_product("stock", json!(1_000_000_001)), 422, "stock"),
        (post_product("colour", json!("red")), 422, "colour"),
        (a.request_as_admin(Method::PATCH, "products/1").json(json!({"name": ""})), 422, "name"),
        (a.restock_product(1, 0), 422, "quantity"),
        (a.check_out(&[], token), 422, "items"),
        (a.check_out(&[(1, 1); 101], token), 422, "items"),
        (post_json("orders", json!({"items": [{"product_id": 1}]})), 422, "items[0].quantity"),
        (post_sale(json!({"product_id": 99})), 422, "product_id"),
        (post_sale(json!({"strategy": "fast"})), 422, "strategy"),
        (post_sale(json!({"per_user_limit": 0})), 422, "per_user_limit"),
        (post_sale(json!({"starts_at": "2027-01-01T00:00:00"})), 422, "starts_at"),
        (post_sale(json!({"starts_at": "1969-12-31T00:00:00Z"})), 422, "starts_at"),
        (post_sale(json!({"ends_at": "9999-12-31T23:00:00-08:00"})), 422, "ends_at"),
        (post_sale(json!({"ends_at": "2000-01-01T00:00:00Z"})), 422, "ends_at"),
        (a.sign_up("#buyer-1", "long enough"), 422, "username"),
        (post_json("admin/load-test-tokens", json!({"count": 100_001})), 422, "count"),
    ] {
        let response = request.await.assert_status(expected_status);
        assert_eq!(response.get_string("field"), expected_field, "{}", response.body);
        assert_eq!(response.header("Content-Type"), "application/problem+json");
    }
    post_bytes(&[b' '; MAX_BODY_BYTES + 1]).await.assert_problem(413, "too_large");
    a.get("unknown").await.assert_problem(404, "not_found");
    let wrong_method = a.request(Method::PUT, "products/1").await.assert_status(405);
    assert_eq!(wrong_method.header("Allow"), "GET, PATCH, DELETE");
    assert_eq!(env.get_table_checksums().await, initial_checksums);

    let (name, description) = ("🫖".repeat(200), r"\ud83e\uded6".repeat(10_000));
    let largest_body = format!(
        "\u{feff}{{\"name\": \"{name}\", \"description\": \"{description}\",\r\n\
         \"price_cents\": 0, \"stock\": 0}}\r\n"
    );
    let product_id = post_bytes(largest_body.as_bytes()).await.assert_status(201).get_u64("id");
    let product = a.get(&format!("products/{product_id}")).await;
    assert_eq!(product.get_string("description"), "🫖".repeat(10_000));
    let with_offset = json!({"starts_at": "2020-01-01 08:00:00.1239+08:00", "strategy": "LUA"});
    let sale = post_sale(with_offset).await.assert_status(201);
    assert_eq!(sale.get_string("starts_at"), "2020-01-01T00:00:00.123Z");
}

#[tokio::test]
async fn unknown_query_parameter_is_rejected_on_lists_and_writes() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let sale_id = a.create_sale(5, json!({"per_user_limit": 5})).await;
    let order = a.purchase(sale_id, &env.admin_token).await.assert_status(201);
    let pay_path = format!("orders/{}/pay?amount=1", order.get_string("id"));
    let (get, post) = (Method::GET, Method::POST);
    let initial_checksums = env.get_table_checksums().await;

    for (method, path, body, parameter) in [
        (&get, "products?page=2", None, "page"),
        (&get, "products?limit=5&sort=price", None, "sort"),
        (&get, "sales?Limit=5", None, "Limit"),
        (&get, "orders?status=paid", None, "status"),
        (&get, "admin/users?name=alice", None, "name"),
        (&post, "sales/1/purchases?quantity=3", None, "quantity"),
        (&post, &pay_path, None, "amount"),
        (&post, "products/1/restock?dry_run=true", Some(json!({"quantity": 1})), "dry_run"),
        (&post, "admin/cache/warm?count=1", None, "count"),
        (&Method::PATCH, "products/1?price_cents=1", Some(json!({"name": "Wok"})), "price_cents"),
        (&Method::DELETE, "products/1?force=false", None, "force"),
        (&Method::DELETE, "admin/cache?entity=sale", None, "entity"),
    ] {
        let request = a.request_as_admin(method.clone(), path);
        let response = match body {
            Some(body) => request.json(body).await,
            None => request.await,
        };
        assert_eq!(response.status, 400, "{method} {path}: {}", response.body);
        assert!(response.get_string("detail").contains(parameter), "{}", response.body);
    }
    a.get("products?limit=1&limit=2").await.assert_status(400);
    assert_eq!(env.get_table_checksums().await, initial_checksums);
}

/// Sends `raw_request` and nothing else. Returns the status of each response received before the
/// server closes the connection.
async fn read_statuses_until_close(instance: &Instance, raw_request: &str) -> Vec<String> {
    let mut stream = TcpStream::connect(&instance.address).await.unwrap();
    let mut received = Vec::new();
    // I/O errors are expected: closing a socket with unread bytes resets the connection.
    stream.write_all(raw_request.as_bytes()).await.ok();
    let read_result = timeout(CLOSE_TIMEOUT, stream.read_to_end(&mut received)).await;
    read_result.expect("the connection is still open after CLOSE_TIMEOUT").ok();
    let received = String::from_utf8_lossy(&received);
    received.split("HTTP/1.1 ").skip(1).map(|response| response[..3].to_owned()).collect()
}

#[tokio::test]
async fn connection_is_closed_after_a_read_timeout_or_oversized_headers() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let partial_head = "GET /health/live HTTP/1.1\r\nHost: shop\r\n";
    let build_partial_body =
        |path| format!("POST /api/v1/{path} HTTP/1.1\r\nHost: shop\r\nContent-Length: 9\r\n\r\n{{");
    let cases = [
        (String::new(), &["408"][..]),
        (partial_head.into(), &["408"]),
        (format!("{partial_head}\r\n{partial_head}"), &["200", "408"]),
        (build_partial_body("users"), &["408"]),
        (build_partial_body("orders"), &["401"]),
        (format!("{partial_head}Cookie: {}", "x".repeat(MAX_BODY_BYTES)), &["431"]),
        (format!("{partial_head}{}\r\n", "X: y\r\n".repeat(100)), &["431"]),
    ];

    let clients = cases.iter().map(|(raw_request, _)| read_statuses_until_close(&a, raw_request));
    let statuses = join_all(clients).await;
    assert_eq!(statuses, cases.map(|(_, expected_statuses)| expected_statuses));
}
