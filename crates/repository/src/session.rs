//! Opens MySQL sessions in a known state, independent of the server's defaults.

use std::time::Duration;

use sqlx::{ConnectOptions, Connection, Executor, MySqlConnection};
use tokio::time::timeout;

use crate::{Error, Result, database_url::DatabaseUrl};

/// Sets the session variables. The binlog reader's connection runs it too.
pub(crate) const SESSION_SQL: &str = include_str!("../../../sql/session.sql");

/// For the first connection of a process, which may meet a server that is still starting.
const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// An initialized connection.
pub(crate) struct Session {
    pub connection: MySqlConnection,
    /// A named lock that only this session holds. Unlike a connection id, it cannot identify
    /// another session after a server restart, so it is safe to pass to KILL.
    pub lock_name: String,
}

impl Session {
    /// Connects. Waits for row locks and metadata locks time out after `lock_wait_timeout`.
    pub async fn open(url: &DatabaseUrl, lock_wait_timeout: Duration) -> Result<Self> {
        let mut connection = url.connect_options.connect().await.map_err(Error::Connect)?;
        let lock_name = format!("flashmart:session:{:032x}", rand::random::<u128>());
        let initialize = async {
            connection.execute(SESSION_SQL).await?;
            sqlx::query("SET SESSION innodb_lock_wait_timeout = ?, lock_wait_timeout = ?")
                .bind(lock_wait_timeout.as_secs())
                .bind(lock_wait_timeout.as_secs())
                .execute(&mut connection)
                .await?;
            sqlx::query_as("SELECT DATABASE(), CAST(@@sql_log_bin AS SIGNED), GET_LOCK(?, 0)")
                .bind(&lock_name)
                .fetch_one(&mut connection)
                .await
        };
        let (database_name, sql_log_bin): (String, i64) =
            initialize.await.map_err(Error::Connect)?;
        if !database_name.eq_ignore_ascii_case(url.database_name()) {
            return Err(Error::Misconfigured(format!(
                "the server's init_connect selects the database {database_name}: remove its USE"
            )));
        }
        // Setting it needs a privilege, which a user whose init_connect turned it off has.
        if sql_log_bin == 0 {
            connection.execute("SET SESSION sql_log_bin = 1").await.map_err(Error::Connect)?;
        }
        Ok(Self { connection, lock_name })
    }
}

/// Checks that the server accepts the login, and that its version is supported.
pub(crate) async fn check_server(url: &DatabaseUrl) -> Result<()> {
    let read_version = async {
        let mut connection = url.connect_options.connect().await.map_err(explain_connect_error)?;
        let select = sqlx::query_scalar("SELECT VERSION() LIMIT 1");
        let version: String = select.fetch_one(&mut connection).await?;
        connection.close().await?;
        check_version(&version)
    };
    let result = timeout(FIRST_CONNECT_TIMEOUT, read_version).await;
    result.unwrap_or(Err(Error::Timeout(FIRST_CONNECT_TIMEOUT)))
}

fn explain_connect_error(error: sqlx::Error) -> Error {
    if !error.to_string().contains("UnsupportedCertVersion") {
        return Error::Connect(error);
    }
    Error::Misconfigured(
        "a TLS certificate is X.509 version 1, and only version 3 is supported: issue it again \
         with a subjectAltName extension"
            .into(),
    )
}

/// The minimum versions have `SKIP LOCKED`, `JSON_TABLE` and enforced `CHECK` constraints.
fn check_version(version: &str) -> Result<()> {
    let minimum = if version.contains("MariaDB") { [10, 6, 0] } else { [8, 0, 16] };
    let numbers = version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok());
    if numbers.take(3).lt(minimum) {
        return Err(Error::Misconfigured(format!(
            "server version {version} is not supported: use MySQL 8.0.16 or later, or MariaDB \
             10.6 or later"
        )));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_server_versions_are_rejected_by_name() {
        for version in ["5.7.44-log", "8.0.15", "10.4.32-MariaDB"] {
            assert!(check_version(version).unwrap_err().to_string().contains(version));
        }
        for version in ["8.0.16", "8.4.2-0ubuntu1", "9.1.0", "10.11.6-MariaDB-0+deb12u1-log"] {
            assert!(check_version(version).is_ok(), "{version}");
        }
    }
}
