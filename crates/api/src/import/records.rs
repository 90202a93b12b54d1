//! Reads the non-empty records of a CSV text, with their positions.

use csv::{ReaderBuilder, StringRecord};

use super::row_error::RowPosition;

pub struct Record {
    pub position: RowPosition,
    /// A quoted cell ran past the end of its line without being closed, and took in later rows.
    pub has_unclosed_quote: bool,
    cells: StringRecord,
}

impl Record {
    /// The trimmed cell at `index`. A short row's missing cells are empty.
    pub fn get_cell(&self, index: usize) -> &str {
        trim_cell(self.cells.get(index).unwrap_or_default())
    }

    pub fn iter_cells(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(trim_cell)
    }
}

/// Fixed-width exports pad with NUL.
fn trim_cell(cell: &str) -> &str {
    cell.trim_matches(|character: char| character.is_whitespace() || character == '\0')
}

/// The lines of `text` must end in `\n` alone, and `delimiter` must be ASCII.
pub fn read_records(text: &str, delimiter: u8) -> impl Iterator<Item = Record> {
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    let (mut offset, mut next) = (0, RowPosition { row: 1, line: 1 });
    let read_record = move || {
        let mut cells = StringRecord::new();
        // Only I/O, invalid UTF-8 and unequal row lengths are errors, and none can occur here.
        reader.read_record(&mut cells).unwrap_or(false).then_some(())?;
        let end = reader.position().byte() as usize;
        let consumed = &text[std::mem::replace(&mut offset, end)..end];
        // The reader skips empty lines, which a spreadsheet counts as rows.
        let source = consumed.trim_start_matches('\n');
        let empty_lines = consumed.len() - source.len();
        let position = RowPosition { row: next.row + empty_lines, line: next.line + empty_lines };
        let line_breaks = cells.as_slice().matches('\n').count();
        next = RowPosition { row: position.row + 1, line: position.line + line_breaks + 1 };
        let has_unclosed_quote = line_breaks > 0 && source.matches('"').count() % 2 == 1;
        Some(Record { position, has_unclosed_quote, cells })
    };
    std::iter::from_fn(read_record)
        .filter(|record| record.iter_cells().any(|cell| !cell.is_empty()))
}
