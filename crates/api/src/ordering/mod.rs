//! Order writes. MySQL decides each one in the same transaction, run by the [`OrderExecutor`]. The
//! four strategies differ only in what is in front of it.
//!
//! ```text
//!                   ┌─ sql ───────────────────────────────────┐
//! sold-out cache ───┼─ batch ─────────────► group commit ─────┼──► OrderExecutor ──► MySQL
//!                   ├─ lua ──► Redis stock gate ──┘           │
//! checkout ─────────┴─ lock ──► group commit ──► Redis lock ──┘
//! ```
//!
//! Status changes and payments use the `batch` path. [`OrderDispatcher::submit`] keeps one
//! user or one locked row from delaying the others.

mod batch;
mod executor;
mod group_commit;
mod locked_rows;
mod lua_gate;
mod redis_lock;
mod sold_out_cache;

use std::{sync::Arc, time::Duration};

use flashmart_cache::{lock::Locks, stock_gate::StockGate};
use flashmart_domain::{
    Order, OrderRequest, Outcome, Payment, PaymentNotification, RejectionReason, SaleId, SaleTerms,
    StatusTransition, StockRowId, Strategy, TokenNonce, UserId,
};
use flashmart_repository::order_batch::{CommandResult, OrderCommand};
use tokio::time::Instant;

use self::{
    batch::{BatchFailure, OrderBatch, OrderProcessor, QueuedCommand},
    executor::OrderExecutor,
    group_commit::GroupCommitQueue,
    locked_rows::LockedRows,
    lua_gate::LuaGate,
    redis_lock::RedisLockProcessor,
    sold_out_cache::SoldOutCache,
};
use crate::{
    cache_registry::EntityCache,
    config::Settings,
    database::Database,
    error::{Error, Result},
    keyed_semaphore::KeyedSemaphore,
    sales::cache::SaleEntity,
};

/// A command that has waited for this long is behind something stuck, and is not sent to MySQL.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long expiry waits for a locked row. Its next run tries again.
const EXPIRY_LOCK_WAIT: Duration = Duration::from_millis(250);
/// Keeps one user's many connections from enlarging everybody's batches.
const MAX_COMMANDS_PER_USER: usize = 4;
/// Unbatched transactions on one stock row serialize on its lock, so more would only occupy
/// connections.
const MAX_TRANSACTIONS_PER_ROW: usize = 3;

/// The path of a command to its transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    GroupCommit,
    GroupCommitUnderLock,
    Unbatched,
    UnbatchedUnderLock,
}

/// The result of a status transition.
pub struct TransitionResult {
    /// The order as it is now.
    pub order: Order,
    pub is_changed: bool,
}

/// Routes each order write to its strategy.
pub struct OrderDispatcher {
    executor: OrderExecutor,
    redis_lock: RedisLockProcessor,
    queue: GroupCommitQueue,
    queue_under_lock: GroupCommitQueue,
    lock_route: Route,
    lua_gate: LuaGate,
    sold_out_cache: Arc<SoldOutCache>,
    locked_rows: Arc<LockedRows>,
    /// `None` if the per-user rate limit is off. The nonce keeps revoked tokens out of the queue
    /// of their user.
    user_queues: Option<KeyedSemaphore<(UserId, Option<TokenNonce>)>>,
    unbatched_queues: KeyedSemaphore<Option<StockRowId>>,
}

impl OrderDispatcher {
    pub fn start(
        database: &Database,
        locks: &Locks,
        gate: StockGate,
        sales: EntityCache<SaleEntity>,
        settings: &Settings,
    ) -> Self {
        let sold_out_cache =
            Arc::new(SoldOutCache::new(sales.clone(), settings.cache.is_enabled()));
        let locked_rows = Arc::new(LockedRows::new(database));
        let executor =
            OrderExecutor::new(database, settings.order_rules(), &sold_out_cache, &locked_rows);
        let redis_lock = RedisLockProcessor::new(executor.clone(), locks.clone());
        Self {
            queue: GroupCommitQueue::start(&executor, &locked_rows),
            queue_under_lock: GroupCommitQueue::start(&redis_lock, &locked_rows),
            lock_route: match settings.variant.lock_per_order {
                true => Route::UnbatchedUnderLock,
                false => Route::GroupCommitUnderLock,
            },
            lua_gate: LuaGate::new(gate, sales, database.clone()),
            user_queues: (settings.limits.user_requests_per_sec > 0)
                .then(|| KeyedSemaphore::new(MAX_COMMANDS_PER_USER)),
            unbatched_queues: KeyedSemaphore::new(MAX_TRANSACTIONS_PER_ROW),
            executor,
            redis_lock,
            sold_out_cache,
            locked_rows,
        }
    }

    /// Why the sale rejected every buyer within the last half second, if it did.
    pub fn find_cached_rejection(&self, sale_id: SaleId) -> Option<RejectionReason> {
        self.sold_out_cache.get(sale_id)
    }

    /// Call this after a change of the sale's `stock` has been committed and invalidated.
    pub async fn invalidate_sale_stock(&self, sale_id: SaleId) {
        self.lua_gate.invalidate_stock(sale_id).await;
    }

    /// Places a purchase in a sale, using the sale's strategy.
    pub async fn purchase(&self, terms: &SaleTerms, request: OrderRequest) -> Result<Outcome> {
        match terms.strategy {
            Strategy::Batch => self.place_order(request, Route::GroupCommit).await,
            Strategy::Lock => self.place_order(request, self.lock_route).await,
            Strategy::Sql => self.place_order(request, Route::Unbatched).await,
            Strategy::Lua => {
                let place_order = |request| self.place_order(request, Route::GroupCommit);
                self.lua_gate.reserve_and_place(terms, request, place_order).await
            }
        }
    }

