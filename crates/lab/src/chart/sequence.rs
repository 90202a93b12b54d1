//! Sequence diagrams: one lifeline per participant, in order of first appearance.

use anyhow::Result;
use plotters::prelude::*;

use super::{
    Area, Block, FOREGROUND, Font, INNER_WIDTH, LIGHT_GREY, MARGIN, Paragraph, WIDTH, render_blocks,
};

const NOTE_FILL: RGBColor = RGBColor(242, 242, 242);
const GAP: i32 = 8;

/// One message. If `from == to`, it is drawn as a note.
pub struct Arrow<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub text: &'a str,
}

/// Renders the diagram as SVG, with numbered steps.
pub fn render_sequence_diagram(title: &str, arrows: &[Arrow]) -> Result<String> {
    render_blocks(&[Paragraph::boxed(Font::TITLE, title), Box::new(Diagram::new(arrows))])
}

struct Diagram {
    /// The x coordinate of each lifeline, and the participant's wrapped name.
    participants: Vec<(i32, Vec<String>)>,
    steps: Vec<Step>,
}

struct Step {
    from: i32,
    to: i32,
    lines: Vec<String>,
}

impl Step {
    fn height(&self) -> i32 {
        Font::LABEL.height(&self.lines) + 2 * GAP
    }
}

impl Diagram {
    fn new(arrows: &[Arrow]) -> Self {
        let mut names = Vec::new();
        for name in arrows.iter().flat_map(|arrow| [arrow.from, arrow.to]) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        let column_width = INNER_WIDTH / names.len().max(1) as i32;
        let column_x = |name: &str| {
            let index = names.iter().take_while(|it| **it != name).count();
            MARGIN + column_width * index as i32 + column_width / 2
        };
        let layout_participant =
            |name: &&str| (column_x(name), Font::HEADING.wrap(name, column_width - 3 * GAP));
        let step = |(number, arrow): (u32, &Arrow)| {
            let (from, to) = (column_x(arrow.from), column_x(arrow.to));
            let available_width = if from == to { column_width * 3 / 2 } else { (to - from).abs() };
            let lines =
                Font::LABEL.wrap(&format!("{number}. {}", arrow.text), available_width - 2 * GAP);
            Step { from, to, lines }
        };
        Self {
            participants: names.iter().map(layout_participant).collect(),
            steps: (1..).zip(arrows).map(step).collect(),
        }
    }

    fn header_height(&self) -> i32 {
        let heights = self.participants.iter().map(|(_, name)| Font::HEADING.height(name));
        heights.max().unwrap_or(0) + 2 * GAP
    }
}

impl Block for Diagram {
    fn height(&self) -> i32 {
        self.header_height() + self.steps.iter().map(Step::height).sum::<i32>()
    }

    fn draw(&self, canvas: &Area, top: i32) -> Result<()> {
        for (x, name) in &self.participants {
            let lifeline = [(*x, top), (*x, top + self.height())];
            canvas.draw(&PathElement::new(lifeline, LIGHT_GREY.stroke_width(2)))?;
            draw_box(canvas, Font::HEADING, name, (*x, top), LIGHT_GREY)?;
        }
        let mut y = top + self.header_height();
        for step in &self.steps {
            if step.from == step.to {
                draw_box(canvas, Font::LABEL, &step.lines, (step.from, y), NOTE_FILL)?;
            } else {
                draw_arrow(canvas, step, y)?;
            }
            y += step.height();
        }
        Ok(())
    }
}

fn draw_box(
    canvas: &Area,
    font: Font,
    lines: &[String],
    (x, top): (i32, i32),
    fill: RGBColor,
) -> Result<()> {
    let half_width = font.max_width(lines) / 2 + GAP;
    let x = x.max(MARGIN + half_width).min(WIDTH - MARGIN - half_width);
    let corners = [(x - half_width, top), (x + half_width, top + font.height(lines) + GAP)];
    canvas.draw(&Rectangle::new(corners, fill.filled()))?;
    canvas.draw(&Rectangle::new(corners, FOREGROUND))?;
    font.draw_centered(canvas, lines, (x, top + GAP / 2))
}

fn draw_arrow(canvas: &Area, step: &Step, top: i32) -> Result<()> {
    let (middle, half_width) = ((step.from + step.to) / 2, Font::LABEL.max_width(&step.lines) / 2);
    let below_text = top + Font::LABEL.height(&step.lines);
    let background = [(middle - half_width, top), (middle + half_width, below_text)];
    canvas.draw(&Rectangle::new(background, WHITE.filled()))?;
    Font::LABEL.draw_centered(canvas, &step.lines, (middle, top))?;

    let y = below_text + GAP / 2;
    let arrowhead_base = step.to - GAP * (step.to - step.from).signum();
    canvas.draw(&PathElement::new([(step.from, y), (arrowhead_base, y)], FOREGROUND))?;
    let arrowhead = [(step.to, y), (arrowhead_base, y - GAP / 2), (arrowhead_base, y + GAP / 2)];
    Ok(canvas.draw(&Polygon::new(arrowhead, FOREGROUND.filled()))?)
}
