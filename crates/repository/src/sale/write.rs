//! The transactions that create, edit and settle a sale.
//!
//! The lock order is `sale_stock`, `product_stock`, `sales`; `order_batch` locks the first two in
//! the same order. A batch reads a sale's terms only after it has locked `sale_stock`, so an order
//! is decided entirely before or entirely after an edit.

use flashmart_domain::{
    Outcome, ProductId, RejectionReason, SaleChange, SaleChangeError, SaleDetails, SaleId,
    SaleTerms, StockRowId, Time,
};
use sqlx::{Executor, MySqlConnection};

use super::row::read_details;
use crate::{Result, stock_adjustment::lock_available_stock, transaction::skip_referenced_ids};

const INSERT_PLACEHOLDER: &str = "
    INSERT IGNORE INTO sales (id, product_id, price_cents, stock, starts_at, ends_at, per_user_limit, strategy)
    SELECT max_id, 0, 0, 1, NOW(), NOW(), 1, 'batch'
    FROM (SELECT GREATEST((SELECT COALESCE(MAX(sale_id), 0) FROM sale_stock),
                          (SELECT COALESCE(MAX(sale_id), 0) FROM sale_buyers)) AS max_id) AS referenced
    WHERE max_id BETWEEN (SELECT COALESCE(MAX(id), 0) + 1 FROM sales) AND 1e15";

/// A sale whose rows this transaction has locked.
struct LockedSale {
    product_id: ProductId,
    product_generation: Option<u64>,
    /// The sale's unsold units. `None` if it is settled, or has no stock row.
    remaining: Option<i64>,
    /// The product's regular stock. 0 unless its row was locked.
    available: u64,
}

pub(super) async fn insert_sale(
    connection: &mut MySqlConnection,
    terms: SaleTerms,
) -> Result<Outcome<SaleDetails>> {
    let SaleTerms { product_id, stock, ends_at, .. } = terms;
    let select_time = sqlx::query_scalar::<_, Time>("SELECT UTC_TIMESTAMP(3)");
    let now = select_time.fetch_one(&mut *connection).await?;
    if ends_at <= now {
        return Ok(Outcome::Rejected(RejectionReason::EndInPast { ends_at, now }));
    }
    let select = sqlx::query_scalar::<_, u64>("SELECT generation FROM products WHERE id = ?");
    let Some(generation) = select.bind(product_id.0).fetch_optional(&mut *connection).await? else {
        return Ok(Outcome::Rejected(RejectionReason::UnknownProduct(product_id)));
    };
    let deduct = sqlx::query(
        "UPDATE product_stock SET available = available - ?
         WHERE product_id = ? AND available >= ? AND (product_generation <> ?) IS NOT TRUE",
    );
    let deduct = deduct.bind(stock.get()).bind(product_id.0).bind(stock.get()).bind(generation);
    if connection.execute(deduct).await?.rows_affected() == 0 {
        return Ok(Outcome::Rejected(RejectionReason::SoldOut(StockRowId::Product(product_id))));
    }

    skip_referenced_ids(connection, INSERT_PLACEHOLDER).await?;
    let insert = sqlx::query(
        "INSERT INTO sales (product_id, product_generation, price_cents, stock, starts_at, ends_at,
                            per_user_limit, strategy)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
    )
    .bind(product_id.0)
    .bind(generation)
    .bind(terms.price_cents.get())
    .bind(stock.get())
    .bind(terms.starts_at)
    .bind(terms.ends_at)
    .bind(terms.per_user_limit.get())
    .bind(terms.strategy.as_str());
    let id = SaleId(connection.execute(insert).await?.last_insert_id());
    let insert_stock = sqlx::query("INSERT INTO sale_stock (sale_id, remaining) VALUES (?, ?)");
    connection.execute(insert_stock.bind(id.0).bind(stock.get())).await?;
    Ok(Outcome::Created(read_details(connection, id).await?.0))
}

/// Waits until the rows that follow `sale_stock` in the lock order are unlocked. Each statement
/// autocommits, so it holds no lock while it waits.
///
/// Otherwise, if a SQL client had left one of them locked, an edit would hold `sale_stock` for the
/// whole lock timeout, and block purchases that do not need that row.
pub(super) async fn wait_until_unlocked(
    connection: &mut MySqlConnection,
    id: SaleId,
    moves_stock: bool,
) -> Result<()> {
    if let Some(product_id) = lock_terms(connection, id).await?.filter(|_| moves_stock) {
        lock_available_stock(connection, product_id, None).await?;
    }
    Ok(())
}

/// Returns `None` if the sale does not exist.
pub(super) async fn update_sale(
    connection: &mut MySqlConnection,
    id: SaleId,
    change: SaleChange,
) -> Result<Option<std::result::Result<SaleDetails, SaleChangeError>>> {
    let Some(locked) = lock_sale(connection, id, change.stock.is_some()).await? else {
        return Ok(None);
    };
    if locked.remaining.is_none() {
        return Ok(Some(Err(SaleChangeError::Ended(id))));
    }
    let (current, now) = read_details(connection, id).await?;
    let terms = match change.apply_to(&current, locked.available, now) {
        Ok(terms) => terms,
        Err(error) => return Ok(Some(Err(error))),
    };
    let previous = current.sale.terms;
    let added = terms.stock.get().cast_signed() - previous.stock.get().cast_signed();
    if added != 0 {
        move_units_into_sale(connection, id, &locked, added).await?;
    }
    let replaced_limit =
        Some(previous.per_user_limit).filter(|&limit| limit != terms.per_user_limit);
    let update = sqlx::query(
        "UPDATE sales
         SET price_cents = ?, stock = ?, starts_at = ?, ends_at = ?, per_user_limit = ?,
             initial_per_user_limit = COALESCE(initial_per_user_limit, ?)
         WHERE id = ?",
    )
    .bind(terms.price_cents.get())
    .bind(terms.stock.get())
    .bind(terms.starts_at)
    .bind(terms.ends_at)
    .bind(terms.per_user_limit.get())
    .bind(replaced_limit.map(|limit| limit.get()))
    .bind(id.0);
    connection.execute(update).await?;
    Ok(Some(Ok(read_details(connection, id).await?.0)))
}

