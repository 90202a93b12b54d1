//! Circuit breaker: fails fast while a server is failing, and detects its recovery.
//!
//! ```text
//! Closed ── failure ratio reached ──▶ Open ── after open_duration ──▶ HalfOpen
//!    ▲                                 ▲────── a probe call fails ───────┤
//!    └────────────────────── every probe call succeeds ──────────────────┘
//! ```
//!
//! Outcomes are counted in a sliding time window, so old failures expire. The half-open state
//! admits only `half_open_calls` calls, so a recovering server does not receive the full load.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// Number of buckets in the sliding window.
const BUCKET_COUNT: usize = 10;

/// The thresholds of a [`CircuitBreaker`].
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct CircuitBreakerConfig {
    /// If `false`, the circuit never opens. Experiments use this as their baseline.
    pub enabled: bool,
    /// Length of the sliding window.
    pub window: Duration,
    /// Minimum number of calls in the window before the circuit can open.
    pub min_calls: u32,
    /// Fraction of failed and slow calls at which the circuit opens.
    pub failure_ratio: f64,
    /// Minimum time since the first failure in the window. A single scheduler stall fails all
    /// calls in flight at once, and must not open the circuit.
    pub min_failure_duration: Duration,
    /// A successful call that takes longer than this is recorded as a failure.
    pub slow_call_threshold: Duration,
    /// Time in the open state before the transition to half-open.
    pub open_duration: Duration,
    /// Number of probe calls admitted while half-open. All must succeed to close the circuit.
    pub half_open_calls: u32,
}

impl Default for CircuitBreakerConfig {
    fn default() -> Self {
        Self {
            enabled: true,
            window: Duration::from_secs(2),
            min_calls: 10,
            failure_ratio: 0.5,
            min_failure_duration: Duration::from_millis(300),
            slow_call_threshold: Duration::from_secs(1),
            open_duration: Duration::from_millis(500),
            half_open_calls: 3,
        }
    }
}

/// The state of a circuit. The gauge `flashmart_breaker_state` exports it as 0, 1 or 2.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CircuitState {
    /// All calls are admitted.
    Closed,
    /// Only probe calls are admitted.
    HalfOpen,
    /// All calls are rejected.
    Open,
}

/// The circuit breaker rejected a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("the circuit breaker is open")]
pub struct CircuitOpen;

/// A circuit breaker for one server. Clones share its state.
#[derive(Debug, Clone)]
pub struct CircuitBreaker(Arc<SharedState>);

/// What a circuit breaker reports. An owner that logs the cause itself turns the logs off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Telemetry {
    None,
    Metrics,
    MetricsAndLogs,
}

#[derive(Debug)]
struct SharedState {
    name: &'static str,
    telemetry: Telemetry,
    config: CircuitBreakerConfig,
    circuit: Mutex<Circuit>,
}

#[derive(Debug)]
struct Circuit {
    phase: Phase,
    /// Incremented on each transition. Outcomes of calls from an earlier generation are ignored.
    generation: u64,
}

/// A [`CircuitState`] with its data.
#[derive(Debug)]
enum Phase {
    Closed(Box<SlidingWindow>),
    Open { opened_at: Instant },
    HalfOpen { admitted_count: u32, success_count: u32 },
}

impl CircuitBreaker {
    /// Creates a closed circuit breaker. `name` labels its metrics and log lines.
    pub fn new(name: &'static str, config: CircuitBreakerConfig) -> Self {
        Self::create(name, config, Telemetry::MetricsAndLogs)
    }

    pub(crate) fn create(
        name: &'static str,
        config: CircuitBreakerConfig,
        telemetry: Telemetry,
    ) -> Self {
        if telemetry != Telemetry::None {
            metrics::gauge!("flashmart_breaker_state", "name" => name).set(0);
        }
        let circuit = Mutex::new(Circuit { phase: Phase::new_closed(), generation: 0 });
        Self(Arc::new(SharedState { name, telemetry, config, circuit }))
    }

    /// Requests a permit for one call. Record the call's outcome on the permit.
    pub fn try_call(&self) -> Result<CallPermit, CircuitOpen> {
        let mut circuit = self.lock_circuit();
        match &mut circuit.phase {
            Phase::Closed(_) => {}
            Phase::HalfOpen { admitted_count, .. }
                if *admitted_count < self.0.config.half_open_calls =>
            {
                *admitted_count += 1;
            }
            _ => {
                drop(circuit);
                if self.0.telemetry != Telemetry::None {
                    metrics::counter!("flashmart_breaker_refused_total", "name" => self.0.name)
                        .increment(1);
                }
                return Err(CircuitOpen);
            }
        }
        let generation = circuit.generation;
        drop(circuit);
        let started_at = Some(Instant::now());
        Ok(CallPermit { breaker: self.clone(), generation, started_at, succeeded: None })
    }

    /// The current state.
    pub fn state(&self) -> CircuitState {
        self.lock_circuit().phase.state()
    }

    /// Opens the circuit immediately. For a health check that has found the server down.
    pub fn trip(&self) {
        if self.0.config.enabled {
            let open = Phase::Open { opened_at: Instant::now() };
            self.transition_to(&mut self.0.circuit.lock(), open);
        }
    }

