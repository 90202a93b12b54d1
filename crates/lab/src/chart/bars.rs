//! Horizontal bar charts. Adjacent panels with the same labels share a row and one label column.

use anyhow::Result;
use plotters::prelude::*;

use super::{
    Area, Block, FOREGROUND, Font, GREY, INNER_WIDTH, LIGHT_GREY, MARGIN, compute_axis_max,
    format_number,
};

const FILL: RGBColor = RGBColor(170, 170, 170);
const MAX_LABEL_WIDTH: i32 = 220;
/// With more, the bars would be too short to compare.
const MAX_PANELS_PER_ROW: usize = 3;
const AXIS_HEIGHT: i32 = 22;
const GAP: i32 = 8;

/// One panel, with an axis from zero.
pub struct BarPanel {
    /// The metric name and its unit.
    pub heading: String,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub label: String,
    pub value: f64,
    /// Minimum and maximum over the repeats, drawn as an error bar.
    pub range: Option<(f64, f64)>,
}

impl Bar {
    fn max_value(&self) -> f64 {
        self.range.map_or(self.value, |(_, max)| max)
    }
}

impl BarPanel {
    fn labels(&self) -> impl Iterator<Item = &str> {
        self.bars.iter().map(|bar| bar.label.as_str())
    }
}

pub(super) struct Row<'a> {
    panels: &'a [BarPanel],
    labels: Vec<Vec<String>>,
    label_width: i32,
}

pub(super) fn layout_rows(panels: &[BarPanel]) -> impl Iterator<Item = Row<'_>> {
    let wrap_label = |label| Font::LABEL.wrap(label, MAX_LABEL_WIDTH);
    let all_labels = panels.iter().flat_map(BarPanel::labels).flat_map(wrap_label);
    let label_width = Font::LABEL.max_width(&all_labels.collect::<Vec<_>>()) + GAP;
    panels
        .chunk_by(|previous, next| previous.labels().eq(next.labels()))
        .flat_map(|group| {
            group.chunks(group.len().div_ceil(group.len().div_ceil(MAX_PANELS_PER_ROW)))
        })
        .filter(|panels| !panels[0].bars.is_empty())
        .map(move |panels| Row {
            panels,
            labels: panels[0].labels().map(wrap_label).collect(),
            label_width,
        })
}

impl Row<'_> {
    fn panel_width(&self) -> i32 {
        (INNER_WIDTH - self.label_width) / self.panels.len() as i32
    }

    fn heading(&self, panel: &BarPanel) -> Vec<String> {
        Font::HEADING.wrap(&panel.heading, self.panel_width() - 2 * GAP)
    }

    fn heading_height(&self) -> i32 {
        let heights = (self.panels.iter()).map(|it| Font::HEADING.height(&self.heading(it)));
        heights.max().unwrap_or(0) + GAP
    }

    /// Vertical distance between adjacent bars, in pixels.
    fn row_height(&self) -> i32 {
        let heights = self.labels.iter().map(|label| Font::LABEL.height(label));
        heights.max().unwrap_or(0) + GAP
    }

    fn plot_height(&self) -> i32 {
        self.row_height() * self.labels.len() as i32
    }

    fn draw_panel(&self, canvas: &Area, panel: &BarPanel, (left, top): (i32, i32)) -> Result<()> {
        let values: Vec<_> = panel.bars.iter().map(|bar| format_number(bar.value)).collect();
        let width = self.panel_width() - Font::LABEL.max_width(&values) - 3 * GAP;
        let axis_max = compute_axis_max(panel.bars.iter().map(Bar::max_value));
        let area = (canvas.clone()).shrink((left, top), (width, self.plot_height() + AXIS_HEIGHT));
        let mut plot = ChartBuilder::on(&area)
            .x_label_area_size(AXIS_HEIGHT)
            .build_cartesian_2d(0.0..axis_max, self.plot_height()..0)?;
        let tick_count = width / (Font::SMALL.width(&format_number(axis_max)) + 3 * GAP);
        plot.configure_mesh()
            .disable_y_mesh()
            .x_labels(tick_count.clamp(3, 6) as usize)
            .x_label_formatter(&|value| format_number(*value))
            .label_style(Font::SMALL.style())
            .light_line_style(TRANSPARENT)
            .bold_line_style(LIGHT_GREY)
            .axis_style(GREY)
            .draw()?;

        for ((row, bar), value) in (0..).zip(&panel.bars).zip(values) {
            let middle = row * self.row_height() + self.row_height() / 2;
            let corners = [(0.0, middle - GAP), (bar.value, middle + GAP)];
            plot.draw_series(
                [FILL.filled(), FOREGROUND.into()].map(|it| Rectangle::new(corners, it)),
            )?;
            if let Some((min, max)) = bar.range.filter(|(min, max)| min < max) {
                let cap = |x| vec![(x, middle - GAP / 2), (x, middle + GAP / 2)];
                let whisker = [cap(min), vec![(min, middle), (max, middle)], cap(max)];
                plot.draw_series(whisker.map(|path| PathElement::new(path, FOREGROUND)))?;
            }
            let (x, y) = plot.backend_coord(&(bar.max_value(), middle));
            let corner = (x + GAP, y - Font::LABEL.line_height() / 2);
            Font::LABEL.draw_left(canvas, &[value], corner)?;
        }
        Ok(())
    }
}

impl Block for Row<'_> {
    fn height(&self) -> i32 {
        self.heading_height() + self.plot_height() + AXIS_HEIGHT
    }

    fn draw(&self, canvas: &Area, top: i32) -> Result<()> {
        let (plots_left, plots_top) = (MARGIN + self.label_width, top + self.heading_height());
        for (row, label) in (0..).zip(&self.labels) {
            let y = plots_top
                + row * self.row_height()
                + (self.row_height() - Font::LABEL.height(label)) / 2;
            Font::LABEL.draw_right(canvas, label, (plots_left - GAP, y))?;
        }
        for (column, panel) in (0..).zip(self.panels) {
            let left = plots_left + column * self.panel_width();
            Font::HEADING.draw_left(canvas, &self.heading(panel), (left, top))?;
            self.draw_panel(canvas, panel, (left, plots_top))?;
        }
        Ok(())
    }
}
