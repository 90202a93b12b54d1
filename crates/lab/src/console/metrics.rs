//! Computes rates, gauges and latency quantiles from two scrapes of an instance's `/metrics`.

use std::{
    collections::{BTreeMap, HashMap},
    time::Instant,
};

/// The JSON field name, the metric name without `flashmart_`, and the labels that must match.
type Selector = (&'static str, &'static str, &'static [&'static str]);

const PRODUCT_LABEL: &str = r#"entity="product""#;

/// Counters, reported as rates per second.
#[rustfmt::skip]
const COUNTERS: [Selector; 12] = [
    ("requests", "http_requests_total", &[]),
    ("errors", "http_requests_total", &[r#"status="5"#]),
    ("local", "cache_reads_total", &[PRODUCT_LABEL, r#"tier="local""#]),
    ("redis", "cache_reads_total", &[PRODUCT_LABEL, r#"tier="redis""#]),
    ("mysql", "cache_reads_total", &[PRODUCT_LABEL, r#"tier="source""#]),
    ("bloom", "cache_reads_total", &[PRODUCT_LABEL, r#"tier="bloom""#]),
    ("stale", "cache_reads_total", &[PRODUCT_LABEL, r#"tier="stale""#]),
    ("queries", "mysql_calls_total", &[]),
    ("orders", "orders_placed_total", &[]),
    ("commits", "selling_transactions_total", &[]),
    ("locks_taken", "lock_attempts_total", &[r#"outcome="acquired""#]),
    ("gate_calls", "gate_verdicts_total", &[]),
];

/// Gauges, reported as their current values.
const GAUGES: [Selector; 5] = [
    ("locks_held", "locks_held", &[]),
    ("feed_lag", "feed_lag_seconds", &[]),
    ("feed_current", "feed_current", &[]),
    ("redis_breaker", "breaker_state", &[r#"name="redis""#]),
    ("mysql_breaker", "breaker_state", &[r#"name="mysql""#]),
];

/// The label of the console's own scrapes, which are excluded from the metrics.
const SCRAPE_ROUTE_LABEL: &str = r#"route="prometheus""#;

pub type InstanceMetrics = BTreeMap<&'static str, f64>;

/// The value of each series, such as `breaker_state{name="redis"}`, at one moment.
pub struct Scrape {
    scraped_at: Instant,
    series: HashMap<String, f64>,
}

impl Scrape {
    pub fn parse(text: &str, scraped_at: Instant) -> Self {
        let lines = text.lines().filter(|line| !line.contains(SCRAPE_ROUTE_LABEL));
        let series = lines.filter_map(|line| {
            let (name, value) = line.strip_prefix("flashmart_")?.rsplit_once(' ')?;
            Some((name.to_owned(), value.parse().ok()?))
        });
        Self { scraped_at, series: series.collect() }
    }

    /// Also adds the requests since `previous` to `latency`.
    pub fn compute_metrics_since(
        &self,
        previous: &Self,
        latency: &mut LatencyHistogram,
    ) -> InstanceMetrics {
        let increase = |name: &str, value: f64| match previous.series.get(name) {
            Some(&last_value) if last_value <= value => value - last_value,
            // The series is new, or the instance has restarted.
            _ => value,
        };
        for (name, value) in self.select_series("http_request_seconds_bucket", &[]) {
            latency.add(name, increase(name, value));
        }
        let seconds = (self.scraped_at - previous.scraped_at).as_secs_f64().max(f64::EPSILON);
        let rates = COUNTERS.map(|(field, metric, labels)| {
            let series = self.select_series(metric, labels);
            let total = series.fold(0.0, |sum, (name, value)| sum + increase(name, value));
            (field, total / seconds)
        });
        let gauges = GAUGES.map(|(field, metric, labels)| {
            let series = self.select_series(metric, labels);
            (field, series.fold(0.0, |sum, (_, value)| sum + value))
        });
        rates.into_iter().chain(gauges).collect()
    }

    fn select_series(&self, metric: &str, labels: &[&str]) -> impl Iterator<Item = (&str, f64)> {
        let series = self.series.iter().map(|(name, value)| (name.as_str(), *value));
        series.filter(move |(name, _)| {
            name.split('{').next() == Some(metric)
                && labels.iter().all(|label| name.contains(label))
        })
    }
}

/// Cumulative request counts by upper bound in microseconds. The last bucket is `+Inf`.
#[derive(Default)]
pub struct LatencyHistogram(BTreeMap<u64, f64>);

impl LatencyHistogram {
    fn add(&mut self, series: &str, requests: f64) {
        let bound = series.split("le=\"").nth(1);
        let bound = bound.and_then(|rest| rest.split('"').next()?.parse::<f64>().ok());
        if let Some(seconds) = bound {
            *self.0.entry((seconds * 1e6) as u64).or_default() += requests;
        }
    }

    /// Interpolated count a bucket, as Prometheus does. `None` if there was no request.
    pub fn quantile_ms(&self, quantile: f64) -> Option<f64> {
        let rank = quantile * self.0.values().last().filter(|total| **total > 0.0)?;
        let (mut lower_ms, mut count_below) = (0.0, 0.0);
        for (&bound, &count) in self.0.range(..u64::MAX) {
            let upper_ms = bound as f64 / 1000.0;
            if count >= rank {
                return Some(
                    lower_ms + (upper_ms - lower_ms) * (rank - count_below) / (count - count_below),
                );
            }
            (lower_ms, count_below) = (upper_ms, count);
        }
        Some(lower_ms)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn compute_over_two_seconds(before: &str, after: &str) -> (InstanceMetrics, LatencyHistogram) {
        let (start, mut latency) = (Instant::now(), LatencyHistogram::default());
        let later = Scrape::parse(after, start + Duration::from_secs(2));
        let metrics = later.compute_metrics_since(&Scrape::parse(before, start), &mut latency);
        (metrics, latency)
    }

    #[test]
    fn counter_reset_does_not_produce_a_negative_rate() {
        let orders = |count| format!("flashmart_orders_placed_total {count}");
        assert_eq!(compute_over_two_seconds(&orders(100), &orders(160)).0["orders"], 30.0);
        assert_eq!(compute_over_two_seconds(&orders(100), &orders(8)).0["orders"], 4.0);
    }

    #[test]
    fn latency_covers_only_requests_since_the_previous_scrape() {
        let format_buckets = |counts: [u32; 3]| {
            let buckets = ["0.001", "0.005", "+Inf"].into_iter().zip(counts);
            let line =
                |(le, n)| format!("flashmart_http_request_seconds_bucket{{le=\"{le}\"}} {n}\n");
            buckets.map(line).collect::<String>()
        };
        let before = format_buckets([900, 900, 900]);
        let (_, latency) = compute_over_two_seconds(&before, &format_buckets([900, 980, 1000]));
        assert_eq!(latency.quantile_ms(0.4), Some(3.0));
        assert_eq!(latency.quantile_ms(0.99), Some(5.0));
        assert_eq!(compute_over_two_seconds(&before, &before).1.quantile_ms(0.5), None);
    }
}
