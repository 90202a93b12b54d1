//! Turns the bytes of a CSV file into validated products, or into the errors of its rows.

use std::cell::OnceCell;

use encoding_rs::Encoding;
use flashmart_domain::{Cents, NewProduct};
use validator::ValidationError;

use super::{
    header::{Field, Header},
    numbers::{Number, NumberError},
    records::{Record, read_records},
    row_error::{RowError, truncate_value},
};
use crate::products::rules;

/// The file and its products are in memory together. The transaction also stays below Group
/// Replication's default limit of 150 MB.
pub const MAX_FILE_BYTES: usize = 64 << 20;
const MAX_ROWS: usize = 250_000;
/// Validation stops at this many errors.
const MAX_ERRORS: usize = 100;

#[derive(Debug)]
pub enum ParseError {
    /// The bytes are not valid in the encoding with this name.
    Undecodable(&'static str),
    InvalidRows(Vec<RowError>),
}

/// Finds an encoding by one of its names in the WHATWG Encoding Standard.
pub fn parse_encoding(name: &str) -> Result<&'static Encoding, String> {
    Encoding::for_label_no_replacement(name.as_bytes()).ok_or_else(|| {
        let name = truncate_value(name);
        format!(
            "unknown encoding {name:?}; expected one such as utf-8, gb18030, big5 or windows-1252"
        )
    })
}

/// Parses and validates every row. A byte order mark takes precedence over `encoding`.
pub fn parse_products(
    bytes: &[u8],
    encoding: &'static Encoding,
) -> Result<Vec<NewProduct>, ParseError> {
    let (mut text, encoding, has_errors) = encoding.decode(bytes);
    if has_errors {
        return Err(ParseError::Undecodable(encoding.name()));
    }
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    parse_text(&text).map_err(|mut errors| {
        errors.truncate(MAX_ERRORS);
        ParseError::InvalidRows(errors)
    })
}

fn parse_text(text: &str) -> Result<Vec<NewProduct>, Vec<RowError>> {
    let header = Header::find(text)?;
    let parser =
        RowParser { text, header, decimal_mark: OnceCell::new(), currency: OnceCell::new() };
    let (mut products, mut errors) = (Vec::new(), Vec::new());
    let mut total_stock = 0;
    for (index, record) in parser.read_data_records().enumerate() {
        if index == MAX_ROWS {
            let message = format!("a file may have at most {MAX_ROWS} products: split it");
            errors.push(RowError::in_row(record.position, message));
            break;
        }
        match parser.parse_row(&record) {
            Ok(product) if is_total_row(&product, total_stock) => {
                let message = format!("{:?} is the sum of the rows above: delete it", product.name);
                errors.push(RowError::in_row(record.position, message));
            }
            Ok(product) => {
                total_stock += product.stock;
                products.push(product);
            }
            Err(row_errors) => errors.extend(row_errors),
        }
        if errors.len() >= MAX_ERRORS {
            break;
        }
    }
    if products.is_empty() && errors.is_empty() {
        errors.push(RowError::in_row(parser.header.position(), "no product follows the header"));
    }
    if errors.is_empty() { Ok(products) } else { Err(errors) }
}

/// A spreadsheet's total row has valid cells. The sum tells it from a product that is named Total.
fn is_total_row(product: &NewProduct, total_stock: u64) -> bool {
    const LABELS: [&str; 6] = ["total", "totals", "grand total", "sum", "合计", "总计"];
    let label = product.name.trim_end_matches([':', '：']);
    product.stock == total_stock && LABELS.iter().any(|known| label.eq_ignore_ascii_case(known))
}

struct RowParser<'a> {
    text: &'a str,
    header: Header,
    /// Inferred when the first number needs it.
    decimal_mark: OnceCell<Option<char>>,
    /// That of the first price that names one.
    currency: OnceCell<&'static str>,
}

