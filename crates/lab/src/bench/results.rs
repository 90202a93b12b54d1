//! Benchmark results, rendered as Markdown tables, JSON and a chart.

use std::{cell::RefCell, fmt, fs, path::Path};

use anyhow::Result;
use serde::Serialize;

use crate::{
    chart::{Bar, BarPanel, Chart},
    machine::MachineInfo,
};

/// One round of one target. A value that was not measured is 0.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct RoundStats {
    /// Valid responses per second.
    pub rate: f64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    #[serde(rename = "longest_ms")]
    pub max_ms: f64,
    /// CPU time of the target's process per valid response.
    pub cpu_micros: f64,
    pub memory_mb: f64,
    /// Invalid responses plus failed requests.
    #[serde(rename = "not_right")]
    pub error_count: u64,
}

/// The aggregated rounds of one target.
#[derive(Debug, Clone, Serialize)]
pub struct ResultRow {
    #[serde(rename = "work")]
    pub workload: String,
    #[serde(rename = "entrant")]
    pub target: String,
    /// Medians, except for `max_ms` and `memory_mb` (maxima) and `error_count` (the sum).
    pub median: RoundStats,
    #[serde(rename = "slowest_rate")]
    pub min_rate: f64,
    #[serde(rename = "fastest_rate")]
    pub max_rate: f64,
}

impl ResultRow {
    pub fn new(workload: &str, target: &str, rounds: &[RoundStats]) -> Self {
        let quantile_of =
            |fraction, value: fn(&RoundStats) -> f64| quantile(rounds.iter().map(value), fraction);
        let median = RoundStats {
            rate: quantile_of(0.5, |round| round.rate),
            p50_ms: quantile_of(0.5, |round| round.p50_ms),
            p99_ms: quantile_of(0.5, |round| round.p99_ms),
            max_ms: quantile_of(1.0, |round| round.max_ms),
            cpu_micros: quantile_of(0.5, |round| round.cpu_micros),
            memory_mb: quantile_of(1.0, |round| round.memory_mb),
            error_count: rounds.iter().map(|round| round.error_count).sum(),
        };
        let [min_rate, max_rate] =
            [0.0, 1.0].map(|fraction| quantile_of(fraction, |round| round.rate));
        Self { workload: workload.into(), target: target.into(), median, min_rate, max_rate }
    }
}

/// The quantile of `values` at `fraction`, from 0.0 to 1.0. NaN if `values` is empty.
pub fn quantile(values: impl IntoIterator<Item = f64>, fraction: f64) -> f64 {
    let mut sorted: Vec<f64> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    let position = (sorted.len().saturating_sub(1) as f64 * fraction).round() as usize;
    sorted.get(position).copied().unwrap_or(f64::NAN)
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Threshold {
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Serialize)]
struct GoalResult {
    #[serde(rename = "what")]
    description: String,
    measured: f64,
    #[serde(rename = "goal")]
    threshold: Threshold,
}

/// A table with group-specific columns.
#[derive(Serialize)]
struct Table {
    #[serde(rename = "head")]
    header: Vec<String>,
    #[serde(rename = "lines")]
    rows: Vec<Vec<String>>,
}

/// Rows and goals are also printed to standard error as they are added, to show progress.
#[derive(Serialize)]
pub struct Results {
    machine: MachineInfo,
    rows: RefCell<Vec<ResultRow>>,
    #[serde(rename = "targets")]
    goals: RefCell<Vec<GoalResult>>,
    tables: RefCell<Vec<Table>>,
}

impl Results {
    pub fn new(machine: MachineInfo) -> Self {
        let (rows, goals, tables) = Default::default();
        Self { machine, rows, goals, tables }
    }

    pub fn add_row(&self, row: &ResultRow) {
        eprintln!("{row}");
        self.rows.borrow_mut().push(row.clone());
    }

    pub fn add_goal(&self, description: &str, measured: f64, threshold: Threshold) {
        let result = GoalResult { description: description.into(), measured, threshold };
        eprintln!("{result}");
        self.goals.borrow_mut().push(result);
    }