    /// Places an order for a cart from regular stock.
    pub async fn check_out(&self, request: OrderRequest) -> Result<Outcome> {
        self.place_order(request, self.lock_route).await
    }

    /// Pays, cancels, expires or refunds `order`, if its current status allows that.
    pub async fn apply_transition(
        &self,
        order: Order,
        transition: StatusTransition,
    ) -> Result<TransitionResult> {
        let command = OrderCommand::Transition(order, transition);
        let order = match self.submit(command, Route::GroupCommit).await? {
            CommandResult::Transitioned(order) => order,
            CommandResult::Unchanged(order) => {
                return Ok(TransitionResult { order, is_changed: false });
            }
            other => return Err(Error::internal(format!("unexpected result {other:?}"))),
        };
        // The returned units are for sale immediately, not only once the caches have expired.
        if let (StatusTransition::Cancel | StatusTransition::Refund, Some(sale_id)) =
            (transition, order.sale_id)
        {
            self.sold_out_cache.remove(sale_id);
            self.lua_gate.invalidate(sale_id, order.user_id).await;
        }
        Ok(TransitionResult { order, is_changed: true })
    }

    /// Records a provider's payment. Returns it as it is stored, and whether this call stored it.
    pub async fn record_payment(
        &self,
        notification: PaymentNotification,
    ) -> Result<(Payment, bool)> {
        match self.submit(OrderCommand::RecordPayment(notification), Route::GroupCommit).await? {
            CommandResult::PaymentRecorded(payment) => Ok((payment, true)),
            CommandResult::PaymentReplayed(payment) => Ok((payment, false)),
            other => Err(Error::internal(format!("unexpected result {other:?}"))),
        }
    }

    async fn place_order(&self, request: OrderRequest, route: Route) -> Result<Outcome> {
        match self.submit(OrderCommand::Place(request), route).await? {
            CommandResult::Placed(outcome) => Ok(outcome),
            other => Err(Error::internal(format!("unexpected result {other:?}"))),
        }
    }

    /// Executes `command`, and retries it if its batch was rolled back because of another command.
    async fn submit(&self, command: OrderCommand, mut route: Route) -> Result<CommandResult> {
        let (user, lock_wait) = match &command {
            OrderCommand::Place(request) => {
                (Some((request.buyer, request.token_nonce)), QUEUE_TIMEOUT)
            }
            OrderCommand::Transition(_, StatusTransition::Expire) => (None, EXPIRY_LOCK_WAIT),
            OrderCommand::Transition(order, _) => (Some((order.user_id, None)), QUEUE_TIMEOUT),
            OrderCommand::RecordPayment(_) => (None, QUEUE_TIMEOUT),
        };
        let started_at = Instant::now();
        let mut queued =
            QueuedCommand { command, deadline: started_at + QUEUE_TIMEOUT, retry_count: 0 };
        loop {
            // Waits outside the queues, holding neither a connection nor the user's permit.
            self.locked_rows.wait_until_unlocked(&queued.command, started_at + lock_wait).await?;
            let _user_permit = match self.user_queues.as_ref().zip(user) {
                Some((queues, user)) => {
                    let permit = queues.acquire(user, queued.deadline).await;
                    Some(permit.ok_or_else(|| build_timeout_error("the user's earlier orders"))?)
                }
                None => None,
            };
            match self.execute_once(queued.clone(), route).await {
                Ok(CommandResult::Failed(bad_row)) => return Err(Error::internal(bad_row)),
                Ok(result) => return Ok(result),
                Err(BatchFailure::RowLocked) => queued.retry_count += 1,
                Err(BatchFailure::Unattributed(_)) if route != Route::Unbatched => {
                    route = Route::Unbatched
                }
                Err(BatchFailure::Unattributed(error) | BatchFailure::Failed(error)) => {
                    return Err(error);
                }
            }
            if Instant::now() >= queued.deadline {
                return Err(build_timeout_error("row locks"));
            }
        }
    }

    async fn execute_once(
        &self,
        queued: QueuedCommand,
        route: Route,
    ) -> std::result::Result<CommandResult, BatchFailure> {
        match route {
            Route::GroupCommit => self.queue.submit(queued).await,
            Route::GroupCommitUnderLock => self.queue_under_lock.submit(queued).await,
            // Boxed to keep the future small on the batched paths.
            Route::UnbatchedUnderLock => Box::pin(execute_alone(&self.redis_lock, queued)).await,
            Route::Unbatched => {
                let row = queued.command.find_first_stock_row();
                let permit = self.unbatched_queues.acquire(row, queued.deadline).await;
                let _permit = permit.ok_or_else(|| build_timeout_error("earlier transactions"))?;
                if self.locked_rows.is_blocked(&queued.command) {
                    return Err(BatchFailure::RowLocked);
                }
                Box::pin(execute_alone(&self.executor, queued)).await
            }
        }
    }
}

async fn execute_alone(
    processor: &impl OrderProcessor,
    queued: QueuedCommand,
) -> std::result::Result<CommandResult, BatchFailure> {
    let mut results = processor.process(&OrderBatch::new(vec![queued], false)).await?;
    Ok(results.pop().ok_or_else(|| Error::internal("a batch of one command had no result"))?)
}

fn build_timeout_error(waited_for: &str) -> Error {
    Error::overloaded(format!("waited over {QUEUE_TIMEOUT:?} for {waited_for}"))
}
