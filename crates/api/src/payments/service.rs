//! Records the payments that the provider reports. Delivery is at least once and in any order, so
//! the handler is idempotent: the decision is stored under the payment's id, in the transaction
//! that changes the order. Any response except 2xx makes the provider deliver again.

use std::sync::Arc;

use bytes::Bytes;
use flashmart_domain::{PaymentNotification, PaymentStatus};
use flashmart_repository::payment::{PaymentFilter, PaymentRepository};

use super::signature::WebhookSecret;
use crate::{
    cache_registry::EntityCache, database::Database, error::Result, http::page::serialize_page,
    ordering::OrderDispatcher, orders::cache::OrderEntity, write_path::WritePath,
};

pub struct PaymentService {
    /// `None` if no provider is configured. Buyers then mark their own orders as paid.
    pub webhook_secret: Option<WebhookSecret>,
    order_cache: EntityCache<OrderEntity>,
    dispatcher: Arc<OrderDispatcher>,
    database: Database,
    writes: WritePath,
}

impl PaymentService {
    pub fn new(
        webhook_secret: Option<WebhookSecret>,
        order_cache: EntityCache<OrderEntity>,
        dispatcher: &Arc<OrderDispatcher>,
        database: &Database,
        writes: &WritePath,
    ) -> Self {
        Self {
            webhook_secret,
            order_cache,
            dispatcher: dispatcher.clone(),
            database: database.clone(),
            writes: writes.clone(),
        }
    }

    /// Records a payment, and returns the status that its first delivery got.
    pub async fn record_payment(&self, notification: PaymentNotification) -> Result<PaymentStatus> {
        self.writes.ensure_writable().await?;
        let (dispatcher, order_cache) = (self.dispatcher.clone(), self.order_cache.clone());
        let record = async move {
            let (payment, is_new) = dispatcher.record_payment(notification.clone()).await?;
            let result = if is_new { payment.status.into() } else { "duplicate" };
            metrics::counter!("flashmart_payment_callbacks_total", "result" => result).increment(1);
            if payment.notification != notification {
                tracing::warn!(
                    recorded = ?payment.notification,
                    delivered = ?notification,
                    "a payment was delivered again with different data, which is ignored"
                );
            }
            // Also on a redelivery: the first one's instance may have crashed after its commit.
            if let (PaymentStatus::Applied, Some(id)) =
                (payment.status, payment.notification.order_id)
            {
                order_cache.invalidate(&id).await;
            }
            Ok(payment.status)
        };
        self.writes.run_to_completion(record).await
    }

    /// A page of payments, as JSON.
    pub async fn list_payments(
        &self,
        filter: PaymentFilter,
        after: Option<u64>,
        limit: u32,
    ) -> Result<Bytes> {
        let repository = PaymentRepository::new(self.database.pool.clone());
        let page = self.database.call(repository.list(filter, after, limit)).await?;
        serialize_page(page, |listed| listed.id)
    }
}
