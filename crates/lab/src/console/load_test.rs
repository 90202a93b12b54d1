//! Opens a new sale and sends load to it: 80% product reads and 20% purchases.
//!
//! The load is sent in one-second batches. Each batch targets the instances that are running, like
//! a load balancer with health checks, and starts without waiting for the previous batch.

use std::{
    net::SocketAddr,
    ops::RangeInclusive,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use chrono::{SubsecRound, TimeDelta, Utc};
use flashmart_domain::{ProductId, Sale, SaleId, Strategy};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, interval_at},
};

use super::{
    ConsoleState,
    error::{ConsoleError, Result, with_mysql_timeout},
    job::ExclusiveJob,
};
use crate::{
    harness::{DemoEnvironment, SaleOptions, open_sale_of_first_product},
    load::{Load, Request, Response},
};

// Limits that are safe on a laptop. `flashmart-lab bench` measures the maximum throughput.
pub const RATE_RANGE: RangeInclusive<u64> = 10..=50_000;
pub const STOCK_RANGE: RangeInclusive<u64> = 1..=50_000;
pub const SECONDS_RANGE: RangeInclusive<u64> = 1..=300;

const BATCH_DURATION: Duration = Duration::from_secs(1);
const CONNECTION_COUNT: usize = 64;
const REQUESTS_PER_PURCHASE: u64 = 5;
/// One request in this many reads a nonexistent product, which exercises the Bloom filter.
const REQUESTS_PER_NONEXISTENT_ID: u64 = 12;
/// Long enough for the page to show a countdown, and for every instance to see the sale.
const START_DELAY: Duration = Duration::from_secs(3);
/// Longer than the longest load test, so that the remaining stock can be bought by hand.
const SALE_DURATION: TimeDelta = TimeDelta::minutes(30);

#[derive(Deserialize)]
pub struct LoadTestRequest {
    strategy: Strategy,
    /// Requests per second.
    rate: u64,
    stock: u64,
    seconds: u64,
}

#[derive(Default, Serialize)]
struct Counters {
    reads: AtomicU64,
    #[serde(rename = "bought")]
    purchased: AtomicU64,
    #[serde(rename = "refused")]
    rejected: AtomicU64,
    /// An unexpected status, a timeout or a connection error.
    failed: AtomicU64,
}

/// The state of the running or most recent load test.
pub struct LoadTest {
    job: ExclusiveJob,
    latest_sale: Mutex<Option<Sale>>,
    counters: Mutex<Option<Arc<Counters>>>,
}

impl LoadTest {
    pub fn new(initial_sale: Option<Sale>) -> Self {
        let (job, counters) = Default::default();
        Self { job, latest_sale: Mutex::new(initial_sale), counters }
    }

    /// The most recent sale that the demo or a load test opened.
    pub fn get_latest_sale(&self) -> Option<Sale> {
        self.latest_sale.lock().clone()
    }

    pub fn get_progress(&self) -> Value {
        json!({"running": self.job.is_running(), "tally": *self.counters.lock()})
    }

    pub fn stop(&self) {
        self.job.stop();
    }
}

/// Returns once the sale exists. The load runs in a background task.
pub async fn start(state: Arc<ConsoleState>, request: LoadTestRequest) -> Result<()> {
    request.validate()?;
    let job_guard = state.load_test.job.try_start()?;
    let purchase_count = request.rate * request.seconds / REQUESTS_PER_PURCHASE;
    let buyer_count = purchase_count.min(*STOCK_RANGE.end()) as usize;
    let buyer_tokens =
        with_mysql_timeout(state.demo.environment.issue_buyer_tokens(buyer_count)).await?;
    let sale = with_mysql_timeout(request.open_sale(&state.demo)).await?;
    let sale = sale.ok_or_else(|| ConsoleError::NotFound("a product to sell".into()))?;

    let workload = Arc::new(Workload {
        sale_id: sale.id,
        max_product_id: sale.terms.product_id.0.max(state.demo.state.product_count.into()),
        buyer_tokens,
        next_buyer_index: AtomicUsize::new(0),
        counters: Arc::default(),
    });
    *state.load_test.latest_sale.lock() = Some(sale);
    *state.load_test.counters.lock() = Some(workload.counters.clone());
    tokio::spawn(async move {
        job_guard.token().run_until_cancelled(request.send_batches(&state, &workload)).await;
    });
    Ok(())
}

