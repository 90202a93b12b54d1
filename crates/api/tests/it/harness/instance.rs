//! One `flashmart serve` process, and the requests that tests send to it.
//!
//! A path without a leading slash is relative to `/api/v1/`.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use flashmart_stack::{
    Port, Process,
    http::{Client, Method, Request},
    wait_until,
};
use serde_json::{Value, json};

use super::command::PROGRAM_PATH;

/// The values of a sale's `strategy`.
pub const STRATEGIES: [&str; 4] = ["batch", "lock", "lua", "sql"];

pub struct InstanceBuilder {
    admin_token: String,
    variables: BTreeMap<String, String>,
}

pub struct Instance {
    pub process: Process,
    /// For example `127.0.0.1:8080`.
    pub address: String,
    pub client: Client,
    admin_token: String,
    _port: Port,
}

/// One operation of the OpenAPI document.
pub struct Route {
    pub method: Method,
    pub path: String,
    pub operation: Value,
}

impl InstanceBuilder {
    pub(super) fn new(admin_token: &str) -> Self {
        Self { admin_token: admin_token.into(), variables: BTreeMap::new() }
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.insert(name.into(), value.to_string());
        self
    }

    /// For tests that assert that Redis was used. With the default timeout of 100 ms, an instance
    /// that is descheduled on a loaded machine falls back to MySQL.
    pub fn with_long_redis_timeout(self) -> Self {
        self.env("FLASHMART_REDIS_TIMEOUT_MS", 5000)
    }

    /// Disables the warm-up at startup, which would load the products that a test observes.
    pub fn without_warm_up(self) -> Self {
        self.env("FLASHMART_WARM_UP_PRODUCTS", 0)
    }

    /// Starts the process and waits until it is listening.
    pub async fn start(self) -> Instance {
        let port = Port::reserve().unwrap();
        let address = format!("127.0.0.1:{}", port.number());
        let mut serve = Process::builder(PROGRAM_PATH).arg("serve").env("FLASHMART_BIND", &address);
        for (name, value) in &self.variables {
            serve = serve.env(name, value);
        }
        Instance {
            process: serve.ready_when_logged("\"listening\"").start().await.unwrap(),
            client: Client::new(address.parse().unwrap(), "/api/v1/").unwrap(),
            admin_token: self.admin_token,
            address,
            _port: port,
        }
    }
}

impl Instance {
    pub fn request(&self, method: Method, path: &str) -> Request {
        self.client.request(method, path)
    }

    pub fn get(&self, path: &str) -> Request {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &str) -> Request {
        self.request(Method::POST, path)
    }

    pub fn request_as_admin(&self, method: Method, path: &str) -> Request {
        self.request(method, path).token(&self.admin_token)
    }

    pub fn sign_up(&self, username: &str, password: &str) -> Request {
        self.post("users").json(json!({"username": username, "password": password}))
    }

    pub fn log_in(&self, username: &str, password: &str) -> Request {
        self.post("tokens").json(json!({"username": username, "password": password}))
    }

    /// Signs up and logs in. Returns the user's id and token.
    pub async fn create_user(&self, username: &str, password: &str) -> (u64, String) {
        let user_id = self.sign_up(username, password).await.assert_status(201).get_u64("id");
        (user_id, self.log_in(username, password).await.assert_status(201).get_string("token"))
    }

    /// Creates a product priced at 1,000 cents. Returns its id.
    pub async fn create_product(&self, stock: u64) -> u64 {
        let body = json!({"name": "Teapot", "price_cents": 1000, "stock": stock});
        let request = self.request_as_admin(Method::POST, "products").json(body);
        request.await.assert_status(201).get_u64("id")
    }

    pub fn update_price(&self, product_id: u64, price_cents: u64) -> Request {
        self.request_as_admin(Method::PATCH, &format!("products/{product_id}"))
            .json(json!({"price_cents": price_cents}))
    }

    pub fn restock_product(&self, product_id: u64, quantity: u64) -> Request {
        self.request_as_admin(Method::POST, &format!("products/{product_id}/restock"))
            .json(json!({"quantity": quantity}))
    }

