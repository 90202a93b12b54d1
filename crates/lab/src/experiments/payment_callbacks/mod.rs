//! Payment callbacks that are duplicated, late and wrong: two common handlers, compared with the
//! service's webhook. The provider's charges are reconciled with MySQL's rows.

mod scenario;

use std::collections::HashMap;

use anyhow::{Context, Result};
use flashmart_domain::{OrderId, OrderStatus, PaymentStatus};
use sqlx::{MySqlPool, types::Uuid};

use self::scenario::{Handler, OrderTrace, Scenario, ScenarioRunner};
use super::{Experiment, ExperimentResult, Metric, Parameters, unit};
use crate::{
    harness::{EnvironmentOptions, TestEnvironment},
    payment_provider::NotifiedCharge,
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "payment-callbacks",
    title: Text::new("Payment callbacks", "支付回调"),
    question: Text::new(
        "Callbacks are duplicated, late and out of order. Is every payment recorded exactly once?",
        "支付回调会重复、延迟、乱序。每笔支付是否都恰好入账一次？",
    ),
    method: Text::new(
        "Each client places 7 orders on two instances, and pays them through a mock provider: on \
         time, twice, with a wrong amount, after a cancellation, during one, after the expiry, and \
         at the deadline. The provider delivers each callback 1 to 3 times, each within 300 ms, \
         from a fixed seed. The webhook gets signed HTTP requests; the other two handlers are \
         called in the lab's process, and write to the instances' MySQL. The provider's charges \
         are then reconciled with the tables. --seconds has no effect.",
        "每个客户端在两个实例上下 7 单，并通过模拟支付渠道付款：按时支付、重复支付、金额不符、取消后支付、\
         与取消并发、超时关闭后支付、在截止时刻支付。渠道按固定的随机种子将每个回调投递 1 到 3 次，\
         每次延迟不超过 300 毫秒。商城的回调接口接收带签名的 HTTP 请求；另外两种处理方式在实验进程内调用，\
         写入实例所用的 MySQL。最后用渠道的收款记录与数据库对账。--seconds 对本实验无效。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

const PAYMENTS: Text = Text::new("payments", "笔");

const CHARGES: Metric = Metric::table_only(Text::new("Payments collected", "渠道收款"), PAYMENTS);
const CALLBACKS: Metric =
    Metric::table_only(Text::new("Callbacks acknowledged", "已确认的回调"), unit::COUNT);
const DUPLICATED: Metric =
    Metric::charted(Text::new("Payments recorded more than once", "重复入账的支付"), PAYMENTS);
const LOST: Metric = Metric::charted(Text::new("Payments not recorded", "未入账的支付"), PAYMENTS);
const WRONG_STATUS: Metric =
    Metric::charted(Text::new("Orders with a wrong status", "状态错误的订单"), unit::ORDERS);
const REFUND_DUE: Metric =
    Metric::table_only(Text::new("Recorded as refund_due", "记为待退款的支付"), PAYMENTS);
const PAID_IN_CANCEL_RACE: Metric = Metric::table_only(
    Text::new("Paid in the race with a cancellation", "与取消并发时支付成功"),
    unit::ORDERS,
);
const PAID_IN_EXPIRY_RACE: Metric = Metric::table_only(
    Text::new("Paid in the race with the deadline", "在截止时刻支付成功"),
    unit::ORDERS,
);
const AUDIT_DISCREPANCIES: Metric =
    Metric::table_only(Text::new("Audit discrepancies", "审计发现的差异"), unit::COUNT);

/// The differences between the provider's charges and MySQL's rows.
#[derive(Default)]
struct Reconciliation {
    charges: usize,
    callbacks: usize,
    duplicated: usize,
    lost: usize,
    refund_due: usize,
    /// Payments whose row differs from the charge, or from a response to its callback.
    mismatched: usize,
    wrong_statuses: usize,
    /// Paid orders without exactly one applied payment, and other orders with any.
    wrong_applied_counts: usize,
    paid_in_cancel_race: usize,
    paid_in_expiry_race: usize,
    audit_discrepancies: usize,
}

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let mut result = ExperimentResult::default();

    let name = Text::new("Unconditional update", "无条件更新");
    let counts = run_variant(&mut result, &name, Handler::Unconditional, parameters).await?;
    result.expect(
        Text::new(
            "An unconditional update records duplicates, pays closed orders and fails the audit.",
            "无条件更新会重复入账，把已关闭的订单改为已支付，审计不通过。",
        ),
        counts.duplicated > 0 && counts.wrong_statuses > 0 && counts.audit_discrepancies > 0,
    );

    let name = Text::new("Update if pending", "仅更新待支付订单");
    let counts = run_variant(&mut result, &name, Handler::StatusGuardOnly, parameters).await?;
    result.expect(
        Text::new(
            "Updating only a pending order keeps the orders correct, but loses payments.",
            "仅更新待支付订单能保证订单状态正确，但会漏记支付。",
        ),
        counts.duplicated == 0 && counts.wrong_statuses == 0 && counts.lost > 0,
    );

    let name = Text::new("Record every payment", "每笔支付都入账");
    let counts = run_variant(&mut result, &name, Handler::Webhook, parameters).await?;
    result.expect(
        Text::new(
            "The webhook records each payment exactly once, and each redelivery gets its status.",
            "商城将每笔支付恰好入账一次，重复的回调得到相同的结果。",
        ),
        counts.callbacks > counts.charges
            && counts.duplicated + counts.lost + counts.mismatched == 0,
    );
    result.expect(
        Text::new(
            "Each order has one winner, every other payment is refund_due, and the audit passes.",
            "每个订单只有一个操作生效，其余支付均记为待退款，审计通过。",
        ),
        counts.refund_due > 0
            && counts.wrong_statuses + counts.wrong_applied_counts + counts.audit_discrepancies
                == 0,
    );
    Ok(result)
}

/// Uses new servers, because an incorrect handler corrupts the database.
async fn run_variant(
    result: &mut ExperimentResult,
    name: &Text,
    handler: Handler,
    parameters: Parameters,
) -> Result<Reconciliation> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    let runner = ScenarioRunner::start(&environment, handler, parameters.clients).await?;
    let mut traces = Vec::new();
    for scenario in Scenario::ALL {
        traces.extend(runner.run_scenario(scenario).await?);
    }
    let mut counts = reconcile_charges(&runner.mysql, &traces).await?;
    counts.audit_discrepancies = environment.run_audit().await?.len();
    for (metric, count) in [
        (CHARGES, counts.charges),
        (CALLBACKS, counts.callbacks),
        (DUPLICATED, counts.duplicated),
        (LOST, counts.lost),
        (WRONG_STATUS, counts.wrong_statuses),
        (REFUND_DUE, counts.refund_due),
        (PAID_IN_CANCEL_RACE, counts.paid_in_cancel_race),
        (PAID_IN_EXPIRY_RACE, counts.paid_in_expiry_race),
        (AUDIT_DISCREPANCIES, counts.audit_discrepancies),
    ] {
        result.record(name, &metric, count as f64);
    }
    Ok(counts)
}

