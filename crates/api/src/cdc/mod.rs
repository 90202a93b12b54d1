//! Change data capture (CDC): connects the cache crate's [`ChangeFeed`] to MySQL.
//!
//! ```text
//!   HeartbeatWriter ── UPDATE clock ──▶ MySQL ── binlog ──▶ CdcWorker
//!          ▲                                                    │
//!          └──────── next payload ──── ChangeFeed ◀── changed keys, heartbeats
//!                                          ▲
//!                  BloomFilterBuilder ── all keys, at start and after a full invalidation
//! ```
//!
//! The writer and the worker each have their own connection, and retry indefinitely. While either
//! is down the feed is not current, and the caches keep values for no longer than its lease.

mod bloom_filter;
mod entity;
mod failure_log;
mod heartbeat;
mod snapshot;
mod worker;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use backon::{ConstantBuilder, Retryable};
use flashmart_cache::{
    Redis,
    invalidation::cdc::{ChangeFeed, HEARTBEAT_INTERVAL, LEASE_DURATION, Snapshot},
};
use flashmart_repository::{
    self as repository, Pool,
    binlog::{BinlogError, Position},
    clock::ClockRepository,
};
use metrics::gauge;
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

pub use self::entity::{KeyScanner, TrackedEntity};
use self::{
    bloom_filter::BloomFilterBuilder, failure_log::RETRY_DELAY, heartbeat::HeartbeatWriter,
    snapshot::SnapshotWriter, worker::CdcWorker,
};

/// The context of every error that keeps CDC from starting.
pub(crate) const START_FAILURE: &str =
    "cannot follow the binlog (FLASHMART_FRESHNESS=delete does not need it)";

/// If the binlog after a snapshot takes longer than this to read, a cold start is faster.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(5);
/// From the end of the binlog, the first lease takes two commits.
const FIRST_LEASE_TIMEOUT: Duration = Duration::from_secs(15);

/// The change feed and its background tasks. Clones share them, and dropping the last stops them.
#[derive(Clone)]
pub struct CdcHandle {
    feed: ChangeFeed,
    heartbeats: Arc<HeartbeatWriter>,
    snapshots: Arc<SnapshotWriter>,
    bloom_filters: Vec<Arc<BloomFilterBuilder>>,
    tasks: Arc<Mutex<JoinSet<()>>>,
}

/// What a feed is connected to.
struct CdcSource<'a> {
    pool: &'a Pool,
    redis: &'a Redis,
    key_prefix: &'a str,
    entities: &'a [TrackedEntity],
}

/// Starts following the binlog, from the snapshot in Redis if there is one, and returns once the
/// feed is current. The Bloom filters may complete a little later.
pub async fn start(
    pool: &Pool,
    redis: &Redis,
    key_prefix: &str,
    entities: &[TrackedEntity],
) -> Result<CdcHandle> {
    let source = CdcSource { pool, redis, key_prefix, entities };
    // Many instances may start at once on a busy server.
    let is_timeout = |error: &anyhow::Error| {
        matches!(error.downcast_ref(), Some(BinlogError::Timeout))
            || matches!(error.downcast_ref(), Some(repository::Error::Timeout(_)))
    };
    let attempts =
        (|| source.resume_or_start()).retry(ConstantBuilder::new().with_delay(RETRY_DELAY));
    attempts.when(is_timeout).await.context(START_FAILURE)
}

impl CdcSource<'_> {
    async fn resume_or_start(&self) -> Result<CdcHandle> {
        if let Some(database_id) =
            ClockRepository::new(self.pool.clone()).find_database_id().await?
            && let Some(snapshot) = Snapshot::load(self.redis, self.key_prefix, database_id).await
            && let Some((feed, position)) = snapshot.restore_feed()
        {
            let handle = self.spawn_tasks(feed, Some(position)).await?;
            if timeout(CATCH_UP_TIMEOUT, handle.feed.wait_until_current()).await.is_ok() {
                tracing::info!("the change feed resumed from a snapshot");
                return Ok(handle);
            }
        }
        let handle = self.spawn_tasks(ChangeFeed::new(), None).await?;
        if timeout(FIRST_LEASE_TIMEOUT, handle.feed.wait_until_current()).await.is_err() {
            bail!(
                "heartbeats do not appear in the binlog: DATABASE_URL must name the primary, with \
                 server_id above 0"
            );
        }
        Ok(handle)
    }

    async fn spawn_tasks(&self, feed: ChangeFeed, position: Option<Position>) -> Result<CdcHandle> {
        let snapshots =
            Arc::new(SnapshotWriter::new(&feed, self.redis, self.key_prefix, self.entities));
        let worker = CdcWorker::open(self.pool, &feed, self.entities, position, &snapshots).await?;
        let heartbeats = Arc::new(HeartbeatWriter::new(self.pool, &feed));
        // Fails here, with the server's own error, if the database is read-only.
        heartbeats.write_heartbeat().await?;

        let create_builder = |entity: &TrackedEntity| {
            BloomFilterBuilder::new(entity, self.pool, &feed, &heartbeats, &snapshots).map(Arc::new)
        };
        let bloom_filters: Vec<_> = self.entities.iter().filter_map(create_builder).collect();
        let mut tasks = JoinSet::new();
        tasks.spawn(worker.run());
        tasks.spawn(heartbeats.clone().run());
        tasks.spawn(export_metrics(feed.clone(), bloom_filters.clone()));
        for builder in &bloom_filters {
            tasks.spawn(builder.clone().run());
        }
        let tasks = Arc::new(Mutex::new(tasks));
        Ok(CdcHandle { feed, heartbeats, snapshots, bloom_filters, tasks })
    }
}

impl CdcHandle {
    /// The feed that caches validate against, and that writers wait on.
    pub fn feed(&self) -> ChangeFeed {
        self.feed.clone()
    }

    /// Saves the feed's state for the next instance to start from.
    pub async fn save_snapshot(&self) -> Result<()> {
        self.snapshots.save().await
    }

    /// Rebuilds this instance's Bloom filters, which removes deleted keys from them.
    pub async fn rebuild_bloom_filters(&self) -> Result<()> {
        for builder in &self.bloom_filters {
            builder.rebuild().await?;
        }
        Ok(())
    }

    /// Saves a snapshot, and tells the other instances not to wait for this one's acknowledgements.
    pub async fn stop(&self) {
        if let Err(error) = self.save_snapshot().await {
            tracing::debug!(%error, "stopping without a snapshot");
        }
        self.feed.begin_shutdown();
        // If this heartbeat is lost, the others stop waiting when the lease expires.
        _ = timeout(LEASE_DURATION, self.heartbeats.write_heartbeat()).await;
        self.tasks.lock().abort_all();
    }
}

async fn export_metrics(feed: ChangeFeed, bloom_filters: Vec<Arc<BloomFilterBuilder>>) {
    loop {
        let filters = bloom_filters.iter().map(|builder| &builder.filter);
        let key_count: usize = filters.clone().filter_map(|filter| filter.key_count()).sum();
        let size_bytes: usize = filters.map(|filter| filter.size_bytes()).sum();
        gauge!("flashmart_feed_current").set(u8::from(feed.is_current()));
        gauge!("flashmart_feed_lag_seconds").set(feed.lag().unwrap_or_default());
        gauge!("flashmart_feed_bloom_keys").set(key_count as f64);
        gauge!("flashmart_feed_bloom_bytes").set(size_bytes as f64);
        sleep(HEARTBEAT_INTERVAL).await;
    }
}
