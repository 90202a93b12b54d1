//! A burst of purchases on one sale, one request per buyer.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use flashmart_domain::{Order, OrderId};
use parking_lot::Mutex;

use crate::{
    harness::TestEnvironment,
    load::{Load, LoadStats},
};

/// A burst normally ends with its last response. This bounds it if the server does not respond.
const BURST_TIMEOUT: Duration = Duration::from_secs(120);

pub struct PurchaseBurst<'a> {
    pub instances: &'a [SocketAddr],
    pub sale: u64,
    pub clients: usize,
}

pub struct BurstResult {
    /// The order id of each 201 response.
    pub acknowledged: Vec<OrderId>,
    /// A response is valid if it is an order or `sold_out`.
    pub stats: LoadStats,
}

impl PurchaseBurst<'_> {
    /// Sends one purchase per token. `before_request` is called with the index of each request just
    /// before it is sent.
    pub async fn run(
        &self,
        tokens: &[String],
        before_request: impl Fn(u64) + Send + Sync + 'static,
    ) -> Result<BurstResult> {
        let load = Load::new(self.instances, self.clients, BURST_TIMEOUT)
            .with_max_requests(tokens.len() as u64);
        let (path, tokens) = (format!("/api/v1/sales/{}/purchases", self.sale), tokens.to_vec());
        let acknowledged = Arc::new(Mutex::new(Vec::new()));
        let orders = acknowledged.clone();
        let stats = load.run(
            move |buyer_index, request| {
                before_request(buyer_index);
                request.send("POST", &path, &tokens[buyer_index as usize], "");
            },
            move |_, response| match serde_json::from_slice::<Order>(response.body) {
                Ok(order) => {
                    orders.lock().push(order.id);
                    true
                }
                Err(_) => response.body_contains("sold_out"),
            },
        );
        let stats = stats.await?;
        let acknowledged = std::mem::take(&mut *acknowledged.lock());
        Ok(BurstResult { acknowledged, stats })
    }
}

impl BurstResult {
    /// Requests that got an error response or no response.
    pub fn error_count(&self) -> u64 {
        self.stats.invalid + self.stats.failed
    }
}

/// Counts the sale's rows in `orders`.
pub async fn count_orders(environment: &TestEnvironment, sale: u64) -> Result<u64> {
    let query = sqlx::query_scalar("SELECT COUNT(*) FROM orders WHERE sale_id = ?").bind(sale);
    let count: i64 = query.fetch_one(&mut environment.connect_sql().await?).await?;
    Ok(count.try_into()?)
}
