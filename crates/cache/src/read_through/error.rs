//! The errors of cache operations.

use std::sync::Arc;
use std::time::Duration;

use crate::batcher::BatchError;
use crate::bulkhead::BulkheadError;
use crate::redis::RedisError;
use crate::single_flight::Interrupted;

/// The error type of a source.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A failed cache operation. All readers that share a load receive the same error.
#[derive(Debug, Clone, thiserror::Error)]
pub enum CacheError {
    /// The queue of the bulkhead or of a batcher is full.
    #[error("cache load rejected: the queue is full (queue_capacity {queue_capacity})")]
    Overloaded {
        /// The capacity of the full queue.
        queue_capacity: usize,
    },
    /// The load exceeded the bulkhead's timeout.
    #[error("cache load timed out after {0:?}")]
    Timeout(Duration),
    /// [`Source::load`](super::Source::load) failed.
    #[error("cache load failed: {0}")]
    Source(Arc<dyn std::error::Error + Send + Sync>),
    /// The source reported this key in [`Loaded::failures`](super::Loaded::failures).
    #[error("cache load returned an invalid row: {0}")]
    InvalidRow(Arc<dyn std::error::Error + Send + Sync>),
    /// The load panicked, or its runtime shut down.
    #[error("cache load was interrupted before it produced a result")]
    Interrupted,
    /// A value could not be serialised or deserialised.
    #[error("cannot convert the cached value to or from JSON: {0}")]
    Json(Arc<serde_json::Error>),
    /// Returned only by warm-up and `clear`. A read falls back to the source instead.
    #[error(transparent)]
    Redis(#[from] RedisError),
}

impl From<serde_json::Error> for CacheError {
    fn from(error: serde_json::Error) -> Self {
        Self::Json(Arc::new(error))
    }
}

impl From<BulkheadError> for CacheError {
    fn from(error: BulkheadError) -> Self {
        match error {
            BulkheadError::QueueFull { queue_capacity, .. } => Self::Overloaded { queue_capacity },
            BulkheadError::Timeout { timeout, .. } => Self::Timeout(timeout),
        }
    }
}

impl From<BatchError> for CacheError {
    fn from(error: BatchError) -> Self {
        match error {
            BatchError::QueueFull { queue_capacity } => Self::Overloaded { queue_capacity },
            BatchError::Interrupted => Self::Interrupted,
        }
    }
}

impl From<Interrupted> for CacheError {
    fn from(_: Interrupted) -> Self {
        Self::Interrupted
    }
}
