//! Charts as SVG, drawn by plotters.
//!
//! Charts must be readable in black-and-white print, so color carries no information: every bar has
//! a label and a value, and every line has its own dash pattern and marker.

mod bars;
mod lines;
mod sequence;
mod text_layout;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

pub use self::bars::{Bar, BarPanel};
pub use self::lines::LinePanel;
pub use self::sequence::{Arrow, render_sequence_diagram};
use self::text_layout::Font;
pub use self::text_layout::format_number;

/// At this width the smallest text is still 7 points high on an A4 page.
const WIDTH: i32 = 860;
const MARGIN: i32 = 16;
const INNER_WIDTH: i32 = WIDTH - 2 * MARGIN;

const FOREGROUND: RGBColor = RGBColor(20, 20, 20);
const GREY: RGBColor = RGBColor(105, 105, 105);
const LIGHT_GREY: RGBColor = RGBColor(222, 222, 222);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Rendered top to bottom: title, bar panels, line panels, footnote.
pub struct Chart {
    pub title: String,
    pub bars: Vec<BarPanel>,
    pub lines: Vec<LinePanel>,
    pub note: String,
}

impl Chart {
    pub fn render_svg(&self) -> Result<String> {
        let mut blocks = vec![Paragraph::boxed(Font::TITLE, &self.title)];
        blocks.extend(bars::layout_rows(&self.bars).map(|row| Box::new(row) as Box<dyn Block>));
        blocks.extend((self.lines.iter()).map(|it| Box::new(it.layout()) as Box<dyn Block>));
        blocks.push(Paragraph::boxed(Font::SMALL, &self.note));
        render_blocks(&blocks)
    }
}

/// A full-width horizontal section of the image.
trait Block {
    fn height(&self) -> i32;
    fn draw(&self, canvas: &Area, top: i32) -> Result<()>;
}

fn render_blocks(blocks: &[Box<dyn Block + '_>]) -> Result<String> {
    let height = MARGIN + blocks.iter().map(|it| it.height() + MARGIN).sum::<i32>();
    let mut svg = String::new();
    {
        let size = (WIDTH.unsigned_abs(), height.unsigned_abs());
        let canvas = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        canvas.fill(&WHITE)?;
        let mut top = MARGIN;
        for block in blocks {
            block.draw(&canvas, top)?;
            top += block.height() + MARGIN;
        }
        canvas.present()?;
    }
    Ok(svg)
}

struct Paragraph {
    font: Font,
    lines: Vec<String>,
}

impl Paragraph {
    fn boxed<'a>(font: Font, text: &str) -> Box<dyn Block + 'a> {
        let lines = font.wrap(text, INNER_WIDTH);
        Box::new(Self { font, lines })
    }
}

impl Block for Paragraph {
    fn height(&self) -> i32 {
        self.font.height(&self.lines)
    }

    fn draw(&self, canvas: &Area, top: i32) -> Result<()> {
        self.font.draw_left(canvas, &self.lines, (MARGIN, top))
    }
}

/// The upper bound of an axis that starts at 0 and covers `values`.
fn compute_axis_max(values: impl Iterator<Item = f64>) -> f64 {
    let max = values.fold(0.0, f64::max);
    if max > 0.0 { max } else { 1.0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chart_contains_values_and_escapes_markup() {
        let bar = |label: &str, value| Bar { label: label.into(), value, range: None };
        let chart = Chart {
            title: "<script>".into(),
            bars: vec![BarPanel {
                heading: "读取 (次/秒)".into(),
                bars: vec![bar("a & b", 12_345.0), bar("nothing", 0.0)],
            }],
            lines: Vec::new(),
            note: String::new(),
        };
        let svg = chart.render_svg().unwrap();
        for expected in ["&lt;script&gt;", "a &amp; b", "12,345", "读取 (次/秒)"] {
            assert!(svg.contains(expected), "expected {expected:?} in {svg}");
        }
    }
}
