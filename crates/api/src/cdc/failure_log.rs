//! The retry policy of the CDC tasks: count every failure, but log only the first and the recovery.

use std::{fmt::Display, time::Duration};

/// Short enough to recover within a second of MySQL.
pub const RETRY_DELAY: Duration = Duration::from_millis(250);

pub struct FailureLog {
    /// The `task` label of `flashmart_feed_failures_total`.
    task: &'static str,
    is_failing: bool,
}

impl FailureLog {
    pub fn new(task: &'static str) -> Self {
        Self { task, is_failing: false }
    }

    pub fn record_failure(&mut self, error: impl Display) {
        metrics::counter!("flashmart_feed_failures_total", "task" => self.task).increment(1);
        if !std::mem::replace(&mut self.is_failing, true) {
            tracing::warn!(task = self.task, %error, "a change feed task failed, and will retry");
        }
    }

    pub fn record_success(&mut self) {
        if std::mem::take(&mut self.is_failing) {
            tracing::info!(task = self.task, "the change feed task has recovered");
        }
    }
}