    /// Creates a product and an open sale of all its stock; see [`build_sale_body`]. Returns the
    /// sale's id.
    pub async fn create_sale(&self, stock: u64, overrides: Value) -> u64 {
        let body = build_sale_body(self.create_product(stock).await, stock, overrides);
        let request = self.request_as_admin(Method::POST, "sales").json(body);
        request.await.assert_status(201).get_u64("id")
    }

    /// Creates an open sale for each of [`STRATEGIES`], with `per_user_limit` equal to `stock`.
    pub async fn create_sale_per_strategy(&self, stock: u64) -> [u64; 4] {
        let mut sale_ids = [0; 4];
        for (sale_id, strategy) in sale_ids.iter_mut().zip(STRATEGIES) {
            let overrides = json!({"strategy": strategy, "per_user_limit": stock});
            *sale_id = self.create_sale(stock, overrides).await;
        }
        sale_ids
    }

    pub fn purchase(&self, sale_id: u64, token: &str) -> Request {
        self.post(&format!("sales/{sale_id}/purchases")).token(token)
    }

    /// `lines` holds `(product_id, quantity)` pairs.
    pub fn check_out(&self, lines: &[(u64, u64)], token: &str) -> Request {
        let items =
            lines.iter().map(|(id, quantity)| json!({"product_id": id, "quantity": quantity}));
        self.post("orders").token(token).json(json!({"items": items.collect::<Value>()}))
    }

    pub fn pay_order(&self, order_id: &str, token: &str) -> Request {
        self.post(&format!("orders/{order_id}/pay")).token(token)
    }

    pub fn cancel_order(&self, order_id: &str, token: &str) -> Request {
        self.post(&format!("orders/{order_id}/cancel")).token(token)
    }

    pub async fn list_routes(&self) -> Vec<Route> {
        let document = self.get("/openapi.json").await.assert_status(200).body;
        let mut routes = Vec::new();
        for (path, item) in document["paths"].as_object().unwrap() {
            routes.extend(item.as_object().unwrap().iter().map(|(method, operation)| Route {
                method: method.to_uppercase().parse().unwrap(),
                path: path.clone(),
                operation: operation.clone(),
            }));
        }
        routes
    }

    /// Returns the state of `component`: `mysql`, `redis`, `lock_redis` or `feed`.
    pub async fn get_health(&self, component: &str) -> String {
        self.get("/health/ready").await.assert_status(200).get_string(component)
    }

    pub async fn wait_for_health(&self, component: &str, expected_state: &str) {
        let description = format!("health reports {component} as {expected_state}");
        wait_until(&description, async || self.get_health(component).await == expected_state).await;
    }

    /// Returns the sum of the Prometheus series whose lines start with `prefix`.
    pub async fn get_metric(&self, prefix: &str) -> f64 {
        self.get("/metrics").await.assert_status(200).sum_metric(prefix)
    }

    /// Returns the JSON log records written so far.
    pub fn read_log_records(&self) -> Vec<Value> {
        self.process.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }

    /// Waits for the access log record of the request with `request_id`, and returns it.
    pub async fn wait_for_request_log(&self, request_id: &str) -> Value {
        let is_match =
            |record: &Value| record["request_id"] == request_id && record["status"].is_u64();
        let find_record = || self.read_log_records().into_iter().find(is_match);
        let description = format!("request {request_id} is logged");
        wait_until(&description, async || find_record().is_some()).await;
        find_record().unwrap()
    }
}

/// Builds the body of `POST /sales`: `stock` units at 500 cents, open for the next hour. The fields
/// of `overrides` replace or extend those defaults.
pub fn build_sale_body(product_id: u64, stock: u64, overrides: Value) -> Value {
    let mut body = json!({
        "product_id": product_id,
        "price_cents": 500,
        "stock": stock,
        "starts_at": Utc::now() - TimeDelta::minutes(1),
        "ends_at": Utc::now() + TimeDelta::hours(1),
    });
    body.as_object_mut().unwrap().extend(overrides.as_object().cloned().unwrap());
    body
}
