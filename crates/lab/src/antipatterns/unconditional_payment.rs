//! Antipattern: a payment callback handler that inserts a payment and marks its order as paid,
//! without any check. It needs a `payments` table without a unique key.
//!
//! ```text
//! buyer       cancels the order, and its unit is sold again
//! delivery 1  INSERT payment, UPDATE status = 'paid'   the unit is now sold twice
//! delivery 2  INSERT payment, UPDATE status = 'paid'   the revenue is counted twice
//! ```

use anyhow::Result;
use sqlx::MySqlPool;

use crate::payment_provider::Charge;

pub async fn handle_callback(mysql: &MySqlPool, charge: &Charge) -> Result<()> {
    let mut transaction = mysql.begin().await?;
    sqlx::query("UPDATE orders SET status = 'paid', paid_at = UTC_TIMESTAMP(3) WHERE id = ?")
        .bind(charge.order_id.0)
        .execute(&mut *transaction)
        .await?;
    sqlx::query(
        "INSERT INTO payments (payment_id, order_id, amount_cents, status, received_at)
         VALUES (?, ?, ?, 'applied', UTC_TIMESTAMP(3))",
    )
    .bind(&charge.payment_id)
    .bind(charge.order_id.0)
    .bind(charge.amount_cents)
    .execute(&mut *transaction)
    .await?;
    Ok(transaction.commit().await?)
}
