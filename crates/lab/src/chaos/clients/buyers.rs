//! Buyers: each orders in a sale or by checkout, retries, then pays, cancels or lets the order expire.

use std::time::Duration;

use flashmart_domain::{OrderId, OrderStatus};
use rand::seq::IteratorRandom;
use serde_json::{Value as Json, json};
use tokio::time::sleep;

use super::payments;
use crate::chaos::{
    cluster::ChaosCluster,
    dataset::{PAYMENT_TIMEOUT, STOCKED_PRODUCT_IDS, User},
    history::{Call, Confirmation, Key, Operation, OrderLines, Purchase, StockRowId, Value, Write},
};

/// Per idempotency key, payment or cancellation.
const MAX_ATTEMPTS: usize = 3;
const RETRY_DELAY: Duration = Duration::from_millis(400);
/// Until an expiry must be visible: the job runs every second, and Bounded allows 2 s more.
const EXPIRY_VISIBILITY_DELAY: Duration = Duration::from_millis(3500);

pub async fn run(cluster: &ChaosCluster) {
    tokio::join!(
        cluster.run_at_rate(10.0, async || Buyer::pick(cluster).buy_in_sale().await),
        cluster.run_at_rate(3.0, async || Buyer::pick(cluster).check_out().await),
    );
}

struct Buyer<'a> {
    cluster: &'a ChaosCluster,
    user: &'a User,
}

/// The same for every attempt.
struct OrderRequest {
    operation: Operation,
    path: String,
    body: Json,
    lines: OrderLines,
}

type Attempt = (Call, Option<Confirmation>);

impl<'a> Buyer<'a> {
    fn pick(cluster: &'a ChaosCluster) -> Self {
        let buyers = &cluster.dataset.buyers;
        Self { cluster, user: &buyers[rand::random_range(..buyers.len())] }
    }

    async fn buy_in_sale(&self) {
        let Some(sale_id) = self.cluster.dataset.pick_open_sale() else {
            return;
        };
        let quantity = rand::random_range(1..=self.cluster.max_quantity);
        self.place_order(OrderRequest {
            operation: Operation::Purchase,
            path: format!("sales/{sale_id}/purchases"),
            body: json!({"quantity": quantity}),
            lines: vec![(StockRowId::Sale(sale_id), quantity)],
        })
        .await;
    }

    async fn check_out(&self) {
        let product_ids = STOCKED_PRODUCT_IDS.sample(&mut rand::rng(), 2);
        let items = product_ids.iter().map(|id| json!({"product_id": id, "quantity": 1}));
        let mut lines: Vec<_> =
            product_ids.iter().map(|&id| (StockRowId::Product(id), 1)).collect();
        lines.sort();
        self.place_order(OrderRequest {
            operation: Operation::Checkout,
            path: "orders".into(),
            body: json!({"items": items.collect::<Json>()}),
            lines,
        })
        .await;
    }

    async fn place_order(&self, request: OrderRequest) {
        let cluster = self.cluster;
        let started_at = cluster.now();
        // Only requests without an idempotency key reach the Lua gate and the sold-out cache.
        let attempts = if rand::random_bool(0.4) {
            vec![self.send_order(&request, None).await]
        } else {
            self.send_order_with_retries(&request).await
        };
        let indeterminate = attempts.iter().any(|(call, _)| call.is_indeterminate());
        let confirmations: Vec<_> = attempts.into_iter().filter_map(|(_, it)| it).collect();
        let placed = confirmations.first().map(|it| (it.order_id, it.received_at));
        cluster.history().purchases.push(Purchase {
            buyer_id: self.user.id,
            lines: request.lines,
            started_at,
            confirmations,
            indeterminate,
        });
        if let Some((order_id, received_at)) = placed {
            let key = Key::Order(order_id);
            cluster.history().writes.push(Write {
                key,
                value: Value::Status(OrderStatus::Pending),
                started_at,
                acknowledged_at: Some(received_at),
                via_api: true,
            });
            let deadline = started_at + PAYMENT_TIMEOUT.as_secs_f64();
            cluster.history().record_possible_write(
                key,
                Value::Status(OrderStatus::Expired),
                deadline,
            );
            self.read_order(cluster.pick_instance(), order_id).await;
            self.finish_order(order_id).await;
        }
    }

