//! Isolated: while only one row or one client is faulty, the other requests are served, and their
//! median latency is at most 5 times that of the run's quiet periods.

use super::{
    rule::{Promise, Rule},
    timeline::{Timeline, truncate_at_hang},
};
use crate::chaos::history::{Call, InjectedIsolationFault, Seconds};

const MAX_SLOWDOWN: f64 = 5.0;
/// A median up to this always passes: scheduling noise alone can multiply a latency of 0.2 ms.
const LATENCY_FLOOR: Seconds = 0.005;
/// A median of fewer requests is not compared.
const MIN_SAMPLE_COUNT: usize = 5;
/// Requests this soon after an isolation fault are not part of the baseline.
const BASELINE_MARGIN: Seconds = 0.5;

/// Compared separately, because the many fast reads would hide slow orders in a combined median.
#[derive(Debug, Clone, Copy)]
pub enum RequestClass {
    Reads,
    /// Successful ones only: a rejection from memory is far faster than a commit.
    OrderWrites,
}

impl RequestClass {
    fn includes(self, call: &Call) -> bool {
        match self {
            Self::Reads => call.operation.is_read() && call.was_served(),
            Self::OrderWrites => call.operation.is_order_write() && call.succeeded(),
        }
    }
}

pub struct LatencyComparison<'a> {
    pub injected: &'a InjectedIsolationFault,
    pub class: RequestClass,
    pub sample_count: usize,
    pub median: Seconds,
    pub baseline_median: Seconds,
}

pub fn check_errors(timeline: &Timeline) -> Rule {
    let mut rule = Rule::new(Promise::Isolated, "other requests get no 5xx");
    for call in &timeline.history.calls {
        if timeline.has_isolation_fault(call.span) && timeline.is_recovered(truncate_at_hang(call))
        {
            let stall = timeline.find_severe_stall(call.span);
            rule.record_liveness(stall, call.was_served(), || call.to_string());
        }
    }
    rule
}

pub fn check_latency(timeline: &Timeline) -> Rule {
    let mut rule =
        Rule::new(Promise::Isolated, "their median latency is at most 5 times the baseline");
    for comparison in compare_latencies(timeline) {
        let LatencyComparison { injected, class, median, baseline_median, .. } = comparison;
        let passed = median <= LATENCY_FLOOR.max(MAX_SLOWDOWN * baseline_median);
        rule.record_liveness(timeline.find_severe_stall(injected.span), passed, || {
            let (span, fault) = (injected.span, injected.fault);
            let (median_ms, baseline_ms) = (median * 1000.0, baseline_median * 1000.0);
            format!("{span}: {class:?} took {median_ms:.1} ms during {fault:?}, and {baseline_ms:.1} ms without faults")
        });
    }
    rule
}

/// One comparison for each isolation fault and request class that has enough samples.
pub fn compare_latencies<'a>(timeline: &Timeline<'a>) -> Vec<LatencyComparison<'a>> {
    let history = timeline.history;
    let is_quiet =
        |call: &Call| !timeline.has_isolation_fault(call.span.with_lookback(BASELINE_MARGIN));
    let collect_latencies = |class: RequestClass, filter: &dyn Fn(&Call) -> bool| -> Vec<_> {
        let calls = history.calls.iter().filter(|call| class.includes(call) && filter(call));
        let calls = calls.filter(|call| timeline.is_recovered(call.span));
        calls.map(|call| call.span.duration()).collect()
    };
    let baselines = [RequestClass::Reads, RequestClass::OrderWrites]
        .map(|class| (class, compute_median(collect_latencies(class, &is_quiet))));

    let mut comparisons = Vec::new();
    for injected in &history.isolation_faults {
        for (class, baseline_median) in baselines {
            let latencies = collect_latencies(class, &|call| injected.span.overlaps(call.span));
            let sample_count = latencies.len();
            if let Some((median, baseline_median)) = compute_median(latencies).zip(baseline_median)
            {
                comparisons.push(LatencyComparison {
                    injected,
                    class,
                    sample_count,
                    median,
                    baseline_median,
                });
            }
        }
    }
    comparisons
}

fn compute_median(mut latencies: Vec<Seconds>) -> Option<Seconds> {
    latencies.sort_by(Seconds::total_cmp);
    (latencies.len() >= MIN_SAMPLE_COUNT).then(|| latencies[latencies.len() / 2])
}
