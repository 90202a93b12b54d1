//! The ways in which an order is paid, run against two instances and one callback handler.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::Utc;
use flashmart_domain::{Order, OrderId, OrderStatus, PaymentStatus, Strategy};
use flashmart_stack::{http::Method, wait_until};
use futures_util::future::try_join_all;
use sqlx::MySqlPool;
use tokio::time::sleep;

use crate::{
    antipatterns::{status_guard_only, unconditional_payment},
    harness::{Instance, TestEnvironment},
    payment_provider::{
        Charge, MAX_DELIVERY_DELAY, MockProvider, NotifiedCharge, WEBHOOK_PATH,
        parse_webhook_response,
    },
};

/// Fixed, so that every variant gets the same deliveries.
const PROVIDER_SEED: u64 = 1;
/// For the orders that must expire.
const SHORT_PAYMENT_TIMEOUT_SECS: u64 = 1;
/// For the other orders, so that none expires on a slow machine.
const LONG_PAYMENT_TIMEOUT_SECS: u64 = 3600;

#[derive(Clone, Copy, PartialEq)]
pub enum Handler {
    Unconditional,
    StatusGuardOnly,
    /// The service's `POST /webhooks/payments`.
    Webhook,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    OnTime,
    SecondPayment,
    WrongAmount,
    AfterCancel,
    RacesCancel,
    AfterExpiry,
    RacesExpiry,
}

impl Scenario {
    pub const ALL: [Self; 7] = [
        Self::OnTime,
        Self::SecondPayment,
        Self::WrongAmount,
        Self::AfterCancel,
        Self::RacesCancel,
        Self::AfterExpiry,
        Self::RacesExpiry,
    ];
}

/// What the buyer and the provider saw of one order.
pub struct OrderTrace {
    pub scenario: Scenario,
    pub order_id: OrderId,
    pub charges: Vec<NotifiedCharge>,
    /// A cancellation got a 200.
    cancelled: bool,
}

impl OrderTrace {
    pub fn allows_final_status(&self, status: OrderStatus) -> bool {
        match self.scenario {
            _ if self.cancelled => status == OrderStatus::Cancelled,
            Scenario::OnTime | Scenario::SecondPayment | Scenario::RacesCancel => {
                status == OrderStatus::Paid
            }
            Scenario::WrongAmount => status == OrderStatus::Pending,
            Scenario::AfterCancel => status == OrderStatus::Cancelled,
            Scenario::AfterExpiry => status == OrderStatus::Expired,
            Scenario::RacesExpiry => matches!(status, OrderStatus::Paid | OrderStatus::Expired),
        }
    }
}

pub struct ScenarioRunner {
    pub mysql: MySqlPool,
    handler: Handler,
    provider: MockProvider,
    /// Orders that are placed on the second one have the short payment timeout.
    instances: [Instance; 2],
    sale_id: u64,
    buyer_tokens: Vec<String>,
}

impl ScenarioRunner {
    pub async fn start(
        environment: &TestEnvironment,
        handler: Handler,
        buyer_count: usize,
    ) -> Result<Self> {
        if handler == Handler::Unconditional {
            environment.execute_sql("ALTER TABLE payments DROP INDEX by_payment_id").await?;
        }
        let provider = MockProvider::new(PROVIDER_SEED, 2)?;
        let start_instance = |payment_timeout_secs: u64| {
            (environment.instance_builder())
                .env("FLASHMART_PAYMENT_WEBHOOK_SECRET", &provider.secret_setting)
                .env("FLASHMART_ORDER_TIMEOUT_SECS", payment_timeout_secs)
                .start()
        };
        let instances: [Instance; 2] = tokio::try_join!(
            start_instance(LONG_PAYMENT_TIMEOUT_SECS),
            start_instance(SHORT_PAYMENT_TIMEOUT_SECS)
        )?
        .into();
        let orders_per_buyer = Scenario::ALL.len() as u64;
        let stock = orders_per_buyer * buyer_count as u64;
        Ok(Self {
            mysql: MySqlPool::connect(&environment.database_url).await?,
            sale_id: instances[0].api.open_sale(stock, orders_per_buyer, Strategy::Batch).await?,
            buyer_tokens: environment.issue_buyer_tokens(buyer_count).await?,
            handler,
            provider,
            instances,
        })
    }

