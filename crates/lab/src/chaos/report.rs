//! Formats the tables of faults, operations and rules, and decides whether the run passed.

use std::{collections::BTreeMap, fmt};

use anyhow::{Result, ensure};

use super::{
    check::{Rule, Timeline, compare_latencies},
    history::{Call, History, Stall},
};

/// `--out` saves the whole history.
const MAX_EXAMPLES_PER_RULE: usize = 5;

pub struct Report<'a> {
    history: &'a History,
    rules: Vec<Rule>,
}

impl<'a> Report<'a> {
    pub fn new(history: &'a History, rules: Vec<Rule>) -> Self {
        Self { history, rules }
    }

    /// Fails if a promise was violated, or if a rule has too few cases to be conclusive.
    pub fn ensure_passed(&self) -> Result<()> {
        let violated = self.rules.iter().filter(|rule| !rule.violations.is_empty());
        let mut promises: Vec<_> = violated.map(|rule| format!("{:?}", rule.promise)).collect();
        promises.dedup();
        ensure!(promises.is_empty(), "broken promises: {}", promises.join(", "));

        let inconclusive = self.rules.iter().filter(|rule| rule.is_inconclusive());
        let inconclusive: Vec<_> =
            inconclusive.map(|rule| format!("{:?}", rule.description)).collect();
        ensure!(
            inconclusive.is_empty(),
            "too few cases to check {}; increase --seconds, or use a less loaded machine",
            inconclusive.join(", ")
        );
        Ok(())
    }

    fn write_faults(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = self.history.faults.iter().map(|injected| {
            let target = injected.instance.map_or("all".into(), |index| index.to_string());
            (injected.span, format!("{:?}", injected.fault), target, injected.took_effect)
        });
        let isolation_faults = self.history.isolation_faults.iter().map(|injected| {
            let name = match injected.strategy {
                Some(strategy) => format!("{:?}({strategy:?})", injected.fault),
                None => format!("{:?}", injected.fault),
            };
            (injected.span, name, "all".into(), true)
        });
        let mut rows: Vec<_> = faults.chain(isolation_faults).collect();
        rows.sort_by(|(a, ..), (b, ..)| a.start.total_cmp(&b.start));
        writeln!(f, "\n{:>7} {:>7}  {:<32} Instance", "From s", "To s", "Fault")?;
        for (span, name, target, took_effect) in rows {
            let suffix = if took_effect { "" } else { " (no effect)" };
            writeln!(f, "{:>7.1} {:>7.1}  {name:<32} {target}{suffix}", span.start, span.end)?;
        }
        let timeline = Timeline::new(self.history);
        let stalls = timeline.list_unplanned_stalls(Stall::SEVERE);
        let durations: Vec<_> = stalls.map(|stall| stall.span.duration()).collect();
        if let Some(longest) = durations.iter().copied().reduce(f64::max) {
            let count = durations.len();
            writeln!(f, "The machine also stalled {count} times, for up to {longest:.2} s.")?;
        }
        Ok(())
    }

    fn write_operations(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = BTreeMap::<_, [usize; 5]>::new();
        for call in &self.history.calls {
            rows.entry(call.operation).or_default()[get_column_index(call)] += 1;
        }
        write!(f, "\n{:<12}", "Operation")?;
        write_columns(f, ["2xx", "4xx", "Stale", "5xx", "No response"])?;
        for (operation, counts) in rows {
            write!(f, "{:<12}", format!("{operation:?}"))?;
            write_columns(f, counts)?;
        }
        let sql_writes = self.history.writes.iter().filter(|write| !write.via_api);
        let sql_edit_count = sql_writes.filter(|write| write.acknowledged_at.is_some()).count();
        let mut order_counts = BTreeMap::<_, usize>::new();
        for order in self.history.final_state.orders.values() {
            *order_counts.entry(order.status.as_str()).or_default() += 1;
        }
        let orders: Vec<_> =
            order_counts.iter().map(|(status, count)| format!("{count} {status}")).collect();
        writeln!(f, "SQL edits: {sql_edit_count}. Orders: {}.", orders.join(", "))
    }

    fn write_latencies(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{:<20}{:<14}", "Isolation fault", "Other requests")?;
        write_columns(f, ["Count", "Median ms", "Quiet ms"])?;
        for comparison in compare_latencies(&Timeline::new(self.history)) {
            let fault = format!("{:?}", comparison.injected.fault);
            write!(f, "{fault:<20}{:<14}", format!("{:?}", comparison.class))?;
            let [median, baseline] = [comparison.median, comparison.baseline_median]
                .map(|seconds| format!("{:.1}", seconds * 1000.0));
            write_columns(f, [comparison.sample_count.to_string(), median, baseline])?;
        }
        Ok(())
    }

    fn write_rules(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{:<11}{:<56}", "Promise", "Rule")?;
        write_columns(f, ["Passed", "Starved", "Violations"])?;
        for rule in &self.rules {
            write!(f, "{:<11}{:<56}", format!("{:?}", rule.promise), rule.description)?;
            write_columns(f, [rule.pass_count, rule.starved.len(), rule.violations.len()])?;
        }
        for rule in &self.rules {
            for (label, cases) in [("BROKEN", &rule.violations), ("starved", &rule.starved)] {
                for case in cases.iter().take(MAX_EXAMPLES_PER_RULE) {
                    write!(f, "\n{label} {:?}, {}: {case}", rule.promise, rule.description)?;
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_faults(f)?;
        self.write_operations(f)?;
        self.write_latencies(f)?;
        self.write_rules(f)
    }
}

fn get_column_index(call: &Call) -> usize {
    match call.status {
        _ if call.stale => 2,
        Some(..400) => 0,
        Some(400..500) => 1,
        Some(_) => 3,
        None => 4,
    }
}

fn write_columns(
    f: &mut fmt::Formatter<'_>,
    cells: impl IntoIterator<Item = impl fmt::Display>,
) -> fmt::Result {
    cells.into_iter().try_for_each(|cell| write!(f, "{cell:>12}"))?;
    writeln!(f)
}
