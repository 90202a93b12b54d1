//! Antipattern: a payment callback handler that deduplicates by the order's status, and treats
//! "0 rows updated" as a redelivery.
//!
//! ```text
//! payment 1  UPDATE … WHERE status = 'pending'   1 row: recorded
//! payment 2  UPDATE … WHERE status = 'pending'   0 rows: acknowledged, and never recorded
//! ```
//!
//! Every order is correct and the audit passes, but a second, late or wrong payment is lost. The fix
//! is to deduplicate by the payment's id, and to record every payment.

use anyhow::Result;
use sqlx::MySqlPool;

use crate::payment_provider::Charge;

pub async fn handle_callback(mysql: &MySqlPool, charge: &Charge) -> Result<()> {
    let mut transaction = mysql.begin().await?;
    let update = sqlx::query(
        "UPDATE orders SET status = 'paid', paid_at = UTC_TIMESTAMP(3)
         WHERE id = ? AND status = 'pending' AND total_cents = ?",
    )
    .bind(charge.order_id.0)
    .bind(charge.amount_cents)
    .execute(&mut *transaction)
    .await?;
    if update.rows_affected() == 1 {
        sqlx::query(
            "INSERT INTO payments (payment_id, order_id, amount_cents, status, received_at)
             VALUES (?, ?, ?, 'applied', UTC_TIMESTAMP(3))",
        )
        .bind(&charge.payment_id)
        .bind(charge.order_id.0)
        .bind(charge.amount_cents)
        .execute(&mut *transaction)
        .await?;
    }
    Ok(transaction.commit().await?)
}
