//! Bulkhead: bounded concurrency, a bounded wait queue and a timeout in front of one resource.
//!
//! It limits the damage of a cache avalanche. With empty caches the database receives at most
//! `concurrency` queries at a time, which leaves connections for writes. Callers beyond
//! `queue_capacity` are rejected immediately (load shedding).

use std::sync::Arc;
use std::time::{Duration, Instant};

use metrics::{Counter, Gauge, counter, gauge};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

/// The limits of a [`Bulkhead`].
#[derive(Debug, Clone, Copy)]
pub struct BulkheadConfig {
    /// Maximum number of permits held at the same time.
    pub concurrency: usize,
    /// Maximum number of callers that wait for a permit.
    pub queue_capacity: usize,
    /// Limits the wait in [`Bulkhead::acquire`], and the wait plus the call in [`Bulkhead::run`].
    pub timeout: Duration,
}

impl Default for BulkheadConfig {
    /// Eight concurrent short queries drain a full queue well within the timeout.
    fn default() -> Self {
        Self { concurrency: 8, queue_capacity: 4096, timeout: Duration::from_secs(3) }
    }
}

/// The reason that a [`Bulkhead`] rejected or cancelled a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BulkheadError {
    /// The wait queue is full.
    #[error("{name} bulkhead is full: queue_capacity {queue_capacity}")]
    QueueFull {
        /// The bulkhead's name.
        name: &'static str,
        /// The configured [`BulkheadConfig::queue_capacity`].
        queue_capacity: usize,
    },
    /// The timeout elapsed.
    #[error("{name} bulkhead timed out after {timeout:?}")]
    Timeout {
        /// The bulkhead's name.
        name: &'static str,
        /// The configured [`BulkheadConfig::timeout`].
        timeout: Duration,
    },
}

/// A concurrency limiter. Clones share its permits.
#[derive(Clone)]
pub struct Bulkhead(Arc<BulkheadState>);

struct BulkheadState {
    name: &'static str,
    config: BulkheadConfig,
    /// One permit per caller, waiting or running.
    admission: Arc<Semaphore>,
    /// One permit per running caller.
    execution: Arc<Semaphore>,
    progress: Mutex<Progress>,
    running_gauge: Gauge,
    rejected_counter: Counter,
}

struct Progress {
    running_count: usize,
    /// The last successful call, or the start of the first call after an idle period.
    last_progress_at: Instant,
}

impl Default for Bulkhead {
    /// The bulkhead that a process's caches share: default limits, with metrics.
    fn default() -> Self {
        Self::with_metrics("cache", BulkheadConfig::default())
    }
}

impl Bulkhead {
    /// Creates a bulkhead that exports no metrics. `name` appears in its errors.
    pub fn new(name: &'static str, config: BulkheadConfig) -> Self {
        Self::create(name, config, Gauge::noop(), Counter::noop())
    }

    /// Creates a bulkhead that exports `flashmart_bulkhead_*`. These metrics have no labels, so
    /// use it only for the bulkhead that the caches share.
    pub fn with_metrics(name: &'static str, config: BulkheadConfig) -> Self {
        let running_gauge = gauge!("flashmart_bulkhead_running");
        Self::create(name, config, running_gauge, counter!("flashmart_bulkhead_refused_total"))
    }

    fn create(
        name: &'static str,
        config: BulkheadConfig,
        running_gauge: Gauge,
        rejected_counter: Counter,
    ) -> Self {
        let create_semaphore =
            |permits: usize| Arc::new(Semaphore::new(permits.min(Semaphore::MAX_PERMITS)));
        Self(Arc::new(BulkheadState {
            name,
            config,
            admission: create_semaphore(config.concurrency.saturating_add(config.queue_capacity)),
            execution: create_semaphore(config.concurrency),
            progress: Mutex::new(Progress { running_count: 0, last_progress_at: Instant::now() }),
            running_gauge,
            rejected_counter,
        }))
    }

    /// Waits up to the timeout for a permit. The permit can be moved into another task or thread.
    pub async fn acquire(&self) -> Result<BulkheadPermit, BulkheadError> {
        let permit = timeout(self.timeout(), self.wait_for_permit()).await;
        permit.unwrap_or_else(|_| Err(self.timeout_error()))
    }

    /// Runs `call` under a permit. When the timeout elapses, `call` is dropped.
    pub async fn run<T, E: From<BulkheadError>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let limited_call = async {
            let _permit = self.wait_for_permit().await?;
            let output = call.await?;
            self.0.progress.lock().last_progress_at = Instant::now();
            Ok(output)
        };
        let result = timeout(self.timeout(), limited_call).await;
        result.unwrap_or_else(|_| Err(self.timeout_error().into()))
    }

    /// The configured [`BulkheadConfig::timeout`].
    pub fn timeout(&self) -> Duration {
        self.0.config.timeout
    }

    /// How long calls have been running without one succeeding in [`run`](Self::run). It stays
    /// short for an overloaded resource, and grows for a hung one.
    pub(crate) fn stall_duration(&self) -> Duration {
        let progress = self.0.progress.lock();
        match progress.running_count {
            0 => Duration::ZERO,
            _ => progress.last_progress_at.elapsed(),
        }
    }

    async fn wait_for_permit(&self) -> Result<BulkheadPermit, BulkheadError> {
        let state = &self.0;
        let queue_full = || {
            state.rejected_counter.increment(1);
            let queue_capacity = state.config.queue_capacity;
            BulkheadError::QueueFull { name: state.name, queue_capacity }
        };
        let admission = state.admission.clone().try_acquire_owned().map_err(|_| queue_full())?;
        let execution = state.execution.clone().acquire_owned().await.map_err(|_| queue_full())?;

        let mut progress = state.progress.lock();
        if progress.running_count == 0 {
            progress.last_progress_at = Instant::now();
        }
        progress.running_count += 1;
        state.running_gauge.increment(1);
        Ok(BulkheadPermit { state: state.clone(), _execution: execution, _admission: admission })
    }

    fn timeout_error(&self) -> BulkheadError {
        BulkheadError::Timeout { name: self.0.name, timeout: self.timeout() }
    }
}

/// Permit for one call. Dropping it admits the next waiter.
#[must_use = "dropping the permit releases it"]
pub struct BulkheadPermit {
    state: Arc<BulkheadState>,
    _execution: OwnedSemaphorePermit,
    _admission: OwnedSemaphorePermit,
}

impl Drop for BulkheadPermit {
    fn drop(&mut self) {
        self.state.progress.lock().running_count -= 1;
        self.state.running_gauge.decrement(1);
    }
}
