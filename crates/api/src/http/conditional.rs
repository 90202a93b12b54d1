//! Conditional requests: `If-Match` and `If-None-Match`, as in RFC 9110, section 13.

use actix_web::{
    HttpRequest,
    http::header::{EntityTag, Header, IF_MATCH, IF_NONE_MATCH, IfMatch, IfNoneMatch},
};

/// The preconditions of one request.
#[derive(Default)]
pub struct Preconditions {
    if_match: Option<IfMatch>,
    if_none_match: Option<IfNoneMatch>,
}

impl Preconditions {
    /// Returns `None` if the request has neither header. An unparsable tag matches nothing.
    pub fn parse(request: &HttpRequest) -> Option<Self> {
        let headers = request.headers();
        let if_match = (headers.contains_key(IF_MATCH))
            .then(|| IfMatch::parse(request).unwrap_or(IfMatch::Items(Vec::new())));
        let if_none_match = (headers.contains_key(IF_NONE_MATCH))
            .then(|| IfNoneMatch::parse(request).unwrap_or(IfNoneMatch::Items(Vec::new())));
        (if_match.is_some() || if_none_match.is_some()).then_some(Self { if_match, if_none_match })
    }

    /// Evaluates `If-Match` for an existing resource, which may have no ETag.
    pub fn passes_if_match(&self, etag: Option<&EntityTag>) -> bool {
        match &self.if_match {
            None | Some(IfMatch::Any) => true,
            Some(IfMatch::Items(tags)) => {
                etag.is_some_and(|etag| tags.iter().any(|tag| tag.strong_eq(etag)))
            }
        }
    }

    /// Evaluates `If-None-Match`. It compares weakly: a compressing proxy adds `W/` to the tag.
    pub fn passes_if_none_match(&self, etag: Option<&EntityTag>) -> bool {
        match &self.if_none_match {
            None => true,
            Some(IfNoneMatch::Any) => false,
            Some(IfNoneMatch::Items(tags)) => {
                !etag.is_some_and(|etag| tags.iter().any(|tag| tag.weak_eq(etag)))
            }
        }
    }

    /// Whether a write to a resource with this ETag may proceed.
    pub fn allows_write(&self, etag: Option<&EntityTag>) -> bool {
        self.passes_if_match(etag) && self.passes_if_none_match(etag)
    }
}

/// Parses the value of an `ETag` header.
pub fn parse_etag(value: &[u8]) -> Option<EntityTag> {
    str::from_utf8(value).ok()?.parse().ok()
}
