//! Builds responses: cached values with their tier and ETag, and the outcomes of writes.

use actix_web::{
    HttpResponse, ResponseError,
    body::{BoxBody, SizedStream},
    http::{
        StatusCode,
        header::{AGE, CONTENT_TYPE, ETAG, HeaderName, HeaderValue},
    },
};
use bytes::Bytes;
use flashmart_cache::read_through::{CacheResult, Entry, Tier};
use flashmart_domain::Outcome;
use serde::Serialize;

use crate::error::{Error, Result};

const X_CACHE: HeaderName = HeaderName::from_static("x-cache");
const APPLICATION_JSON: HeaderValue = HeaderValue::from_static("application/json");
/// actix copies each chunk of a body into a buffer that the connection keeps.
const MAX_CHUNK_BYTES: usize = 32 << 10;

/// Responds with the cache's own bytes, `ETag` and `X-Cache`, or with a 404 that names the key.
pub fn from_cache<V>(
    result: CacheResult<V>,
    entity: &str,
    key: impl std::fmt::Display,
) -> HttpResponse {
    let response = match result.entry {
        Some(entry) => from_entry(StatusCode::OK, &entry),
        None => Error::not_found(entity, key).error_response(),
    };
    with_tier(response, result.tier)
}

/// Responds with `value`, and with the `ETag` that it has in a cache.
pub fn with_etag(status: StatusCode, value: &impl Serialize) -> Result<HttpResponse> {
    Ok(from_entry(status, &Entry::new(value)?))
}

/// Responds with what was created, or with the problem for a rejection.
pub fn from_outcome<T: Serialize>(status: StatusCode, outcome: Outcome<T>) -> Result<HttpResponse> {
    from_outcome_with(outcome, |value| Ok(HttpResponse::build(status).json(value)))
}

/// Like [`from_outcome`], with `respond` building the response for what was created.
pub fn from_outcome_with<T>(
    outcome: Outcome<T>,
    respond: impl FnOnce(T) -> Result<HttpResponse>,
) -> Result<HttpResponse> {
    match outcome {
        Outcome::Created(value) => respond(value),
        Outcome::Replayed(value) => {
            let mut response = respond(value)?;
            let name = HeaderName::from_static("idempotent-replayed");
            response.headers_mut().insert(name, HeaderValue::from_static("true"));
            Ok(response)
        }
        Outcome::Rejected(reason) => Ok(Error::Rejected(reason).error_response()),
    }
}

/// Responds with serialized JSON, without copying it.
pub fn from_json_bytes(status: StatusCode, json: Bytes) -> HttpResponse {
    let body = if json.len() <= MAX_CHUNK_BYTES {
        BoxBody::new(json)
    } else {
        let length = json.len();
        let chunks = (0..length).step_by(MAX_CHUNK_BYTES).map(move |start| {
            Ok::<_, Error>(json.slice(start..length.min(start + MAX_CHUNK_BYTES)))
        });
        BoxBody::new(SizedStream::new(length as u64, futures_util::stream::iter(chunks)))
    };
    let mut response = HttpResponse::with_body(status, body);
    response.headers_mut().insert(CONTENT_TYPE, APPLICATION_JSON);
    response
}

/// Adds `X-Cache`, and `Age` if the value is stale.
pub fn with_tier(mut response: HttpResponse, tier: Tier) -> HttpResponse {
    let name = match tier {
        Tier::Local => const { HeaderValue::from_static("local") },
        Tier::Redis => const { HeaderValue::from_static("redis") },
        Tier::Source => const { HeaderValue::from_static("mysql") },
        Tier::Bloom => const { HeaderValue::from_static("bloom") },
        Tier::Stale { age } => {
            response.headers_mut().insert(AGE, age.as_secs().into());
            HeaderValue::from_static("stale")
        }
    };
    response.headers_mut().insert(X_CACHE, name);
    response
}

/// The tier of a response that depends on two reads: `primary`'s, unless either was stale.
pub fn combine_tiers(primary: Tier, secondary: Tier) -> Tier {
    match (primary, secondary) {
        (Tier::Stale { age: first }, Tier::Stale { age: second }) => {
            Tier::Stale { age: first.max(second) }
        }
        (_, stale @ Tier::Stale { .. }) => stale,
        (tier, _) => tier,
    }
}

fn from_entry<V>(status: StatusCode, entry: &Entry<V>) -> HttpResponse {
    let mut response = from_json_bytes(status, entry.json());
    if let Ok(etag) = HeaderValue::from_maybe_shared(entry.etag()) {
        response.headers_mut().insert(ETAG, etag);
    }
    response
}