/// Ends and settles a sale now. Returns `None` if it does not exist.
pub(super) async fn end_sale(
    connection: &mut MySqlConnection,
    id: SaleId,
) -> Result<Option<SaleDetails>> {
    let Some(locked) = lock_sale(connection, id, true).await? else {
        return Ok(None);
    };
    settle_locked_sale(connection, id, &locked).await?;
    Ok(Some(read_details(connection, id).await?.0))
}

/// Settles a sale if, under its lock, it has ended or its product is deleted.
///
/// ```text
/// Without the check under the lock:
///   edit  locks the sale just before its end, and sets ends_at = tomorrow
///   job   lists the sale as ended, because the edit is not committed yet
///   edit  commits, and is acknowledged
///   job   settles the sale, a day early
/// ```
pub(super) async fn settle_if_ended(connection: &mut MySqlConnection, id: SaleId) -> Result<()> {
    let Some(locked) = lock_sale(connection, id, true).await? else {
        return Ok(());
    };
    let select_is_running = sqlx::query(
        "SELECT 1 FROM sales JOIN products ON products.id = sales.product_id
         WHERE sales.id = ? AND sales.ends_at > UTC_TIMESTAMP(3)
           AND (sales.product_generation <> products.generation) IS NOT TRUE",
    );
    if connection.fetch_optional(select_is_running.bind(id.0)).await?.is_none() {
        settle_locked_sale(connection, id, &locked).await?;
    }
    Ok(())
}

/// Locks the sale's rows in lock order, its product's stock only if `moves_stock`.
async fn lock_sale(
    connection: &mut MySqlConnection,
    id: SaleId,
    moves_stock: bool,
) -> Result<Option<LockedSale>> {
    let lock_stock = sqlx::query_as::<_, (i64, bool)>(
        "SELECT remaining, settled FROM sale_stock WHERE sale_id = ? FOR UPDATE",
    );
    let stock = lock_stock.bind(id.0).fetch_optional(&mut *connection).await?;
    let remaining = stock.and_then(|(remaining, is_settled)| (!is_settled).then_some(remaining));
    let select = sqlx::query_as("SELECT product_id, product_generation FROM sales WHERE id = ?");
    let product = select.bind(id.0).fetch_optional(&mut *connection).await?;
    let Some((product_id, product_generation)) = product else {
        return Ok(None);
    };
    let product_id = ProductId(product_id);
    let mut available = 0;
    if moves_stock {
        available = lock_available_stock(connection, product_id, product_generation).await?;
    }
    let locked = LockedSale { product_id, product_generation, remaining, available };
    Ok(lock_terms(connection, id).await?.and(Some(locked)))
}

/// Locks the row of `sales`, and returns its product.
async fn lock_terms(connection: &mut MySqlConnection, id: SaleId) -> Result<Option<ProductId>> {
    let select = sqlx::query_scalar("SELECT product_id FROM sales WHERE id = ? FOR UPDATE");
    Ok(select.bind(id.0).fetch_optional(connection).await?.map(ProductId))
}

/// Moves `units` from the product's stock to the sale's, or back if `units` is negative.
async fn move_units_into_sale(
    connection: &mut MySqlConnection,
    id: SaleId,
    sale: &LockedSale,
    units: i64,
) -> Result<()> {
    let update = sqlx::query("UPDATE sale_stock SET remaining = remaining + ? WHERE sale_id = ?");
    connection.execute(update.bind(units).bind(id.0)).await?;
    let update = sqlx::query(
        "UPDATE product_stock SET available = available - ?
         WHERE product_id = ? AND (product_generation <> ?) IS NOT TRUE",
    );
    let update = update.bind(units).bind(sale.product_id.0).bind(sale.product_generation);
    connection.execute(update).await?;
    Ok(())
}

/// Returns the unsold units to the product, and moves a future `ends_at` to now. Idempotent.
async fn settle_locked_sale(
    connection: &mut MySqlConnection,
    id: SaleId,
    sale: &LockedSale,
) -> Result<()> {
    if let Some(unsold) = sale.remaining {
        move_units_into_sale(connection, id, sale, -unsold).await?;
        let mark_settled = sqlx::query("UPDATE sale_stock SET settled = TRUE WHERE sale_id = ?");
        connection.execute(mark_settled.bind(id.0)).await?;
    }
    let end_now = sqlx::query(
        "UPDATE sales SET starts_at = LEAST(starts_at, UTC_TIMESTAMP(3)), ends_at = UTC_TIMESTAMP(3)
         WHERE id = ? AND ends_at > UTC_TIMESTAMP(3)",
    );
    connection.execute(end_now.bind(id.0)).await?;
    Ok(())
}
