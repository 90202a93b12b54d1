//! Health reporting: exposes the current problem as text and as the gauge
//! `flashmart_redis_degraded`, with one warning per cause and one log line on recovery.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use metrics::Gauge;
use parking_lot::Mutex;

use super::error::RedisError;

/// How long a rejected command counts as a problem. It keeps the status from flapping while a
/// server hovers at its memory limit, and it exceeds the subscriptions' maximum backoff.
const REJECTION_TTL: Duration = Duration::from_millis(2500);

#[derive(Clone)]
pub(super) struct Problem {
    description: String,
    /// The server's error code, or `None` for a network failure. It identifies the cause.
    server_code: Option<String>,
}

impl Problem {
    pub fn new(context: &str, error: &RedisError) -> Self {
        let server_code = error.server_code().map(str::to_owned);
        Self { description: format!("{context}: {error}"), server_code }
    }
}

pub(super) struct Health {
    name: &'static str,
    degraded_gauge: Gauge,
    state: Mutex<HealthState>,
}

#[derive(Default)]
struct HealthState {
    problem: Option<Problem>,
    /// The causes that have been logged since the last recovery.
    logged_codes: HashSet<Option<String>>,
    last_rejection: Option<(Problem, Instant)>,
    last_outage_error: Option<RedisError>,
}

impl Health {
    pub fn new(name: &'static str) -> Self {
        let degraded_gauge = metrics::gauge!("flashmart_redis_degraded", "name" => name);
        degraded_gauge.set(0);
        Self { name, degraded_gauge, state: Mutex::default() }
    }

    pub fn current_problem(&self) -> Option<String> {
        self.state.lock().problem.as_ref().map(|problem| problem.description.clone())
    }

    /// Records an error reply from a server that is otherwise usable.
    pub fn record_rejection(&self, context: &str, error: &RedisError) {
        let problem = Problem::new(context, error);
        let mut state = self.state.lock();
        state.last_rejection = Some((problem.clone(), Instant::now()));
        if state.problem.is_none() {
            self.set_problem(&mut state, Some(problem));
        }
    }

    /// Records a failed call, so that an open circuit can be reported with its cause.
    pub fn record_outage_error(&self, error: &RedisError) {
        self.state.lock().last_outage_error = Some(error.clone());
    }

    /// Publishes the result of a health check. `outage` is the failure that the check observed.
    pub fn update(&self, outage: Option<Problem>, has_open_circuit: bool) {
        let mut state = self.state.lock();
        state.last_rejection.take_if(|(_, rejected_at)| rejected_at.elapsed() > REJECTION_TTL);
        let problem = if outage.is_some() {
            outage
        } else if has_open_circuit {
            // While the circuit recovers from an outage, the outage remains the cause.
            state.problem.clone().or_else(|| {
                let error = state.last_outage_error.as_ref()?;
                Some(Problem::new("the circuit breaker is open", error))
            })
        } else {
            state.last_rejection.as_ref().map(|(problem, _)| problem.clone())
        };
        self.set_problem(&mut state, problem);
    }

    fn set_problem(&self, state: &mut HealthState, problem: Option<Problem>) {
        let name = self.name;
        match &problem {
            Some(problem) if state.logged_codes.insert(problem.server_code.clone()) => {
                tracing::warn!(name, cause = problem.description, "Redis is degraded");
            }
            None if state.problem.is_some() => {
                state.logged_codes.clear();
                tracing::info!(name, "Redis has recovered");
            }
            _ => {}
        }
        self.degraded_gauge.set(u8::from(problem.is_some()));
        state.problem = problem;
    }
}
