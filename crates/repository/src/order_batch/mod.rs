//! The transaction behind every order write: a batch of commands in two round trips and one commit.
//!
//! ```text
//! BEGIN; SELECT ... FOR UPDATE; read prices, terms, limits and keys    round trip 1   read.rs
//! StockAllocator::allocate decides each request                        no I/O
//! UPDATE the stock; INSERT the orders; COMMIT                          round trip 2   write.rs
//! ```
//!
//! The pessimistic row locks prevent overselling, whichever strategy is in front. A batch of one
//! is an ordinary transaction, and a batch of hundreds costs the same single flush to disk.
//!
//! ```text
//! Without the row lock:
//!   A  reads remaining = 1
//!   B  reads remaining = 1
//!   A  writes remaining = 0, and an order
//!   B  writes remaining = 0, and an order
//! ```
//!
//! This is the only module that interpolates values into SQL. `multi_statement.rs` explains why.

mod command;
mod literal;
mod multi_statement;
mod order_range;
mod read;
mod row_locks;
mod unpaid;
mod write;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use flashmart_domain::{Order, OrderId, OrderRules, Outcome, RejectionReason, SaleId};
use futures_util::FutureExt;
use sqlx::{Executor, MySqlConnection};

pub use self::command::{CommandResult, FencingTokens, OrderCommand, RowId};
use self::{read::BatchState, write::PendingWrites};
use crate::{Error, Pool, Result, order::select_orders, pool::PoolKind};

/// Maximum attempts after a duplicate key, a deadlock or a disconnection.
const MAX_ATTEMPTS: usize = 4;
/// How long to wait for the locks of an attempt whose connection was lost. The server releases
/// them at the latest after `wait_timeout`.
const IN_DOUBT_TIMEOUT: Duration = Duration::from_secs(5);

/// The parameters of one transaction.
#[derive(Debug, Clone)]
pub struct BatchOptions {
    pub rules: OrderRules,
    pub fencing_tokens: FencingTokens,
    /// The maximum wait for row locks, after which the batch fails with a lock timeout.
    pub lock_timeout: Duration,
    /// Whether to use the connections that are reserved for group commit.
    pub is_group_commit: bool,
}

/// The result of a batch.
#[derive(Debug)]
pub enum BatchResult {
    Committed(CommittedBatch),
    /// Nothing was written, because these stock rows have seen these higher fencing tokens.
    Fenced(FencingTokens),
}

/// A batch whose changes are durable.
#[derive(Debug)]
pub struct CommittedBatch {
    /// One for each command, in order.
    pub results: Vec<CommandResult>,
    /// The batch's sales that now reject every buyer.
    pub unavailable_sales: Vec<SaleUnavailable>,
}

/// A sale that is sold out or not open.
#[derive(Debug)]
pub struct SaleUnavailable {
    pub sale_id: SaleId,
    pub reason: RejectionReason,
    /// The time from the start of the batch until the sale opens or ends.
    pub valid_for: Duration,
}

/// Places orders, changes their status and records payments.
#[derive(Clone)]
pub struct OrderBatchRepository {
    pool: Pool,
}

