//! Payments through the mock provider, and the admin's cancellations and refunds.

use std::time::Duration;

use flashmart_domain::{OrderId, OrderStatus, PaymentStatus};
use tokio::time::sleep;

use crate::{
    chaos::{cluster::ChaosCluster, history::Operation},
    payment_provider::{
        Charge, MAX_DELIVERY_DELAY, MockProvider, WEBHOOK_PATH, parse_webhook_response,
    },
};

/// Per cancellation or refund.
const MAX_ATTEMPTS: usize = 3;
const RETRY_DELAY: Duration = Duration::from_millis(400);

/// Pays for an order. In 20% of the cases the buyer pays twice, and in 10% a wrong amount.
pub async fn pay_through_provider(
    cluster: &ChaosCluster,
    provider: &MockProvider,
    order_id: OrderId,
) {
    let Some(total) = cluster.history().confirmed_totals.get(&order_id).copied() else {
        return;
    };
    let pay = |amount_cents| charge_buyer(cluster, provider, order_id, amount_cents);
    match rand::random_range(0..10) {
        0 => pay(total + 1).await,
        1..3 => _ = tokio::join!(pay(total), pay(total)),
        _ => pay(total).await,
    }
}

async fn charge_buyer(
    cluster: &ChaosCluster,
    provider: &MockProvider,
    order_id: OrderId,
    amount_cents: u64,
) {
    let send = async |instance, charge: &Charge| {
        let response = cluster.send_request(Operation::Callback, instance, WEBHOOK_PATH, |it| {
            provider.sign_callback(it, charge)
        });
        let (call, body) = response.await;
        let status = parse_webhook_response(&body);
        if status != Some(PaymentStatus::RefundDue) {
            cluster.history().record_status_change(&call, order_id, OrderStatus::Paid);
        }
        status
    };
    let notified = provider.notify(order_id, amount_cents, send).await;
    cluster.history().charges.push(notified);
}

pub async fn cancel_as_admin(cluster: &ChaosCluster, order_id: OrderId) {
    // Otherwise it would nearly always precede a concurrent payment's callback.
    sleep(MAX_DELIVERY_DELAY.mul_f64(rand::random_range(0.0..0.5))).await;
    let path = format!("admin/orders/{order_id}/cancel");
    change_status(cluster, Operation::AdminCancel, &path, order_id, OrderStatus::Cancelled).await;
}

/// Sends two concurrent refunds, which must restore the units once.
pub async fn refund_as_admin(cluster: &ChaosCluster, order_id: OrderId) {
    let path = format!("admin/orders/{order_id}/refund");
    let refund =
        || change_status(cluster, Operation::Refund, &path, order_id, OrderStatus::Refunded);
    tokio::join!(refund(), refund());
}

async fn change_status(
    cluster: &ChaosCluster,
    operation: Operation,
    path: &str,
    order_id: OrderId,
    status: OrderStatus,
) {
    let (token, instance) = (&cluster.environment.admin_token, || cluster.pick_instance());
    for _ in 0..MAX_ATTEMPTS {
        let (call, _) =
            cluster.send_request(operation, instance(), path, |it| it.token(token)).await;
        cluster.history().record_status_change(&call, order_id, status);
        if !call.is_indeterminate() {
            return;
        }
        sleep(RETRY_DELAY).await;
    }
}
