//! MySQL behind a circuit breaker, and the health checks that drive it.
//!
//! A hung server fails no call until its timeout, and a slow call may only be waiting for a hot
//! row. So two probes on their own connections judge the server:
//!
//! - A ping. Two failures open the breaker, and only pings close it again.
//! - A test commit. It detects a server that responds but cannot write, as when its disk is full.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use flashmart_cache::{CircuitBreaker, CircuitBreakerConfig, CircuitState};
use flashmart_repository::{self as repository, Pool, restore_marker::RestoreMarkerRepository};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::error::{Error, Result};

const PING_INTERVAL: Duration = Duration::from_millis(250);
/// A ping times out after 1 s, so a hang is detected within 2.5 s, and a short stall is tolerated.
const MAX_FAILED_PINGS: u32 = 2;
/// Each test commit is a flush to disk and a new connection.
const COMMIT_PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// How long a server fault that a request ran into is reported as the current problem.
const FAULT_TTL: Duration = Duration::from_secs(2);

/// The pool and its health. Clones share them.
#[derive(Clone)]
pub struct Database {
    pub pool: Pool,
    breaker: CircuitBreaker,
    is_fail_fast_enabled: bool,
    status: Arc<Status>,
}

#[derive(Default)]
struct Status {
    are_commits_stalled: AtomicBool,
    ping_error: Mutex<Option<String>>,
    commit_error: Mutex<Option<String>>,
    last_fault: Mutex<Option<(Instant, String)>>,
}

impl Database {
    pub fn new(pool: Pool, breaker: CircuitBreakerConfig) -> Self {
        Self {
            pool,
            is_fail_fast_enabled: breaker.enabled,
            breaker: CircuitBreaker::new("mysql", breaker),
            status: Arc::default(),
        }
    }

    /// Whether the circuit breaker is closed.
    pub fn is_up(&self) -> bool {
        self.breaker.state() == CircuitState::Closed
    }

    /// The error that currently keeps MySQL from serving some or all calls.
    pub fn find_problem(&self) -> Option<String> {
        let last_fault = self.status.last_fault.lock().clone();
        let recent_fault = last_fault.filter(|(time, _)| time.elapsed() < FAULT_TTL);
        (self.status.ping_error.lock().clone())
            .or_else(|| self.status.commit_error.lock().clone())
            .or_else(|| self.pool.find_recent_connect_error())
            .or(recent_fault.map(|(_, message)| message))
    }

    /// Fails fast if a write would only wait for its timeout.
    pub fn ensure_writable(&self) -> Result<()> {
        let are_commits_stalled = self.status.are_commits_stalled.load(Ordering::Relaxed);
        if !self.is_up() || (are_commits_stalled && self.is_fail_fast_enabled) {
            return Err(self.build_fail_fast_error());
        }
        Ok(())
    }

    /// Runs a repository call, or fails fast if the server is known to be down.
    pub async fn call<T>(&self, call: impl Future<Output = repository::Result<T>>) -> Result<T> {
        if !self.is_up() {
            return Err(self.build_fail_fast_error());
        }
        let permit =
            self.breaker.try_call().map_err(Error::database_unavailable)?.allow_slow_call();
        let result = call.await;
        match &result {
            Err(error) if error.is_outage() => permit.failure(),
            Err(repository::Error::RestoreInProgress) => permit.success(),
            Err(error) if error.is_unavailable() => {
                *self.status.last_fault.lock() = Some((Instant::now(), error.to_string()));
                permit.success();
            }
            _ => permit.success(),
        }
        Ok(result?)
    }

    /// Runs the probes for as long as this future is polled.
    pub async fn monitor(self) {
        tokio::join!(self.run_ping_probe(), self.run_commit_probe(), self.report_problems());
    }

    async fn run_ping_probe(&self) {
        let mut failure_count = 0;
        loop {
            let permit = self.breaker.try_call();
            let result = self.pool.ping().await;
            failure_count = if result.is_ok() { 0 } else { failure_count + 1 };
            match permit {
                Ok(permit) if result.is_ok() => permit.success(),
                Ok(permit) => permit.failure(),
                Err(_open) => {}
            }
            if failure_count == MAX_FAILED_PINGS {
                self.breaker.trip();
            }
            *self.status.ping_error.lock() = result.err().map(|error| error.to_string());
            sleep(PING_INTERVAL).await;
        }
    }

    async fn run_commit_probe(&self) {
        let markers = RestoreMarkerRepository::new(self.pool.clone());
        loop {
            let error = markers.probe_commit().await.err();
            let is_restoring = matches!(error, Some(repository::Error::RestoreInProgress));
            metrics::gauge!("flashmart_restore_in_progress").set(u8::from(is_restoring));
            let is_stalled = error.as_ref().is_some_and(|error| {
                matches!(error, repository::Error::Timeout(_)) || error.is_contention()
            });
            self.status.are_commits_stalled.store(is_stalled, Ordering::Relaxed);
            let interval = if error.is_some() { PING_INTERVAL } else { COMMIT_PROBE_INTERVAL };
            *self.status.commit_error.lock() = error.map(|error| match is_stalled {
                true => format!(
                    "commits do not complete (is the disk full, or a table locked?): {error}"
                ),
                false => error.to_string(),
            });
            sleep(interval).await;
        }
    }

    /// Logs one line when a problem begins, and one when it ends.
    async fn report_problems(&self) {
        let mut had_problem = false;
        loop {
            let problem = self.find_problem();
            metrics::gauge!("flashmart_mysql_degraded").set(u8::from(problem.is_some()));
            match &problem {
                Some(error) if !had_problem => tracing::warn!(error, "MySQL is degraded"),
                None if had_problem => tracing::info!("MySQL has recovered"),
                _ => {}
            }
            had_problem = problem.is_some();
            sleep(PING_INTERVAL).await;
        }
    }

    fn build_fail_fast_error(&self) -> Error {
        let cause = self.find_problem().unwrap_or_else(|| "MySQL's circuit breaker is open".into());
        Error::DatabaseUnavailable { cause }
    }
}
