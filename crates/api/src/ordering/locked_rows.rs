//! Isolates rows that another transaction keeps locked, such as one left open in a SQL client.
//!
//! A batch mixes commands for many rows, so one locked row would block them all (head-of-line
//! blocking). Instead, the batch times out quickly and finds out which rows are locked. One task
//! per row then waits for it in MySQL. Commands that need the row wait for that task, and the
//! other commands continue.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use flashmart_cache::single_flight::{SharedCall, SingleFlight};
use flashmart_repository::order_batch::{OrderBatchRepository, OrderCommand, RowId};
use tokio::{
    runtime::Handle,
    time::{Instant, timeout_at},
};

use crate::{
    database::Database,
    error::{Error, Result},
};

/// A watcher gives up its connection after this long, so that any number of them share a few.
const WAIT_SLICE: Duration = Duration::from_millis(100);

pub struct LockedRows {
    database: Database,
    repository: OrderBatchRepository,
    watchers: SingleFlight<RowId, ()>,
    /// Lets the common case skip the lookup.
    watcher_count: Arc<AtomicUsize>,
}

impl LockedRows {
    pub fn new(database: &Database) -> Self {
        Self {
            database: database.clone(),
            repository: OrderBatchRepository::new(database.pool.clone()),
            watchers: SingleFlight::new(&Handle::current()),
            watcher_count: Arc::default(),
        }
    }

    /// Starts a watcher for each locked row that `commands` need, and returns how many there are.
    pub async fn detect(&self, commands: &[OrderCommand]) -> Result<usize> {
        let mut rows = Vec::new();
        commands.iter().for_each(|command| command.collect_rows(&mut rows));
        let locked_rows = self.database.call(self.repository.find_locked_rows(rows)).await?;
        for &row in &locked_rows {
            self.watchers.start_or_join(&row, || {
                let (repository, watcher_count) =
                    (self.repository.clone(), self.watcher_count.clone());
                watcher_count.fetch_add(1, Ordering::Relaxed);
                async move {
                    // After an error the commands retry, and run into that error themselves.
                    while let Ok(false) = repository.wait_until_unlocked(row, WAIT_SLICE).await {}
                    watcher_count.fetch_sub(1, Ordering::Relaxed);
                }
            });
        }
        Ok(locked_rows.len())
    }

    /// Whether `command` needs a row that is known to be locked.
    pub fn is_blocked(&self, command: &OrderCommand) -> bool {
        self.find_watcher(command).is_some()
    }

    /// Waits until no row of `command` is known to be locked, and fails at `deadline`.
    pub async fn wait_until_unlocked(
        &self,
        command: &OrderCommand,
        deadline: Instant,
    ) -> Result<()> {
        while let Some((row, watcher)) = self.find_watcher(command) {
            if timeout_at(deadline, watcher.wait()).await.is_err() {
                return Err(Error::overloaded(format!("another transaction keeps {row:?} locked")));
            }
        }
        Ok(())
    }

    fn find_watcher(&self, command: &OrderCommand) -> Option<(RowId, SharedCall<()>)> {
        if self.watcher_count.load(Ordering::Relaxed) == 0 {
            return None;
        }
        let mut rows = Vec::new();
        command.collect_rows(&mut rows);
        rows.into_iter().find_map(|row| Some((row, self.watchers.try_join(&row)?)))
    }
}
