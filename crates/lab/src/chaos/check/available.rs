//! Available: what must work during each kind of outage, and after recovery.

use std::collections::HashMap;

use flashmart_domain::OrderStatus;

use super::{
    STALENESS_BOUND,
    rule::{Promise, Rule},
    timeline::{RECOVERY_TIME, Timeline, truncate_at_hang},
};
use crate::chaos::{
    fault::{Fault, Link, Server},
    history::{Call, InjectedFault, Operation, Seconds, Span, Stall},
};

/// This long into a MySQL outage, writes must fail fast.
const OUTAGE_DETECTION_TIME: Seconds = 3.0;
/// Well below the service's shortest MySQL timeout, which is 1 s.
const FAIL_FAST_LATENCY: Seconds = 0.5;
/// A cached value must be served this soon, before MySQL is back: the service's timeout is 1 s.
const STALE_FALLBACK_LATENCY: Seconds = 1.5;
/// An unpaid order must expire within this time of its deadline.
const MAX_EXPIRY_DELAY: Seconds = 5.0;

pub fn check_outages(timeline: &Timeline) -> [Rule; 3] {
    [
        check_redis_outages(timeline),
        check_reads_in_mysql_outages(timeline),
        check_writes_in_mysql_outages(timeline),
    ]
}

fn check_redis_outages(timeline: &Timeline) -> Rule {
    let mut rule = Rule::new(Promise::Available, "reads and orders are served without Redis");
    for call in &timeline.history.calls {
        let span = truncate_at_hang(call);
        let mut faults = timeline.list_faults_during(span.with_lookback(RECOVERY_TIME));
        let only_redis_failed = faults.all(|it| it.fault.affected_link() == Link::Redis)
            && !timeline.is_recovered(span);
        if only_redis_failed && (call.operation.is_read() || call.operation.is_order_write()) {
            let stall = timeline.find_severe_stall(span);
            rule.record_liveness(stall, call.was_served(), || call.to_string());
        }
    }
    rule
}

/// Finds a MySQL outage of the call's instance that was active from `before` seconds before the
/// call's start until `after` seconds after it, while the instance and its client link had no fault.
fn find_mysql_outage<'a>(
    timeline: &Timeline<'a>,
    call: &Call,
    before: Seconds,
    after: Seconds,
) -> Option<&'a InjectedFault> {
    let span = Span::new(call.span.start - before, call.span.start + after);
    let affects_call =
        |it: &&InjectedFault| it.instance.is_none_or(|target| target == call.instance);
    let list_faults = || timeline.list_faults_during(span).filter(affects_call);
    let outage = list_faults()
        .find(|it| Fault::MYSQL_OUTAGES.contains(&it.fault) && it.active_span.contains(span));
    outage.filter(|_| list_faults().all(|it| it.fault.affected_link() != Link::Client))
}

fn check_reads_in_mysql_outages(timeline: &Timeline) -> Rule {
    let mut rule = Rule::new(Promise::Available, "cached values are served as stale without MySQL");
    let mut last_success = HashMap::new();
    let calls = timeline.history.calls.iter();
    for call in calls.filter(|call| call.operation == Operation::ReadProduct) {
        let key = (call.instance, call.path.as_str());
        let is_cached = last_success.get(&key).is_some_and(|success: &Span| {
            let clears_local_cache = |it: &InjectedFault| {
                let restarts = [Fault::Kill(Server::Instance), Fault::RestartInstance];
                restarts.contains(&it.fault) && it.instance == Some(call.instance)
            };
            let mut faults = timeline.list_faults_during(Span::new(success.start, call.span.end));
            success.end < call.span.start && !faults.any(clears_local_cache)
        });
        let wait = call.span.duration().min(STALE_FALLBACK_LATENCY);
        if is_cached && let Some(outage) = find_mysql_outage(timeline, call, 0.0, wait) {
            // Within the staleness bound, a response need not be marked stale.
            let may_be_fresh = call.span.start < outage.active_span.start + STALENESS_BOUND;
            let ended_in_outage = call.span.end <= outage.active_span.end;
            let passed = call.was_served() && ended_in_outage && (call.stale || may_be_fresh);
            rule.record_liveness(timeline.find_severe_stall(call.span), passed, || {
                call.to_string()
            });
        }
        if call.succeeded() {
            last_success.insert(key, call.span);
        }
    }
    rule
}

fn check_writes_in_mysql_outages(timeline: &Timeline) -> Rule {
    let mut rule = Rule::new(Promise::Available, "writes fail fast after 3 s without MySQL");
    for call in timeline.history.calls.iter().filter(|call| !call.operation.is_read()) {
        if find_mysql_outage(timeline, call, OUTAGE_DETECTION_TIME, FAIL_FAST_LATENCY).is_some() {
            let passed = call.status == Some(503) && call.span.duration() <= FAIL_FAST_LATENCY;
            rule.record_liveness(timeline.find_severe_stall(call.span), passed, || {
                call.to_string()
            });
        }
    }
    rule
}

pub fn check_recovery(timeline: &Timeline) -> Rule {
    let mut rule = Rule::new(Promise::Available, "the service recovers within 5 s of its servers");
    let history = timeline.history;
    // A call during an isolation fault is checked by Isolated.
    for call in history.calls.iter().filter(|call| !timeline.has_isolation_fault(call.span)) {
        if timeline.is_recovered(truncate_at_hang(call)) {
            let stall = timeline.find_severe_stall(call.span);
            rule.record_liveness(stall, call.was_served(), || call.to_string());
        }
    }
    for sample in history.health_samples.iter().filter(|it| timeline.is_recovered(it.span)) {
        let states = [sample.mysql_up, sample.redis_up, sample.feed_current];
        let min_stall = if sample.mysql_up && sample.feed_current {
            Stall::MIN_RECORDED
        } else {
            Stall::SEVERE
        };
        rule.record_liveness(
            timeline.find_stall(min_stall, sample.span),
            states == [true; 3],
            || {
                let (span, instance) = (sample.span, sample.instance);
                format!("{span}: instance {instance} reported [MySQL, Redis, feed] {states:?}")
            },
        );
    }
    let read_at = history.final_state.read_at;
    let stall = timeline.find_severe_stall(Span::new(read_at, read_at));
    for (order_id, row) in &history.final_state.orders {
        if row.status == OrderStatus::Pending {
            rule.record_liveness(stall, row.overdue_by <= MAX_EXPIRY_DELAY, || {
                format!("order {order_id} is pending {:.1} s after its deadline", row.overdue_by)
            });
        }
    }
    rule
}