impl LoadTestRequest {
    fn validate(&self) -> Result<()> {
        let fields = [
            ("rate", self.rate, RATE_RANGE),
            ("stock", self.stock, STOCK_RANGE),
            ("seconds", self.seconds, SECONDS_RANGE),
        ];
        for (name, value, range) in fields {
            if !range.contains(&value) {
                let (min, max) = range.into_inner();
                let message = format!("{name}: must be between {min} and {max}, got {value}");
                return Err(ConsoleError::InvalidInput(message));
            }
        }
        Ok(())
    }

    /// Returns `None` if the shop has no product.
    async fn open_sale(&self, demo: &DemoEnvironment) -> anyhow::Result<Option<Sale>> {
        let options = SaleOptions {
            stock: self.stock.try_into()?,
            strategy: self.strategy,
            starts_at: (Utc::now() + START_DELAY).trunc_subsecs(3),
            duration: SALE_DURATION,
        };
        open_sale_of_first_product(&demo.environment.pool, ProductId(u64::MAX), options).await
    }

    async fn send_batches(&self, state: &ConsoleState, workload: &Arc<Workload>) {
        let mut interval = interval_at(Instant::now() + START_DELAY, BATCH_DURATION);
        let mut batches = JoinSet::new();
        for _ in 0..self.seconds {
            interval.tick().await;
            let running = state.faults.list_running_instances(&state.demo).into_iter();
            let targets = running.map(|index| state.demo.instances[index].address);
            batches.spawn(workload.clone().send_batch(targets.collect(), self.rate));
        }
        batches.join_all().await;
    }
}

struct Workload {
    sale_id: SaleId,
    max_product_id: u64,
    buyer_tokens: Vec<String>,
    next_buyer_index: AtomicUsize,
    counters: Arc<Counters>,
}

impl Workload {
    async fn send_batch(self: Arc<Self>, targets: Vec<SocketAddr>, rate: u64) {
        let (builder, recorder) = (self.clone(), self.clone());
        let load = Load::new(&targets, CONNECTION_COUNT, BATCH_DURATION).with_rate(rate as f64);
        let stats = load.run(
            move |index, request| builder.build_request(index, request),
            move |index, response| recorder.record_response(index, response),
        );
        let failure_count = stats.await.map_or(rate, |stats| stats.invalid + stats.failed);
        self.counters.failed.fetch_add(failure_count, Relaxed);
    }

    fn build_request(&self, request_index: u64, request: &mut Request) {
        if is_purchase(request_index) {
            let buyer_index = self.next_buyer_index.fetch_add(1, Relaxed) % self.buyer_tokens.len();
            let path = format_args!("/api/v1/sales/{}/purchases", self.sale_id);
            return request.send("POST", path, &self.buyer_tokens[buyer_index], "");
        }
        let product_id = if request_index.is_multiple_of(REQUESTS_PER_NONEXISTENT_ID) {
            rand::random_range(1 << 40..1 << 41)
        } else {
            // Approximately Zipf: the probability of an id is proportional to 1/id.
            (self.max_product_id as f64).powf(rand::random()) as u64
        };
        request.get(format_args!("/api/v1/products/{product_id}"));
    }

    /// Returns whether the status was an expected one.
    fn record_response(&self, request_index: u64, response: &Response<'_>) -> bool {
        let counter = match (is_purchase(request_index), response.status) {
            (false, 200 | 404) => &self.counters.reads,
            (true, 201) => &self.counters.purchased,
            (true, 409) => &self.counters.rejected,
            _ => return false,
        };
        counter.fetch_add(1, Relaxed);
        true
    }
}

fn is_purchase(request_index: u64) -> bool {
    request_index.is_multiple_of(REQUESTS_PER_PURCHASE)
}
