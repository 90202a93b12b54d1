//! The role that each route requires, and secrets in responses and logs.

use chrono::Utc;
use flashmart_stack::MySql;
use jsonwebtoken::{DecodingKey, EncodingKey, Header, Validation};
use serde_json::{Value, json};

use crate::harness::{TOKEN_SECRET, TestEnvironment};

const PUBLIC_ROUTES: [&str; 13] = [
    "POST /api/v1/users",
    "POST /api/v1/tokens",
    "GET /api/v1/products",
    "GET /api/v1/products/{id}",
    "GET /api/v1/products/{id}/stock",
    "GET /api/v1/best-sellers",
    "GET /api/v1/categories",
    "GET /api/v1/sales",
    "GET /api/v1/sales/{id}",
    "POST /api/v1/webhooks/payments",
    "GET /health/live",
    "GET /health/ready",
    "GET /metrics",
];
/// A route that is in neither list must require the admin role.
const BUYER_ROUTES: [&str; 9] = [
    "GET /api/v1/me",
    "PUT /api/v1/me/password",
    "DELETE /api/v1/tokens",
    "POST /api/v1/orders",
    "GET /api/v1/orders",
    "GET /api/v1/orders/{id}",
    "POST /api/v1/orders/{id}/pay",
    "POST /api/v1/orders/{id}/cancel",
    "POST /api/v1/sales/{id}/purchases",
];
/// `{"alg":"none","typ":"JWT"}` in base64url.
const UNSIGNED_JWT_HEADER: &str = "eyJhbGciOiJub25lIiwidHlwIjoiSldUIn0";

/// Signs the claims of `token` with `secret`, to expire `lifetime_secs` from now.
fn reissue_token(token: &str, secret: &str, lifetime_secs: i64) -> String {
    let decoding_key = DecodingKey::from_secret(TOKEN_SECRET.as_bytes()).unwrap();
    let decoded = jsonwebtoken::decode::<Value>(token, &decoding_key, &Validation::default());
    let mut claims = decoded.unwrap().claims;
    claims["exp"] = json!(Utc::now().timestamp() + lifetime_secs);
    let encoding_key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
    jsonwebtoken::encode(&Header::default(), &claims, &encoding_key).unwrap()
}

/// Returns tokens that are expired, signed with another secret, spliced, unsigned and malformed.
fn build_invalid_tokens(admin_token: &str, buyer_token: &str) -> [String; 5] {
    let [admin, buyer] = [admin_token, buyer_token].map(|jwt| jwt.split('.').collect::<Vec<_>>());
    [
        reissue_token(admin_token, TOKEN_SECRET, -2),
        reissue_token(admin_token, &TOKEN_SECRET.to_uppercase(), 3600),
        [buyer[0], admin[1], buyer[2]].join("."),
        format!("{UNSIGNED_JWT_HEADER}.{}.", admin[1]),
        "malformed".into(),
    ]
}

#[tokio::test]
async fn each_route_requires_its_documented_role() {
    let env = TestEnvironment::new().await;
    let (a, buyer_token) = (env.start_instance().await, env.create_buyer_token().await);
    a.create_product(1).await;
    let valid_token = reissue_token(&env.admin_token, TOKEN_SECRET, 3600);
    a.get("me").token(&valid_token).await.assert_status(200);
    let invalid_tokens = build_invalid_tokens(&env.admin_token, &buyer_token);
    let mut routes = a.list_routes().await;
    // Log-out revokes the buyer's token, so it is the last route.
    routes.sort_by_key(|route| route.method == "DELETE" && route.path == "/api/v1/tokens");
    let initial_checksums = env.get_table_checksums().await;

    for route in routes {
        let build_request = || a.request(route.method.clone(), &route.path.replace("{id}", "1"));
        let name = format!("{} {}", route.method, route.path);
        let is_public = PUBLIC_ROUTES.contains(&&*name);
        let allows_buyers = is_public || BUYER_ROUTES.contains(&&*name);

        let anonymous = build_request().await;
        assert_eq!(anonymous.status != 401, is_public, "{name}");
        assert_eq!(route.operation["security"].is_null(), is_public, "{name}");
        for token in &invalid_tokens {
            let response = build_request().token(token).await;
            assert_eq!(response.status, anonymous.status, "{name}: {token}");
        }
        assert_eq!(env.get_table_checksums().await, initial_checksums, "up to {name}");

        let authorization = format!("bearer  {buyer_token}");
        let as_buyer = build_request().header("Authorization", &authorization).await;
        assert_eq!(as_buyer.status != 403, allows_buyers, "{name}");
        assert_ne!(as_buyer.status, 401, "{name}");
        for status in [anonymous.status, as_buyer.status] {
            let is_documented = route.operation["responses"][status.to_string()].is_object();
            assert!(is_documented, "{name}: status {status} is not documented");
        }
    }
}

