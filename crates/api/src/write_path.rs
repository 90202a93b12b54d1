//! What all writes have in common: read-only mode before them, and cache invalidation after them.

use std::{sync::Arc, time::Duration};

use flashmart_repository as repository;
use tokio::{runtime::Handle, time::Instant};

use crate::{
    admin::cache::{ReadOnlyKey, SwitchesEntity},
    cache_registry::{CachedEntity, EntityCache},
    database::Database,
    error::{Error, Result},
    keyed_semaphore::{KeyedPermit, KeyedSemaphore},
    request_context::RequestContext,
};

/// The maximum wait for earlier writes to the same row.
const ROW_QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

/// A table's name and a primary key.
pub type RowName = (&'static str, u64);

#[derive(Clone)]
pub struct WritePath {
    database: Database,
    read_only: EntityCache<SwitchesEntity>,
    row_queues: Arc<KeyedSemaphore<RowName>>,
    runtime: Handle,
}

impl WritePath {
    pub fn new(database: Database, read_only: EntityCache<SwitchesEntity>) -> Self {
        let row_queues = Arc::new(KeyedSemaphore::new(1));
        Self { database, read_only, row_queues, runtime: Handle::current() }
    }

    /// Fails fast if MySQL cannot commit, or if the shop is in read-only mode.
    pub async fn ensure_writable(&self) -> Result<()> {
        self.database.ensure_writable()?;
        match self.read_only.get(&ReadOnlyKey).await?.value()? {
            Some(true) => Err(Error::ReadOnly { cause: "read-only mode is on".into() }),
            _ => Ok(()),
        }
    }

    /// Queues behind this instance's other writes to `row`. If another transaction has locked the
    /// row, they then occupy one connection between them, and not the whole pool.
    pub async fn queue_for_row(&self, row: RowName) -> Result<KeyedPermit<RowName>> {
        let permit = self.row_queues.acquire(row, Instant::now() + ROW_QUEUE_TIMEOUT).await;
        let (table, id) = row;
        permit.ok_or_else(|| {
            Error::overloaded(format!(
                "earlier writes to {table} {id} took over {ROW_QUEUE_TIMEOUT:?}"
            ))
        })
    }

    /// Commits `write`, then invalidates the key that `get_key` returns, on every instance.
    /// With `row`, it first queues for that row.
    pub async fn write_and_invalidate<E: CachedEntity, T: Send + 'static>(
        &self,
        cache: &EntityCache<E>,
        row: Option<RowName>,
        write: impl Future<Output = repository::Result<T>> + Send + 'static,
        get_key: impl FnOnce(&T) -> Option<E::Key> + Send + 'static,
    ) -> Result<T> {
        let row_permit = match row {
            Some(row) => Some(self.queue_for_row(row).await?),
            None => None,
        };
        let (cache, database) = (cache.clone(), self.database.clone());
        self.run_to_completion(async move {
            let result = database.call(write).await?;
            drop(row_permit);
            if let Some(key) = get_key(&result) {
                cache.invalidate(&key).await;
            }
            Ok(result)
        })
        .await
    }

    /// Runs `steps` in a task, so that a client's disconnection cannot stop them between a commit
    /// and its invalidation.
    pub async fn run_to_completion<T: Send + 'static>(
        &self,
        steps: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.runtime.spawn(RequestContext::propagate(steps)).await.map_err(Error::internal)?
    }
}
