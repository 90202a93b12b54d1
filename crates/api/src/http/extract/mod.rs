//! Extractors that turn a request into typed, validated arguments. Each error names its field.

mod body;
mod parameters;
mod upload;

pub use body::{
    JsonBody, NoFields, RawBody, deserialize_clearable, deserialize_non_blank, deserialize_trimmed,
    deserialize_trimmed_option,
};
pub use parameters::{IdempotencyHeader, Paging, PathId, QueryParameters, parse_limit};
pub use upload::read_upload;