    /// Every buyer places one order, and all of them are paid concurrently. Returns when their
    /// statuses are final.
    pub async fn run_scenario(&self, scenario: Scenario) -> Result<Vec<OrderTrace>> {
        let tokens = || self.buyer_tokens.iter();
        let orders = try_join_all(tokens().map(|token| self.place_order(scenario, token))).await?;
        if scenario == Scenario::AfterExpiry {
            self.wait_for_expiry().await;
        }
        let payments =
            orders.iter().zip(tokens()).map(|(order, token)| self.pay(scenario, order, token));
        let traces = try_join_all(payments).await?;
        self.wait_for_expiry().await;
        Ok(traces)
    }

    async fn place_order(&self, scenario: Scenario, token: &str) -> Result<Order> {
        let must_expire = matches!(scenario, Scenario::AfterExpiry | Scenario::RacesExpiry);
        let path = format!("sales/{}/purchases", self.sale_id);
        let request = self.instances[usize::from(must_expire)].api.request(Method::POST, &path);
        let response = request.token(token).try_send().await?;
        ensure!(response.is_success(), "POST {path} returned {}", response.body);
        serde_json::from_value(response.body).with_context(|| format!("POST {path}: invalid order"))
    }

    async fn pay(&self, scenario: Scenario, order: &Order, token: &str) -> Result<OrderTrace> {
        let total = order.total_cents.get();
        let charge = async |amount_cents| {
            let send = async |instance, charge: &Charge| self.send_callback(instance, charge).await;
            self.provider.notify(order.id, amount_cents, send).await
        };
        // About the median delay of a charge's first callback, so that either side can win a race.
        let race_offset = MAX_DELIVERY_DELAY / 3;
        let (charges, cancelled) = match scenario {
            Scenario::OnTime | Scenario::AfterExpiry => (vec![charge(total).await], false),
            Scenario::SecondPayment => {
                let (first, second) = tokio::join!(charge(total), charge(total));
                (vec![first, second], false)
            }
            Scenario::WrongAmount => (vec![charge(total - 1).await], false),
            Scenario::AfterCancel => {
                let cancelled = self.cancel_after(Duration::ZERO, order, token).await?;
                (vec![charge(total).await], cancelled)
            }
            Scenario::RacesCancel => {
                let (notified, cancelled) =
                    tokio::join!(charge(total), self.cancel_after(race_offset, order, token));
                (vec![notified], cancelled?)
            }
            Scenario::RacesExpiry => {
                let until_deadline = (order.expires_at - Utc::now()).to_std().unwrap_or_default();
                sleep(until_deadline.saturating_sub(race_offset)).await;
                (vec![charge(total).await], false)
            }
        };
        Ok(OrderTrace { scenario, order_id: order.id, charges, cancelled })
    }

    /// Returns false if the order is no longer pending.
    async fn cancel_after(&self, delay: Duration, order: &Order, token: &str) -> Result<bool> {
        sleep(delay).await;
        let path = format!("orders/{}/cancel", order.id);
        let request = self.instances[0].api.request(Method::POST, &path).token(token);
        let response = request.try_send().await?;
        ensure!(matches!(response.status, 200 | 409), "POST {path} returned {}", response.body);
        Ok(response.is_success())
    }

    async fn send_callback(&self, instance: usize, charge: &Charge) -> Option<PaymentStatus> {
        let result = match self.handler {
            Handler::Unconditional => {
                unconditional_payment::handle_callback(&self.mysql, charge).await
            }
            Handler::StatusGuardOnly => {
                status_guard_only::handle_callback(&self.mysql, charge).await
            }
            Handler::Webhook => {
                let request = self.instances[instance].api.request(Method::POST, WEBHOOK_PATH);
                let response =
                    self.provider.sign_callback(request, charge).try_send().await.ok()?;
                return parse_webhook_response(&response.body);
            }
        };
        result.ok().map(|()| PaymentStatus::Applied)
    }

    /// Waits until no order with the short payment timeout is pending.
    async fn wait_for_expiry(&self) {
        let count_pending = "SELECT COUNT(*) FROM orders \
                             WHERE status = 'pending' AND expires_at < UTC_TIMESTAMP(3) + INTERVAL 1 MINUTE";
        wait_until("the unpaid orders have expired", async || {
            let count = sqlx::query_scalar::<_, i64>(count_pending).fetch_one(&self.mysql).await;
            matches!(count, Ok(0))
        })
        .await;
    }
}