impl RowParser<'_> {
    fn read_data_records(&self) -> impl Iterator<Item = Record> {
        read_records(self.text, self.header.delimiter)
            .skip_while(|record| record.position.line <= self.header.position().line)
    }

    fn parse_row(&self, record: &Record) -> Result<NewProduct, Vec<RowError>> {
        self.check_structure(record).map_err(|error| vec![error])?;
        let mut cells = CellParser { header: &self.header, record, errors: Vec::new() };
        let name = cells.parse(Field::Name, |cell| parse_string(cell, rules::validate_name));
        let price_cents = cells.parse(Field::Price, |cell| self.parse_price(cell));
        let stock = cells.parse(Field::Stock, |cell| self.parse_stock(cell));
        let description =
            cells.parse(Field::Description, |cell| parse_string(cell, rules::validate_description));
        let category =
            cells.parse(Field::Category, |cell| parse_optional(cell, rules::validate_category));
        let image_url =
            cells.parse(Field::ImageUrl, |cell| parse_optional(cell, rules::validate_image_url));
        let build_product = || {
            Some(NewProduct {
                name: name?,
                description: description?,
                price_cents: price_cents?,
                stock: stock?,
                category: category?,
                image_url: image_url?,
            })
        };
        build_product().ok_or(cells.errors)
    }

    /// Rejects a row whose cells may have shifted into other columns or rows.
    fn check_structure(&self, record: &Record) -> Result<(), RowError> {
        if record.has_unclosed_quote {
            let message =
                r#"a cell's opening " is not closed: close it, and write a " inside it as """#;
            return Err(RowError::in_row(record.position, message));
        }
        let mut cells = record.iter_cells().enumerate();
        let Some((index, cell)) =
            cells.find(|(index, cell)| !cell.is_empty() && !self.header.has_title(*index))
        else {
            return Ok(());
        };
        let message = format!(
            "{:?} is in a column without a header: delete the column, or put double quotes around \
             a cell that contains {:?}",
            truncate_value(cell),
            char::from(self.header.delimiter),
        );
        Err(RowError::in_cell(record.position, &(index + 1).to_string(), message))
    }

    fn parse_price(&self, cell: &str) -> Result<Cents, String> {
        let describe = |error| describe_error(error, cell, "an amount such as 19.99", 2);
        let number = Number::from_cell(cell).map_err(describe)?;
        let cents = number.parse_scaled(2, || self.get_decimal_mark()).map_err(describe)?;
        if let Some(currency) = number.currency {
            let expected = *self.currency.get_or_init(|| currency);
            if currency != expected {
                return Err(format!(
                    "{cell:?} is in {currency}, and an earlier price is in {expected}: convert \
                     the prices to the shop's one currency"
                ));
            }
        }
        cents.try_into().map_err(|_| describe(NumberError::TooLarge))
    }

    fn parse_stock(&self, cell: &str) -> Result<u64, String> {
        let describe = |error| describe_error(error, cell, "a whole number such as 100", 0);
        let number = Number::from_cell(cell).map_err(describe)?;
        if number.currency.is_some() {
            return Err(describe(NumberError::Malformed));
        }
        let stock = number.parse_scaled(0, || self.get_decimal_mark()).map_err(describe)?;
        rules::validate_stock(stock).map_err(|error| format!("{error}, got {cell:?}"))?;
        Ok(stock)
    }

    /// The decimal mark that all of the file's prices use. If none has one, it is the point in a
    /// comma-separated file: where the decimal mark is a comma, Excel separates with semicolons.
    fn get_decimal_mark(&self) -> Option<char> {
        *self.decimal_mark.get_or_init(|| {
            let mut marks = self.read_data_records().take(MAX_ROWS).filter_map(|record| {
                Number::from_cell(self.header.get_cell(&record, Field::Price))
                    .ok()?
                    .find_decimal_mark()
            });
            match marks.next() {
                Some(first) => marks.all(|mark| mark == first).then_some(first),
                None => (self.header.delimiter == b',').then_some('.'),
            }
        })
    }
}

/// Collects the errors of one row's cells.
struct CellParser<'a> {
    header: &'a Header,
    record: &'a Record,
    errors: Vec<RowError>,
}

impl CellParser<'_> {
    fn parse<T>(
        &mut self,
        field: Field,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let Self { header, record, errors } = self;
        let to_error =
            |message| RowError::in_cell(record.position, header.get_title(field), message);
        parse(header.get_cell(record, field)).map_err(|message| errors.push(to_error(message))).ok()
    }
}

type Rule = fn(&str) -> Result<(), ValidationError>;

fn parse_string(cell: &str, validate: Rule) -> Result<String, String> {
    validate(cell).map_err(|error| format!("{error}, got {:?}", truncate_value(cell)))?;
    Ok(cell.to_owned())
}

fn parse_optional(cell: &str, validate: Rule) -> Result<Option<String>, String> {
    (!cell.is_empty()).then(|| parse_string(cell, validate)).transpose()
}

fn describe_error(error: NumberError, cell: &str, expected: &str, decimal_places: u8) -> String {
    let value = truncate_value(cell);
    match error {
        NumberError::Malformed => format!("must be {expected}, 0 or more, got {value:?}"),
        NumberError::Ambiguous(separator) => format!(
            "{value:?} is ambiguous: write {:?} if {separator:?} separates thousands, or else \
             {expected}",
            value.replace(separator, ""),
        ),
        NumberError::TooManyDecimals => {
            format!(
                "{value:?} has more than {decimal_places} decimal places: round it to {expected}"
            )
        }
        NumberError::TooLarge => format!("{value:?} is too large"),
    }
}
