//! Applies the binlog's events to the change feed, in order.

use std::sync::Arc;

use flashmart_cache::invalidation::cdc::{ChangeFeed, Heartbeat, Version};
use flashmart_repository::{
    Pool,
    binlog::{BinlogError, BinlogEvent, BinlogReader, Position},
};
use tokio::time::sleep;

use super::{
    entity::TrackedEntity,
    failure_log::{FailureLog, RETRY_DELAY},
    snapshot::SnapshotWriter,
};

pub struct CdcWorker {
    reader: BinlogReader,
    feed: ChangeFeed,
    /// The entity of each tracked table, by the table's index.
    entities_by_table: Vec<TrackedEntity>,
    snapshots: Arc<SnapshotWriter>,
}

impl CdcWorker {
    pub async fn open(
        pool: &Pool,
        feed: &ChangeFeed,
        entities: &[TrackedEntity],
        position: Option<Position>,
        snapshots: &Arc<SnapshotWriter>,
    ) -> Result<Self, BinlogError> {
        let (mut tables, mut entities_by_table) = (Vec::new(), Vec::new());
        for entity in entities {
            // Created before the first heartbeat, or their watermarks would start later than needed.
            feed.watermarks(entity.name);
            tables.extend(entity.tables);
            entities_by_table.extend(entity.tables.iter().map(|_| *entity));
        }
        let reader = BinlogReader::open(pool, tables, position).await?;
        Ok(Self { reader, feed: feed.clone(), entities_by_table, snapshots: snapshots.clone() })
    }

    pub async fn run(mut self) {
        let mut failures = FailureLog::new("reader");
        loop {
            match self.reader.read_event().await {
                Ok(event) => {
                    failures.record_success();
                    self.apply_event(event);
                }
                Err(error) => {
                    failures.record_failure(error);
                    sleep(RETRY_DELAY).await;
                }
            }
            // A backlog never waits for the network, and would otherwise monopolize the thread.
            tokio::task::consume_budget().await;
        }
    }

    fn apply_event(&self, event: BinlogEvent) {
        match event {
            BinlogEvent::RowChanged { table_index, key } => {
                (self.entities_by_table[table_index].record_change)(&self.feed, key);
            }
            BinlogEvent::FullInvalidation(reason) => self.feed.invalidate_all(reason.into()),
            BinlogEvent::Skipped(reason) => self.feed.record_log_skip(reason.into()),
            BinlogEvent::Heartbeat { columns, position } => {
                let [version, previous_version, database_id, payload @ ..] = columns;
                self.feed.record_heartbeat(Heartbeat {
                    version: Version(version),
                    previous_version: Version(previous_version),
                    database_id,
                    payload: payload.into(),
                });
                self.snapshots.set_checkpoint(Version(version), position);
            }
        }
    }
}
