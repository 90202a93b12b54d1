//! The JSON body extractor, with its size limit, timeout and validation.

use std::time::Duration;

use actix_web::{
    FromRequest, HttpRequest,
    body::{BodyStream, to_bytes_limited},
    dev::Payload,
};
use futures_util::{
    FutureExt,
    future::{Either, LocalBoxFuture, Ready, ready},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use validator::{Validate, ValidationErrors};

use crate::{
    error::{Error, Result},
    request_context::RequestContext,
};

/// The longest description fits even with every character written as a pair of `\u` escapes.
const MAX_BODY_BYTES: usize = 128 * 1024;
/// The maximum time for a request's body to arrive.
const BODY_TIMEOUT: Duration = Duration::from_secs(10);
/// Windows editors put it at the start of a UTF-8 file.
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A validated JSON object. A missing body is parsed as `{}`. `Content-Type` is not checked.
pub struct JsonBody<T>(pub T);

/// For `JsonBody<NoFields>` on a write that takes no input, so that none is silently ignored.
#[derive(Deserialize, Validate)]
#[serde(deny_unknown_fields)]
pub struct NoFields {}

impl<T: DeserializeOwned + Validate + 'static> FromRequest for JsonBody<T> {
    type Error = Error;
    type Future = Either<Ready<Result<Self>>, LocalBoxFuture<'static, Result<Self>>>;

    fn from_request(_: &HttpRequest, payload: &mut Payload) -> Self::Future {
        match payload.take() {
            Payload::None => Either::Left(ready(parse_json(b""))),
            payload => {
                Either::Right(async { parse_json(&read_body(payload).await?) }.boxed_local())
            }
        }
    }
}

/// The body's exact bytes, for a handler that verifies a signature before it parses them.
pub struct RawBody(pub bytes::Bytes);

impl RawBody {
    /// Parses and validates the bytes as [`JsonBody`] does.
    pub fn parse_json<T: DeserializeOwned + Validate>(&self) -> Result<T> {
        Ok(parse_json(&self.0)?.0)
    }
}

impl FromRequest for RawBody {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(_: &HttpRequest, payload: &mut Payload) -> Self::Future {
        read_body(payload.take()).map(|bytes| bytes.map(Self)).boxed_local()
    }
}

async fn read_body(payload: Payload) -> Result<bytes::Bytes> {
    let bytes = tokio::time::timeout(
        BODY_TIMEOUT,
        to_bytes_limited(BodyStream::new(payload), MAX_BODY_BYTES),
    )
    .await
    .map_err(|_| Error::BodyTimeout(BODY_TIMEOUT))?
    .map_err(|_| Error::BodyTooLarge(MAX_BODY_BYTES))?
    .map_err(|error| Error::malformed("body", error))?;
    RequestContext::with_current(|context| context.is_body_consumed.set(true));
    Ok(bytes)
}

fn parse_json<T: DeserializeOwned + Validate>(bytes: &[u8]) -> Result<JsonBody<T>> {
    let json = match bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes).trim_ascii_end() {
        b"" => b"{}",
        json if json.trim_ascii_start().starts_with(b"{") => json,
        _ => return Err(Error::malformed("body", "must be a JSON object, in UTF-8")),
    };
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let value: T = serde_path_to_error::deserialize(&mut deserializer).map_err(map_parse_error)?;
    deserializer.end().map_err(|error| Error::malformed("body", error))?;
    value.validate().map_err(map_validation_errors)?;
    Ok(JsonBody(value))
}

fn map_parse_error(error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    // Between two fields, the path ends in a `?`.
    let path = error.path().to_string();
    let path = Some(path.trim_end_matches(['?', '.']).to_owned()).filter(|path| !path.is_empty());
    let error = error.into_inner();
    if !error.is_data() {
        return Error::malformed(path.unwrap_or_else(|| "body".into()), error);
    }
    let whole_number = "expected a whole number, 0 or more,";
    let message = error.to_string().replace("expected u64", whole_number);
    // serde names a missing or repeated field only in its message, between backticks.
    let named_field = ["missing field `", "duplicate field `"]
        .iter()
        .find_map(|prefix| message.strip_prefix(prefix)?.split('`').next());
    let parts: Vec<_> = path.as_deref().into_iter().chain(named_field).collect();
    Error::invalid(if parts.is_empty() { "body".into() } else { parts.join(".") }, message)
}

/// Keeps only the message: validator's errors also carry the rejected value.
fn map_validation_errors(errors: ValidationErrors) -> Error {
    let first = errors.field_errors().into_iter().min_by(|a, b| a.0.cmp(&b.0));
    let (field, reason) = first.map_or_else(Default::default, |(field, errors)| {
        (field, errors.first().and_then(|error| error.message.clone()).unwrap_or_default())
    });
    Error::invalid(field, reason)
}

/// Deserializes a string without its surrounding whitespace.
pub fn deserialize_trimmed<'de, D: Deserializer<'de>>(
    input: D,
) -> std::result::Result<String, D::Error> {
    Ok(String::deserialize(input)?.trim().to_owned())
}

pub fn deserialize_trimmed_option<'de, D: Deserializer<'de>>(
    input: D,
) -> std::result::Result<Option<String>, D::Error> {
    Ok(Option::<String>::deserialize(input)?.map(|text| text.trim().to_owned()))
}

/// Deserializes a trimmed string. A blank one, as an empty form field sends, counts as `null`.
pub fn deserialize_non_blank<'de, D: Deserializer<'de>>(
    input: D,
) -> std::result::Result<Option<String>, D::Error> {
    Ok(deserialize_trimmed_option(input)?.filter(|text| !text.is_empty()))
}

/// For a PATCH field with `#[serde(default)]`: `None` if it is absent, `Some(None)` if it is `null`.
pub fn deserialize_clearable<'de, D: Deserializer<'de>>(
    input: D,
) -> std::result::Result<Option<Option<String>>, D::Error> {
    deserialize_non_blank(input).map(Some)
}
