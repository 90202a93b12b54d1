//! The `lock` strategy, also used for checkout: a Redis distributed lock on each stock row, held
//! until after the commit.
//!
//! The lock moves the waiting out of MySQL, where each waiter occupies a connection. It is not what
//! prevents overselling: the row lock is. So without Redis, or if the lock is not acquired in time,
//! the batch runs without it.

use std::{collections::BTreeSet, time::Duration};

use flashmart_cache::lock::{Lease, Locks};
use flashmart_domain::StockRowId;
use flashmart_repository::order_batch::{BatchResult, CommandResult, OrderCommand};

use super::{
    batch::{BatchFailure, OrderBatch, OrderProcessor},
    executor::OrderExecutor,
};

/// Renewed by the watchdog. Short, because other instances wait this long if this one crashes.
const LEASE: Lease = Lease::Watchdog(Duration::from_secs(2));
/// Longer than a crashed holder's lease.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(3);
/// The second attempt has a token that MySQL accepts, unless Redis loses its counter again.
const MAX_ATTEMPTS: usize = 3;

#[derive(Clone)]
pub struct RedisLockProcessor {
    executor: OrderExecutor,
    locks: Locks,
}

impl RedisLockProcessor {
    pub fn new(executor: OrderExecutor, locks: Locks) -> Self {
        Self { executor, locks }
    }

    /// Returns `None` if the lock could not be acquired.
    async fn execute_under_lock(
        &self,
        batch: &OrderBatch,
    ) -> Option<Result<BatchResult, BatchFailure>> {
        let requests = batch.commands.iter().filter_map(OrderCommand::as_request);
        let rows: BTreeSet<_> = requests.flat_map(|request| request.kind.stock_rows()).collect();
        let lock = self.locks.multi(rows.iter().map(StockRowId::to_string));
        let guard = lock.try_lock(ACQUIRE_TIMEOUT, LEASE).await.ok()?;
        let get_token = |row: StockRowId| Some((row, guard.token_of(&row.to_string())?));
        let fencing_tokens = rows.into_iter().filter_map(get_token).collect();
        let result = self.executor.execute(batch, fencing_tokens).await;
        guard.unlock().await;
        Some(result)
    }
}

impl OrderProcessor for RedisLockProcessor {
    async fn process(&self, batch: &OrderBatch) -> Result<Vec<CommandResult>, BatchFailure> {
        for _ in 0..MAX_ATTEMPTS {
            let Some(result) = self.execute_under_lock(batch).await else {
                break;
            };
            match result? {
                BatchResult::Committed(committed) => return Ok(committed.results),
                // This process paused beyond its lease, or Redis lost its token counter.
                BatchResult::Fenced(higher_tokens) => {
                    metrics::counter!("flashmart_selling_fenced_total").increment(1);
                    for (row, token) in higher_tokens {
                        self.locks.raise_token(&row.to_string(), token).await.ok();
                    }
                }
            }
        }
        metrics::counter!("flashmart_selling_without_lock_total").increment(1);
        self.executor.process(batch).await
    }
}
