//! Runs a batch as one MySQL transaction, which is committed before this returns. Every strategy
//! ends here. With a batch of one and nothing in front, this is the `sql` strategy.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use flashmart_domain::{OrderRules, Outcome};
use flashmart_repository::order_batch::{
    BatchOptions, BatchResult, CommandResult, FencingTokens, OrderBatchRepository,
};
use parking_lot::Mutex;

use super::{
    batch::{BatchFailure, OrderBatch, OrderProcessor},
    locked_rows::LockedRows,
    sold_out_cache::{ChangeTokens, SoldOutCache},
};
use crate::{database::Database, error::Error};

/// A row that stays locked delays the other commands of a batch once, by the lock timeout. So that
/// timeout is short: this multiple of a recent transaction's duration, within these limits.
const LOCK_TIMEOUT_FACTOR: u32 = 4;
const MIN_LOCK_TIMEOUT: Duration = Duration::from_millis(10);
const MAX_LOCK_TIMEOUT: Duration = Duration::from_millis(800);
/// `innodb_lock_wait_timeout`, which limits the statements that the lock timeout does not.
const SESSION_LOCK_WAIT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct OrderExecutor {
    database: Database,
    repository: OrderBatchRepository,
    rules: OrderRules,
    sold_out_cache: Arc<SoldOutCache>,
    locked_rows: Arc<LockedRows>,
    /// A decaying maximum of the durations of successful transactions.
    recent_duration: Arc<Mutex<Duration>>,
}

impl OrderExecutor {
    pub fn new(
        database: &Database,
        rules: OrderRules,
        sold_out_cache: &Arc<SoldOutCache>,
        locked_rows: &Arc<LockedRows>,
    ) -> Self {
        Self {
            database: database.clone(),
            repository: OrderBatchRepository::new(database.pool.clone()),
            rules,
            sold_out_cache: sold_out_cache.clone(),
            locked_rows: locked_rows.clone(),
            recent_duration: Arc::default(),
        }
    }

    /// Runs the transaction, which checks `fencing_tokens` against the stock rows.
    pub async fn execute(
        &self,
        batch: &OrderBatch,
        fencing_tokens: FencingTokens,
    ) -> Result<BatchResult, BatchFailure> {
        let options = BatchOptions {
            rules: self.rules,
            fencing_tokens,
            lock_timeout: self.choose_lock_timeout(batch.retry_count),
            is_group_commit: batch.is_group_commit,
        };
        let change_tokens = self.sold_out_cache.collect_change_tokens(&batch.commands);
        let started_at = Instant::now();
        let transaction = async {
            match self.repository.execute(batch.commands.clone(), &options).await {
                Err(error) if error.is_lock_timeout() => Ok(Err(error)),
                result => result.map(Ok),
            }
        };
        match self.database.call(transaction).await {
            Ok(Ok(result)) => {
                self.record_result(&result, started_at, &change_tokens);
                Ok(result)
            }
            Ok(Err(lock_timeout)) => {
                let has_waited_in_write = started_at.elapsed() >= SESSION_LOCK_WAIT_TIMEOUT;
                match self.locked_rows.detect(&batch.commands).await? {
                    0 if has_waited_in_write => {
                        Err(BatchFailure::Unattributed(lock_timeout.into()))
                    }
                    _ => Err(BatchFailure::RowLocked),
                }
            }
            Err(error @ Error::Internal { .. }) => Err(BatchFailure::Unattributed(error)),
            Err(error) => Err(BatchFailure::Failed(error)),
        }
    }

    /// Doubles with each retry, so that a batch makes progress however slow commits are.
    fn choose_lock_timeout(&self, retry_count: u32) -> Duration {
        let first_timeout =
            (*self.recent_duration.lock() * LOCK_TIMEOUT_FACTOR).max(MIN_LOCK_TIMEOUT);
        first_timeout.saturating_mul(2_u32.saturating_pow(retry_count)).min(MAX_LOCK_TIMEOUT)
    }

    fn record_result(
        &self,
        result: &BatchResult,
        started_at: Instant,
        change_tokens: &ChangeTokens,
    ) {
        let BatchResult::Committed(committed) = result else { return };
        self.sold_out_cache.insert(started_at, change_tokens, &committed.unavailable_sales);
        let mut recent_duration = self.recent_duration.lock();
        *recent_duration = started_at.elapsed().max(*recent_duration * 3 / 4);
        drop(recent_duration);

        let mut outcomes = (committed.results.iter())
            .filter(|result| matches!(result, CommandResult::Placed(_)))
            .peekable();
        if outcomes.peek().is_some() {
            let created = outcomes
                .filter(|result| matches!(result, CommandResult::Placed(Outcome::Created(_))));
            metrics::counter!("flashmart_orders_placed_total").increment(created.count() as u64);
            metrics::counter!("flashmart_selling_transactions_total").increment(1);
        }
    }
}

impl OrderProcessor for OrderExecutor {
    async fn process(&self, batch: &OrderBatch) -> Result<Vec<CommandResult>, BatchFailure> {
        match self.execute(batch, FencingTokens::new()).await? {
            BatchResult::Committed(committed) => Ok(committed.results),
            BatchResult::Fenced(_) => Err(Error::internal("fenced without a fencing token").into()),
        }
    }
}
