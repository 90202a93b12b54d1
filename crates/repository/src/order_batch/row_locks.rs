//! The SELECTs that lock a batch's rows, and the diagnosis of a lock timeout: which row was it?

use std::{collections::HashSet, time::Duration};

use flashmart_domain::{OrderId, ProductId, SaleId, StockRowId, UserId};
use sqlx::{MySqlConnection, Row, mysql::MySqlRow};

use super::{
    command::RowId,
    literal::{BuyersBySale, List},
    multi_statement::{Statement, execute_all, statement},
};
use crate::Result;

/// Row ids, grouped by table.
#[derive(Default)]
pub(super) struct RowsByTable {
    pub sales: Vec<SaleId>,
    pub products: Vec<ProductId>,
    users: Vec<UserId>,
    unpaid_checkouts: Vec<UserId>,
    sale_buyers: BuyersBySale,
    pub orders: Vec<OrderId>,
}

impl RowsByTable {
    pub fn new(mut rows: Vec<RowId>) -> Self {
        rows.sort_unstable();
        rows.dedup();
        let mut grouped = Self::default();
        for row in rows {
            match row {
                RowId::Stock(StockRowId::Sale(id)) => grouped.sales.push(id),
                RowId::Stock(StockRowId::Product(id)) => grouped.products.push(id),
                RowId::User(id) => grouped.users.push(id),
                RowId::UnpaidCheckouts(id) => grouped.unpaid_checkouts.push(id),
                RowId::SaleBuyer(sale, user) => {
                    grouped.sale_buyers.0.entry(sale).or_default().push(user);
                }
                RowId::Order(id) => grouped.orders.push(id),
            }
        }
        grouped
    }

    /// One SELECT for each table, in lock order. Each has the primary key as its first columns, and
    /// scans in key order.
    pub fn build_selects(&self) -> [Statement; 6] {
        [
            statement!(
                "SELECT sale_id, CAST(remaining AS UNSIGNED), fence, settled, first_order_id, last_order_id \
                 FROM sale_stock FORCE INDEX (PRIMARY) WHERE sale_id IN ({ids})",
                ids = List(&self.sales)
            ),
            statement!(
                "SELECT product_id, CAST(available AS UNSIGNED), fence, product_generation \
                 FROM product_stock FORCE INDEX (PRIMARY) WHERE product_id IN ({ids})",
                ids = List(&self.products)
            ),
            statement!(
                "SELECT id FROM users FORCE INDEX (PRIMARY) WHERE id IN ({ids})",
                ids = List(&self.users)
            ),
            statement!(
                "SELECT user_id, units, oldest_order_id \
                 FROM unpaid_checkouts FORCE INDEX (PRIMARY) WHERE user_id IN ({ids})",
                ids = List(&self.unpaid_checkouts)
            ),
            statement!(
                "SELECT sale_id, user_id, units FROM sale_buyers FORCE INDEX (PRIMARY) WHERE {buyers}",
                buyers = self.sale_buyers
            ),
            statement!(
                "SELECT id, status, total_cents, expires_at, paid_at, product_generation \
                 FROM orders FORCE INDEX (PRIMARY) WHERE id IN ({ids})",
                ids = List(&self.orders)
            ),
        ]
    }
}

/// The rows that exist, minus those that `SKIP LOCKED` returns. Each statement autocommits.
pub(super) async fn find_locked(
    connection: &mut MySqlConnection,
    rows: &[RowId],
) -> Result<Vec<RowId>> {
    let selects = RowsByTable::new(rows.to_vec()).build_selects();
    let existing = decode_row_ids(execute_all(connection, selects.clone()).await?)?;
    let unlocked =
        decode_row_ids(execute_all(connection, selects.map(Statement::skip_locked)).await?)?;
    Ok(existing.difference(&unlocked).copied().collect())
}

/// Locks `row` in an autocommitted statement, which releases it immediately.
pub(super) async fn lock_and_release(
    connection: &mut MySqlConnection,
    row: RowId,
    timeout: Duration,
) -> Result<()> {
    let selects = RowsByTable::new(vec![row]).build_selects();
    execute_all(connection, selects.map(|select| select.lock_for_update(timeout))).await.map(drop)
}

fn decode_row_ids(results: [Vec<MySqlRow>; 6]) -> Result<HashSet<RowId>> {
    let decoders: [fn(&MySqlRow) -> sqlx::Result<RowId>; 6] = [
        |row| Ok(RowId::Stock(StockRowId::Sale(SaleId(row.try_get(0)?)))),
        |row| Ok(RowId::Stock(StockRowId::Product(ProductId(row.try_get(0)?)))),
        |row| Ok(RowId::User(UserId(row.try_get(0)?))),
        |row| Ok(RowId::UnpaidCheckouts(UserId(row.try_get(0)?))),
        |row| Ok(RowId::SaleBuyer(SaleId(row.try_get(0)?), UserId(row.try_get(1)?))),
        |row| Ok(RowId::Order(OrderId(row.try_get(0)?))),
    ];
    let row_ids = results.iter().zip(decoders).flat_map(|(rows, decode)| rows.iter().map(decode));
    Ok(row_ids.collect::<sqlx::Result<_>>()?)
}
