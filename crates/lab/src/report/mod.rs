//! Experiment output: JSON, CSV and SVG files per experiment, and one HTML report for all of them.

mod csv;
mod figures;
mod html;

use std::{fs, path::Path};

use anyhow::{Context, Result};

use crate::{
    chart::format_number,
    experiments::{EXPERIMENTS, ExperimentSummary, Metric},
    text::Language,
};

pub const HTML_FILE_NAME: &str = "report.html";

pub fn write_result_files(
    summary: &ExperimentSummary,
    output_directory: &Path,
    language: Language,
) -> Result<()> {
    let save = |suffix: &str, bytes: &[u8]| {
        write_file(output_directory, &format!("{}{suffix}", summary.name), bytes)
    };
    save(".json", &serde_json::to_vec_pretty(summary)?)?;
    save(".svg", figures::render_chart(summary, language)?.as_bytes())?;
    for (number, race) in (1..).zip(&summary.races) {
        save(&format!("-race-{number}.svg"), figures::render_race(race, language)?.as_bytes())?;
    }
    save(".csv", &csv::render_statistics(summary, language)?)?;
    if !summary.timelines.is_empty() {
        save("-timeline.csv", &csv::render_timelines(summary, language)?)?;
    }
    Ok(())
}

/// Reads every experiment's JSON file in `output_directory`, including those of earlier runs.
pub fn read_summaries(output_directory: &Path) -> Vec<ExperimentSummary> {
    let read = |name: &str| {
        let path = output_directory.join(format!("{name}.json"));
        let warn = |error: &_| eprintln!("skipping {}: {error}", path.display());
        let summary = serde_json::from_slice(&fs::read(&path).ok()?).inspect_err(warn).ok()?;
        // `name` becomes part of output paths, so the value in the editable file is not trusted.
        Some(ExperimentSummary { name: name.into(), ..summary })
    };
    EXPERIMENTS.iter().filter_map(|it| read(it.name)).collect()
}

pub fn write_html_report(
    summaries: &[ExperimentSummary],
    output_directory: &Path,
    language: Language,
) -> Result<()> {
    write_file(output_directory, HTML_FILE_NAME, html::render(summaries, language)?.as_bytes())
}

/// Formats the medians and the expectation results for a terminal.
pub fn format_summary(summary: &ExperimentSummary, language: Language) -> String {
    let mut text = String::new();
    for metric in summary.metrics() {
        text += &format!("  {}\n", format_heading(metric, language));
        for statistic in summary.statistics.iter().filter(|it| it.metric == *metric) {
            text += &format!(
                "  {:>12}  {}\n",
                format_number(statistic.median),
                statistic.variant.get(language)
            );
        }
    }
    for expectation in &summary.expectations {
        let status = if expectation.passed { "ok" } else { "FAILED" };
        text += &format!("  {status:<7}{}\n", expectation.description.get(language));
    }
    text
}

fn format_heading(metric: &Metric, language: Language) -> String {
    let (name, unit) = (metric.name.get(language), metric.unit.get(language));
    match language {
        Language::En => format!("{name} ({unit})"),
        Language::Zh => format!("{name}（{unit}）"),
    }
}

fn write_file(output_directory: &Path, name: &str, bytes: &[u8]) -> Result<()> {
    let path = output_directory.join(name);
    fs::write(&path, bytes).with_context(|| {
        format!("cannot write {} (is it open in another program?)", path.display())
    })
}
