//! Database errors, and their classification for retries and circuit breaking.

use std::time::Duration;

use sqlx::mysql::MySqlDatabaseError;

/// A result of this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// A failed database operation. Each message includes its cause, and never a password.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("MySQL {pool} pool exhausted: no connection within {acquire_timeout:?}")]
    PoolExhausted { pool: &'static str, acquire_timeout: Duration },
    #[error("MySQL did not respond within {0:?}")]
    Timeout(Duration),
    /// No statement was sent.
    #[error("cannot connect to MySQL: {0}")]
    Connect(sqlx::Error),
    #[error("{0}")]
    Sql(sqlx::Error),
    #[error(
        "a database restore is in progress, so writes are suspended; if it was interrupted, run it \
         again, or send PUT /api/v1/admin/read-only with {{\"enabled\": false}} to keep the data as it is"
    )]
    RestoreInProgress,
    /// The URL, the server or the schema is unsuitable. The message gives the cause and the remedy.
    #[error("{0}")]
    Misconfigured(String),
}

// Not `#[from]`, which would also set `source` and repeat the cause in a printed error chain.
impl From<sqlx::Error> for Error {
    fn from(cause: sqlx::Error) -> Self {
        Self::Sql(cause)
    }
}

const DUPLICATE_KEY: u16 = 1062;
const DEADLOCK: u16 = 1213;
const LOCK_WAIT_TIMEOUT: u16 = 1205;
/// A statement's own time limit, on MySQL and on MariaDB.
const STATEMENT_TIMEOUT: [u16; 2] = [3024, 1969];
/// Server shutdown, query interrupted, connection killed, session timed out.
const DISCONNECTED: [u16; 4] = [1053, 1317, 1927, 4031];
/// Disk full or a failed write (3, 1021, 1026, 1030, 1114, 1180, 1598), a read-only server (1290,
/// 1836), a revoked privilege (1044, 1142, 1143) and an exceeded quota (1226).
const SERVER_FAULT: [u16; 13] =
    [3, 1021, 1026, 1030, 1114, 1180, 1598, 1290, 1836, 1044, 1142, 1143, 1226];
/// A missing database, table, column or index, as during a restore.
const SCHEMA_MISMATCH: [u16; 5] = [1049, 1146, 1054, 1176, 1412];

impl Error {
    /// Whether the connection was lost during the operation, so that a COMMIT may have succeeded.
    pub fn is_disconnection(&self) -> bool {
        matches!(self, Self::Sql(sqlx::Error::Io(_) | sqlx::Error::Protocol(_)))
            || self.has_number(&DISCONNECTED)
    }

    /// Whether the server is unreachable or unresponsive. This counts towards the circuit breaker.
    pub fn is_outage(&self) -> bool {
        self.is_disconnection()
            || matches!(self, Self::Timeout(_) | Self::Connect(_) | Self::Sql(sqlx::Error::Tls(_)))
    }

    /// Whether the cause is the server's state and not the request, so a later retry may succeed.
    pub fn is_unavailable(&self) -> bool {
        self.is_outage()
            || matches!(self, Self::RestoreInProgress | Self::Misconfigured(_))
            || self.has_number(&SERVER_FAULT)
            || self.has_number(&SCHEMA_MISMATCH)
    }

    /// Whether the operation conflicted with concurrent work, so a retry may succeed.
    pub fn is_contention(&self) -> bool {
        matches!(self, Self::PoolExhausted { .. })
            || self.is_lock_timeout()
            || self.has_number(&[DUPLICATE_KEY, DEADLOCK])
    }

    /// Whether a statement timed out while another transaction held a lock.
    pub fn is_lock_timeout(&self) -> bool {
        self.has_number(&[LOCK_WAIT_TIMEOUT]) || self.has_number(&STATEMENT_TIMEOUT)
    }

    pub(crate) fn is_duplicate_key(&self) -> bool {
        self.has_number(&[DUPLICATE_KEY])
    }

    pub(crate) fn is_deadlock(&self) -> bool {
        self.has_number(&[DEADLOCK])
    }

    /// Whether the server returned one of these MySQL error numbers.
    pub(crate) fn has_number(&self, numbers: &[u16]) -> bool {
        let Self::Sql(sqlx::Error::Database(error)) = self else {
            return false;
        };
        let number = error.try_downcast_ref().map(MySqlDatabaseError::number);
        number.is_some_and(|number| numbers.contains(&number))
    }
}
