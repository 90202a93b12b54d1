//! Antipattern: responding 201 while the order exists only in a Redis Stream.
//!
//! ```text
//! service   deducts a unit, appends the order to the stream, responds 201
//! Redis     crashes, and restarts from its last RDB snapshot
//! consumer  never receives the order
//! ```
//!
//! The consumer is correct: it deletes an entry only after the commit, and its insert is
//! idempotent. It cannot recover entries that Redis has lost. The fix is to respond after the
//! commit.

use std::time::Duration;

use anyhow::Result;
use flashmart_cache::Script;
use flashmart_domain::{OrderId, OrderKind, OrderRequest, Outcome, Quantity, SaleId, UserId};
use redis::cmd;
use tokio::time::sleep;

use super::context::{OrderContext, PurchaseAttempt};

/// The stream of orders that are acknowledged but not yet persisted in MySQL.
pub const ORDER_STREAM_KEY: &str = "antipattern:orders";
/// Delay before the next poll when the stream is empty or Redis is unavailable.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

static DEDUCT_AND_ENQUEUE: Script = Script::new(include_str!("ack_before_commit.lua"));

type QueuedOrder = (OrderId, UserId, SaleId);

pub async fn place_order(context: &OrderContext, purchase: &PurchaseAttempt) -> Result<Outcome> {
    let PurchaseAttempt { sale, request } = purchase;
    let queued: QueuedOrder = (request.id, request.buyer, sale.id);
    let script = DEDUCT_AND_ENQUEUE
        .keys((purchase.stock_key(), ORDER_STREAM_KEY))
        .arg(sale.terms.stock.get())
        .arg(serde_json::to_string(&queued)?);
    Ok(purchase.allocate(context.redis.eval(&script).await?))
}

/// Persists queued orders one at a time, until this future is dropped.
pub async fn run_consumer(context: &OrderContext) {
    loop {
        if !matches!(persist_oldest_order(context).await, Ok(true)) {
            sleep(POLL_INTERVAL).await;
        }
    }
}

/// Returns `false` if the stream is empty.
async fn persist_oldest_order(context: &OrderContext) -> Result<bool> {
    let mut read_oldest = cmd("XRANGE");
    read_oldest.arg(&[ORDER_STREAM_KEY, "-", "+", "COUNT", "1"]);
    let mut entries: Vec<(String, (String, String))> = context.redis.query(&read_oldest).await?;
    let Some((entry_id, (_, queued))) = entries.pop() else {
        return Ok(false);
    };
    let (id, buyer, sale): QueuedOrder = serde_json::from_str(&queued)?;
    let request = OrderRequest {
        id,
        buyer,
        token_nonce: None,
        expected_total: None,
        kind: OrderKind::Sale(sale, Quantity::ONE),
        idempotency_key: Some(id.0.as_bytes().as_slice().try_into()?),
    };
    context.persist_order(request).await?;
    let mut delete = cmd("XDEL");
    context.redis.query::<()>(delete.arg(ORDER_STREAM_KEY).arg(entry_id)).await?;
    Ok(true)
}
