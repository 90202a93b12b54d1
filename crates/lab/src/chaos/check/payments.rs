//! Durable and Exact for payments: reconciles the provider's charges with MySQL's final rows.

use std::collections::HashMap;

use flashmart_domain::{OrderStatus, PaymentStatus};

use super::rule::{Promise, Rule};
use crate::{
    chaos::history::{FinalState, History},
    payment_provider::NotifiedCharge,
};

pub fn check(history: &History) -> [Rule; 3] {
    let [durable, recorded_once] = check_charges(history);
    [durable, recorded_once, check_applied_payments(&history.final_state)]
}

/// A charge without a 2xx response may or may not be recorded.
fn check_charges(history: &History) -> [Rule; 2] {
    let mut durable = Rule::new(Promise::Durable, "an acknowledged payment is in MySQL");
    let mut once = Rule::new(Promise::Exact, "a payment is recorded once, with one status");
    let mut rows_by_payment_id = HashMap::<_, Vec<_>>::new();
    for row in &history.final_state.payments {
        rows_by_payment_id.entry(&row.charge.payment_id).or_default().push(row);
    }
    for NotifiedCharge { charge, responses } in &history.charges {
        let rows = rows_by_payment_id.remove(&charge.payment_id).unwrap_or_default();
        if !responses.is_empty() {
            durable.record(!rows.is_empty(), || format!("{charge:?} got {responses:?}"));
        }
        if let Some(row) = rows.first() {
            let is_match = row.charge == *charge && responses.iter().all(|&it| it == row.status);
            once.record(rows.len() == 1 && is_match, || {
                format!("{charge:?} got {responses:?}, and has the rows {rows:?}")
            });
        }
    }
    let unexplained =
        rows_by_payment_id.keys().map(|id| format!("no charge explains payment {id}"));
    once.violations.extend(unexplained);
    [durable, once]
}

fn check_applied_payments(state: &FinalState) -> Rule {
    let mut rule =
        Rule::new(Promise::Exact, "a paid order has one applied payment, and others none");
    let mut amounts_by_order = HashMap::<_, Vec<_>>::new();
    for row in state.payments.iter().filter(|row| row.status == PaymentStatus::Applied) {
        amounts_by_order.entry(row.charge.order_id).or_default().push(row.charge.amount_cents);
    }
    for (order_id, order) in &state.orders {
        let amounts = amounts_by_order.remove(order_id).unwrap_or_default();
        let was_paid = matches!(order.status, OrderStatus::Paid | OrderStatus::Refunded);
        if was_paid || !amounts.is_empty() {
            let (status, total) = (order.status, state.order_totals.get(order_id));
            rule.record(was_paid && amounts.len() == 1 && amounts.first() == total, || {
                format!(
                    "order {order_id} of {total:?} cents is {status:?}, and applied {amounts:?}"
                )
            });
        }
    }
    rule
}
