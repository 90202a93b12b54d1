//! Antipattern: optimistic locking (WATCH/MULTI) on a hot key.
//!
//! ```text
//! A, B, C  WATCH, GET stock = 9
//! A        EXEC: stock = 8
//! B, C     EXEC aborts; both retry, and one of them aborts again
//! ```
//!
//! It never oversells, but each commit aborts all concurrent transactions. A Lua script runs
//! atomically and needs no retry.

use anyhow::{Result, bail};
use flashmart_domain::Outcome;
use redis::{cmd, pipe};

use super::context::{OrderContext, PurchaseAttempt};

/// The Redis counter of aborted attempts.
pub const RETRY_COUNT_KEY: &str = "antipattern:retries";
/// An attempt aborts only when another commits, so this suffices for a stock of up to 1,000.
const MAX_ATTEMPTS: u32 = 1000;

pub async fn place_order(context: &OrderContext, purchase: &PurchaseAttempt) -> Result<Outcome> {
    let outcome = deduct_stock(context, purchase).await?;
    if let Outcome::Created(_) = outcome {
        context.persist_order(purchase.request.clone()).await?;
    }
    Ok(outcome)
}

async fn deduct_stock(context: &OrderContext, purchase: &PurchaseAttempt) -> Result<Outcome> {
    let key = purchase.stock_key();
    let redis = &mut context.redis.get_dedicated_connection().await?;
    for retry_count in 0..MAX_ATTEMPTS {
        cmd("WATCH").arg(&key).exec_async(redis).await?;
        let stored: Option<u64> = cmd("GET").arg(&key).query_async(redis).await?;
        let remaining = stored.unwrap_or(purchase.sale.terms.stock.get());
        let outcome = purchase.allocate(remaining);

        let mut transaction = pipe();
        transaction.atomic().incr(RETRY_COUNT_KEY, retry_count).ignore();
        if let Outcome::Created(_) = outcome {
            transaction.set(&key, remaining - 1).ignore();
        }
        let committed: Option<()> = transaction.query_async(redis).await?;
        if committed.is_some() {
            return Ok(outcome);
        }
    }
    bail!("WATCH on {key} aborted all {MAX_ATTEMPTS} attempts")
}
