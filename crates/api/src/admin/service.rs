//! The audit, read-only mode, and the upkeep of the tables that have one row.

use std::sync::atomic::{AtomicBool, Ordering};

use flashmart_cache::invalidation::InvalidationMode;
use flashmart_repository::{
    self as repository, audit::AuditRepository, clock::ClockRepository,
    restore_marker::RestoreMarkerRepository, switches::SwitchesRepository,
};

use super::cache::{ReadOnlyKey, SwitchesEntity};
use crate::{
    cache_registry::EntityCache, database::Database, error::Result, write_path::WritePath,
};

pub struct AdminService {
    read_only: EntityCache<SwitchesEntity>,
    invalidation: InvalidationMode,
    markers: RestoreMarkerRepository,
    was_clock_row_missing: AtomicBool,
    database: Database,
    writes: WritePath,
}

impl AdminService {
    pub fn new(
        read_only: EntityCache<SwitchesEntity>,
        invalidation: InvalidationMode,
        database: &Database,
        writes: &WritePath,
    ) -> Self {
        Self {
            read_only,
            invalidation,
            markers: RestoreMarkerRepository::new(database.pool.clone()),
            was_clock_row_missing: AtomicBool::new(false),
            database: database.clone(),
            writes: writes.clone(),
        }
    }

    /// Describes each discrepancy that the audit finds.
    pub async fn run_audit(&self) -> Result<Vec<String>> {
        self.database
            .call(AuditRepository::new(self.database.pool.clone()).find_discrepancies())
            .await
    }

    /// Turning the mode off also ends the suspension of writes after an interrupted restore.
    pub async fn set_read_only(&self, enabled: bool) -> Result<()> {
        self.database.ensure_writable()?;
        let (markers, switches) =
            (self.markers.clone(), SwitchesRepository::new(self.database.pool.clone()));
        let write = async move {
            // A restore may follow at once, and the markers must be newer than its dump's.
            match markers.advance().await {
                Err(repository::Error::RestoreInProgress) if !enabled => markers.reset().await?,
                // The scheduled job is advancing them right now.
                Err(error) if error.is_contention() => {}
                result => result?,
            }
            switches.set_read_only(enabled).await
        };
        let row = Some(("switches", 1));
        self.writes.write_and_invalidate(&self.read_only, row, write, |()| Some(ReadOnlyKey)).await
    }

    pub async fn advance_restore_markers(&self) -> Result<()> {
        self.database.call(self.markers.advance()).await
    }

    /// Inserts the clock's row again if it was deleted. Without CDC, also makes the caches follow a
    /// change of the database id, as after restoring another database's dump.
    pub async fn check_clock_row(&self) -> Result<()> {
        let clock = ClockRepository::new(self.database.pool.clone());
        let current_id = self.database.call(clock.find_database_id()).await?;
        // A restore leaves the table empty for a moment, so wait for a second look.
        let was_missing = self.was_clock_row_missing.swap(current_id.is_none(), Ordering::Relaxed);
        match (current_id, &self.invalidation) {
            (None, _) if was_missing => {
                tracing::warn!("the row of the table `clock` is missing: inserting it again");
                self.database.call(clock.insert_missing_row()).await?;
            }
            (
                Some(id),
                InvalidationMode::Delete { database_id }
                | InvalidationMode::DoubleDelete { database_id, .. },
            ) => {
                database_id.set(id);
            }
            _ => {}
        }
        Ok(())
    }
}
