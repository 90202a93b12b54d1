//! Redis errors, and their classification as an outage, a rejection or one command's error.

use std::time::Duration;

use redis::{ErrorKind, FromRedisValue, ServerErrorKind, Value};

use crate::circuit_breaker::CircuitOpen;

/// A failed Redis call.
#[derive(Debug, Clone, thiserror::Error)]
pub enum RedisError {
    /// The call was not sent, because the circuit of the server or of the key's shard is open.
    #[error("Redis is unavailable: {0}")]
    CircuitOpen(#[from] CircuitOpen),
    /// The call was not sent, because there is no connection.
    #[error("Redis is unavailable: not connected")]
    Disconnected,
    /// The call may or may not have been executed.
    #[error("Redis call timed out after {0:?}")]
    Timeout(Duration),
    /// An I/O error, an error reply, or a reply of an unexpected type.
    #[error("Redis call failed: {}", format_cause(.0))]
    Failed(#[from] redis::RedisError),
}

impl RedisError {
    /// Whether the server is unusable as a whole. Only such errors count in the circuit breaker.
    ///
    /// A server that refuses all writes is unusable too: it would keep serving values that
    /// cache-aside invalidation can no longer delete.
    pub fn is_outage(&self) -> bool {
        use ServerErrorKind::{BusyLoading, ClusterDown, MasterDown, ReadOnly};
        let Self::Failed(error) = self else {
            return true;
        };
        match error.kind() {
            ErrorKind::Server(kind) => {
                matches!(kind, BusyLoading | ClusterDown | MasterDown | ReadOnly)
            }
            ErrorKind::Extension => {
                matches!(error.code(), Some("BUSY" | "NOAUTH" | "MISCONF" | "NOREPLICAS"))
            }
            ErrorKind::UnexpectedReturnType | ErrorKind::Parse => false,
            _ => true,
        }
    }

    /// Whether the server rejected the command because of its memory limit or an ACL rule. Other
    /// commands may still work, and an immediate retry would get the same reply.
    pub fn is_rejection(&self) -> bool {
        matches!(self.server_code(), Some("OOM" | "NOPERM"))
    }

    /// Whether the call certainly did not reach the server.
    pub fn was_not_sent(&self) -> bool {
        matches!(self, Self::CircuitOpen(_) | Self::Disconnected)
    }

    /// The first word of the server's error reply, such as `OOM`. An ACL violation inside a
    /// script, which the server reports as `ERR`, gives `NOPERM`.
    pub(super) fn server_code(&self) -> Option<&str> {
        const SCRIPT_ACL_ERRORS: [&str; 2] =
            ["ACL failure in script", "The user executing the script"];
        let Self::Failed(error) = self else {
            return None;
        };
        let detail = error.detail().unwrap_or_default();
        if SCRIPT_ACL_ERRORS.iter().any(|prefix| detail.starts_with(prefix)) {
            return Some("NOPERM");
        }
        error.code()
    }
}

/// Formats an error reply as the server sent it, so that it can be looked up in Redis's manual.
fn format_cause(error: &redis::RedisError) -> String {
    match error.code() {
        Some(code) => format!("{code} {}", error.detail().unwrap_or_default()),
        None => error.to_string(),
    }
}

/// Converts `reply` to `T`, or an error reply to an error.
pub(super) fn parse_reply<T: FromRedisValue>(reply: Value) -> Result<T, RedisError> {
    Ok(T::from_redis_value(reply.extract_error()?).map_err(redis::RedisError::from)?)
}
