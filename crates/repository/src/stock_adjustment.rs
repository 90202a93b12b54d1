//! The `stock_adjustments` table: an append-only record of manual stock corrections.
//!
//! An adjustment changes `received` and `available` by the same delta. Their difference, which
//! ranks the best-sellers, is therefore unchanged, and the inventory reconciliation still balances.

use flashmart_domain::{
    NewStockAdjustment, Outcome, ProductId, RejectionReason, StockAdjustment, StockAdjustmentId,
    Time, UserId,
};
use futures_util::FutureExt;
use sqlx::{Executor, MySqlConnection, Row};

use crate::{
    AdminKey, Page, Pool, Result,
    idempotency::run_idempotently,
    pool::PoolKind,
    rows::{decode_all, decode_row},
};

const SELECT_GENERATION: &str = "SELECT generation FROM products WHERE id = ?";

/// Creates a missing stock row, and resets the counters that belong to an earlier generation.
const PREPARE_STOCK_ROW: &str = "
    INSERT INTO product_stock (product_id, product_generation, received, available) VALUES (?, ?, 0, 0)
    ON DUPLICATE KEY UPDATE
        received = IF(product_generation <> VALUES(product_generation), 0, received),
        available = IF(product_generation <> VALUES(product_generation), 0, available),
        adjusted = IF(adjusted_generation <> VALUES(product_generation), 0, adjusted),
        product_generation = VALUES(product_generation)";

#[derive(sqlx::FromRow)]
struct AdjustmentRow {
    delta: i32,
    reason: String,
    user_id: u64,
    username: Option<String>,
    created_at: Time,
}

/// Applies and lists stock adjustments.
#[derive(Clone)]
pub struct StockAdjustmentRepository {
    pool: Pool,
}

impl StockAdjustmentRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Applies and records `adjustment`, and returns the units that are then available.
    pub async fn create(
        &self,
        adjustment: NewStockAdjustment,
        admin_key: Option<AdminKey>,
    ) -> Result<Outcome<u64>> {
        let request = ("adjust_stock", adjustment.clone());
        run_idempotently(&self.pool, admin_key, request, |connection| {
            apply_adjustment(connection, adjustment).boxed()
        })
        .await
    }

    /// Lists up to `limit` adjustments of a product, newest first, continuing after `after`.
    /// Returns `None` if the product does not exist.
    pub async fn list(
        &self,
        product_id: ProductId,
        after: Option<StockAdjustmentId>,
        limit: u32,
    ) -> Result<Option<Page<StockAdjustmentId, StockAdjustment>>> {
        let select = sqlx::query(SELECT_GENERATION).bind(product_id.0);
        let rows = self.pool.fetch_rows(PoolKind::Read, select).await?;
        let Some((generation,)) = decode_all::<(u64,)>(&rows)?.pop() else {
            return Ok(None);
        };
        let select = sqlx::query(
            "SELECT id, delta, reason, user_id, created_at,
                    (SELECT username FROM users WHERE users.id = user_id) AS username
             FROM stock_adjustments FORCE INDEX (by_product)
             WHERE product_id = ? AND product_generation = ? AND id < ?
             ORDER BY id DESC LIMIT ?",
        );
        let id_bound = after.map_or(u64::MAX, |id| id.0);
        let select = select.bind(product_id.0).bind(generation).bind(id_bound).bind(limit + 1);
        let mut adjustments = Vec::new();
        for row in self.pool.fetch_rows(PoolKind::Read, select).await? {
            let id = StockAdjustmentId(row.try_get("id")?);
            let to_adjustment = |row: AdjustmentRow| StockAdjustment {
                id,
                product_id,
                delta: row.delta,
                reason: row.reason,
                user_id: UserId(row.user_id),
                username: row.username,
                created_at: row.created_at,
            };
            adjustments
                .push((id, decode_row("stock_adjustments", id, &row).ok().map(to_adjustment)));
        }
        Ok(Some(Page::from_rows(adjustments, limit)))
    }
}

async fn apply_adjustment(
    connection: &mut MySqlConnection,
    NewStockAdjustment { product_id, delta, reason, admin }: NewStockAdjustment,
) -> Result<Outcome<u64>> {
    let select = sqlx::query_scalar::<_, u64>(SELECT_GENERATION).bind(product_id.0);
    let Some(generation) = select.fetch_optional(&mut *connection).await? else {
        return Ok(Outcome::Rejected(RejectionReason::UnknownProduct(product_id)));
    };
    let available = lock_available_stock(connection, product_id, Some(generation)).await?;
    if available.checked_add_signed(delta.into()).is_none() {
        let reason = RejectionReason::NegativeStock { product_id, available, delta };
        return Ok(Outcome::Rejected(reason));
    }

    connection.execute(sqlx::query(PREPARE_STOCK_ROW).bind(product_id.0).bind(generation)).await?;
    let update = sqlx::query(
        "UPDATE product_stock
         SET received = received + ?, available = available + ?, adjusted = adjusted + ?,
             adjusted_generation = product_generation
         WHERE product_id = ?",
    );
    connection.execute(update.bind(delta).bind(delta).bind(delta).bind(product_id.0)).await?;
    let insert = sqlx::query(
        "INSERT INTO stock_adjustments (product_id, product_generation, delta, reason, user_id, created_at)
         VALUES (?, ?, ?, ?, ?, UTC_TIMESTAMP(3))",
    );
    let insert = insert.bind(product_id.0).bind(generation).bind(delta).bind(reason).bind(admin.0);
    connection.execute(insert).await?;
    // Read again: if the row was missing, it was not locked, and another write may have created it.
    Ok(Outcome::Created(lock_available_stock(connection, product_id, Some(generation)).await?))
}

/// Locks a product's stock row, and returns its available units: 0 if the row is missing, or
/// belongs to another generation. `None` matches every generation.
pub(crate) async fn lock_available_stock(
    connection: &mut MySqlConnection,
    product_id: ProductId,
    generation: Option<u64>,
) -> Result<u64> {
    let select = sqlx::query_scalar(
        "SELECT CAST(IF(product_generation <> ?, 0, available) AS UNSIGNED)
         FROM product_stock WHERE product_id = ? FOR UPDATE",
    );
    Ok(select.bind(generation).bind(product_id.0).fetch_optional(connection).await?.unwrap_or(0))
}