async fn reconcile_charges(mysql: &MySqlPool, traces: &[OrderTrace]) -> Result<Reconciliation> {
    let orders: Vec<(Uuid, String)> =
        sqlx::query_as("SELECT id, status FROM orders").fetch_all(mysql).await?;
    let statuses: HashMap<_, _> = orders.into_iter().collect();
    let payments = "SELECT payment_id, order_id, amount_cents, status FROM payments";
    let payments: Vec<(Vec<u8>, Uuid, u64, String)> =
        sqlx::query_as(payments).fetch_all(mysql).await?;
    let mut rows_by_payment_id = HashMap::<_, Vec<(OrderId, u64, PaymentStatus)>>::new();
    for (payment_id, order_id, amount_cents, status) in payments {
        let row = (OrderId(order_id), amount_cents, status.parse()?);
        rows_by_payment_id.entry(String::from_utf8(payment_id)?).or_default().push(row);
    }

    let mut counts = Reconciliation::default();
    for trace in traces {
        let mut applied_count = 0;
        for NotifiedCharge { charge, responses } in &trace.charges {
            let rows = rows_by_payment_id.remove(&charge.payment_id).unwrap_or_default();
            counts.charges += 1;
            counts.callbacks += responses.len();
            counts.duplicated += usize::from(rows.len() > 1);
            counts.lost += usize::from(rows.is_empty());
            for (order_id, amount_cents, status) in rows {
                let is_match = (order_id, amount_cents) == (charge.order_id, charge.amount_cents)
                    && responses.iter().all(|&response| response == status);
                counts.mismatched += usize::from(!is_match);
                match status {
                    PaymentStatus::Applied => applied_count += 1,
                    PaymentStatus::RefundDue => counts.refund_due += 1,
                }
            }
        }
        let status = statuses.get(&trace.order_id.0);
        let status: OrderStatus =
            status.with_context(|| format!("order {} is not in MySQL", trace.order_id))?.parse()?;
        let paid_count = usize::from(status == OrderStatus::Paid);
        counts.wrong_statuses += usize::from(!trace.allows_final_status(status));
        counts.wrong_applied_counts += usize::from(applied_count != paid_count);
        match trace.scenario {
            Scenario::RacesCancel => counts.paid_in_cancel_race += paid_count,
            Scenario::RacesExpiry => counts.paid_in_expiry_race += paid_count,
            _ => {}
        }
    }
    Ok(counts)
}
