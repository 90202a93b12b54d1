//! An admin who edits and ends the sales that the buyers order in, and adjusts their products' stock.

use std::{
    convert::identity,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use chrono::{TimeDelta, Utc};
use serde_json::{Value as Json, json};
use tokio::time::sleep;

use crate::chaos::{
    cluster::ChaosCluster,
    dataset::{ADJUSTED_PRODUCT_IDS, PER_USER_LIMIT, SALE_STOCK},
    history::{Adjustment, Call, Key, Operation, SaleEnd, Value},
};

/// Per idempotency key.
const MAX_ATTEMPTS: usize = 3;
const RETRY_DELAY: Duration = Duration::from_millis(400);
/// A sale is ended at most this long before its `ends_at`, so that it first sells out.
const MAX_EARLY_END: TimeDelta = TimeDelta::seconds(4);

pub async fn run(cluster: &ChaosCluster) {
    // The sales start at 1 cent.
    let admin = SaleAdmin { cluster, next_price: AtomicU64::new(2) };
    tokio::join!(
        cluster.run_at_rate(2.0, async || admin.edit_sale().await),
        cluster.run_at_rate(0.7, async || admin.end_sale().await),
        cluster.run_at_rate(1.0, async || admin.adjust_stock().await),
    );
}

struct SaleAdmin<'a> {
    cluster: &'a ChaosCluster,
    next_price: AtomicU64,
}

impl SaleAdmin<'_> {
    /// Sets a unique price. The stock and the limit never exceed their initial values, which the
    /// checker uses as upper bounds.
    async fn edit_sale(&self) {
        let cluster = self.cluster;
        let Some(sale_id) = cluster.dataset.pick_open_sale() else {
            return;
        };
        let price = self.next_price.fetch_add(1, Relaxed);
        let change = json!({
            "price_cents": price,
            "stock": rand::random_range(SALE_STOCK / 2..=SALE_STOCK),
            "per_user_limit": rand::random_range(1..=PER_USER_LIMIT),
        });
        let (path, key) = (format!("sales/{sale_id}"), Key::Sale(sale_id));
        let call = self.send_as_admin(Operation::Edit, &path, &change, None).await;
        cluster.history().record_write(&call, key, Value::Price(price));
        let read_back = async |instance| {
            let (call, sale) =
                cluster.send_request(Operation::ReadSales, instance, &path, identity).await;
            let price = sale["price_cents"].as_u64().map(Value::Price);
            cluster.history().record_read(&call, key, price);
        };
        cluster.for_each_instance(read_back).await;
    }

    /// The sale may have ended already, in which case this must have no effect.
    async fn end_sale(&self) {
        let ends_by = Utc::now() + MAX_EARLY_END;
        let Some(sale_id) = self.cluster.dataset.pick_sale_ending_by(ends_by) else {
            return;
        };
        let path = format!("sales/{sale_id}/end");
        let call = self.send_as_admin(Operation::EndSale, &path, &json!({}), None).await;
        if call.succeeded() {
            let end = SaleEnd { sale_id, acknowledged_at: call.span.end };
            self.cluster.history().sale_ends.push(end);
        }
    }

    /// The idempotency key is also the reason, which identifies the stored row.
    async fn adjust_stock(&self) {
        let product_id = rand::random_range(ADJUSTED_PRODUCT_IDS);
        let delta = rand::random_range(1..=9) * if rand::random() { 1 } else { -1 };
        let reason = format!("{:x}", rand::random::<u128>());
        let path = format!("products/{product_id}/stock-adjustments");
        let body = json!({"delta": delta, "reason": reason});
        let send = || self.send_as_admin(Operation::AdjustStock, &path, &body, Some(&reason));
        let mut calls = Vec::from(<[_; 2]>::from(tokio::join!(send(), send())));
        while calls.len() < MAX_ATTEMPTS && calls.iter().all(Call::is_indeterminate) {
            sleep(RETRY_DELAY).await;
            calls.push(send().await);
        }
        let acknowledged = calls.iter().any(Call::succeeded);
        let adjustment = Adjustment { product_id, delta, reason };
        self.cluster.history().adjustments.push((adjustment, acknowledged));
    }

    async fn send_as_admin(
        &self,
        operation: Operation,
        path: &str,
        body: &Json,
        idempotency_key: Option<&str>,
    ) -> Call {
        let cluster = self.cluster;
        let response = cluster.send_request(operation, cluster.pick_instance(), path, |request| {
            let request = request.token(&cluster.environment.admin_token).json(body.clone());
            match idempotency_key {
                Some(key) => request.idempotency_key(key),
                None => request,
            }
        });
        response.await.0
    }
}
