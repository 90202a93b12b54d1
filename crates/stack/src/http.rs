//! A JSON HTTP client for one local server.
//!
//! Tests await a [`Request`], which panics on a transport error. Programs call
//! [`Request::try_send`]. Proxy settings in the environment are ignored.
//!
//! ```no_run
//! use flashmart_stack::http::Client;
//! use serde_json::json;
//!
//! # async fn example(address: std::net::SocketAddr) -> Result<(), flashmart_stack::http::Error> {
//! let client = Client::new(address, "/api/v1/")?;
//! let request = client.post("products").token("secret").json(json!({"name": "Teapot"}));
//! let product_id = request.await.assert_status(201).get_u64("id");
//! let is_live = client.get("/health/live").try_send().await?.is_success();
//! # Ok(())
//! # }
//! ```

use std::{
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

pub use reqwest::{Error, Method};
use reqwest::{RequestBuilder, header::HeaderMap};
use serde_json::Value;
use tokio::task::JoinHandle;

/// Longer than every timeout of the service except the audit's. See [`Request::timeout`].
const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Clones share one connection pool.
#[derive(Debug, Clone)]
pub struct Client {
    pool: reqwest::Client,
    address: SocketAddr,
    base_path: Arc<str>,
}

impl Client {
    /// `base_path`, such as `/api/v1/`, is prepended to every path without a leading slash.
    pub fn new(address: SocketAddr, base_path: &str) -> Result<Self, Error> {
        Ok(Self { pool: build_pool(None)?, address, base_path: base_path.into() })
    }

    /// Returns a client for the same server that connects from `source`, such as 127.0.0.2.
    pub fn with_source_address(&self, source: impl Into<IpAddr>) -> Result<Self, Error> {
        Ok(Self { pool: build_pool(Some(source.into()))?, ..self.clone() })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn request(&self, method: Method, path: &str) -> Request {
        let prefix = if path.starts_with('/') { "" } else { &self.base_path };
        Request(self.pool.request(method, format!("http://{}{prefix}{path}", self.address)))
    }

    pub fn get(&self, path: &str) -> Request {
        self.request(Method::GET, path)
    }

    pub fn post(&self, path: &str) -> Request {
        self.request(Method::POST, path)
    }
}

fn build_pool(source: Option<IpAddr>) -> Result<reqwest::Client, Error> {
    let builder = reqwest::Client::builder().no_proxy().timeout(DEFAULT_REQUEST_TIMEOUT);
    builder.local_address(source).build()
}

/// A request builder. Awaiting it sends the request, and panics on a transport error.
#[must_use = "a request is not sent until it is awaited"]
#[derive(Debug)]
pub struct Request(RequestBuilder);

impl Request {
    /// Sets `Authorization: Bearer {token}`.
    pub fn token(self, token: &str) -> Self {
        Self(self.0.bearer_auth(token))
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self(self.0.header(name, value))
    }

    pub fn idempotency_key(self, key: &str) -> Self {
        self.header("Idempotency-Key", key)
    }

    pub fn json(self, body: Value) -> Self {
        Self(self.0.json(&body))
    }

    /// Sets the body, and no `Content-Type`.
    pub fn bytes(self, body: impl Into<Vec<u8>>) -> Self {
        Self(self.0.body(body.into()))
    }

    /// Replaces the default timeout of 60 s, which runs until the response body has been read.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(self.0.timeout(timeout))
    }

    /// `None` if the URL or a header is invalid.
    pub fn try_clone(&self) -> Option<Self> {
        self.0.try_clone().map(Self)
    }

    /// Sends the request in a background task.
    pub fn spawn(self) -> JoinHandle<Result<Response, Error>> {
        tokio::spawn(self.try_send())
    }

    /// Sends the request and returns its status. The body is read but not buffered or parsed.
    pub async fn try_send_discarding_body(self) -> Result<u16, Error> {
        let mut response = self.0.send().await?;
        while response.chunk().await?.is_some() {}
        Ok(response.status().as_u16())
    }

    /// Sends the request and reads the whole response. No status is an error.
    pub async fn try_send(self) -> Result<Response, Error> {
        let response = self.0.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Response { status, headers, body: serde_json::from_str(&text).unwrap_or(text.into()) })
    }
}

impl IntoFuture for Request {
    type Output = Response;
    type IntoFuture = Pin<Box<dyn Future<Output = Response> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.try_send().await.expect("HTTP request failed") })
    }
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub headers: HeaderMap,
    /// A `Value::String` if the body is not JSON.
    pub body: Value,
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// The header's value, or "" if it is absent or not ASCII.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The problem document's `code`, or else the status: `sold_out`, `201`.
    pub fn outcome(&self) -> String {
        self.body["code"].as_str().map_or_else(|| self.status.to_string(), Into::into)
    }

    /// Sums the samples of a Prometheus text body whose lines start with `prefix`.
    pub fn sum_metric(&self, prefix: &str) -> f64 {
        let lines = self.body.as_str().unwrap_or_default().lines();
        let samples = lines.filter(|line| line.starts_with(prefix));
        samples.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
    }

    /// Panics, showing the body, unless the status is `expected`.
    #[track_caller]
    pub fn assert_status(self, expected: u16) -> Self {
        assert_eq!(self.status, expected, "{}", self.body);
        self
    }

    /// Panics unless the body has an unsigned integer `field`.
    #[track_caller]
    pub fn get_u64(&self, field: &str) -> u64 {
        let Some(value) = self.body[field].as_u64() else {
            panic!("no integer field {field:?} in {}", self.body)
        };
        value
    }

    /// Panics unless the body has a string `field`.
    #[track_caller]
    pub fn get_string(&self, field: &str) -> String {
        let Some(value) = self.body[field].as_str() else {
            panic!("no string field {field:?} in {}", self.body)
        };
        value.into()
    }
}
