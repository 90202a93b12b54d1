//! Reads of the `orders` and `order_lines` tables. All writes are in `order_batch`.

use flashmart_domain::{
    Cents, Order, OrderId, OrderLine, ProductId, Quantity, SaleId, Time, UserId,
};
use sqlx::{MySqlConnection, QueryBuilder, Row, mysql::MySqlRow};
use uuid::Uuid;

use crate::{
    BadRow, Page, Pool, Result, Versioned,
    pool::PoolKind,
    rows::{decode_all, decode_row, push_in_list},
    versioned::{LEFT_JOIN, SELECT_VERSION},
};

/// A sale's order has its only line in `orders`. A checkout's lines are in `order_lines`.
const LINE_COLUMNS: &str = "
    orders.id, orders.user_id, orders.status, orders.sale_id, orders.total_cents, orders.expires_at,
    orders.paid_at,
    CAST(COALESCE(order_lines.product_id, orders.product_id) AS UNSIGNED) AS product_id,
    CAST(COALESCE(order_lines.quantity, orders.sale_quantity) AS UNSIGNED) AS quantity,
    CAST(COALESCE(order_lines.price_cents, orders.price_cents) AS UNSIGNED) AS price_cents";

/// One line, joined with its order.
#[derive(sqlx::FromRow)]
struct LineRow {
    user_id: u64,
    status: String,
    sale_id: Option<u64>,
    #[sqlx(try_from = "u64")]
    total_cents: Cents,
    expires_at: Time,
    paid_at: Option<Time>,
    product_id: u64,
    #[sqlx(try_from = "u64")]
    quantity: Quantity,
    #[sqlx(try_from = "u64")]
    price_cents: Cents,
}

/// A position in the list of overdue orders, which is sorted by deadline and id.
#[derive(Debug, Clone, Copy)]
pub struct ExpiryCursor {
    expires_at: Time,
    id: Uuid,
}

/// Reads orders.
#[derive(Clone)]
pub struct OrderRepository {
    pool: Pool,
}

impl OrderRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Loads the orders that exist among `ids`, oldest first.
    pub async fn load_orders(&self, ids: &[OrderId]) -> Result<Versioned<OrderId, Order>> {
        let ids = ids.to_vec();
        let load = self.pool.run(PoolKind::Read, |connection| {
            Box::pin(async move { select_orders(connection, &ids).await })
        });
        load.await
    }

    /// Lists up to `limit` orders of `buyer`, newest first, after `after`.
    pub async fn list_by_buyer(
        &self,
        buyer: UserId,
        after: Option<OrderId>,
        limit: u32,
    ) -> Result<Page<OrderId, Order>> {
        let select = sqlx::query(
            "SELECT id FROM orders FORCE INDEX (by_user)
             WHERE user_id = ? AND id < ? ORDER BY id DESC LIMIT ?",
        );
        let select =
            select.bind(buyer.0).bind(after.map_or(Uuid::max(), |id| id.0)).bind(limit + 1);
        let ids = decode_all(&self.pool.fetch_rows(PoolKind::Read, select).await?)?.into_iter();
        let ids =
            Page::from_rows(ids.map(|(id,)| (OrderId(id), Some(OrderId(id)))).collect(), limit);
        let orders = self.load_orders(&ids.items).await?.rows.into_iter().rev();
        Ok(Page { items: orders.map(|(_, order)| order).collect(), next: ids.next })
    }

    /// Lists up to `limit` pending orders whose deadline is not after `now`. The cursor lets the
    /// caller move past orders that are invalid or locked.
    pub async fn list_overdue(
        &self,
        now: Time,
        after: Option<ExpiryCursor>,
        limit: u32,
    ) -> Result<Page<ExpiryCursor, Order>> {
        let after = after.unwrap_or(ExpiryCursor { expires_at: Time::UNIX_EPOCH, id: Uuid::nil() });
        let select = sqlx::query(
            "SELECT expires_at, id FROM orders FORCE INDEX (by_expiry)
             WHERE status = 'pending' AND expires_at BETWEEN ? AND ? AND (expires_at > ? OR id > ?)
             ORDER BY expires_at, id LIMIT ?",
        );
        let select = select.bind(after.expires_at).bind(now).bind(after.expires_at).bind(after.id);
        let rows = self.pool.fetch_rows(PoolKind::Read, select.bind(limit + 1)).await?;
        let to_entry = |row: &MySqlRow| {
            let (expires_at, id) = (row.try_get("expires_at").ok()?, row.try_get("id").ok()?);
            Some((ExpiryCursor { expires_at, id }, Some(OrderId(id))))
        };
        let ids = Page::from_rows(rows.iter().filter_map(to_entry).collect(), limit);
        let orders = self.load_orders(&ids.items).await?.rows.into_iter();
        Ok(Page { items: orders.map(|(_, order)| order).collect(), next: ids.next })
    }
}

/// Loads orders on `connection`, which may be in a transaction.
pub(crate) async fn select_orders(
    connection: &mut MySqlConnection,
    ids: &[OrderId],
) -> Result<Versioned<OrderId, Order>> {
    if ids.is_empty() {
        return Versioned::with_version_of(&[]);
    }
    // Index statistics lag behind a burst of inserts, and MySQL would then scan the tables.
    let mut select = QueryBuilder::new(SELECT_VERSION);
    select.push(LINE_COLUMNS).push(LEFT_JOIN).push("orders FORCE INDEX (PRIMARY) ON orders.id IN ");
    push_in_list(&mut select, &ids.iter().map(|id| id.0).collect::<Vec<_>>());
    select.push(
        " LEFT JOIN order_lines FORCE INDEX (PRIMARY) ON order_lines.order_id = orders.id
          ORDER BY orders.id, order_lines.product_id",
    );
    let rows = select.build().fetch_all(connection).await?;

    let read_id = |row: &MySqlRow| row.try_get::<Uuid, _>("id").ok().map(OrderId);
    let mut orders = Versioned::with_version_of(&rows)?;
    for lines in rows.chunk_by(|left, right| read_id(left) == read_id(right)) {
        if let [first_line, other_lines @ ..] = lines
            && let Some(id) = read_id(first_line)
        {
            orders.push(id, decode_order(id, first_line, other_lines));
        }
    }
    Ok(orders)
}

fn decode_order(
    id: OrderId,
    first_line: &MySqlRow,
    other_lines: &[MySqlRow],
) -> std::result::Result<Order, BadRow> {
    let to_line = |&LineRow { product_id, quantity, price_cents, .. }: &LineRow| OrderLine {
        product_id: ProductId(product_id),
        quantity,
        price_cents,
    };
    let row: LineRow = decode_row("orders", id, first_line)?;
    let mut items = vec![to_line(&row)];
    for line in other_lines {
        items.push(to_line(&decode_row("orders", id, line)?));
    }
    let report_status =
        |_| BadRow::report("orders", id, format!("status {:?} is invalid", row.status));
    Ok(Order {
        id,
        user_id: UserId(row.user_id),
        status: row.status.parse().map_err(report_status)?,
        sale_id: row.sale_id.map(SaleId),
        items,
        total_cents: row.total_cents,
        created_at: id.to_creation_time(),
        paid_at: row.paid_at,
        expires_at: row.expires_at,
    })
}
