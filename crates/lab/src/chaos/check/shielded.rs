//! Shielded: the loads that a stampede causes, and the concurrent queries that a flood causes.

use super::{
    STALENESS_BOUND,
    rule::{Promise, Rule},
    timeline::Timeline,
};
use crate::chaos::{
    fault::Link,
    history::{Flood, HealthSample, History, Stampede},
};

pub fn check_stampedes(timeline: &Timeline) -> [Rule; 2] {
    let mut in_total = Rule::new(Promise::Shielded, "a stampede causes one load in total");
    let mut per_instance =
        Rule::new(Promise::Shielded, "a stampede causes at most one load per instance");

    for Stampede { span, load_counts, redis_failed } in &timeline.history.stampedes {
        let faults = timeline.list_faults_during(span.with_lookback(STALENESS_BOUND));
        let faulty_links: Vec<_> = faults.map(|injected| injected.fault.affected_link()).collect();
        // A failed load is retried, and without the change feed an entry is valid for only 2 s.
        let may_reload = faulty_links.contains(&Link::MySql) || span.duration() >= STALENESS_BOUND;
        // A restarted instance warms the cache, and a stampede without a load proves nothing.
        let total: usize = load_counts.iter().sum();
        if may_reload || faulty_links.contains(&Link::Client) || total == 0 {
            continue;
        }
        let describe = || format!("{span}: the instances loaded one key {load_counts:?} times");
        per_instance.record(load_counts.iter().all(|&count| count <= 1), describe);

        let is_healthy = |sample: &HealthSample| sample.redis_up && sample.feed_current;
        let all_healthy = (0..load_counts.len())
            .all(|instance| timeline.health_holds(instance, *span, is_healthy));
        if faulty_links.is_empty() && all_healthy && !redis_failed {
            in_total.record(total == 1, describe);
        }
    }
    [in_total, per_instance]
}

pub fn check_floods(history: &History) -> Rule {
    let mut rule =
        Rule::new(Promise::Shielded, "concurrent queries stay within the connection limit");
    for Flood { span, peak_queries, max_connections } in &history.floods {
        if *peak_queries > 0 {
            rule.record(peak_queries <= max_connections, || {
                format!("{span}: an instance ran {peak_queries} concurrent queries; its limit is {max_connections}")
            });
        }
    }
    rule
}
