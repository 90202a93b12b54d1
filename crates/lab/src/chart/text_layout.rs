//! Text measurement, line wrapping, drawing and number formatting.
//!
//! An SVG is rendered with the viewer's fonts, so widths are upper estimates. The estimate in
//! plotters counts UTF-8 bytes, which triples the width of a Chinese character.

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Area, FOREGROUND, GREY};

/// plotters divides the font size by this factor when it writes SVG.
const PLOTTERS_SCALE: f64 = 1.24;
/// Chinese punctuation that may not begin a line.
const CLOSING_PUNCTUATION: &str = "，。、；：？！）”";

#[derive(Clone, Copy)]
pub struct Font {
    size_px: f64,
    bold: bool,
    color: RGBColor,
}

impl Font {
    pub const TITLE: Self = Self::new(17.0, true, FOREGROUND);
    pub const HEADING: Self = Self::new(13.0, true, FOREGROUND);
    pub const LABEL: Self = Self::new(13.0, false, FOREGROUND);
    pub const SMALL: Self = Self::new(12.0, false, GREY);

    const fn new(size_px: f64, bold: bool, color: RGBColor) -> Self {
        Self { size_px, bold, color }
    }

    pub fn style(self) -> TextStyle<'static> {
        let weight = if self.bold { FontStyle::Bold } else { FontStyle::Normal };
        let size = self.size_px * PLOTTERS_SCALE;
        FontDesc::new("Arial, sans-serif".into(), size, weight).color(&self.color)
    }

    pub fn line_height(self) -> i32 {
        (self.size_px * 1.35).round() as i32
    }

    pub fn height(self, lines: &[String]) -> i32 {
        self.line_height() * lines.len() as i32
    }

    pub fn width(self, text: &str) -> i32 {
        let ems = text.chars().map(|character| match character {
            ' ' | ',' | '.' | ':' | '(' | ')' | 'f' | 'i' | 'j' | 'l' | 'r' | 't' => 0.37,
            'm' | 'w' | 'M' | 'W' | '%' => 0.95,
            'A'..='Z' => 0.72,
            _ if character.is_ascii() => 0.63,
            _ => 1.0,
        });
        let weight = if self.bold { 1.12 } else { 1.0 };
        (ems.sum::<f64>() * self.size_px * weight).ceil() as i32
    }

    pub fn max_width(self, lines: &[String]) -> i32 {
        lines.iter().map(|line| self.width(line)).max().unwrap_or(0)
    }

    /// Breaks at spaces, and between Chinese characters.
    pub fn wrap(self, text: &str, width: i32) -> Vec<String> {
        let mut lines: Vec<String> = Vec::new();
        for word in
            text.split_inclusive(|character: char| character == ' ' || !character.is_ascii())
        {
            let fits = |line: &str| self.width(line) + self.width(word.trim_end()) <= width;
            match lines.last_mut() {
                Some(line) if fits(line) || CLOSING_PUNCTUATION.contains(word) => {
                    line.push_str(word)
                }
                _ => lines.push(word.to_owned()),
            }
        }
        lines.iter().map(|line| line.trim().to_owned()).collect()
    }

    pub fn draw_left(self, canvas: &Area, lines: &[String], top: (i32, i32)) -> Result<()> {
        self.draw_lines(canvas, lines, top, HPos::Left)
    }

    pub fn draw_centered(self, canvas: &Area, lines: &[String], top: (i32, i32)) -> Result<()> {
        self.draw_lines(canvas, lines, top, HPos::Center)
    }

    pub fn draw_right(self, canvas: &Area, lines: &[String], top: (i32, i32)) -> Result<()> {
        self.draw_lines(canvas, lines, top, HPos::Right)
    }

    fn draw_lines(
        self,
        canvas: &Area,
        lines: &[String],
        (x, top): (i32, i32),
        alignment: HPos,
    ) -> Result<()> {
        let style = self.style().pos(Pos::new(alignment, VPos::Center));
        for (row, line) in (0..).zip(lines) {
            let middle = top + row * self.line_height() + self.line_height() / 2;
            canvas.draw_text(line, &style, (x, middle))?;
        }
        Ok(())
    }
}

/// Formats `value` with thousands separators, or with up to three decimals if it is below 100.
pub fn format_number(value: f64) -> String {
    let decimals = match value.abs() {
        100.0.. => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    let mut text = format!("{value:.decimals$}");
    if decimals > 0 {
        return text.trim_end_matches('0').trim_end_matches('.').to_owned();
    }
    let first_digit = usize::from(value < 0.0);
    for index in (first_digit + 1..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(index, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_number_groups_thousands_and_rounds() {
        let values = [0.0, 0.0416, 2.5, 10.0, 99.96, 100.0, 1000.0, 1_234_567.8, -123_456.0];
        let expected = ["0", "0.042", "2.5", "10", "100", "100", "1,000", "1,234,568", "-123,456"];
        assert_eq!(values.map(format_number), expected);
    }

    #[test]
    fn wrap_respects_width_and_preserves_text() {
        for text in ["a reader slower than the delay", "比延迟更慢的读请求把旧值写回缓存"]
        {
            let lines = Font::LABEL.wrap(text, 80);
            assert!(lines.len() > 1 && Font::LABEL.max_width(&lines) <= 80, "{lines:?}");
            assert_eq!(lines.concat().replace(' ', ""), text.replace(' ', ""));
        }
    }
}