    async fn send_order_with_retries(&self, request: &OrderRequest) -> Vec<Attempt> {
        let idempotency_key = format!("{:x}", rand::random::<u128>());
        let send = || self.send_order(request, Some(&idempotency_key));
        // A double click sends two concurrent requests, often to different instances.
        let mut attempts = if rand::random_bool(0.25) {
            <[_; 2]>::from(tokio::join!(send(), send())).into()
        } else {
            vec![send().await]
        };
        while attempts.len() < MAX_ATTEMPTS
            && attempts.iter().all(|(call, _)| call.is_indeterminate())
        {
            sleep(RETRY_DELAY).await;
            attempts.push(send().await);
        }
        attempts
    }

    async fn send_order(&self, order: &OrderRequest, idempotency_key: Option<&str>) -> Attempt {
        let (cluster, instance) = (self.cluster, self.cluster.pick_instance());
        let response = cluster.send_request(order.operation, instance, &order.path, |request| {
            let request = request.token(&self.user.token).json(order.body.clone());
            match idempotency_key {
                Some(key) => request.idempotency_key(key),
                None => request,
            }
        });
        let (call, body) = response.await;
        let Some(order_id) = body["id"].as_str().and_then(|id| id.parse::<OrderId>().ok()) else {
            return (call, None);
        };
        if let Some(total) = body["total_cents"].as_u64() {
            cluster.history().confirmed_totals.entry(order_id).or_insert(total);
        }
        let query = sqlx::query("SELECT 1 FROM orders WHERE id = ?").bind(order_id.0);
        let in_mysql = query.fetch_optional(&cluster.sql).await.ok().map(|row| row.is_some());
        let received_at = call.span.end;
        (call, Some(Confirmation { order_id, received_at, in_mysql }))
    }

    /// Pays 30% of the orders, of which an admin refunds half, and cancels 30%. In another 10%, a
    /// payment races an admin's cancellation. Some requests are so late that they race the expiry.
    async fn finish_order(&self, order_id: OrderId) {
        let cluster = self.cluster;
        let percentile = rand::random_range(0..100);
        let delay = match percentile {
            0..70 => PAYMENT_TIMEOUT.mul_f64(rand::random_range(0.0..1.2)),
            _ => PAYMENT_TIMEOUT + EXPIRY_VISIBILITY_DELAY,
        };
        if cluster.finished.run_until_cancelled(sleep(delay)).await.is_none() {
            return;
        }
        match percentile {
            0..30 => self.pay_order(order_id).await,
            30..60 => self.change_status(order_id, OrderStatus::Cancelled).await,
            60..70 => {
                tokio::join!(
                    self.pay_order(order_id),
                    payments::cancel_as_admin(cluster, order_id)
                );
            }
            _ => {}
        }
        let read = async |instance| self.read_order(instance, order_id).await;
        cluster.for_each_instance(&read).await;
        if percentile < 15 {
            payments::refund_as_admin(cluster, order_id).await;
            cluster.for_each_instance(&read).await;
        }
    }

    async fn pay_order(&self, order_id: OrderId) {
        match &self.cluster.provider {
            Some(provider) => {
                payments::pay_through_provider(self.cluster, provider, order_id).await
            }
            None => self.change_status(order_id, OrderStatus::Paid).await,
        }
    }

    async fn change_status(&self, order_id: OrderId, status: OrderStatus) {
        let (operation, path) = match status {
            OrderStatus::Paid => (Operation::Pay, format!("orders/{order_id}/pay")),
            _ => (Operation::Cancel, format!("orders/{order_id}/cancel")),
        };
        for _ in 0..MAX_ATTEMPTS {
            let (call, _) = self.send_as_user(operation, self.cluster.pick_instance(), &path).await;
            self.cluster.history().record_status_change(&call, order_id, status);
            if !call.is_indeterminate() {
                return;
            }
            sleep(RETRY_DELAY).await;
        }
    }

    async fn read_order(&self, instance: usize, order_id: OrderId) {
        let path = format!("orders/{order_id}");
        let (call, order) = self.send_as_user(Operation::ReadOrder, instance, &path).await;
        let status = serde_json::from_value(order["status"].clone()).ok();
        self.cluster.history().record_read(&call, Key::Order(order_id), status.map(Value::Status));
    }

    async fn send_as_user(
        &self,
        operation: Operation,
        instance: usize,
        path: &str,
    ) -> (Call, Json) {
        self.cluster.send_request(operation, instance, path, |it| it.token(&self.user.token)).await
    }
}
