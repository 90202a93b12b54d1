//! Exact, for an admin's writes: sale edits, ended sales and stock adjustments.

use super::rule::{Promise, Rule};
use crate::chaos::history::{History, Key, Purchase, SaleEnd, Seconds, StockRowId, Value, Write};

/// The price of every sale before its first edit.
const INITIAL_PRICE: u64 = 1;

pub fn check(history: &History) -> [Rule; 3] {
    [check_order_prices(history), check_ended_sales(history), check_adjustments(history)]
}

fn check_order_prices(history: &History) -> Rule {
    let mut rule = Rule::new(Promise::Exact, "an order has its sale's current price, and keeps it");
    for purchase in &history.purchases {
        let &[(StockRowId::Sale(sale_id), quantity)] = &purchase.lines[..] else { continue };
        for confirmation in &purchase.confirmations {
            let order_id = confirmation.order_id;
            let Some(&total) = history.confirmed_totals.get(&order_id) else { continue };
            let stored_total = history.final_state.order_totals.get(&order_id);
            let price = total / quantity;
            let is_current =
                was_price_current(history, sale_id, price, purchase, confirmation.received_at);
            // Durable reports a missing order.
            rule.record(is_current && stored_total.is_none_or(|stored| *stored == total), || {
                format!(
                    "{:.3} s: order {order_id} in sale {sale_id} was confirmed at price {price} \
                     (current: {is_current}) and total {total}, and has total {stored_total:?}",
                    purchase.started_at
                )
            });
        }
    }
    rule
}

/// Whether `price` was set before `received_at`, and not provably replaced before the purchase.
fn was_price_current(
    history: &History,
    sale_id: u64,
    price: u64,
    purchase: &Purchase,
    received_at: Seconds,
) -> bool {
    let mut edits = history.writes.iter().filter(|write| write.key == Key::Sale(sale_id));
    let get_commit_bound = |edit: &Write| edit.acknowledged_at.unwrap_or(Seconds::INFINITY);
    let committed_by = match edits.clone().find(|edit| edit.value == Value::Price(price)) {
        Some(edit) if edit.started_at <= received_at => get_commit_bound(edit),
        None if price == INITIAL_PRICE => Seconds::NEG_INFINITY,
        _ => return false,
    };
    !edits
        .any(|edit| committed_by < edit.started_at && get_commit_bound(edit) < purchase.started_at)
}

fn check_ended_sales(history: &History) -> Rule {
    let mut rule = Rule::new(Promise::Exact, "an ended sale sells nothing and holds no stock");
    for &SaleEnd { sale_id, acknowledged_at } in &history.sale_ends {
        let row_id = StockRowId::Sale(sale_id);
        let late_order_count = (history.purchases.iter())
            .filter(|it| it.started_at > acknowledged_at && !it.confirmations.is_empty())
            .filter(|it| it.lines.iter().any(|(id, _)| *id == row_id))
            .count();
        let row = history.final_state.stock_rows.iter().find(|row| row.id == row_id);
        let remaining = row.map_or(0, |row| row.remaining);
        rule.record(late_order_count == 0 && remaining == 0, || {
            format!(
                "sale {sale_id} was ended at {acknowledged_at:.3} s, but has {late_order_count} \
                 later orders and {remaining} units"
            )
        });
    }
    rule
}

/// The conservation rule checks that the stock reflects the stored adjustments.
fn check_adjustments(history: &History) -> Rule {
    let mut rule = Rule::new(Promise::Exact, "a stock adjustment is stored once despite retries");
    let stored = &history.final_state.adjustments;
    for (adjustment, acknowledged) in &history.adjustments {
        let row_count = stored.iter().filter(|row| *row == adjustment).count();
        rule.record((usize::from(*acknowledged)..=1).contains(&row_count), || {
            format!("{adjustment:?} (acknowledged: {acknowledged}) is stored {row_count} times")
        });
    }
    for row in stored {
        if !history.adjustments.iter().any(|(adjustment, _)| adjustment == row) {
            rule.violations.push(format!("no request explains {row:?}"));
        }
    }
    rule
}
