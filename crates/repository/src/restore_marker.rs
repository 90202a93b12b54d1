//! Detects a database restore in progress, so that nothing writes to half-restored tables.
//!
//! A dump restores tables one by one in name order. Two marker tables come first and last, and the
//! shop advances both together every second:
//!
//! ```text
//!                        aa_restore_marker   orders   sale_stock   zz_restore_marker
//! before the restore            90             new        new             90
//! during it                     40             old        new             90    writes are rejected
//! after it                      40             old        old             40
//! ```
//!
//! Without the check, expiry would find the restored `orders` pending, add their units to the
//! not yet restored `sale_stock`, and the dump would then overwrite those units.
//!
//! Every write transaction reads the markers, which takes a metadata lock on their tables. A
//! restore therefore cannot begin until the transactions that passed the check have ended.

use futures_util::FutureExt;
use sqlx::{Executor, MySqlConnection, Row, mysql::MySqlRow};

use crate::{Error, Pool, Result, pool::PoolKind};

/// An empty marker table counts as no restore: a dump leaves one empty only at its start and end.
pub(crate) const SELECT_IS_RESTORING: &str = "
    SELECT ((SELECT MIN(marker) FROM aa_restore_marker) < (SELECT MIN(marker) FROM zz_restore_marker))
        IS TRUE";

/// The server's time in microseconds, or one more than the last marker if the clock went back.
const ADVANCE_MARKERS: &str = "
    SET @marker = GREATEST(
        CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED),
        (SELECT COALESCE(MIN(marker), 0) + 1 FROM zz_restore_marker WHERE marker < 1e18));
    DELETE FROM aa_restore_marker;
    DELETE FROM zz_restore_marker;
    INSERT INTO aa_restore_marker (marker) VALUES (@marker);
    INSERT INTO zz_restore_marker (marker) VALUES (@marker);
    COMMIT";

/// Fails if the result of [`SELECT_IS_RESTORING`] is true.
pub(crate) fn check_not_restoring(rows: &[MySqlRow]) -> Result<()> {
    let is_restoring: bool = rows.last().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?;
    if is_restoring { Err(Error::RestoreInProgress) } else { Ok(()) }
}

/// Begins a transaction, unless a restore is in progress.
pub(crate) async fn begin_unless_restoring(connection: &mut MySqlConnection) -> Result<()> {
    connection.execute("BEGIN").await?;
    check_not_restoring(&connection.fetch_all(SELECT_IS_RESTORING).await?)
}

/// The two marker tables.
#[derive(Clone)]
pub struct RestoreMarkerRepository {
    pool: Pool,
}

impl RestoreMarkerRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Makes the markers newer than those of every existing dump. Fails during a restore.
    pub async fn advance(&self) -> Result<()> {
        self.pool
            .run(PoolKind::LockWait, |connection| {
                Box::pin(async move {
                    begin_unless_restoring(connection).await?;
                    connection.execute(ADVANCE_MARKERS).await?;
                    Ok(())
                })
            })
            .await
    }

    /// Declares an interrupted restore finished, which allows writes again.
    pub async fn reset(&self) -> Result<()> {
        self.pool
            .run(PoolKind::Write, |connection| {
                Box::pin(async move {
                    connection.execute("BEGIN").await?;
                    connection.execute(ADVANCE_MARKERS).await?;
                    Ok(())
                })
            })
            .await
    }

    /// Tests that a write transaction can commit now. It inserts and deletes a row of its own,
    /// which changes no data.
    pub async fn probe_commit(&self) -> Result<()> {
        let marker = rand::random_range(2_000_000_000_000_000_000..i64::MAX);
        let insert = sqlx::query("INSERT INTO zz_restore_marker (marker) VALUES (?)").bind(marker);
        let delete = sqlx::query("DELETE FROM zz_restore_marker WHERE marker = ?").bind(marker);
        self.pool
            .run(PoolKind::WriteProbe, |connection| {
                async move {
                    begin_unless_restoring(connection).await?;
                    // Waits only for table-level and global locks, which would block every write.
                    connection.execute("DELETE FROM zz_restore_marker WHERE FALSE").await?;
                    match connection.execute(insert).await.map_err(Error::from) {
                        // A gap lock on this table says nothing about the others.
                        Err(error) if error.is_lock_timeout() => {}
                        Err(error) => return Err(error),
                        Ok(_) => _ = connection.execute(delete).await?,
                    }
                    connection.execute("COMMIT").await?;
                    Ok(())
                }
                .boxed()
            })
            .await
    }
}
