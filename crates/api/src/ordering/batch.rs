//! A batch of order commands, and the interface of what executes one.

use std::sync::Arc;

use flashmart_repository::order_batch::{CommandResult, OrderCommand};
use tokio::time::Instant;

use crate::error::Error;

/// A command on its way to a transaction.
#[derive(Clone)]
pub struct QueuedCommand {
    pub command: OrderCommand,
    /// After this it is no longer sent to MySQL.
    pub deadline: Instant,
    /// How often it was rolled back by a lock timeout.
    pub retry_count: u32,
}

/// The commands of one transaction.
pub struct OrderBatch {
    pub commands: Arc<[OrderCommand]>,
    /// The highest retry count among them.
    pub retry_count: u32,
    pub is_group_commit: bool,
}

impl OrderBatch {
    pub fn new(queued: Vec<QueuedCommand>, is_group_commit: bool) -> Self {
        let retry_count = queued.iter().map(|queued| queued.retry_count).max().unwrap_or(0);
        let commands = queued.into_iter().map(|queued| queued.command).collect();
        Self { commands, retry_count, is_group_commit }
    }
}

/// Why a batch has no results.
#[derive(Clone)]
pub enum BatchFailure {
    /// It was rolled back after a lock timeout. Its commands can be submitted again.
    RowLocked,
    /// It was rolled back, probably because of one command. Each can be tried in its own transaction.
    Unattributed(Error),
    /// The failure applies to every command. The transaction may have committed.
    Failed(Error),
}

impl From<Error> for BatchFailure {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Executes a batch, and returns one result for each command, in order.
pub trait OrderProcessor: Clone + Send + Sync + 'static {
    fn process(
        &self,
        batch: &OrderBatch,
    ) -> impl Future<Output = Result<Vec<CommandResult>, BatchFailure>> + Send;
}
