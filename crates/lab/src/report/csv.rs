//! CSV output that spreadsheets open correctly: UTF-8 with a BOM, CRLF, and escaped formulas.

use anyhow::Result;

use super::figures::TIME_LABEL;
use crate::{
    experiments::ExperimentSummary,
    text::{Language, Text},
};

/// Without a BOM, Excel decodes the file with the system code page and garbles Chinese.
const BYTE_ORDER_MARK: &str = "\u{feff}";

const VARIANT: Text = Text::new("Variant", "方案");
const METRIC: Text = Text::new("Measure", "指标");
const UNIT: Text = Text::new("Unit", "单位");

/// One row per variant and metric.
pub fn render_statistics(summary: &ExperimentSummary, language: Language) -> Result<Vec<u8>> {
    let mut header = vec![
        VARIANT,
        METRIC,
        UNIT,
        Text::new("Median", "中位数"),
        Text::new("Min", "最小值"),
        Text::new("Max", "最大值"),
    ];
    header.extend(
        (1..=summary.repeats).map(|n| Text::owned(format!("Run {n}"), format!("第 {n} 次"))),
    );
    let mut output = CsvWriter::new(&header, language)?;
    for it in &summary.statistics {
        let numbers = [&[it.median, it.min, it.max], &it.values[..]].concat();
        output.write_row([&it.variant, &it.metric.name, &it.metric.unit], &numbers)?;
    }
    output.finish()
}

/// One row per point of each time series.
pub fn render_timelines(summary: &ExperimentSummary, language: Language) -> Result<Vec<u8>> {
    let header = [VARIANT, METRIC, UNIT, TIME_LABEL, Text::new("Value", "数值")];
    let mut output = CsvWriter::new(&header, language)?;
    for timeline in &summary.timelines {
        let metric = &timeline.metric;
        for line in &timeline.lines {
            for &(second, value) in &line.points {
                output.write_row([&line.variant, &metric.name, &metric.unit], &[second, value])?;
            }
        }
    }
    output.finish()
}

struct CsvWriter {
    writer: csv::Writer<Vec<u8>>,
    language: Language,
}

impl CsvWriter {
    fn new(header: &[Text], language: Language) -> Result<Self> {
        let writer = csv::WriterBuilder::new()
            .terminator(csv::Terminator::CRLF)
            .flexible(true)
            .from_writer(BYTE_ORDER_MARK.into());
        let mut output = Self { writer, language };
        output.write_row(header, &[])?;
        Ok(output)
    }

    fn write_row<'a>(
        &mut self,
        texts: impl IntoIterator<Item = &'a Text>,
        numbers: &[f64],
    ) -> Result<()> {
        let texts = texts.into_iter().map(|text| escape_formula(text.get(self.language)));
        let numbers = numbers.iter().map(|it| ((it * 1e4).round() / 1e4).to_string());
        Ok(self.writer.write_record(texts.chain(numbers))?)
    }

    fn finish(self) -> Result<Vec<u8>> {
        Ok(self.writer.into_inner()?)
    }
}

/// Prevents CSV injection: a spreadsheet evaluates a cell that starts with `=`, `+`, `-` or `@`.
fn escape_formula(text: &str) -> String {
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{text}", if is_formula { "'" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn csv_has_bom_and_escapes_formulas() {
        let summary = ExperimentSummary::example("=1+1,x", &[(-2.0, true), (0.5, true)]);
        let output = String::from_utf8(render_statistics(&summary, Language::Zh).unwrap()).unwrap();
        let expected = "\u{feff}方案,指标,单位,中位数,最小值,最大值,第 1 次,第 2 次\r\n\
                        \"'=1+1,x\",\"'=1+1,x\",次,-0.75,-2,0.5,-2,0.5\r\n";
        assert_eq!(output, expected);
    }
}
