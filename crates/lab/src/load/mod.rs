//! HTTP load generator. It validates every response, and uses little enough CPU to measure a
//! server's peak throughput on the same machine.

mod connection;

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;
use parking_lot::Mutex;
use tokio::{
    runtime,
    sync::Barrier,
    task::{JoinSet, spawn_blocking},
    time::{Instant, sleep, sleep_until, timeout},
};

use self::connection::Connection;
pub use self::connection::{Request, Response};

/// With one thread, the generator would saturate before the server.
const THREAD_COUNT: usize = 2;
/// A request without a response after this timeout counts as failed.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const RECONNECT_DELAY: Duration = Duration::from_millis(50);

/// Load configuration: concurrent connections, each with at most one request in flight.
#[derive(Clone)]
pub struct Load {
    targets: Vec<SocketAddr>,
    connections: usize,
    duration: Duration,
    request_rate: Option<f64>,
    max_requests: u64,
}

/// Response counts and latencies of one run.
pub struct LoadStats {
    /// Responses that passed validation.
    pub valid: u64,
    /// Responses that failed validation.
    pub invalid: u64,
    /// Requests that ended in a timeout or a connection error.
    pub failed: u64,
    pub elapsed: Duration,
    /// Latency of valid and invalid responses, in microseconds.
    latency: Histogram<u64>,
}

impl LoadStats {
    /// Valid responses per second.
    pub fn throughput(&self) -> f64 {
        self.valid as f64 / self.elapsed.as_secs_f64()
    }

    /// The latency at `quantile`, from 0.0 to 1.0 (the maximum).
    pub fn latency_ms(&self, quantile: f64) -> f64 {
        self.latency.value_at_quantile(quantile) as f64 / 1000.0
    }

    fn new() -> Result<Self> {
        let latency = Histogram::new_with_max(600_000_000, 3)?;
        Ok(Self { valid: 0, invalid: 0, failed: 0, elapsed: Duration::ZERO, latency })
    }
}

impl Load {
    /// Closed-loop load: `connections` clients, distributed over `targets`, each sending its next
    /// request when it receives a response.
    pub fn new(targets: &[SocketAddr], connections: usize, duration: Duration) -> Self {
        Self {
            targets: targets.to_vec(),
            connections,
            duration,
            request_rate: None,
            max_requests: u64::MAX,
        }
    }

    /// Limits the total request rate. Latency is measured from each request's scheduled time, which
    /// corrects for coordinated omission.
    pub fn with_rate(self, requests_per_second: f64) -> Self {
        Self { request_rate: Some(requests_per_second), ..self }
    }

    /// Stops after `max_requests` requests, even if the duration has not elapsed.
    pub fn with_max_requests(self, max_requests: u64) -> Self {
        Self { max_requests, ..self }
    }

    /// Runs the load. `build_request` and `validate_response` receive the zero-based request index.
    pub async fn run<B, V>(&self, build_request: B, validate_response: V) -> Result<LoadStats>
    where
        B: Fn(u64, &mut Request) + Send + Sync + 'static,
        V: Fn(u64, &Response<'_>) -> bool + Send + Sync + 'static,
    {
        let is_loopback = self.targets.iter().all(|target| target.ip().is_loopback());
        ensure!(
            is_loopback && !self.targets.is_empty(),
            "load targets must be one or more loopback addresses, got {:?}",
            self.targets
        );
        let run = Arc::new(LoadRun {
            load: self.clone(),
            build_request,
            validate_response,
            next_request_index: AtomicU64::new(0),
            start_barrier: Barrier::new(self.connections),
            started_at: std::sync::OnceLock::new(),
        });
        let threads = (0..THREAD_COUNT).map(|thread_index| {
            let run = run.clone();
            spawn_blocking(move || run.run_thread(thread_index))
        });
        let mut total = LoadStats::new()?;
        for stats in try_join_all(threads).await? {
            let stats = stats?;
            total.valid += stats.valid;
            total.invalid += stats.invalid;
            total.failed += stats.failed;
            total.elapsed = total.elapsed.max(stats.elapsed);
            total.latency.add(stats.latency)?;
        }
        Ok(total)
    }
}

struct LoadRun<B, V> {
    load: Load,
    build_request: B,
    validate_response: V,
    next_request_index: AtomicU64,
    start_barrier: Barrier,
    started_at: std::sync::OnceLock<Instant>,
}

impl<B, V> LoadRun<B, V>
where
    B: Fn(u64, &mut Request) + Send + Sync + 'static,
    V: Fn(u64, &Response<'_>) -> bool + Send + Sync + 'static,
{
    fn run_thread(self: Arc<Self>, thread_index: usize) -> Result<LoadStats> {
        let stats = Arc::new(Mutex::new(LoadStats::new()?));
        runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let clients = (thread_index..self.load.connections).step_by(THREAD_COUNT);
            let clients =
                clients.map(|client_index| self.clone().run_client(client_index, stats.clone()));
            clients.collect::<JoinSet<()>>().join_all().await;
        });
        Ok(std::mem::replace(&mut stats.lock(), LoadStats::new()?))
    }

    async fn run_client(self: Arc<Self>, client_index: usize, stats: Arc<Mutex<LoadStats>>) {
        let Load { targets, duration, request_rate, max_requests, .. } = &self.load;
        let target = targets[client_index % targets.len()];
        let mut connection = Connection::open(target).await.ok();
        self.start_barrier.wait().await;
        let started_at = *self.started_at.get_or_init(Instant::now);
        let (deadline, mut now) = (started_at + *duration, Instant::now());
        while now < deadline {
            let request_index = self.next_request_index.fetch_add(1, Relaxed);
            let scheduled_at = request_rate.map_or(now, |request_rate| {
                started_at + Duration::from_secs_f64(request_index as f64 / request_rate)
            });
            if request_index >= *max_requests || scheduled_at >= deadline {
                break;
            }
            let sent_at = if scheduled_at > now {
                sleep_until(scheduled_at).await;
                Instant::now()
            } else {
                scheduled_at
            };
            let validation =
                timeout(REQUEST_TIMEOUT, self.send_request(&mut connection, target, request_index))
                    .await;
            now = Instant::now();
            let Ok(Ok(is_valid)) = validation else {
                stats.lock().failed += 1;
                connection = None;
                sleep(RECONNECT_DELAY).await;
                now = Instant::now();
                continue;
            };
            let mut stats = stats.lock();
            *if is_valid { &mut stats.valid } else { &mut stats.invalid } += 1;
            stats.latency.saturating_record((now - sent_at).as_micros() as u64);
        }
        stats.lock().elapsed = started_at.elapsed();
    }

    async fn send_request(
        &self,
        connection: &mut Option<Connection>,
        target: SocketAddr,
        request_index: u64,
    ) -> std::io::Result<bool> {
        let open = match connection {
            Some(open) => open,
            None => connection.insert(Connection::open(target).await?),
        };
        let build_request = |request: &mut Request| (self.build_request)(request_index, request);
        let (is_valid, keep_alive) = open
            .send_request(build_request, |response| {
                (self.validate_response)(request_index, response)
            })
            .await?;
        if !keep_alive {
            *connection = None;
        }
        Ok(is_valid)
    }
}