impl OrderBatchRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Executes `commands` in one transaction. After a lock timeout nothing was written. After a
    /// disconnection or a client-side timeout, the transaction may have committed.
    pub async fn execute(
        &self,
        commands: Arc<[OrderCommand]>,
        options: &BatchOptions,
    ) -> Result<BatchResult> {
        let kind = if options.is_group_commit { PoolKind::Order } else { PoolKind::Write };
        // Set when a connection was lost, so that its COMMIT may or may not have succeeded.
        let mut in_doubt: Option<(Error, Instant)> = None;
        let mut attempt_count = 1;
        loop {
            let (commands, options, is_in_doubt) =
                (commands.clone(), options.clone(), in_doubt.is_some());
            let attempt = self.pool.run(kind, move |connection| {
                async move { run_batch(connection, &commands, &options, is_in_doubt).await }.boxed()
            });
            let error = match attempt.await {
                Ok(result) => return Ok(result),
                Err(error) => error,
            };
            let is_resolving =
                in_doubt.as_ref().is_some_and(|(_, since)| since.elapsed() < IN_DOUBT_TIMEOUT);
            if error.is_lock_timeout() && is_resolving {
                continue;
            }
            // A duplicate key is one idempotency key or payment id, sent concurrently in commands
            // that lock no common row.
            let is_retryable =
                error.is_duplicate_key() || error.is_deadlock() || error.is_disconnection();
            if !is_retryable || attempt_count == MAX_ATTEMPTS {
                return Err(in_doubt.map_or(error, |(disconnection, _)| disconnection));
            }
            if error.is_disconnection() {
                in_doubt.get_or_insert((error, Instant::now()));
            }
            attempt_count += 1;
        }
    }

    /// Returns those of `rows` that another transaction has locked. It does not wait.
    pub async fn find_locked_rows(&self, rows: Vec<RowId>) -> Result<Vec<RowId>> {
        let find = self.pool.run(PoolKind::Read, |connection| {
            async move { row_locks::find_locked(connection, &rows).await }.boxed()
        });
        find.await
    }

    /// Waits up to `timeout` for `row` to be unlocked, holding no other lock. Returns whether it was.
    pub async fn wait_until_unlocked(&self, row: RowId, timeout: Duration) -> Result<bool> {
        let wait = self.pool.run(PoolKind::LockWait, move |connection| {
            row_locks::lock_and_release(connection, row, timeout).boxed()
        });
        match wait.await {
            Err(error) if error.is_lock_timeout() => Ok(false),
            result => result.map(|()| true),
        }
    }
}

async fn run_batch(
    connection: &mut MySqlConnection,
    commands: &[OrderCommand],
    options: &BatchOptions,
    is_in_doubt: bool,
) -> Result<BatchResult> {
    // 1. Lock the rows and read the state.
    let mut state =
        BatchState::lock_and_read(connection, commands, options.rules, options.lock_timeout)
            .await?;

    // 2. The locks are ours, so an attempt whose connection was lost has ended. See if it committed.
    let mut stored_orders = HashMap::new();
    if is_in_doubt {
        stored_orders = find_stored_orders(connection, commands).await?;
    }

    // 3. Reject the whole batch if its distributed lock has since had a later holder.
    let higher_tokens = state.find_higher_tokens(&options.fencing_tokens);
    if !higher_tokens.is_empty() && stored_orders.is_empty() {
        connection.execute("ROLLBACK").await?;
        return Ok(BatchResult::Fenced(higher_tokens));
    }

    // 4. Decide each command in memory.
    let mut writes = PendingWrites::default();
    let mut results = Vec::with_capacity(commands.len());
    for command in commands {
        results.push(match command {
            OrderCommand::Place(request) => match stored_orders.remove(&request.id) {
                Some(order) => CommandResult::Placed(Outcome::Created(order)),
                None => writes.place_order(&mut state, request),
            },
            OrderCommand::Transition(order, transition) => {
                writes.apply_transition(&mut state, order, *transition)
            }
            OrderCommand::RecordPayment(notification) => {
                writes.record_payment(&mut state, notification)
            }
        });
    }

    // 5. Write the net changes and commit.
    writes.commit(connection, &state, &options.fencing_tokens).await?;
    let unavailable_sales = find_unavailable_sales(&state);
    Ok(BatchResult::Committed(CommittedBatch { results, unavailable_sales }))
}

async fn find_stored_orders(
    connection: &mut MySqlConnection,
    commands: &[OrderCommand],
) -> Result<HashMap<OrderId, Order>> {
    let requests = commands.iter().filter_map(OrderCommand::as_request);
    let ids: Vec<_> = requests.map(|request| request.id).collect();
    Ok(select_orders(connection, &ids).await?.rows.into_iter().collect())
}

fn find_unavailable_sales(state: &BatchState) -> Vec<SaleUnavailable> {
    let check_sale = |&sale_id| {
        let (reason, until) = state.allocator.find_sale_rejection(sale_id)?;
        let valid_for = (until - state.allocator.now).to_std().ok()?;
        Some(SaleUnavailable { sale_id, reason, valid_for })
    };
    state.valid_sales.iter().filter_map(check_sale).collect()
}
