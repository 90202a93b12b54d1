//! Request ids, request metrics and the access log.
//!
//! Each worker thread has its own observer, so nothing here is shared or locked.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    time::{Duration, Instant},
};

use actix_web::{
    HttpRequest,
    dev::ServiceResponse,
    http::{
        Method, Uri,
        header::{HeaderName, HeaderValue},
    },
};
use metrics::{Counter, Histogram};
use tracing::Level;

use crate::{error::Error, request_context::RequestContext};

pub const X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const MAX_REQUEST_ID_BYTES: usize = 128;
/// Ordinary requests that each worker logs per second. Under load, logging every request would
/// cost more than serving it. Server errors, slow requests and admin writes are always logged.
const MAX_LINES_PER_SECOND: u32 = 25;
const SLOW_REQUEST_THRESHOLD: Duration = Duration::from_millis(500);
/// Above this many requests a second, the histogram records one in [`SAMPLE_INTERVAL`].
const SAMPLING_THRESHOLD: u32 = 5000;
const SAMPLE_INTERVAL: u32 = 16;

pub struct Observer {
    /// Counts up from a random value.
    next_id: Cell<u64>,
    metrics_by_route: RefCell<HashMap<String, RouteMetrics>>,
    window: Cell<RateWindow>,
}

/// The current one-second window.
#[derive(Clone, Copy)]
struct RateWindow {
    started_at: Instant,
    request_count: u32,
    /// Whether the previous window exceeded [`SAMPLING_THRESHOLD`].
    is_sampled: bool,
}

struct RouteMetrics {
    latency: Histogram,
    counters_by_status: Vec<(u16, Counter)>,
}

impl Observer {
    pub fn new() -> Self {
        let window = RateWindow { started_at: Instant::now(), request_count: 0, is_sampled: false };
        Self {
            next_id: Cell::new(rand::random::<u64>() >> 1),
            metrics_by_route: RefCell::default(),
            window: Cell::new(window),
        }
    }

    /// The request's own `X-Request-Id` if that is safe to log, or else a new id.
    pub fn choose_request_id(&self, request: &HttpRequest) -> HeaderValue {
        let is_valid = |id: &&HeaderValue| {
            (1..=MAX_REQUEST_ID_BYTES).contains(&id.len())
                && id
                    .as_bytes()
                    .iter()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:/+=".contains(byte))
        };
        let incoming = request.headers().get(X_REQUEST_ID).filter(is_valid).cloned();
        incoming.unwrap_or_else(|| self.next_id.replace(self.next_id.get() + 1).into())
    }

    fn count_request(&self, now: Instant) -> RateWindow {
        let mut window = self.window.get();
        let age = now.saturating_duration_since(window.started_at);
        if age > Duration::from_secs(1) {
            let is_sampled =
                window.request_count > SAMPLING_THRESHOLD && age < Duration::from_secs(2);
            window = RateWindow { started_at: now, request_count: 0, is_sampled };
        }
        window.request_count += 1;
        self.window.set(window);
        window
    }

    fn record_metrics(&self, route: &str, status: u16, latency: Option<Duration>) {
        let mut metrics_by_route = self.metrics_by_route.borrow_mut();
        if let Some(metrics) = metrics_by_route.get_mut(route) {
            return metrics.record(route, status, latency);
        }
        let histogram =
            metrics::histogram!("flashmart_http_request_seconds", "route" => route.to_owned());
        let metrics = RouteMetrics { latency: histogram, counters_by_status: Vec::new() };
        metrics_by_route.entry(route.to_owned()).or_insert(metrics).record(route, status, latency);
    }
}

impl RouteMetrics {
    fn record(&mut self, route: &str, status: u16, latency: Option<Duration>) {
        if let Some(latency) = latency {
            self.latency.record(latency);
        }
        if let Some((_, counter)) =
            self.counters_by_status.iter().find(|(known, _)| *known == status)
        {
            return counter.increment(1);
        }
        let labels = [("route", route.to_owned()), ("status", status.to_string())];
        let counter = metrics::counter!("flashmart_http_requests_total", &labels);
        counter.increment(1);
        self.counters_by_status.push((status, counter));
    }
}

/// A request in progress. If it is dropped unfinished, the client has disconnected.
pub struct ObservedRequest {
    observer: Rc<Observer>,
    started_at: Instant,
    method: Method,
    uri: Uri,
    is_finished: bool,
}

impl ObservedRequest {
    pub fn start(observer: &Rc<Observer>, request: &HttpRequest) -> Self {
        Self {
            observer: observer.clone(),
            started_at: Instant::now(),
            method: request.method().clone(),
            uri: request.uri().clone(),
            is_finished: false,
        }
    }

    pub fn finish(mut self, response: &ServiceResponse) {
        self.is_finished = true;
        let now = Instant::now();
        let (elapsed, window) = (now - self.started_at, self.observer.count_request(now));
        let is_timed = !window.is_sampled || window.request_count.is_multiple_of(SAMPLE_INTERVAL);
        let (route, status) =
            (response.request().match_name().unwrap_or("other"), response.status());
        self.observer.record_metrics(route, status.as_u16(), is_timed.then_some(elapsed));

        let (level, message) = match self.classify(elapsed) {
            _ if status.is_server_error() => (Level::ERROR, "request failed"),
            Some(notable) => notable,
            None if window.request_count <= MAX_LINES_PER_SECOND => (Level::INFO, "request"),
            None => return,
        };
        let error = response.response().error().and_then(|error| error.as_error::<Error>());
        self.log(level, message, Some(status.as_u16()), error.map(Error::describe_cause));
    }

    /// The level and message of a request that is always logged.
    fn classify(&self, elapsed: Duration) -> Option<(Level, &'static str)> {
        if elapsed >= SLOW_REQUEST_THRESHOLD {
            return Some((Level::WARN, "slow request"));
        }
        let is_admin_write = self.method != Method::GET
            && RequestContext::with_current(|context| context.is_admin_route.get())?;
        is_admin_write.then_some((Level::INFO, "admin write"))
    }

    fn log(&self, level: Level, message: &str, status: Option<u16>, cause: Option<String>) {
        let user_id = RequestContext::with_current(|context| context.user_id.get()).flatten();
        let (user_id, micros) =
            (user_id.map(|id| id.0), self.started_at.elapsed().as_micros() as u64);
        let (method, path) = (self.method.as_str(), self.uri.path());
        match level {
            Level::ERROR => tracing::error!(method, path, status, micros, user_id, cause, message),
            Level::WARN => tracing::warn!(method, path, status, micros, user_id, cause, message),
            _ => tracing::info!(method, path, status, micros, user_id, cause, message),
        }
    }
}

impl Drop for ObservedRequest {
    fn drop(&mut self) {
        if !self.is_finished
            && let Some((level, message)) = self.classify(self.started_at.elapsed())
        {
            self.log(level, message, None, Some("the client disconnected".into()));
        }
    }
}