    /// Adds the goal that `row` has at least `min_ratio` times the throughput of `other`, if both
    /// ran.
    pub fn add_ratio_goal(
        &self,
        row: &Option<ResultRow>,
        other: &Option<ResultRow>,
        min_ratio: f64,
    ) {
        if let (Some(row), Some(other)) = (row, other) {
            let description = format!("{}: {} ÷ {}", row.workload, row.target, other.target);
            self.add_goal(
                &description,
                row.median.rate / other.median.rate,
                Threshold::AtLeast(min_ratio),
            );
        }
    }

    pub fn add_table(&self, header: &[&str], rows: Vec<Vec<String>>) {
        let header = header.iter().map(ToString::to_string).collect();
        self.tables.borrow_mut().push(Table { header, rows });
    }

    pub fn save(&self, output_directory: &Path) -> Result<()> {
        fs::create_dir_all(output_directory)?;
        fs::write(output_directory.join("bench.md"), self.to_string())?;
        fs::write(output_directory.join("bench.svg"), self.build_chart().render_svg()?)?;
        Ok(fs::write(output_directory.join("bench.json"), serde_json::to_vec_pretty(self)?)?)
    }

    /// One panel per workload.
    fn build_chart(&self) -> Chart {
        let bar = |row: &ResultRow| Bar {
            label: row.target.clone(),
            value: row.median.rate,
            range: Some((row.min_rate, row.max_rate)),
        };
        let rows = self.rows.borrow();
        let panels =
            rows.chunk_by(|previous, next| previous.workload == next.workload).map(|rows| {
                BarPanel { heading: rows[0].workload.clone(), bars: rows.iter().map(bar).collect() }
            });
        Chart {
            title: "Valid responses per second".into(),
            bars: panels.collect(),
            lines: Vec::new(),
            note: format!("Medians, with the minimum and maximum of the rounds. {}", self.machine),
        }
    }
}

impl fmt::Display for Results {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.machine)?;
        let header =
            "Workload | Target | Per second | Range | p50 ms | p99 ms | CPU µs | MB | Errors";
        write_table(f, header, &self.rows.borrow())?;
        write_table(f, "Goal | Measured | Threshold | Status", &self.goals.borrow())?;
        self.tables.borrow().iter().try_for_each(|Table { header, rows }| {
            let rows: Vec<_> = rows.iter().map(|row| format!("| {} |", row.join(" | "))).collect();
            write_table(f, &header.join(" | "), &rows)
        })
    }
}

fn write_table(
    f: &mut fmt::Formatter<'_>,
    header: &str,
    rows: &[impl fmt::Display],
) -> fmt::Result {
    if !rows.is_empty() {
        writeln!(f, "\n| {header} |\n|{}", "---|".repeat(header.split('|').count()))?;
    }
    rows.iter().try_for_each(|row| writeln!(f, "{row}"))
}

impl fmt::Display for ResultRow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workload, target, median, min_rate, max_rate } = self;
        write!(f, "| {workload} | {target} | {:.0} | {min_rate:.0}–{max_rate:.0} |", median.rate)?;
        for value in [median.p50_ms, median.p99_ms, median.cpu_micros, median.memory_mb] {
            write!(f, " {} |", if value > 0.0 { format_value(value) } else { String::new() })?;
        }
        write!(f, " {} |", median.error_count)
    }
}

impl fmt::Display for GoalResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (operator, threshold, is_met) = match self.threshold {
            Threshold::AtLeast(threshold) => ("≥", threshold, self.measured >= threshold),
            Threshold::AtMost(threshold) => ("≤", threshold, self.measured <= threshold),
        };
        let status = if is_met { "met" } else { "**missed**" };
        write!(
            f,
            "| {} | {} | {operator} {} | {status} |",
            self.description,
            format_value(self.measured),
            format_value(threshold)
        )
    }
}

/// Formats `value` with about three significant digits.
pub fn format_value(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.*}", if value.fract() == 0.0 { 0 } else { decimals })
}
