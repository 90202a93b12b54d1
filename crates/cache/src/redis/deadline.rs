//! A deadline shared by the round trips of one call.

use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::error::RedisError;

/// Longer timeouts are reduced to this, so that adding one to an `Instant` cannot overflow.
const MAX_TIMEOUT: Duration = Duration::from_hours(365 * 24);

#[derive(Clone, Copy)]
pub(super) struct Deadline {
    expires_at: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { expires_at: Instant::now() + timeout.min(MAX_TIMEOUT), timeout }
    }

    /// Runs `operation`, and fails with [`RedisError::Timeout`] at the deadline.
    pub async fn enforce<T, E: Into<RedisError>>(
        self,
        operation: impl Future<Output = Result<T, E>>,
    ) -> Result<T, RedisError> {
        match timeout_at(self.expires_at, operation).await {
            Ok(result) => result.map_err(Into::into),
            Err(_) => Err(RedisError::Timeout(self.timeout)),
        }
    }
}
