//! Group commit: the commands that arrive during one commit share the next transaction.
//!
//! ```text
//! arrivals   a   b c d   e f g h i
//! commits    [ a ][ b c d ][ e f g h i ]
//! ```
//!
//! There is no timer, so a single buyer waits for one commit, and any number of concurrent buyers
//! cost one commit at a time. Each command gets its response after its commit, never before.
//!
//! The commands for one stock row always use the same partition. There are a few partitions, not
//! one per row, so that many quiet sales share their commits too.

use std::sync::Arc;

use flashmart_cache::batcher::{Batcher, BatcherConfig};
use flashmart_domain::StockRowId;
use flashmart_repository::order_batch::CommandResult;
use tokio::{runtime::Handle, time::Instant};

use super::{
    batch::{BatchFailure, OrderBatch, OrderProcessor, QueuedCommand},
    locked_rows::LockedRows,
};
use crate::error::Error;

/// Enough to keep MySQL busy while one partition waits for a row. More would shrink the batches.
const PARTITION_COUNT: u64 = 4;
/// Order lines per transaction. Larger batches are no faster, and hold their locks for longer.
const MAX_BATCH_LINES: usize = 1000;
/// The queue holds a fraction of a second's work. Beyond it, commands are rejected immediately.
const PARTITION_CONFIG: BatcherConfig =
    BatcherConfig { concurrency: 1, max_batch_size: MAX_BATCH_LINES, queue_capacity: 8192 };

type Response = Result<CommandResult, BatchFailure>;

pub struct GroupCommitQueue {
    partitions: Vec<Batcher<QueuedCommand, Response>>,
}

impl GroupCommitQueue {
    /// Starts the partitions. They stop once the queue is dropped and they are empty.
    pub fn start(processor: &impl OrderProcessor, locked_rows: &Arc<LockedRows>) -> Self {
        let start_partition = |_| {
            let (processor, locked_rows) = (processor.clone(), locked_rows.clone());
            Batcher::spawn(&Handle::current(), PARTITION_CONFIG, move |commands| {
                process_commands(commands, processor.clone(), locked_rows.clone())
            })
        };
        Self { partitions: (0..PARTITION_COUNT).map(start_partition).collect() }
    }

    pub async fn submit(&self, queued: QueuedCommand) -> Response {
        let row_number = match queued.command.find_first_stock_row() {
            Some(StockRowId::Sale(id)) => id.0,
            Some(StockRowId::Product(id)) => id.0,
            None => 0,
        };
        let partition = &self.partitions[(row_number % PARTITION_COUNT) as usize];
        partition.submit(queued).await.map_err(Error::from)?
    }
}

/// Runs `commands` in one transaction, or in several if they have more than [`MAX_BATCH_LINES`].
async fn process_commands(
    commands: Vec<QueuedCommand>,
    processor: impl OrderProcessor,
    locked_rows: Arc<LockedRows>,
) -> Vec<Response> {
    // A command that needs a locked row keeps this initial response, and waits outside the queue.
    let mut responses: Vec<Response> = vec![Err(BatchFailure::RowLocked); commands.len()];
    let mut commands = commands.into_iter().enumerate().peekable();
    while commands.peek().is_some() {
        let now = Instant::now();
        let (mut indexes, mut batch, mut line_count) = (Vec::new(), Vec::new(), 0);
        while let Some((index, queued)) = commands.next_if(|_| line_count < MAX_BATCH_LINES) {
            if now > queued.deadline {
                responses[index] =
                    Err(Error::overloaded("timed out in the group commit queue").into());
            } else if !locked_rows.is_blocked(&queued.command) {
                line_count += queued.command.count_lines();
                indexes.push(index);
                batch.push(queued);
            }
        }
        if batch.is_empty() {
            break;
        }
        match processor.process(&OrderBatch::new(batch, true)).await {
            Ok(results) => {
                indexes
                    .into_iter()
                    .zip(results)
                    .for_each(|(index, result)| responses[index] = Ok(result));
            }
            Err(failure) => {
                indexes.into_iter().for_each(|index| responses[index] = Err(failure.clone()))
            }
        }
    }
    responses
}
