//! Errors of the binlog reader, and the timeout on each of its calls.

use std::time::Duration;

/// The maximum wait for a connection, a response or the next event. Heartbeats come twice a
/// second, so a binlog that is idle for this long indicates a dead connection.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// Why the binlog could not be read.
#[derive(Debug, thiserror::Error)]
pub enum BinlogError {
    /// The server or the user is not configured for it. The message gives the remedy.
    #[error("{0}")]
    Misconfigured(String),
    #[error("MySQL sent nothing for {READ_TIMEOUT:?}")]
    Timeout,
    /// The server ended the stream, as it does on shutdown.
    #[error("MySQL closed the binlog stream")]
    Closed,
    /// The connection failed, or the server returned an error.
    #[error("MySQL: {0}")]
    Driver(mysql_async::Error),
}

impl BinlogError {
    pub(super) fn server_code(&self) -> Option<u16> {
        match self {
            Self::Driver(mysql_async::Error::Server(error)) => Some(error.code),
            _ => None,
        }
    }
}

pub(super) async fn with_timeout<T>(
    call: impl Future<Output = mysql_async::Result<T>>,
) -> Result<T, BinlogError> {
    let result = tokio::time::timeout(READ_TIMEOUT, call).await;
    result.map_err(|_| BinlogError::Timeout)?.map_err(BinlogError::Driver)
}
