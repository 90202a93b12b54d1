//! Antipattern: reading the stock and writing back `remaining - 1` (a lost update).
//!
//! ```text
//! A  SELECT remaining = 1
//! B  SELECT remaining = 1
//! A  UPDATE remaining = 0, INSERT order
//! B  UPDATE remaining = 0, INSERT order
//! ```
//!
//! The transaction does not prevent this, because a plain SELECT takes no row lock. Neither does
//! the constraint `remaining >= 0`, which both updates satisfy. The fix is `SELECT … FOR UPDATE`,
//! as in the repository's order transaction.

use anyhow::Result;
use flashmart_domain::Outcome;

use super::context::{OrderContext, PurchaseAttempt};

pub async fn place_order(context: &OrderContext, purchase: &PurchaseAttempt) -> Result<Outcome> {
    let sale = purchase.sale.id;
    let mut transaction = context.mysql.begin().await?;
    let remaining: i64 = sqlx::query_scalar("SELECT remaining FROM sale_stock WHERE sale_id = ?")
        .bind(sale.0)
        .fetch_one(&mut *transaction)
        .await?;
    let outcome = purchase.allocate(remaining.try_into()?);
    if let Outcome::Created(order) = &outcome {
        sqlx::query("UPDATE sale_stock SET remaining = ? WHERE sale_id = ?")
            .bind(remaining - 1)
            .bind(sale.0)
            .execute(&mut *transaction)
            .await?;
        sqlx::query(
            "INSERT INTO orders (id, user_id, sale_id, sale_quantity, product_id, price_cents,
                                 total_cents, expires_at)
             VALUES (?, ?, ?, 1, ?, ?, ?, ?)",
        )
        .bind(order.id.0.as_bytes().as_slice())
        .bind(order.user_id.0)
        .bind(sale.0)
        .bind(purchase.sale.terms.product_id.0)
        .bind(purchase.sale.terms.price_cents.get())
        .bind(order.total_cents.get())
        .bind(order.expires_at)
        .execute(&mut *transaction)
        .await?;
        sqlx::query(
            "INSERT INTO sale_buyers (sale_id, user_id, units) VALUES (?, ?, 1)
             ON DUPLICATE KEY UPDATE units = units + 1",
        )
        .bind(sale.0)
        .bind(order.user_id.0)
        .execute(&mut *transaction)
        .await?;
    }
    transaction.commit().await?;
    Ok(outcome)
}
