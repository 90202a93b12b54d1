//! The errors in a CSV file, each with its row and column.

use std::fmt::{self, Display};

use serde::Serialize;
use utoipa::ToSchema;

/// The maximum length of a value that a message quotes.
const MAX_QUOTED_CHARS: usize = 40;

/// Where a record starts. Both count from 1, and include the header and empty rows.
#[derive(Debug, Clone, Copy, Serialize, ToSchema)]
pub struct RowPosition {
    /// The row in a spreadsheet.
    pub row: usize,
    /// The line in a text editor. It exceeds `row` after a cell that has a line break.
    pub line: usize,
}

/// An error in one row of a CSV file.
#[derive(Debug, Clone, Serialize, ToSchema)]
pub struct RowError {
    #[serde(flatten)]
    position: RowPosition,
    /// The column's header, or its number if it has none. `null` for the row as a whole.
    #[schema(required)]
    column: Option<String>,
    message: String,
}

impl RowError {
    pub fn in_row(position: RowPosition, message: impl Display) -> Self {
        Self { position, column: None, message: message.to_string() }
    }

    pub fn in_cell(position: RowPosition, column: &str, message: impl Display) -> Self {
        Self { position, column: Some(truncate_value(column)), message: message.to_string() }
    }
}

impl Display for RowError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let RowPosition { row, line } = self.position;
        write!(formatter, "row {row}")?;
        if line != row {
            write!(formatter, " (line {line})")?;
        }
        if let Some(column) = &self.column {
            write!(formatter, ", column {column}")?;
        }
        write!(formatter, ": {}", self.message)
    }
}

/// One error per line.
pub fn format_row_errors(errors: &[RowError]) -> String {
    errors.iter().map(RowError::to_string).collect::<Vec<_>>().join("\n")
}

/// Shortens `value` for a message.
pub fn truncate_value(value: &str) -> String {
    match value.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((index, _)) => format!("{}…", &value[..index]),
        None => value.to_owned(),
    }
}
