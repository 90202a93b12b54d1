//! A mock payment provider. Like a real one, it signs its callbacks and delivers them at least once,
//! late and in any order.
//!
//! The seed and a charge's number determine how often its callback is delivered, after which delays
//! and to which instances. The delays are independent, so callbacks overtake each other.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::Result;
use chrono::Utc;
use flashmart::{WebhookSecret, cli::generate_secret};
use flashmart_domain::{OrderId, PaymentStatus};
use flashmart_stack::http::Request;
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde::Serialize;
use serde_json::{Value as Json, json};
use tokio::time::sleep;

pub const WEBHOOK_PATH: &str = "webhooks/payments";
/// The latest first attempt of a delivery, counted from the start of [`MockProvider::notify`].
pub const MAX_DELIVERY_DELAY: Duration = Duration::from_millis(300);
/// Per charge, not counting retries.
const MAX_DELIVERIES: usize = 3;
/// The probability that a duplicate is sent at the same time as the previous delivery.
const CONCURRENT_DUPLICATE_PROBABILITY: f64 = 0.5;
/// Per delivery. A real provider retries for days, but a run must end.
const MAX_ATTEMPTS: u32 = 4;
/// Doubles with each retry.
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(200);

pub struct MockProvider {
    /// The value for `FLASHMART_PAYMENT_WEBHOOK_SECRET`.
    pub secret_setting: String,
    secret: WebhookSecret,
    seed: u64,
    instance_count: usize,
    charge_count: AtomicU64,
}

/// Money that the provider has collected. It serializes as the `data` of its callback.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Charge {
    pub payment_id: String,
    pub order_id: OrderId,
    pub amount_cents: u64,
}

/// A charge, and the status in each 2xx response to its callback.
#[derive(Debug, Serialize)]
pub struct NotifiedCharge {
    pub charge: Charge,
    pub responses: Vec<PaymentStatus>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Delivery {
    delay: Duration,
    instance: usize,
}

impl MockProvider {
    pub fn new(seed: u64, instance_count: usize) -> Result<Self> {
        // Letters and digits are valid base64.
        let secret_setting = format!("whsec_{}", generate_secret(48));
        let secret = WebhookSecret::parse(&secret_setting)?;
        Ok(Self { secret_setting, secret, seed, instance_count, charge_count: AtomicU64::new(0) })
    }

    /// Collects a new payment, and delivers its callback. `send` makes one attempt on the instance
    /// with the given index, and returns `None` unless it got a 2xx. A retry goes to the next instance.
    pub async fn notify(
        &self,
        order_id: OrderId,
        amount_cents: u64,
        send: impl AsyncFn(usize, &Charge) -> Option<PaymentStatus>,
    ) -> NotifiedCharge {
        let charge_number = self.charge_count.fetch_add(1, Ordering::Relaxed);
        let charge = Charge { payment_id: format!("pay_{charge_number}"), order_id, amount_cents };
        let deliver = async |Delivery { mut delay, instance }| {
            for attempt in 0..MAX_ATTEMPTS {
                sleep(delay).await;
                let instance = (instance + attempt as usize) % self.instance_count;
                if let Some(status) = send(instance, &charge).await {
                    return Some(status);
                }
                delay = FIRST_RETRY_DELAY * 2_u32.pow(attempt);
            }
            None
        };
        let deliveries = self.plan_deliveries(charge_number).into_iter();
        let responses = join_all(deliveries.map(deliver)).await;
        NotifiedCharge { charge, responses: responses.into_iter().flatten().collect() }
    }

    /// Sets the body and the Standard Webhooks headers. Each attempt has a new timestamp.
    pub fn sign_callback(&self, request: Request, charge: &Charge) -> Request {
        let body = json!({"type": "payment.succeeded", "data": charge}).to_string();
        let (webhook_id, timestamp) =
            (format!("msg_{}", charge.payment_id), Utc::now().timestamp());
        request
            .header("content-type", "application/json")
            .header("webhook-id", &webhook_id)
            .header("webhook-timestamp", &timestamp.to_string())
            .header("webhook-signature", &self.secret.sign(&webhook_id, timestamp, body.as_bytes()))
            .bytes(body)
    }

    fn plan_deliveries(&self, charge_number: u64) -> Vec<Delivery> {
        let mut rng = StdRng::seed_from_u64(self.seed.rotate_left(32) ^ charge_number);
        let mut deliveries = Vec::new();
        let mut delay = Duration::ZERO;
        for index in 0..rng.random_range(1..=MAX_DELIVERIES) {
            if index == 0 || !rng.random_bool(CONCURRENT_DUPLICATE_PROBABILITY) {
                delay = MAX_DELIVERY_DELAY.mul_f64(rng.random_range(0.0..1.0));
            }
            deliveries.push(Delivery { delay, instance: rng.random_range(..self.instance_count) });
        }
        deliveries
    }
}

/// The status in the webhook's response, or `None` if `body` is an error.
pub fn parse_webhook_response(body: &Json) -> Option<PaymentStatus> {
    body["status"].as_str()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    fn plan_charges(seed: u64) -> Vec<Vec<Delivery>> {
        let provider = MockProvider::new(seed, 2).unwrap();
        (0..100).map(|charge_number| provider.plan_deliveries(charge_number)).collect()
    }

    #[test]
    fn seed_determines_the_deliveries() {
        assert_eq!(plan_charges(1), plan_charges(1));
        assert_ne!(plan_charges(1), plan_charges(2));
    }

    #[test]
    fn callbacks_are_duplicated_concurrently_across_instances_and_reordered() {
        let plans = plan_charges(1);
        assert!(plans.iter().all(|plan| (1..=MAX_DELIVERIES).contains(&plan.len())));
        let mut duplicates = plans.iter().flat_map(|plan| plan.windows(2));
        assert!(
            duplicates.any(|it| it[0].delay == it[1].delay && it[0].instance != it[1].instance)
        );
        assert!(plans.windows(2).any(|pair| pair[0][0].delay > pair[1][0].delay));
    }

    #[tokio::test]
    async fn failed_delivery_is_retried_on_the_next_instance() {
        let provider = MockProvider::new(1, 2).unwrap();
        let delivery_count = provider.plan_deliveries(0).len();
        let payment_ids = RefCell::new(Vec::new());
        for available_instance in [0, 1] {
            provider.charge_count.store(0, Ordering::Relaxed);
            let notified = provider.notify(OrderId::generate(), 100, async |instance, charge| {
                payment_ids.borrow_mut().push(charge.payment_id.clone());
                (instance == available_instance).then_some(PaymentStatus::Applied)
            });
            assert_eq!(notified.await.responses.len(), delivery_count);
        }
        // Each delivery fails once, in one of the two rounds.
        assert_eq!(payment_ids.into_inner(), vec!["pay_0"; 3 * delivery_count]);
    }
}
