//! Time series charts. The legend and event labels are drawn above the plot area, so they never
//! cover data.

use anyhow::Result;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::{
    Area, Block, FOREGROUND, Font, GREY, INNER_WIDTH, LIGHT_GREY, MARGIN, WIDTH, compute_axis_max,
    format_number,
};

const PLOT_HEIGHT: i32 = 170;
const AXIS_HEIGHT: i32 = 42;
const AXIS_WIDTH: i32 = 64;
const PLOT_LEFT: i32 = MARGIN + AXIS_WIDTH;
const PLOT_WIDTH: i32 = INNER_WIDTH - AXIS_WIDTH - MARGIN;
const LEGEND_SAMPLE_WIDTH: i32 = 44;
/// Per line. More markers would overlap.
const MAX_MARKERS: usize = 24;
const GAP: i32 = 8;

type Pixel = (i32, i32);

/// One panel. Both axes start at zero.
pub struct LinePanel {
    /// The metric name and its unit.
    pub heading: String,
    pub x_label: String,
    pub lines: Vec<(String, Vec<(f64, f64)>)>,
    /// Each event is drawn as a vertical line at its x value.
    pub events: Vec<(f64, String)>,
}

pub(super) struct PanelLayout<'a> {
    data: &'a LinePanel,
    x_max: f64,
    /// Top-left corner of each legend entry and event label, relative to the top of the panel.
    legend: Vec<Pixel>,
    events: Vec<Pixel>,
    plot_top: i32,
}

impl LinePanel {
    fn points(&self) -> impl Iterator<Item = &(f64, f64)> {
        self.lines.iter().flat_map(|(_, points)| points)
    }

    pub(super) fn layout(&self) -> PanelLayout<'_> {
        let event_times = self.events.iter().map(|(x, _)| *x);
        let x_max = compute_axis_max(self.points().map(|(x, _)| *x).chain(event_times));
        let row_height = Font::LABEL.line_height();

        let (mut x, mut y) = (PLOT_LEFT, row_height + GAP);
        let mut legend = Vec::new();
        for (name, _) in &self.lines {
            let width = LEGEND_SAMPLE_WIDTH + GAP + Font::LABEL.width(name);
            if x > PLOT_LEFT && x + width > WIDTH - MARGIN {
                (x, y) = (PLOT_LEFT, y + row_height);
            }
            legend.push((x, y));
            x += width + 3 * GAP;
        }

        let events_top = y + row_height + GAP;
        let mut row_ends: Vec<i32> = Vec::new();
        let mut events = Vec::new();
        for (time, name) in &self.events {
            let width = Font::SMALL.width(name);
            let line_x = PLOT_LEFT + (time / x_max * f64::from(PLOT_WIDTH)) as i32;
            let left = (line_x - width / 2).min(WIDTH - MARGIN - width).max(MARGIN);
            let row = row_ends.iter().position(|end| end + GAP <= left).unwrap_or_else(|| {
                row_ends.push(0);
                row_ends.len() - 1
            });
            row_ends[row] = left + width;
            events.push((left, events_top + row as i32 * row_height));
        }
        PanelLayout {
            data: self,
            x_max,
            legend,
            events,
            plot_top: events_top + row_ends.len() as i32 * row_height,
        }
    }
}

impl Block for PanelLayout<'_> {
    fn height(&self) -> i32 {
        self.plot_top + PLOT_HEIGHT + AXIS_HEIGHT
    }

    fn draw(&self, canvas: &Area, top: i32) -> Result<()> {
        let data = self.data;
        Font::HEADING.draw_left(canvas, std::slice::from_ref(&data.heading), (MARGIN, top))?;
        let y_max = compute_axis_max(data.points().map(|(_, y)| *y)) * 1.08;
        let size = (AXIS_WIDTH + PLOT_WIDTH, PLOT_HEIGHT + AXIS_HEIGHT);
        let area = canvas.clone().shrink((MARGIN, top + self.plot_top), size);
        let mut plot = ChartBuilder::on(&area)
            .x_label_area_size(AXIS_HEIGHT)
            .y_label_area_size(AXIS_WIDTH)
            .build_cartesian_2d(0.0..self.x_max, 0.0..y_max)?;
        plot.configure_mesh()
            .disable_x_mesh()
            .y_labels(6)
            .x_desc(&data.x_label)
            .x_label_formatter(&|value| format_number(*value))
            .y_label_formatter(&|value| format_number(*value))
            .label_style(Font::SMALL.style())
            .light_line_style(TRANSPARENT)
            .bold_line_style(LIGHT_GREY)
            .axis_style(GREY)
            .draw()?;

        for ((time, name), (x, y)) in data.events.iter().zip(&self.events) {
            let endpoints = [0.0, y_max].map(|y| plot.backend_coord(&(*time, y)));
            canvas.draw(&DashedPathElement::new(endpoints, 2, 3, GREY))?;
            Font::SMALL.draw_left(canvas, std::slice::from_ref(name), (*x, top + y))?;
        }
        for (index, ((name, points), (x, y))) in data.lines.iter().zip(&self.legend).enumerate() {
            let path: Vec<_> = points.iter().map(|it| plot.backend_coord(it)).collect();
            let marker_step = path.len().div_ceil(MAX_MARKERS).max(1);
            let markers = path.iter().copied().skip(index % marker_step).step_by(marker_step);
            draw_line(canvas, index, &path, markers)?;

            let middle = top + y + Font::LABEL.line_height() / 2;
            let sample = [(*x, middle), (x + LEGEND_SAMPLE_WIDTH, middle)];
            draw_line(canvas, index, &sample, [(x + LEGEND_SAMPLE_WIDTH / 2, middle)])?;
            let corner = (x + LEGEND_SAMPLE_WIDTH + GAP, top + y);
            Font::LABEL.draw_left(canvas, std::slice::from_ref(name), corner)?;
        }
        Ok(())
    }
}

/// Three dash patterns and four markers give twelve distinct line styles.
fn draw_line(
    canvas: &Area,
    index: usize,
    path: &[Pixel],
    markers: impl IntoIterator<Item = Pixel>,
) -> Result<()> {
    let color = [FOREGROUND, GREY][index % 2];
    let stroke = color.stroke_width(2);
    match index % 3 {
        0 => canvas.draw(&PathElement::new(path, stroke))?,
        1 => canvas.draw(&DashedPathElement::new(path.to_vec(), 8, 4, stroke))?,
        _ => canvas.draw(&DashedPathElement::new(path.to_vec(), 3, 3, stroke))?,
    }
    for (x, y) in markers {
        let square = [(x - 4, y - 4), (x + 4, y + 4)];
        match index % 4 {
            0 => canvas.draw(&Circle::new((x, y), 3, color.filled()))?,
            1 => canvas.draw(&Rectangle::new(square, color))?,
            2 => canvas.draw(&TriangleMarker::new((x, y), 5, color.filled()))?,
            _ => canvas.draw(&Cross::new((x, y), 4, stroke))?,
        }
    }
    Ok(())
}