    /// Also performs the transition from open to half-open, if it is due.
    fn lock_circuit(&self) -> parking_lot::MutexGuard<'_, Circuit> {
        let mut circuit = self.0.circuit.lock();
        if let Phase::Open { opened_at } = circuit.phase
            && opened_at.elapsed() >= self.0.config.open_duration
        {
            let half_open = Phase::HalfOpen { admitted_count: 0, success_count: 0 };
            self.transition_to(&mut circuit, half_open);
        }
        circuit
    }

    fn transition_to(&self, circuit: &mut Circuit, phase: Phase) {
        let (name, old_state, new_state) = (self.0.name, circuit.phase.state(), phase.state());
        *circuit = Circuit { phase, generation: circuit.generation + 1 };
        if self.0.telemetry == Telemetry::None {
            return;
        }
        metrics::gauge!("flashmart_breaker_state", "name" => name).set(new_state as u8);
        if old_state == CircuitState::Closed {
            metrics::counter!("flashmart_breaker_opened_total", "name" => name).increment(1);
        }
        if self.0.telemetry == Telemetry::MetricsAndLogs {
            match (old_state, new_state) {
                (CircuitState::Closed, _) => tracing::warn!(name, "circuit breaker opened"),
                (_, CircuitState::Closed) => tracing::info!(name, "circuit breaker closed"),
                _ => {}
            }
        }
    }
}

impl Phase {
    fn new_closed() -> Self {
        let window = SlidingWindow { created_at: Instant::now(), buckets: Default::default() };
        Self::Closed(Box::new(window))
    }

    fn state(&self) -> CircuitState {
        match self {
            Self::Closed(_) => CircuitState::Closed,
            Self::Open { .. } => CircuitState::Open,
            Self::HalfOpen { .. } => CircuitState::HalfOpen,
        }
    }
}

/// Permit for one call. If dropped without `success()` or `failure()`, no outcome is recorded.
#[derive(Debug)]
#[must_use]
pub struct CallPermit {
    breaker: CircuitBreaker,
    generation: u64,
    /// `None` if the call is exempt from `slow_call_threshold`.
    started_at: Option<Instant>,
    succeeded: Option<bool>,
}

impl CallPermit {
    /// Exempts the call from `slow_call_threshold`. For bulk operations.
    pub fn allow_slow_call(mut self) -> Self {
        self.started_at = None;
        self
    }

    /// Records that the server responded. An application-level error is also a response.
    pub fn success(mut self) {
        let threshold = self.breaker.0.config.slow_call_threshold;
        self.succeeded = Some(self.started_at.is_none_or(|start| start.elapsed() <= threshold));
    }

    /// Records that the server was unreachable or timed out.
    pub fn failure(mut self) {
        self.succeeded = Some(false);
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        let config = &self.breaker.0.config;
        let now = Instant::now();
        let mut circuit = self.breaker.0.circuit.lock();
        if circuit.generation != self.generation {
            return;
        }
        let next_phase = match (&mut circuit.phase, self.succeeded) {
            (Phase::Closed(window), Some(succeeded)) => {
                window.record_outcome(now, succeeded, config);
                let should_open =
                    !succeeded && config.enabled && window.exceeds_thresholds(now, config);
                should_open.then_some(Phase::Open { opened_at: now })
            }
            (Phase::HalfOpen { success_count, .. }, Some(true)) => {
                *success_count += 1;
                (*success_count >= config.half_open_calls).then(Phase::new_closed)
            }
            (Phase::HalfOpen { .. }, Some(false)) => Some(Phase::Open { opened_at: now }),
            (Phase::HalfOpen { admitted_count, .. }, None) => {
                *admitted_count -= 1;
                None
            }
            (Phase::Closed(_), None) | (Phase::Open { .. }, _) => None,
        };
        if let Some(phase) = next_phase {
            self.breaker.transition_to(&mut circuit, phase);
        }
    }
}

/// Recent outcomes in a ring buffer. Each bucket covers one interval of `window / BUCKET_COUNT`.
#[derive(Debug)]
struct SlidingWindow {
    created_at: Instant,
    buckets: [Bucket; BUCKET_COUNT],
}

#[derive(Debug, Default)]
struct Bucket {
    interval_index: usize,
    call_count: u32,
    failure_count: u32,
    first_failure_at: Option<Instant>,
}

impl SlidingWindow {
    fn interval_index(&self, now: Instant, config: &CircuitBreakerConfig) -> usize {
        ((now - self.created_at).div_duration_f64(config.window) * BUCKET_COUNT as f64) as usize
    }

    fn record_outcome(&mut self, now: Instant, succeeded: bool, config: &CircuitBreakerConfig) {
        let interval_index = self.interval_index(now, config);
        let bucket = &mut self.buckets[interval_index % BUCKET_COUNT];
        if bucket.interval_index != interval_index {
            *bucket = Bucket { interval_index, ..Bucket::default() };
        }
        bucket.call_count += 1;
        if !succeeded {
            bucket.failure_count += 1;
            bucket.first_failure_at.get_or_insert(now);
        }
    }

    fn exceeds_thresholds(&self, now: Instant, config: &CircuitBreakerConfig) -> bool {
        let current_index = self.interval_index(now, config);
        let recent_buckets = (self.buckets.iter())
            .filter(|bucket| current_index.saturating_sub(bucket.interval_index) < BUCKET_COUNT);
        let call_count: u32 = recent_buckets.clone().map(|bucket| bucket.call_count).sum();
        let failure_count: u32 = recent_buckets.clone().map(|bucket| bucket.failure_count).sum();
        let first_failure_at = recent_buckets.filter_map(|bucket| bucket.first_failure_at).min();
        call_count >= config.min_calls
            && f64::from(failure_count) >= f64::from(call_count) * config.failure_ratio
            && first_failure_at.is_some_and(|start| now - start >= config.min_failure_duration)
    }
}
