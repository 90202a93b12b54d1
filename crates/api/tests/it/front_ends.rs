//! What other people's front ends and load tests rely on: CORS, and `FLASHMART_CACHE=off`.

use serde_json::json;

use crate::harness::{Method, TestEnvironment};

const ORIGIN: &str = "http://localhost:5173";

#[tokio::test]
async fn cors_is_off_by_default_and_allows_only_the_configured_origins() {
    let env = TestEnvironment::new().await;
    let with_cors =
        env.build_instance().env("FLASHMART_CORS_ORIGINS", "https://a.test, http://localhost:*");
    let (a, default) = tokio::join!(with_cors.start(), env.start_instance());
    let path = format!("products/{}", a.create_product(1).await);

    let preflight = a
        .request(Method::OPTIONS, &path)
        .header("Origin", ORIGIN)
        .header("Access-Control-Request-Method", "PATCH")
        .header("Access-Control-Request-Headers", "authorization,idempotency-key,if-match")
        .await
        .assert_status(200);
    assert_eq!(preflight.header("access-control-allow-origin"), ORIGIN);
    assert!(preflight.header("access-control-allow-headers").contains("idempotency-key"));

    for (path, status) in [(path.as_str(), 200), ("me", 401), ("no-such-route", 404)] {
        let response = a.get(path).header("Origin", ORIGIN).await.assert_status(status);
        assert_eq!(response.header("access-control-allow-origin"), ORIGIN);
        assert!(response.header("vary").contains("Origin"));
        for header in ["etag", "x-cache", "x-request-id", "retry-after", "idempotent-replayed"] {
            assert!(response.header("access-control-expose-headers").contains(header), "{header}");
        }
    }
    for (instance, origin) in [(&a, "https://b.test"), (&default, ORIGIN)] {
        let response = instance.get(&path).header("Origin", origin).await;
        assert_eq!(response.header("access-control-allow-origin"), "");
    }
}

#[tokio::test]
async fn with_caching_off_every_read_is_a_query_and_selling_is_exact() {
    let env = TestEnvironment::new().await;
    let a = env.build_instance().env("FLASHMART_CACHE", "off").start().await;
    let sale_id = a.create_sale(1, json!({})).await;
    let (sale, token) = (format!("sales/{sale_id}"), env.create_buyer_token().await);
    for path in
        ["products/1", "products/999", "products", "products/1/stock", "best-sellers", &sale, "me"]
    {
        for _ in 0..2 {
            assert_eq!(a.get(path).token(&token).await.header("x-cache"), "mysql", "{path}");
        }
    }
    a.purchase(sale_id, &token).await.assert_status(201);
    for _ in 0..2 {
        assert_eq!(a.purchase(sale_id, &env.admin_token).await.outcome(), "sold_out");
    }
    assert_eq!(a.get_metric("flashmart_selling_transactions_total").await, 3.0);
}
