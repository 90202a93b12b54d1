//! Durable and Exact: compares the buyers' responses with each other and with MySQL's final rows.

use std::collections::{BTreeMap, BTreeSet};

use flashmart_domain::{OrderId, OrderStatus};

use super::rule::{Promise, Rule};
use crate::chaos::{
    dataset::{PAYMENT_TIMEOUT, PER_USER_LIMIT},
    history::{Confirmation, FinalState, History, Purchase, Seconds, Span, StockRow, StockRowId},
};

pub fn check(history: &History) -> Vec<Rule> {
    vec![
        check_durability(history),
        check_idempotency(history),
        check_stock_and_limits(history),
        check_final_statuses(history),
        check_stock_conservation(&history.final_state),
    ]
}

fn check_durability(history: &History) -> Rule {
    let mut rule =
        Rule::new(Promise::Durable, "a 201's order is in MySQL immediately and at the end");
    for purchase in &history.purchases {
        for &Confirmation { order_id, received_at, in_mysql } in &purchase.confirmations {
            let error = match history.final_state.orders.get(&order_id) {
                None => Some("is not in MySQL"),
                Some(_) if in_mysql == Some(false) => Some("was not committed yet"),
                Some(row) if (row.buyer_id, &row.lines) != (purchase.buyer_id, &purchase.lines) => {
                    Some("differs from the request")
                }
                Some(_) => None,
            };
            rule.record(error.is_none(), || {
                format!(
                    "{received_at:.3} s: order {order_id} got a 201 and {}",
                    error.unwrap_or_default()
                )
            });
        }
    }
    rule
}

/// An order without a 201 needs an indeterminate purchase to explain it. A purchase explains at most
/// one order, however often it was retried.
fn check_idempotency(history: &History) -> Rule {
    let mut rule = Rule::new(Promise::Exact, "a purchase creates one order despite retries");
    let mut confirmed = BTreeSet::new();
    let mut indeterminate_counts = BTreeMap::new();
    for purchase in &history.purchases {
        let order_ids: BTreeSet<_> = purchase.confirmations.iter().map(|it| it.order_id).collect();
        if !order_ids.is_empty() {
            rule.record(order_ids.len() == 1 && confirmed.is_disjoint(&order_ids), || {
                let Purchase { started_at, buyer_id, .. } = purchase;
                format!(
                    "{started_at:.3} s: buyer {buyer_id} expected one new order, got {order_ids:?}"
                )
            });
            confirmed.extend(order_ids);
        } else if purchase.indeterminate {
            *indeterminate_counts.entry((purchase.buyer_id, &purchase.lines)).or_insert(0) += 1;
        }
    }
    for (order_id, row) in
        history.final_state.orders.iter().filter(|(id, _)| !confirmed.contains(id))
    {
        let unmatched_count = indeterminate_counts.entry((row.buyer_id, &row.lines)).or_insert(0);
        *unmatched_count -= 1;
        rule.record(*unmatched_count >= 0, || {
            format!("no purchase explains order {order_id} of buyer {}", row.buyer_id)
        });
    }
    rule
}

/// Units that an order certainly held during `span`.
struct Reservation {
    span: Span,
    buyer_id: u64,
    quantity: u64,
}

