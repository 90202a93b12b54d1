//! Edits a price with plain SQL, bypassing the API, and measures each instance's propagation delay.

use std::time::Duration;

use flashmart_domain::{Cents, ProductId};
use futures_util::future::join_all;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};

use super::error::{ConsoleError, Result, with_mysql_timeout};
use crate::harness::{ApiClient, DemoEnvironment};

/// One second more than the staleness bound.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Deserialize)]
pub struct PriceEdit {
    product_id: ProductId,
    price_cents: Cents,
}

impl PriceEdit {
    /// Returns, for each instance, the milliseconds from the commit until it served the new price,
    /// or `None` on timeout.
    pub async fn apply_and_measure(&self, demo: &DemoEnvironment) -> Result<Vec<Option<f64>>> {
        let update = sqlx::query("UPDATE products SET price_cents = ? WHERE id = ?")
            .bind(self.price_cents.get())
            .bind(self.product_id.0);
        let commit =
            async { Ok(update.execute(&mut demo.environment.connect_sql().await?).await?) };
        if with_mysql_timeout(commit).await?.rows_affected() == 0 {
            return Err(ConsoleError::NotFound(format!("product {}", self.product_id)));
        }
        let committed_at = Instant::now();
        let delays = demo.instances.iter().map(async |instance| {
            timeout(PROPAGATION_TIMEOUT, self.wait_until_visible(&instance.api)).await.ok()?;
            Some(committed_at.elapsed().as_secs_f64() * 1000.0)
        });
        Ok(join_all(delays).await)
    }

    async fn wait_until_visible(&self, api: &ApiClient) {
        let path = format!("products/{}", self.product_id);
        loop {
            match api.get(&path).await {
                Ok(response) if response.body["price_cents"] == self.price_cents.get() => return,
                _ => sleep(POLL_INTERVAL).await,
            }
        }
    }
}
