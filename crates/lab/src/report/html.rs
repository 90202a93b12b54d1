//! `report.html`: a self-contained page for screen and print.

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::{Environment, Value, context};

use super::{HTML_FILE_NAME, figures, format_heading};
use crate::{
    chart::format_number,
    experiments::{ExperimentSummary, Statistic},
    text::{Language, Text},
};

pub fn render(summaries: &[ExperimentSummary], language: Language) -> Result<String> {
    let mut templates = Environment::new();
    // The `.html` extension enables auto-escaping.
    templates.add_template(HTML_FILE_NAME, include_str!("report.html"))?;
    let sections = summaries.iter().map(|it| build_section(it, language));
    let page = context! {
        zh => language == Language::Zh,
        experiments => sections.collect::<Result<Vec<_>>>()?,
    };
    Ok(templates.get_template(HTML_FILE_NAME)?.render(page)?)
}

fn build_section(summary: &ExperimentSummary, language: Language) -> Result<Value> {
    let translate = |text: &Text| text.get(language).to_owned();
    let metrics = summary.metrics();
    let row = |variant: &Text| {
        let cells = metrics.iter().map(|it| summary.find_statistic(variant, it).map(build_cell));
        context! { variant => translate(variant), cells => cells.collect::<Vec<_>>() }
    };
    let race = |race| {
        let image = encode_data_url(&figures::render_race(race, language)?);
        Ok(context! { image, title => translate(&race.title) })
    };
    let expectations = summary.expectations.iter();
    let expectations =
        expectations.map(|it| context! { text => translate(&it.description), passed => it.passed });
    Ok(context! {
        name => summary.name.as_str(),
        title => translate(&summary.title),
        question => translate(&summary.question),
        method => translate(&summary.method),
        passed => summary.passed(),
        clients => summary.parameters.clients,
        seconds => format_number(summary.parameters.seconds),
        repeats => summary.repeats,
        finished_at => summary.finished_at.format("%Y-%m-%d %H:%M UTC").to_string(),
        machine => summary.machine.to_string(),
        chart => encode_data_url(&figures::render_chart(summary, language)?),
        has_timeline => !summary.timelines.is_empty(),
        headings => metrics.iter().map(|it| format_heading(it, language)).collect::<Vec<_>>(),
        rows => summary.variants().into_iter().map(row).collect::<Vec<_>>(),
        expectations => expectations.collect::<Vec<_>>(),
        races => summary.races.iter().map(race).collect::<Result<Vec<_>>>()?,
    })
}

fn build_cell(statistic: &Statistic) -> Value {
    context! {
        median => format_number(statistic.median),
        min => format_number(statistic.min),
        max => format_number(statistic.max),
    }
}

/// An SVG embedded through `<img>` can be copied or saved from the page, and cannot run scripts.
fn encode_data_url(svg: &str) -> Value {
    Value::from_safe_string(format!("data:image/svg+xml;base64,{}", BASE64_STANDARD.encode(svg)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn report_escapes_markup_and_shows_range_and_failure() {
        let summary = ExperimentSummary::example("<script>", &[(1000.0, true), (3000.0, false)]);
        let page = render(&[summary], Language::Zh).unwrap();
        assert!(!page.contains("<script>"));
        for expected in ["&lt;script&gt;", "2,000", "1,000 – 3,000", "未通过"] {
            assert!(page.contains(expected), "expected {expected:?} in {page}");
        }
    }
}
