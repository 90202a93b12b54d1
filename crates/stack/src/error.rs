//! The crate's error type.

use std::io;

/// A failure to start or reach a server.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The program is not installed.
    #[error("{0} is not on PATH or in .tools/bin; scripts/demo and scripts/test install it")]
    NotInstalled(String),
    /// The program exited, or timed out, before it was ready.
    #[error("{program} {reason}; last log lines:\n{log}")]
    NotReady {
        /// The executable's path.
        program: String,
        /// The exit status or the timeout.
        reason: String,
        /// The tail of its output.
        log: String,
    },
    /// A condition did not hold within the timeout.
    #[error("timed out waiting until {0}")]
    TimedOut(String),
    /// A file, socket or process operation failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// A MySQL statement failed.
    #[error(transparent)]
    MySql(#[from] sqlx::Error),
    /// A Redis command failed.
    #[error(transparent)]
    Redis(#[from] redis::RedisError),
    /// Certificate generation failed.
    #[error(transparent)]
    Certificate(#[from] rcgen::Error),
}

/// Panics with the error's message, which fails the calling test.
#[track_caller]
pub(crate) fn unwrap_or_panic<T>(result: Result<T, impl Into<Error>>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{}", error.into()),
    }
}
