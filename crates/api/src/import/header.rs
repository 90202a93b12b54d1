//! Finds a CSV file's header row and delimiter, and maps its columns to a product's fields.

use unicode_normalization::UnicodeNormalization;

use super::{
    numbers::is_currency,
    records::{Record, read_records},
    row_error::{RowError, RowPosition},
};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The non-empty rows that are searched for the header. A title or Excel's `sep=;` may precede it.
const MAX_HEADER_ROWS: usize = 20;
/// Excel's limit.
const MAX_COLUMNS: usize = 16_384;
const EXPECTED_COLUMNS: &str = "name, price and stock, and optionally description, category and \
    image_url (or 名称, 价格, 库存, 描述, 分类, 图片)";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Name,
    Price,
    Stock,
    Description,
    Category,
    ImageUrl,
}

const REQUIRED_FIELDS: [(Field, &str); 3] =
    [(Field::Name, "name (名称)"), (Field::Price, "price (价格)"), (Field::Stock, "stock (库存)")];

impl Field {
    /// Ignores case, width, spaces and punctuation between words, and a unit that changes no value.
    fn from_title(title: &str) -> Option<Self> {
        let is_significant = |character: &char| {
            !character.is_whitespace() && !matches!(character, '_' | '-' | '*' | '\u{feff}')
        };
        let title = title.nfkc().filter(is_significant).collect::<String>().to_lowercase();
        let with_unit = title.strip_suffix(')').and_then(|title| title.split_once('('));
        Some(match with_unit.unwrap_or((&title, "")) {
            ("name" | "productname" | "名称" | "商品名称", "") => Self::Name,
            ("price" | "价格" | "单价", unit) if unit.is_empty() || is_currency(unit) => {
                Self::Price
            }
            ("stock" | "库存", "" | "units" | "pcs" | "件" | "个") => Self::Stock,
            ("description" | "描述" | "商品描述", "") => Self::Description,
            ("category" | "分类" | "商品分类", "") => Self::Category,
            ("imageurl" | "图片" | "商品图片", "") => Self::ImageUrl,
            _ => return None,
        })
    }
}

pub struct Header {
    pub delimiter: u8,
    record: Record,
    /// By column index. `None` for a column without a title.
    fields: Vec<Option<Field>>,
}

impl Header {
    /// The header is the first row in which some delimiter separates two known titles.
    pub fn find(text: &str) -> Result<Self, Vec<RowError>> {
        let find_with_delimiter = |delimiter| {
            read_records(text, delimiter).take(MAX_HEADER_ROWS).find_map(|record| {
                let titles = record.iter_cells().take(MAX_COLUMNS);
                // A longer cell is no title, and may be most of the file.
                let fields: Vec<_> = titles
                    .map(|title| Some(title).filter(|title| title.len() < 100))
                    .map(|title| title.and_then(Field::from_title))
                    .collect();
                (fields.iter().flatten().count() >= 2).then_some(Self { delimiter, record, fields })
            })
        };
        let candidates = DELIMITERS.into_iter().filter_map(find_with_delimiter);
        let Some(header) = candidates.min_by_key(|header| header.position().line) else {
            let message = format!("found no header row with the columns {EXPECTED_COLUMNS}");
            return Err(vec![RowError::in_row(RowPosition { row: 1, line: 1 }, message)]);
        };
        let errors = header.list_errors();
        if errors.is_empty() { Ok(header) } else { Err(errors) }
    }

    pub fn position(&self) -> RowPosition {
        self.record.position
    }

    /// The trimmed cell of `field` in `record`. Empty if the file has no such column.
    pub fn get_cell<'a>(&self, record: &'a Record, field: Field) -> &'a str {
        self.find_index(field).map_or("", |index| record.get_cell(index))
    }

    /// The title of `field`, as the file spells it.
    pub fn get_title(&self, field: Field) -> &str {
        self.get_cell(&self.record, field)
    }

    pub fn has_title(&self, index: usize) -> bool {
        self.fields.get(index).is_some_and(Option::is_some)
    }

    fn find_index(&self, field: Field) -> Option<usize> {
        self.fields.iter().position(|candidate| *candidate == Some(field))
    }

    fn list_errors(&self) -> Vec<RowError> {
        let mut errors = Vec::new();
        for (index, (title, field)) in self.record.iter_cells().zip(&self.fields).enumerate() {
            let message = match field {
                None if title.is_empty() => continue,
                None => format!("unknown column: rename or delete it; expected {EXPECTED_COLUMNS}"),
                Some(field) if self.find_index(*field) == Some(index) => continue,
                Some(field) => format!("repeats the column {}: delete one", self.get_title(*field)),
            };
            errors.push(RowError::in_cell(self.position(), title, message));
        }
        for (field, name) in REQUIRED_FIELDS {
            if self.find_index(field).is_none() {
                errors.push(RowError::in_row(self.position(), format!("missing column {name}")));
            }
        }
        errors
    }
}
