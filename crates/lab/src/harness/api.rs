//! The HTTP client of one instance, with the admin calls that set up a scenario.
//!
//! A path without a leading slash is relative to `/api/v1/`.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result, ensure};
use chrono::{TimeDelta, Utc};
use flashmart_domain::Strategy;
use flashmart_stack::http::{Client, Method, Request, Response};
use serde_json::{Value, json};

#[derive(Clone)]
pub struct ApiClient {
    client: Client,
    admin_token: Arc<str>,
}

impl ApiClient {
    pub fn new(address: SocketAddr, admin_token: &str) -> Result<Self> {
        Ok(Self { client: Client::new(address, "/api/v1/")?, admin_token: admin_token.into() })
    }

    /// Starts building a request. Send it with [`Request::try_send`].
    pub fn request(&self, method: Method, path: &str) -> Request {
        self.client.request(method, path)
    }

    pub async fn get(&self, path: &str) -> Result<Response> {
        Ok(self.client.get(path).try_send().await?)
    }

    /// Returns the response body, or an error unless the status is 2xx. A null `body` is not sent.
    pub async fn send_as_admin(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        let request = self.request(method.clone(), path).token(&self.admin_token);
        let request = if body.is_null() { request } else { request.json(body) };
        let response = request.try_send().await?;
        let (status, body) = (response.status, &response.body);
        ensure!(response.is_success(), "{method} {path} returned {status}: {body}");
        Ok(response.body)
    }

    /// Creates a product that costs 1,000 cents, and returns its id.
    pub async fn create_product(&self, stock: u64) -> Result<u64> {
        let product = json!({"name": "Teapot", "price_cents": 1000, "stock": stock});
        self.create_resource("products", product).await
    }

    /// Creates a product and a sale of all its stock, open for one hour. Returns the sale's id.
    pub async fn open_sale(
        &self,
        stock: u64,
        per_user_limit: u64,
        strategy: Strategy,
    ) -> Result<u64> {
        let sale = json!({
            "product_id": self.create_product(stock).await?,
            "price_cents": 500,
            "stock": stock,
            "starts_at": Utc::now() - TimeDelta::minutes(1),
            "ends_at": Utc::now() + TimeDelta::hours(1),
            "per_user_limit": per_user_limit,
            "strategy": strategy,
        });
        self.create_resource("sales", sale).await
    }

    /// Sums the samples in `/metrics` whose lines start with `prefix`.
    pub async fn get_metric(&self, prefix: &str) -> Result<f64> {
        Ok(self.get("/metrics").await?.sum_metric(prefix))
    }

    async fn create_resource(&self, path: &str, body: Value) -> Result<u64> {
        let created = self.send_as_admin(Method::POST, path, body).await?;
        created["id"].as_u64().with_context(|| format!("POST {path} returned no id: {created}"))
    }
}
