//! The `clock` table: one row that every instance updates with its heartbeat, and that identifies
//! the database.
//!
//! Commits become visible in binlog order. A SELECT that sees `tick = n` therefore also sees every
//! change that was logged before heartbeat `n`, so `n` serves as the version of the rows it reads.

use flashmart_domain::Time;
use sqlx::Executor;

use crate::{Error, Pool, Result, pool::PoolKind, rows::decode_all, transaction::run_transaction};

/// One autocommitted statement, so that a paused sender never holds the row lock.
///
/// The server's time keeps versions increasing across a restore, which sets the row back, and
/// `read_up_to` does so if the time went back too. Every column is assigned, so that the binlog
/// contains them all even with `binlog_row_image = MINIMAL`.
const WRITE_HEARTBEAT: &str = "
    UPDATE clock
    SET sender = ?, serial = ?, read_up_to = ?, asks = ?, present = ?,
        previous = tick,
        tick = GREATEST(tick + 1, read_up_to + 1, CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS UNSIGNED)),
        database_id = IF(database_id = ?, ?, database_id)
    WHERE id = 1";

/// Heartbeats, the database's identity and the server's time.
#[derive(Clone)]
pub struct ClockRepository {
    pool: Pool,
}

impl ClockRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Commits one heartbeat, and replaces the database id if it is still `retired_id`. When this
    /// returns, everything logged before the call is visible. After an error it may still commit.
    ///
    /// `payload` is the columns `sender`, `serial`, `read_up_to`, `asks` and `present`.
    pub async fn write_heartbeat(&self, payload: [u64; 5], retired_id: Option<u64>) -> Result<()> {
        let update = payload
            .into_iter()
            .fold(sqlx::query(WRITE_HEARTBEAT), |query, column| query.bind(column));
        let update = update.bind(retired_id).bind(rand::random::<u64>());
        let result = self.pool.run(PoolKind::Heartbeat, |connection| {
            Box::pin(async move { Ok(connection.execute(update).await?) })
        });
        match result.await?.rows_affected() {
            0 => Err(Error::Misconfigured("the row of the table `clock` is missing".into())),
            _ => Ok(()),
        }
    }

    /// The random id of the database's contents, or `None` if the row was deleted. A dump copies it.
    pub async fn find_database_id(&self) -> Result<Option<u64>> {
        let select = "SELECT database_id FROM clock WHERE id = 1";
        let rows = self.pool.fetch_rows(PoolKind::Read, select).await?;
        Ok(decode_all(&rows)?.pop().map(|(id,)| id))
    }

    /// Inserts the row with a new database id, if it is missing.
    pub async fn insert_missing_row(&self) -> Result<()> {
        let insert = sqlx::query(
            "INSERT IGNORE INTO clock (id, tick, database_id)
             VALUES (1, CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS UNSIGNED), ?)",
        );
        let insert = insert.bind(rand::random::<u64>());
        run_transaction(&self.pool, PoolKind::LockWait, |connection| {
            Box::pin(async move { Ok(connection.execute(insert).await.map(drop)?) })
        })
        .await
    }

    /// A hash of the database's name and of its server or replication group. Unlike the database
    /// id, it differs between a database and its copy, and a restore does not change it.
    pub async fn read_location_id(&self) -> Result<String> {
        let show = "SHOW GLOBAL VARIABLES WHERE variable_name IN
            ('group_replication_group_name', 'server_uuid', 'hostname', 'port', 'datadir')";
        let variables: Vec<(String, String)> =
            decode_all(&self.pool.fetch_rows(PoolKind::Read, show).await?)?;
        let find_variable = |expected: &str| {
            let found = variables.iter().find(|(name, _)| name == expected);
            found.map(|(_, value)| value.clone()).filter(|value| !value.is_empty())
        };
        let server = find_variable("group_replication_group_name")
            .or_else(|| find_variable("server_uuid"))
            // MariaDB has no server UUID.
            .unwrap_or_else(|| format!("{:?}", ["hostname", "port", "datadir"].map(find_variable)));
        let hash = sqlx::query("SELECT LEFT(SHA2(CONCAT(?, '/', DATABASE()), 256), 12)");
        let rows = self.pool.fetch_rows(PoolKind::Read, hash.bind(server)).await?;
        let (location_id,) = decode_all(&rows)?.pop().ok_or(sqlx::Error::RowNotFound)?;
        Ok(location_id)
    }

    /// The server's current time.
    pub async fn read_time(&self) -> Result<Time> {
        let rows = self.pool.fetch_rows(PoolKind::Read, "SELECT UTC_TIMESTAMP(3)").await?;
        let (time,) = decode_all(&rows)?.pop().ok_or(sqlx::Error::RowNotFound)?;
        Ok(time)
    }
}