/// Uses the 201 responses, because the final rows cannot show overselling that has since expired.
fn check_stock_and_limits(history: &History) -> Rule {
    let mut rule = Rule::new(Promise::Exact, "active orders never exceed the stock or a limit");
    let mut reservations_by_row = BTreeMap::<StockRowId, Vec<Reservation>>::new();
    for purchase in &history.purchases {
        let Some(span) = find_active_span(history, purchase) else {
            continue;
        };
        for &(row_id, quantity) in &purchase.lines {
            let reservation = Reservation { span, buyer_id: purchase.buyer_id, quantity };
            reservations_by_row.entry(row_id).or_default().push(reservation);
        }
    }
    for &StockRow { id, initial, .. } in &history.final_state.stock_rows {
        let reservations = reservations_by_row.get(&id).map_or(&[][..], Vec::as_slice);
        for &Reservation { span: Span { start: time, .. }, buyer_id, .. } in reservations {
            let active =
                reservations.iter().filter(|it| it.span.start <= time && time < it.span.end);
            let sold: u64 = active.clone().map(|it| it.quantity).sum();
            let sold_to_buyer: u64 =
                active.filter(|it| it.buyer_id == buyer_id).map(|it| it.quantity).sum();
            let is_within_limit =
                matches!(id, StockRowId::Product(_)) || sold_to_buyer <= PER_USER_LIMIT;
            rule.record(sold <= initial && is_within_limit, || {
                format!("{time:.3} s: {id:?} had sold {sold} of {initial}, {sold_to_buyer} to buyer {buyer_id}")
            });
        }
    }
    rule
}

/// From an order's 201 until the earliest time at which its units could have been restored.
fn find_active_span(history: &History, purchase: &Purchase) -> Option<Span> {
    let confirmation = purchase.confirmations.first()?;
    let end = match history.final_state.orders.get(&confirmation.order_id)?.status {
        OrderStatus::Pending | OrderStatus::Paid => Seconds::INFINITY,
        OrderStatus::Expired => purchase.started_at + PAYMENT_TIMEOUT.as_secs_f64(),
        status @ (OrderStatus::Cancelled | OrderStatus::Refunded) => {
            find_first_request(history, confirmation.order_id, status)?
        }
    };
    Some(Span::new(confirmation.received_at, end))
}

/// When `status` was first requested for the order.
fn find_first_request(
    history: &History,
    order_id: OrderId,
    status: OrderStatus,
) -> Option<Seconds> {
    let changes = history.status_changes.iter();
    let changes = changes.filter(|change| (change.order_id, change.status) == (order_id, status));
    changes.map(|change| change.started_at).reduce(Seconds::min)
}

fn check_final_statuses(history: &History) -> Rule {
    let mut rule = Rule::new(Promise::Exact, "an acknowledged status is final, unless refunded");
    for change in history.status_changes.iter().filter(|change| change.acknowledged) {
        let status = history.final_state.orders.get(&change.order_id).map(|row| row.status);
        let was_refunded = (change.status, status)
            == (OrderStatus::Paid, Some(OrderStatus::Refunded))
            && find_first_request(history, change.order_id, OrderStatus::Refunded).is_some();
        rule.record(status == Some(change.status) || was_refunded, || {
            format!("order {} was {:?}, and is {status:?}", change.order_id, change.status)
        });
    }
    rule
}

/// Checks the rows against the dataset's initial stock, and includes the service's own audit.
fn check_stock_conservation(state: &FinalState) -> Rule {
    let mut rule = Rule::new(Promise::Exact, "every unit is in stock or in an active order");
    let mut ordered = BTreeMap::new();
    for order in state.orders.values() {
        if matches!(order.status, OrderStatus::Pending | OrderStatus::Paid) {
            for &(row_id, quantity) in &order.lines {
                *ordered.entry(row_id).or_insert(0) += quantity.cast_signed();
            }
        }
    }
    let count_units = |row: &StockRow| row.remaining + ordered.get(&row.id).unwrap_or(&0);
    for row in &state.stock_rows {
        let (id, initial, remaining) = (row.id, row.initial.cast_signed(), row.remaining);
        let (total, is_conserved) = match id {
            // A sale's unsold units may have returned to its product.
            StockRowId::Sale(_) => (count_units(row), count_units(row) <= initial),
            StockRowId::Product(product_id) => {
                let rows = state.stock_rows.iter().filter(|it| it.product_id == product_id);
                let total = rows.map(count_units).sum();
                (total, total == initial)
            }
        };
        rule.record(is_conserved && remaining >= 0, || {
            format!("{id:?} started with {initial} units, accounts for {total} and has {remaining} remaining")
        });
    }
    rule.violations.extend(state.audit_discrepancies.iter().map(|it| format!("audit: {it}")));
    rule
}
