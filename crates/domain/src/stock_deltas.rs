//! The net effect of a transaction on the stock counters.

use std::collections::BTreeMap;

use crate::{Order, OrderLine, SaleId, StockRowId, UserId};

/// The net change of each counter, so that a whole batch updates each row once.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct StockDeltas {
    /// Units added to (positive) or deducted from (negative) each stock row.
    pub stock_rows: BTreeMap<StockRowId, i64>,
    /// The change in the units that count towards each buyer's `per_user_limit`.
    pub sale_buyers: BTreeMap<(SaleId, UserId), i64>,
}

impl StockDeltas {
    /// Deducts the units of a new order.
    pub fn deduct(&mut self, order: &Order) {
        let find_row = |line: &OrderLine| {
            Some(order.sale_id.map_or(StockRowId::Product(line.product_id), StockRowId::Sale))
        };
        self.add_order(order, -1, find_row);
    }

    /// Restores the units of a cancelled, expired or refunded order. `find_row` gives the row that each
    /// line's units return to, or `None` if that stock no longer exists.
    pub fn restore(&mut self, order: &Order, find_row: impl Fn(&OrderLine) -> Option<StockRowId>) {
        self.add_order(order, 1, find_row);
    }

    fn add_order(
        &mut self,
        order: &Order,
        sign: i64,
        find_row: impl Fn(&OrderLine) -> Option<StockRowId>,
    ) {
        for line in &order.items {
            let units = sign * line.quantity.get().cast_signed();
            if let Some(row) = find_row(line) {
                *self.stock_rows.entry(row).or_default() += units;
            }
            if let Some(sale_id) = order.sale_id {
                *self.sale_buyers.entry((sale_id, order.user_id)).or_default() -= units;
            }
        }
    }
}