#[tokio::test]
async fn sign_up_and_login_leak_no_secret_to_logs_or_errors() {
    let env = TestEnvironment::new().await;
    let a = env.build_instance().env("RUST_LOG", "debug").start().await;
    let password = "hunter2 密码 hunter2";
    let user_id = a.sign_up(" 张伟Li ", password).await.assert_status(201).get_u64("id");
    let token = a.log_in("张伟ｌｉ", password).await.assert_status(201).get_string("token");
    let profile = a.get("me").token(&token).await;
    assert_eq!(
        profile.body,
        json!({"id": user_id, "username": "张伟Li", "role": "buyer", "disabled": false})
    );
    a.get("admin/audit").token(&token).await.assert_status(403);

    let mut observable_output = String::new();
    let post_user = |body| a.post("users").json(body);
    for (request, expected_outcome) in [
        (a.sign_up("张伟LI", password), "username_taken"),
        (a.sign_up("bob", "hunter2"), "invalid"),
        (a.sign_up("bob", &"hunter2".repeat(40)), "invalid"),
        (post_user(json!({"username": "bob", "password": ["hunter2"]})), "invalid"),
        (post_user(json!({"username": "bob", "password": password, "is_admin": true})), "invalid"),
        (a.log_in("张伟Li", "hunter2 hunter2"), "wrong_credentials"),
        (a.log_in("nobody", password), "wrong_credentials"),
    ] {
        let response = request.await;
        assert_eq!(response.outcome(), expected_outcome);
        observable_output += &response.body.to_string();
    }

    env.fail_order_inserts("internal detail").await;
    let server_error =
        a.check_out(&[(a.create_product(1).await, 1)], &token).await.assert_status(500);
    assert!(!server_error.get_string("detail").contains("internal detail"));
    let request_id = server_error.header("X-Request-Id");
    assert_ne!(request_id, profile.header("X-Request-Id"));
    let record = a.wait_for_request_log(request_id).await;
    assert!(record["cause"].as_str().unwrap().contains("internal detail"), "{record}");

    observable_output += &a.process.log();
    observable_output += &a.get("/metrics").await.body.to_string();
    for secret in ["hunter2", "$argon2", &token, TOKEN_SECRET, MySql::shared().await.password()] {
        assert!(!observable_output.contains(secret), "{secret} was leaked");
    }
}

#[tokio::test]
async fn metrics_are_not_served_to_a_forwarded_request() {
    let env = TestEnvironment::new().await;
    let a = env.build_instance().env("FLASHMART_TRUSTED_PROXIES", "127.0.0.1").start().await;
    a.get("/metrics").await.assert_status(200);

    for (name, value) in [
        ("X-Forwarded-For", "203.0.113.9"),
        ("X-Forwarded-For", "127.0.0.1"),
        ("X-Forwarded-For", ""),
        ("X-Forwarded-Host", "shop.example"),
        ("X-Forwarded-Proto", "https"),
        ("X-Real-IP", "203.0.113.9"),
        ("Forwarded", "for=203.0.113.9"),
        ("Via", "1.1 proxy.example"),
    ] {
        let response = a.get("/metrics").header(name, value).await;
        assert_eq!(response.status, 403, "{name}: {value}");
        a.get("/health/ready").header(name, value).await.assert_status(200);
    }
}
