//! Samples the instances' metrics once per second, and keeps one minute of samples and the latest
//! audit result.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use flashmart_domain::SaleId;
use flashmart_repository::sale::SaleRepository;
use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{
    sync::Notify,
    time::{MissedTickBehavior, interval, sleep, timeout},
};

use super::{
    ConsoleState,
    error::with_mysql_timeout,
    metrics::{InstanceMetrics, LatencyHistogram, Scrape},
};
use crate::harness::Instance;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// Less than [`SAMPLE_INTERVAL`], so that a paused server delays no sample.
const SCRAPE_TIMEOUT: Duration = Duration::from_millis(900);
/// One minute, including both endpoints.
const MAX_SAMPLES: usize = 61;
/// An audit scans every order, so it runs only while a page polls, and at most this often.
const MIN_AUDIT_INTERVAL: Duration = Duration::from_secs(3);

/// A field is `None` if its server did not respond, or if there were no requests to measure.
#[derive(Clone, Serialize)]
pub struct Sample {
    instances: Vec<Option<InstanceMetrics>>,
    /// The latest sale's remaining stock in MySQL.
    remaining: Option<u64>,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
}

#[derive(Default)]
pub struct Monitor {
    samples: Mutex<VecDeque<Sample>>,
    audit_discrepancies: Mutex<Option<Vec<String>>>,
    audit_requested: Notify,
}

impl Monitor {
    pub fn get_samples(&self) -> VecDeque<Sample> {
        self.samples.lock().clone()
    }

    /// Returns the last audit's discrepancies, or `None` if it failed, and requests the next audit.
    pub fn poll_audit(&self) -> Option<Vec<String>> {
        self.audit_requested.notify_one();
        self.audit_discrepancies.lock().clone()
    }
}

pub async fn run_sampler(state: Arc<ConsoleState>) {
    let ConsoleState { demo, monitor, load_test, .. } = &*state;
    let sales = SaleRepository::new(demo.environment.pool.clone());
    let mut last_scrapes = demo.instances.each_ref().map(|_| Scrape::parse("", Instant::now()));
    let mut interval = interval(SAMPLE_INTERVAL);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    // The first tick completes immediately, when there is no interval to compute a rate over.
    interval.tick().await;
    loop {
        interval.tick().await;
        let sale_id = load_test.get_latest_sale().map_or(SaleId(0), |sale| sale.id);
        let (scrapes, remaining) = tokio::join!(
            join_all(demo.instances.iter().map(scrape_instance)),
            timeout(SCRAPE_TIMEOUT, sales.get_remaining_stock(sale_id)),
        );
        let mut latency = LatencyHistogram::default();
        let instances = scrapes.into_iter().zip(&mut last_scrapes).map(|(scrape, last_scrape)| {
            let previous = std::mem::replace(last_scrape, scrape?);
            Some(last_scrape.compute_metrics_since(&previous, &mut latency))
        });
        let sample = Sample {
            instances: instances.collect(),
            remaining: remaining.ok().and_then(Result::ok),
            p50_ms: latency.quantile_ms(0.5),
            p99_ms: latency.quantile_ms(0.99),
        };
        let mut samples = monitor.samples.lock();
        if samples.len() == MAX_SAMPLES {
            samples.pop_front();
        }
        samples.push_back(sample);
    }
}

async fn scrape_instance(instance: &Instance) -> Option<Scrape> {
    let response = timeout(SCRAPE_TIMEOUT, instance.api.get("/metrics")).await;
    Some(Scrape::parse(response.ok()?.ok()?.body.as_str()?, Instant::now()))
}

pub async fn run_auditor(state: Arc<ConsoleState>) {
    let ConsoleState { demo, monitor, .. } = &*state;
    loop {
        monitor.audit_requested.notified().await;
        let discrepancies = with_mysql_timeout(demo.environment.run_audit()).await;
        *monitor.audit_discrepancies.lock() = discrepancies.ok();
        sleep(MIN_AUDIT_INTERVAL).await;
    }
}
