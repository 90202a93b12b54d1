//! Loads records from the source: batches concurrent keys into one query, runs the query under the
//! bulkhead, and assigns each record its TTL.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::time::timeout;

use super::entry::Entry;
use super::error::{BoxError, CacheError};
use super::policy::{Policy, RebuildStrategy};
use super::record::{Origin, Record};
use super::source::Source;
use super::stats::CacheMetrics;
use super::tiers::Tiers;
use crate::batcher::{Batcher, BatcherConfig};
use crate::invalidation::cdc::Version;

/// Low concurrency makes batches large; 4 keeps one slow query from blocking all others. The queue
/// exceeds a process's connection count, so it fills only if the source stalls.
const BATCHED: BatcherConfig =
    BatcherConfig { concurrency: 4, max_batch_size: 256, queue_capacity: 16_384 };
/// One query per key, limited only by the bulkhead.
const UNBATCHED: BatcherConfig =
    BatcherConfig { concurrency: usize::MAX, max_batch_size: 1, ..BATCHED };

type RecordResult<S> = Result<Record<<S as Source>::Value>, CacheError>;

pub(super) struct Loader<S: Source> {
    executor: Arc<QueryExecutor<S>>,
    batcher: Batcher<S::Key, RecordResult<S>>,
}

impl<S: Source> Loader<S> {
    pub fn new(source: S, policy: &Policy, tiers: &Tiers, metrics: &Arc<CacheMetrics>) -> Self {
        let is_batched = policy.batch_loads && policy.rebuild != RebuildStrategy::Unprotected;
        let config = if is_batched { BATCHED } else { UNBATCHED };
        let executor = Arc::new(QueryExecutor {
            source,
            policy: policy.clone(),
            tiers: tiers.clone(),
            metrics: Arc::clone(metrics),
        });
        let batch_executor = Arc::clone(&executor);
        let batcher = Batcher::spawn(tiers.redis().runtime(), config, move |keys: Vec<S::Key>| {
            let executor = Arc::clone(&batch_executor);
            async move {
                let result = executor.execute_query(&keys).await;
                result.unwrap_or_else(|error| vec![Err(error); keys.len()])
            }
        });
        Self { executor, batcher }
    }

    /// Loads `key` as part of a batch. The bulkhead's timeout includes the wait for the batch.
    pub async fn load_one(&self, key: &S::Key) -> RecordResult<S> {
        let load_timeout = self.executor.tiers.bulkhead().timeout();
        let response = timeout(load_timeout, self.batcher.submit(key.clone())).await;
        response.map_err(|_| CacheError::Timeout(load_timeout))??
    }

    /// Loads `keys` in one query, and returns one result per key, in order.
    pub async fn load_many(&self, keys: &[S::Key]) -> Result<Vec<RecordResult<S>>, CacheError> {
        self.executor.execute_query(keys).await
    }
}

struct QueryExecutor<S> {
    source: S,
    policy: Policy,
    tiers: Tiers,
    metrics: Arc<CacheMetrics>,
}

impl<S: Source> QueryExecutor<S> {
    async fn execute_query(&self, keys: &[S::Key]) -> Result<Vec<RecordResult<S>>, CacheError> {
        let invalidation = self.tiers.invalidation();
        let query = async {
            self.metrics.queries.increment(1);
            self.metrics.loads.increment(keys.len() as u64);
            let origin = Origin::from_source(invalidation.database_id());
            match self.source.load(keys).await {
                Ok(loaded) => Ok((origin, loaded)),
                Err(error) => Err(CacheError::Source(error.into())),
            }
        };
        let result = self.tiers.bulkhead().run(query).await;
        let (origin, loaded) = result.inspect_err(|_| self.metrics.failed_queries.increment(1))?;

        let version = if invalidation.is_versioned() { loaded.version } else { Version::default() };
        let rows = (loaded.rows.into_iter()).map(|(key, value)| {
            (key, Entry::new(&value).map(Arc::new).map_err(|error| to_row_error(error.into())))
        });
        let failures =
            loaded.failures.into_iter().map(|(key, error)| (key, Err(to_row_error(error))));
        let entries: HashMap<_, _> = rows.chain(failures).collect();
        let build_record = |key| {
            let entry = entries.get(key).cloned().transpose()?;
            let ttl = self.policy.choose_ttl(entry.as_ref().map(|entry| entry.as_bytes().len()));
            Ok(Record::new(entry, version, origin, ttl))
        };
        Ok(keys.iter().map(build_record).collect())
    }
}

fn to_row_error(error: BoxError) -> CacheError {
    CacheError::InvalidRow(error.into())
}
