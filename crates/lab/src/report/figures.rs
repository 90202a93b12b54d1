//! Renders an experiment summary as a chart, and a race trace as a sequence diagram.

use anyhow::Result;

use super::format_heading;
use crate::{
    chart::{Arrow, Bar, BarPanel, Chart, LinePanel, render_sequence_diagram},
    experiments::{ExperimentSummary, Metric, Parameters, RaceTrace, Timeline},
    text::{Language, Text},
};

pub(super) const TIME_LABEL: Text = Text::new("Time (s)", "时间（秒）");

pub fn render_chart(summary: &ExperimentSummary, language: Language) -> Result<String> {
    let charted = summary.metrics().into_iter().filter(|it| it.charted);
    let chart = Chart {
        title: summary.title.get(language).into(),
        bars: charted.map(|it| build_bar_panel(summary, it, language)).collect(),
        lines: summary.timelines.iter().map(|it| build_line_panel(it, language)).collect(),
        note: format_footnote(summary, language),
    };
    chart.render_svg()
}

pub fn render_race(race: &RaceTrace, language: Language) -> Result<String> {
    let arrows = race.steps.iter().map(|step| Arrow {
        from: step.actor.get(language),
        to: step.target.get(language),
        text: step.text.get(language),
    });
    render_sequence_diagram(race.title.get(language), &arrows.collect::<Vec<_>>())
}

fn build_bar_panel(summary: &ExperimentSummary, metric: &Metric, language: Language) -> BarPanel {
    let statistics = summary.statistics.iter().filter(|it| it.metric == *metric);
    let bars = statistics.map(|statistic| Bar {
        label: statistic.variant.get(language).into(),
        value: statistic.median,
        range: Some((statistic.min, statistic.max)),
    });
    BarPanel { heading: format_heading(metric, language), bars: bars.collect() }
}

fn build_line_panel(timeline: &Timeline, language: Language) -> LinePanel {
    let translate = |text: &Text| text.get(language).to_owned();
    LinePanel {
        heading: format_heading(&timeline.metric, language),
        x_label: translate(&TIME_LABEL),
        lines: (timeline.lines.iter().map(|it| (translate(&it.variant), it.points.clone())))
            .collect(),
        events: (timeline.events.iter().map(|it| (it.second, translate(&it.label)))).collect(),
    }
}

/// Charts are copied into other documents, so each states its parameters and machine.
fn format_footnote(summary: &ExperimentSummary, language: Language) -> String {
    let ExperimentSummary { repeats, machine, .. } = summary;
    let Parameters { clients, seconds } = summary.parameters;
    let runs = match repeats {
        1 => Text::new("One run.", "运行 1 次。"),
        _ => Text::owned(
            format!("Bars are medians of {repeats} runs; error bars show the minimum and maximum."),
            format!("条形为 {repeats} 次运行的中位数，误差线为最小值和最大值。"),
        ),
    };
    let runs = runs.get(language);
    format!("{runs} --clients {clients} --seconds {seconds}. {machine}")
}
