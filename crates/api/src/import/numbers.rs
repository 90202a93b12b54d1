//! Parses numbers as spreadsheets format them, exactly: the digits never pass through a float.
//!
//! `1,234.50`, `1.234,50` and `1 234,5` have one reading each. `1,234` has two, and is accepted
//! only in a file whose decimal mark is known to be the point.

use std::borrow::Cow;

use unicode_normalization::UnicodeNormalization;

/// Each spelling in lower case, with its currency. A spelling precedes those that it contains.
const CURRENCIES: [(&str, &str); 13] = [
    ("cn¥", "¥"),
    ("¥", "¥"),
    ("元", "¥"),
    ("rmb", "¥"),
    ("cny", "¥"),
    ("us$", "$"),
    ("$", "$"),
    ("usd", "$"),
    ("€", "€"),
    ("eur", "€"),
    ("£", "£"),
    ("gbp", "£"),
    ("chf", "CHF"),
];
/// Longer than any valid number with its separators and currency.
const MAX_NUMBER_BYTES: usize = 100;

#[derive(Debug, PartialEq, Eq)]
pub enum NumberError {
    Malformed,
    /// The separator may be a decimal mark or a thousands separator.
    Ambiguous(char),
    TooManyDecimals,
    TooLarge,
}

/// `text` must be in lower case.
pub fn is_currency(text: &str) -> bool {
    CURRENCIES.iter().any(|(spelling, _)| *spelling == text)
}

/// A cell's digits and separators, and its currency if it names one.
pub struct Number {
    text: String,
    pub currency: Option<&'static str>,
}

impl Number {
    pub fn from_cell(cell: &str) -> Result<Self, NumberError> {
        if cell.len() > MAX_NUMBER_BYTES {
            return Err(NumberError::Malformed);
        }
        // NFKC maps full-width digits and no-break spaces to ASCII.
        let cell: Cow<str> = if cell.is_ascii() { cell.into() } else { cell.nfkc().collect() };
        let cell = cell.to_ascii_lowercase();
        // A spreadsheet marks a number as text with a leading apostrophe.
        let mut text = cell.trim_start_matches(['\'', '+']);
        let mut currency = None;
        if text.contains(|character| !matches!(character, '0'..='9' | '.' | ',')) {
            for (spelling, name) in CURRENCIES {
                let rest = text.strip_prefix(spelling).or_else(|| text.strip_suffix(spelling));
                if let Some(rest) = rest.filter(|_| currency.is_none_or(|found| found == name)) {
                    (text, currency) = (rest.trim(), Some(name));
                }
            }
        }
        Ok(Self { text: text.to_owned(), currency })
    }

    /// The decimal mark, if this number has one and no other reading.
    pub fn find_decimal_mark(&self) -> Option<char> {
        let (integer, _) = self.split_at_decimal_mark(|| None).ok()?;
        self.text[integer.len()..].chars().next()
    }

    /// The number times 10 to the power of `decimal_places`. `get_decimal_mark` returns the
    /// file's decimal mark, and is called only if the number has two readings.
    pub fn parse_scaled(
        &self,
        decimal_places: usize,
        get_decimal_mark: impl FnOnce() -> Option<char>,
    ) -> Result<u64, NumberError> {
        let (integer, fraction) = self.split_at_decimal_mark(get_decimal_mark)?;
        let integer = remove_group_separators(integer).ok_or(NumberError::Malformed)?;
        if !is_digits(fraction) || (integer.is_empty() && fraction.is_empty()) {
            return Err(NumberError::Malformed);
        }
        let fraction = fraction.trim_end_matches('0');
        if fraction.len() > decimal_places {
            return Err(NumberError::TooManyDecimals);
        }
        format!("0{integer}{fraction:0<decimal_places$}").parse().map_err(|_| NumberError::TooLarge)
    }

    fn split_at_decimal_mark(
        &self,
        get_decimal_mark: impl FnOnce() -> Option<char>,
    ) -> Result<(&str, &str), NumberError> {
        let text = self.text.as_str();
        let Some(index) = text.rfind(['.', ',']) else { return Ok((text, "")) };
        let (before, after) = (&text[..index], &text[index + 1..]);
        let separator = char::from(text.as_bytes()[index]);
        // A decimal mark occurs only once.
        if before.contains(separator) {
            return Ok((text, ""));
        }
        if !(is_leading_group(before) && after.len() == 3 && is_digits(after)) {
            return Ok((before, after));
        }
        match get_decimal_mark() {
            Some(mark) if mark != separator => Ok((text, "")),
            _ => Err(NumberError::Ambiguous(separator)),
        }
    }
}

/// Returns `None` unless `integer` is plain digits, or groups of three with one kind of separator.
fn remove_group_separators(integer: &str) -> Option<Cow<'_, str>> {
    let Some(separator) = integer.chars().find(|character| !character.is_ascii_digit()) else {
        return Some(integer.into());
    };
    let mut groups = integer.split(separator);
    let is_grouped = matches!(separator, ',' | '.' | ' ' | '\'' | '’')
        && groups.next().is_some_and(is_leading_group)
        && groups.all(|group| group.len() == 3 && is_digits(group));
    is_grouped.then(|| integer.replace(separator, "").into())
}

fn is_leading_group(text: &str) -> bool {
    (1..=3).contains(&text.len()) && is_digits(text) && !text.starts_with('0')
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}
