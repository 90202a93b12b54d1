//! The console's authentication, CSRF protection and input limits. `web/tests` tests its page.

use flashmart_stack::http::Method;
use serde_json::json;

use crate::demo_fixture::DemoFixture;

#[tokio::test]
async fn console_rejects_every_route_without_the_access_token() {
    let demo = DemoFixture::start(&[]).await;
    assert!(demo.process.log().contains(&demo.settings["CONSOLE_URL"]));
    let routes = [
        (Method::GET, "/"),
        (Method::GET, "/index.html"),
        (Method::GET, "/?token="),
        (Method::GET, "/?token=wrong"),
        (Method::GET, "/api/setup"),
        (Method::GET, "/%61pi/setup"),
        (Method::GET, "/api/state"),
        (Method::POST, "/api/faults"),
        (Method::POST, "/api/price"),
        (Method::POST, "/api/load-test"),
        (Method::DELETE, "/api/load-test"),
        (Method::POST, "/api/experiments/oversell"),
        (Method::DELETE, "/api/experiments"),
        (Method::GET, "/api/experiments/oversell/chart"),
        (Method::GET, "/api/shop/products/1"),
    ];
    let cookie_name = format!("flashmart_console_{}", demo.console.address().port());
    for cookie in ["other=1".into(), format!("{cookie_name}="), format!("{}x", demo.cookie)] {
        for (method, path) in routes.clone() {
            let request = demo.console.request(method, path).header("x-flashmart-console", "1");
            let kill = json!({"target": "b", "action": "kill"});
            let response = request.header("cookie", &cookie).json(kill).await;
            assert_eq!((response.status, &*response.outcome()), (403, "token_required"), "{path}");
            assert_eq!(response.header("set-cookie"), "");
        }
    }
    assert_eq!(demo.get_state().await["conditions"]["b"], "running");
    demo.console.get("/js/main.js").await.assert_status(200);

    let token = demo.login_path.strip_prefix("/?token=").unwrap();
    assert_eq!(token.len(), 32);
    assert_eq!(
        demo.console.get(&demo.login_path).await.header("set-cookie"),
        format!("{cookie_name}={token}; Path=/; HttpOnly; SameSite=Strict")
    );
    let cookies = format!("other=1; {}", demo.cookie);
    demo.console.get("/").header("cookie", &cookies).await.assert_status(200);
}

#[tokio::test]
async fn console_rejects_cross_site_requests_and_invalid_input() {
    let demo = DemoFixture::start(&[]).await;
    let body = json!({"target": "b", "action": "kill"});
    let kill = || demo.post("/api/faults", body.clone());
    let without_csrf_header = demo.console.post("/api/faults").header("cookie", &demo.cookie);
    without_csrf_header.json(body.clone()).await.assert_status(404);
    kill().header("origin", "http://127.0.0.1:1").await.assert_status(403);
    kill().header("origin", "null").await.assert_status(403);
    kill().header("host", "localhost.other-site.test").await.assert_status(403);
    assert_eq!(demo.get_state().await["conditions"]["b"], "running");
    kill().header("origin", &format!("http://{}", demo.console.address())).await.assert_status(204);
    assert_eq!(demo.get_state().await["conditions"]["b"], "killed");

    // The API proxy adds no credentials, and forwards nothing to the killed instance.
    for _ in 0..20 {
        demo.request(Method::GET, "/api/shop/admin/audit").await.assert_status(401);
    }
    let price = json!({"product_id": 1, "price_cents": "1; DROP TABLE products"});
    demo.post("/api/price", price).await.assert_status(422);
    demo.post("/api/experiments/--help", json!({"language": "en"})).await.assert_status(404);
    demo.start_load_test(50_001).await.assert_status(422);
    demo.start_load_test(10).await.assert_status(204);
    demo.start_load_test(10).await.assert_status(409);
}
