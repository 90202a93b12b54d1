//! The audit: inventory reconciliation and integrity checks. The queries are in `sql/audit/`.
//!
//! Each check is one statement, so it reads one snapshot even during a sale. None takes a lock.

use sqlx::Row;

use crate::{Pool, Result, pool::PoolKind};

const CHECKS: &[&str] = &[
    include_str!("../../../sql/audit/products.sql"),
    include_str!("../../../sql/audit/stock_adjustments.sql"),
    include_str!("../../../sql/audit/sales.sql"),
    include_str!("../../../sql/audit/buyers.sql"),
    include_str!("../../../sql/audit/orders.sql"),
    include_str!("../../../sql/audit/payments.sql"),
    include_str!("../../../sql/audit/orphans.sql"),
    include_str!("../../../sql/audit/invalid_values.sql"),
];

/// Runs the audit's read-only checks.
#[derive(Clone)]
pub struct AuditRepository {
    pool: Pool,
}

impl AuditRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Describes each discrepancy, up to 100 per check. Empty if the audit balances.
    pub async fn find_discrepancies(&self) -> Result<Vec<String>> {
        let mut discrepancies = Vec::new();
        for &check in CHECKS {
            for row in self.pool.fetch_rows(PoolKind::Bulk, check).await? {
                discrepancies.push(row.try_get(0)?);
            }
        }
        Ok(discrepancies)
    }
}
