//! Reads of the `payments` table. Payments are recorded in `order_batch`, with their orders.

use flashmart_domain::{
    Cents, OrderId, Payment, PaymentId, PaymentNotification, PaymentStatus, Time,
};
use serde::Serialize;
use sqlx::{QueryBuilder, Row, mysql::MySqlRow};
use uuid::Uuid;

use crate::{BadRow, Page, Pool, Result, pool::PoolKind, rows::decode_row};

/// The conditions that listed payments meet. `None` matches every payment.
#[derive(Debug, Clone, Copy, Default)]
pub struct PaymentFilter {
    pub status: Option<PaymentStatus>,
    pub order_id: Option<OrderId>,
}

/// A payment and its primary key, which is the cursor of the list.
#[derive(Debug, Clone, Serialize)]
pub struct ListedPayment {
    #[serde(skip)]
    pub id: u64,
    #[serde(flatten)]
    pub payment: Payment,
}

#[derive(sqlx::FromRow)]
struct PaymentRow {
    payment_id: Vec<u8>,
    order_id: Option<Uuid>,
    #[sqlx(try_from = "u64")]
    amount_cents: Cents,
    status: String,
    reason: Option<String>,
    received_at: Time,
}

/// Reads payments.
#[derive(Clone)]
pub struct PaymentRepository {
    pool: Pool,
}

impl PaymentRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Lists up to `limit` payments, newest first, after `after`.
    pub async fn list(
        &self,
        filter: PaymentFilter,
        after: Option<u64>,
        limit: u32,
    ) -> Result<Page<u64, ListedPayment>> {
        let mut select = QueryBuilder::new("SELECT * FROM payments FORCE INDEX ");
        select.push(match filter {
            PaymentFilter { order_id: Some(_), .. } => "(by_order)",
            PaymentFilter { status: Some(_), .. } => "(by_status)",
            _ => "(PRIMARY)",
        });
        select.push(" WHERE id < ").push_bind(after.unwrap_or(u64::MAX));
        if let Some(order_id) = filter.order_id {
            select.push(" AND order_id = ").push_bind(order_id.0);
        }
        if let Some(status) = filter.status {
            select.push(" AND status = ").push_bind(<&str>::from(status));
        }
        select.push(" ORDER BY id DESC LIMIT ").push_bind(limit + 1);
        let fetch = self.pool.run(PoolKind::List, |connection| {
            Box::pin(async move { Ok(select.build().fetch_all(connection).await?) })
        });
        let mut payments = Vec::new();
        for row in fetch.await? {
            let id = row.try_get("id")?;
            let payment = decode_payment(id, &row).ok();
            payments.push((id, payment.map(|payment| ListedPayment { id, payment })));
        }
        Ok(Page::from_rows(payments, limit))
    }
}

/// Decodes a row that has the columns of `payments`.
pub(crate) fn decode_payment(id: u64, row: &MySqlRow) -> std::result::Result<Payment, BadRow> {
    let row: PaymentRow = decode_row("payments", id, row)?;
    let report = |column| BadRow::report("payments", id, format!("{column} is invalid"));
    let payment_id = String::from_utf8_lossy(&row.payment_id).into_owned();
    Ok(Payment {
        notification: PaymentNotification {
            payment_id: PaymentId::try_from(payment_id).map_err(|_| report("payment_id"))?,
            order_id: row.order_id.map(OrderId),
            amount_cents: row.amount_cents,
        },
        status: row.status.parse().map_err(|_| report("status"))?,
        reason: row.reason.map(|name| name.parse()).transpose().map_err(|_| report("reason"))?,
        received_at: row.received_at,
    })
}
