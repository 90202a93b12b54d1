//! Cross-origin resource sharing (CORS), for front ends that are served from another origin.
//!
//! Tokens travel in the `Authorization` header and not in cookies, so credentials are not allowed.

use actix_cors::Cors;
use actix_web::middleware::Condition;

use crate::config::AllowedOrigin;

/// The response headers that a browser would otherwise hide from scripts.
const EXPOSED_HEADERS: [&str; 10] = [
    "age",
    "content-disposition",
    "date",
    "etag",
    "idempotent-replayed",
    "location",
    "retry-after",
    "www-authenticate",
    "x-cache",
    "x-request-id",
];
/// How long a browser may cache a preflight response. Chromium's maximum.
const PREFLIGHT_MAX_AGE_SECS: usize = 7200;

/// Without origins the middleware is left out, and costs nothing.
pub fn build_middleware(origins: &[AllowedOrigin]) -> Condition<Cors> {
    let allowed = origins.to_vec();
    let cors = Cors::default()
        .allowed_origin_fn(move |origin, _| {
            origin
                .to_str()
                .is_ok_and(|origin| allowed.iter().any(|allowed| allowed.matches(origin)))
        })
        .allow_any_method()
        .allow_any_header()
        .expose_headers(EXPOSED_HEADERS)
        .max_age(PREFLIGHT_MAX_AGE_SECS);
    Condition::new(!origins.is_empty(), cors)
}
