//! The validation rules of a product's fields, for the JSON routes and for the CSV import alike.

use url::Url;
use validator::ValidationError;

pub const MAX_NAME_CHARS: usize = 200;
pub const MAX_CATEGORY_CHARS: usize = 100;
const MAX_DESCRIPTION_CHARS: usize = 10_000;
const MAX_IMAGE_URL_CHARS: usize = 2000;
const MAX_STOCK: u64 = 1_000_000_000;

pub fn validate_name(name: &str) -> Result<(), ValidationError> {
    if name.is_empty() || is_longer_than(name, MAX_NAME_CHARS) {
        return Err(build_error(format!("must have 1 to {MAX_NAME_CHARS} characters")));
    }
    Ok(())
}

pub fn validate_description(description: &str) -> Result<(), ValidationError> {
    validate_length(description, MAX_DESCRIPTION_CHARS)
}

pub fn validate_stock(stock: u64) -> Result<(), ValidationError> {
    if stock > MAX_STOCK {
        return Err(build_error(format!("must be between 0 and {MAX_STOCK}")));
    }
    Ok(())
}

pub fn validate_category(category: &str) -> Result<(), ValidationError> {
    if category.contains(char::is_control) {
        return Err(build_error("must not contain a line break or other control character".into()));
    }
    validate_length(category, MAX_CATEGORY_CHARS)
}

/// Allows only what is safe in an `<img src>` and in a link. A browser reads `\` as `/` and drops
/// tabs and line breaks, so either could turn a path into `//another.host`.
pub fn validate_image_url(url: &str) -> Result<(), ValidationError> {
    validate_length(url, MAX_IMAGE_URL_CHARS)?;
    let is_path = url.starts_with('/') && !url.starts_with("//");
    let is_http_url = || {
        let scheme = url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        matches!(scheme.as_deref(), Some("http" | "https")) && Url::parse(url).is_ok()
    };
    if url.contains(|character: char| character == '\\' || character.is_control())
        || !(is_path || is_http_url())
    {
        return Err(build_error(
            "must be an http:// or https:// URL, or a path that starts with a single /".into(),
        ));
    }
    Ok(())
}

pub fn validate_length(text: &str, max_chars: usize) -> Result<(), ValidationError> {
    if is_longer_than(text, max_chars) {
        return Err(build_error(format!("must have at most {max_chars} characters")));
    }
    Ok(())
}

fn is_longer_than(text: &str, max_chars: usize) -> bool {
    text.len() > max_chars && text.chars().count() > max_chars
}

fn build_error(message: String) -> ValidationError {
    ValidationError::new("invalid").with_message(message.into())
}
