//! Open-loop load: clients arrive at a constant rate, regardless of outstanding responses, while an
//! experiment injects faults.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use flashmart_domain::{ProductId, Strategy};
use flashmart_stack::http::{Method, Request};
use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, interval_at, sleep};

use super::{
    Parameters, TimeSeries, fixtures::create_products, purchase_burst::count_orders, unit,
};
use crate::{
    harness::{ApiClient, TestEnvironment},
    text::Text,
};

/// Minimum and maximum arrivals per second. A lower rate leaves empty timeline buckets; a higher
/// one measures CPU saturation instead of the fault.
const ARRIVAL_RATE_RANGE: (usize, usize) = (10, 100);
/// Uncached products last for this many seconds of arrivals, and are then reused.
const UNCACHED_PRODUCT_SECS: usize = 30;
const STOCK: u64 = 1_000_000;
/// The service's `Retry-After` value.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRIES: u32 = 30;
/// The width of one timeline bucket.
const BUCKET_SECS: f64 = 0.5;

/// The operations that each client sends, concurrently.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Reads the hot product.
    CachedRead,
    /// Reads a product that is in no cache tier.
    UncachedRead,
    /// Purchases under the `lock` strategy with an idempotency key, and retries on failure.
    Purchase,
}

impl Operation {
    const ALL: [Self; 3] = [Self::CachedRead, Self::UncachedRead, Self::Purchase];
}

/// The first attempt of one operation.
pub struct RequestRecord {
    operation: Operation,
    /// Send time, in seconds since the start.
    pub second: f64,
    pub latency_ms: f64,
    pub succeeded: bool,
    pub is_stale: bool,
}

pub struct OpenLoopClients {
    api: ApiClient,
    buyers: Vec<String>,
    products: Vec<ProductId>,
    sale: u64,
}

pub struct RequestLog {
    records: Vec<RequestRecord>,
    sale: u64,
}

impl OpenLoopClients {
    /// Creates products and a sale that only these clients use.
    pub async fn prepare(
        environment: &TestEnvironment,
        api: &ApiClient,
        parameters: Parameters,
    ) -> Result<Self> {
        let arrival_rate = parameters.clients.clamp(ARRIVAL_RATE_RANGE.0, ARRIVAL_RATE_RANGE.1);
        let products = create_products(environment, arrival_rate * UNCACHED_PRODUCT_SECS).await?;
        Ok(Self {
            api: api.clone(),
            buyers: environment.issue_buyer_tokens(arrival_rate).await?,
            products,
            // This API write is a write barrier: the instance sees the products when it returns.
            sale: api.open_sale(STOCK, STOCK, Strategy::Lock).await?,
        })
    }

    /// Starts clients from `start` until `end` completes, then waits for in-flight requests.
    pub async fn run_until(&self, start: Instant, end: impl Future) -> RequestLog {
        let mut arrivals = interval_at(start, Duration::from_secs(1) / self.buyers.len() as u32);
        let (mut in_flight, mut records) = (FuturesUnordered::new(), Vec::new());
        let (mut end, mut client_index) = (std::pin::pin!(end), 0);
        loop {
            tokio::select! {
                _ = &mut end => break,
                Some(record) = in_flight.next() => records.push(record),
                _ = arrivals.tick() => {
                    let execute = |operation| self.execute(operation, client_index, start);
                    in_flight.extend(Operation::ALL.map(execute));
                    client_index += 1;
                }
            }
        }
        records.extend(in_flight.collect::<Vec<_>>().await);
        RequestLog { records, sale: self.sale }
    }

    async fn execute(
        &self,
        operation: Operation,
        client_index: usize,
        start: Instant,
    ) -> RequestRecord {
        let send = async || {
            let response = self.build_request(operation, client_index).try_send().await;
            response.ok().filter(|response| response.status < 300)
        };
        let sent_at = Instant::now();
        let response = send().await;
        let record = RequestRecord {
            operation,
            second: (sent_at - start).as_secs_f64(),
            latency_ms: unit::to_milliseconds(sent_at.elapsed()),
            succeeded: response.is_some(),
            is_stale: response.is_some_and(|response| response.header("x-cache") == "stale"),
        };
        if operation == Operation::Purchase && !record.succeeded {
            for _ in 0..MAX_RETRIES {
                sleep(RETRY_AFTER).await;
                if send().await.is_some() {
                    break;
                }
            }
        }
        record
    }

    fn build_request(&self, operation: Operation, client_index: usize) -> Request {
        let read = |index: usize| {
            let product = self.products[index % self.products.len()];
            self.api.request(Method::GET, &format!("products/{product}"))
        };
        match operation {
            Operation::CachedRead => read(0),
            Operation::UncachedRead => read(client_index + 1),
            Operation::Purchase => self
                .api
                .request(Method::POST, &format!("sales/{}/purchases", self.sale))
                .token(&self.buyers[client_index % self.buyers.len()])
                .idempotency_key(&format!("{}-{client_index}", self.sale)),
        }
    }
}

impl RequestLog {
    pub fn all(&self) -> impl Iterator<Item = &RequestRecord> {
        self.records.iter()
    }

    /// The records of `operation` with a send time in `seconds`.
    pub fn filter(&self, operation: Operation, seconds: Range<f64>) -> Vec<&RequestRecord> {
        let is_selected = |record: &&RequestRecord| {
            record.operation == operation && seconds.contains(&record.second)
        };
        self.all().filter(is_selected).collect()
    }

    /// Applies `aggregate` to the records of `operation` in each time bucket.
    pub fn to_time_series(
        &self,
        variant: &Text,
        operation: Operation,
        aggregate: fn(&[&RequestRecord]) -> f64,
    ) -> TimeSeries {
        let end = self.all().map(|record| record.second).fold(0.0, f64::max);
        let starts =
            (0..(end / BUCKET_SECS).round() as u32).map(|bucket| f64::from(bucket) * BUCKET_SECS);
        let points = starts.filter_map(|from| {
            let records = self.filter(operation, from..from + BUCKET_SECS);
            (!records.is_empty()).then(|| (from + BUCKET_SECS / 2.0, aggregate(&records)))
        });
        TimeSeries { variant: variant.clone(), points: points.collect() }
    }

    /// Whether MySQL has exactly one order per client, regardless of retries.
    pub async fn has_one_order_per_client(&self, environment: &TestEnvironment) -> Result<bool> {
        let client_count = self.filter(Operation::Purchase, 0.0..f64::MAX).len();
        Ok(count_orders(environment, self.sale).await? == client_count as u64)
    }
}

/// NaN if `records` is empty, so that every comparison with it fails.
pub fn median_latency_ms(records: &[&RequestRecord]) -> f64 {
    let mut latencies: Vec<_> = records.iter().map(|record| record.latency_ms).collect();
    latencies.sort_by(f64::total_cmp);
    latencies.get(latencies.len() / 2).copied().unwrap_or(f64::NAN)
}
