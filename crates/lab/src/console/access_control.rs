//! Authentication and CSRF protection for the console.
//!
//! Listening on loopback is not enough: other users of the machine can connect to it, and so can
//! any site that is open in the owner's browser.
//!
//! | Threat                                    | Mitigation                                         |
//! |-------------------------------------------|----------------------------------------------------|
//! | another local user                        | the access token                                   |
//! | a cross-site form, image or script        | the custom header, which those cannot send         |
//! | a cross-site `fetch` with that header     | the preflight, which fails the `Origin` check      |
//! | DNS rebinding                             | the `Host` check                                   |
//! | clickjacking                              | `frame-ancestors`                                  |
//!
//! `GET /?token=…` exchanges the token for a cookie. Every other request needs that cookie, unless
//! it is for a static asset.

use actix_web::{
    Error,
    body::MessageBody,
    dev::{ServiceRequest, ServiceResponse},
    guard::{Guard, Header},
    http::{
        header::{COOKIE, HOST, HeaderMap, HeaderValue, ORIGIN, SET_COOKIE},
        uri::Authority,
    },
    middleware::{DefaultHeaders, Next},
};
use subtle::ConstantTimeEq;

use super::{assets, error::ConsoleError};

/// Charts are fetched with the custom header, so the page displays them from a `blob:` URL.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self' blob:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

/// The console's secret, which is random for each run.
#[derive(Clone)]
pub struct AccessToken {
    secret: String,
    /// Includes the port, because browsers share cookies between the ports of a host.
    cookie_name: String,
}

impl AccessToken {
    pub fn new(secret: String, port: u16) -> Self {
        Self { secret, cookie_name: format!("flashmart_console_{port}") }
    }

    /// The path and query that log a browser in.
    pub fn login_path(&self) -> String {
        format!("/?token={}", self.secret)
    }

    fn is_in_query(&self, request: &ServiceRequest) -> bool {
        request.path() == "/" && self.is_in_pairs(request.query_string().split('&'), "token")
    }

    fn is_in_cookie(&self, headers: &HeaderMap) -> bool {
        // Lossy, because another local site's cookie in the same header need not be ASCII.
        headers.get_all(COOKIE).any(|header| {
            let cookies = String::from_utf8_lossy(header.as_bytes());
            self.is_in_pairs(cookies.split(';'), &self.cookie_name)
        })
    }

    fn is_in_pairs<'a>(&self, pairs: impl Iterator<Item = &'a str>, expected_name: &str) -> bool {
        pairs.filter_map(|pair| pair.trim().split_once('=')).any(|(name, value)| {
            name == expected_name && value.as_bytes().ct_eq(self.secret.as_bytes()).into()
        })
    }

    fn format_cookie(&self) -> String {
        format!("{}={}; Path=/; HttpOnly; SameSite=Strict", self.cookie_name, self.secret)
    }
}

/// Middleware: rejects cross-origin and unauthenticated requests with 403.
pub async fn authorize(
    token: AccessToken,
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>, Error> {
    if !is_same_origin(request.headers()) {
        return Err(ConsoleError::CrossOrigin.into());
    }
    let is_login = token.is_in_query(&request);
    if !(is_login || token.is_in_cookie(request.headers()) || assets::is_public(request.path())) {
        return Err(ConsoleError::TokenRequired.into());
    }
    let mut response = next.call(request).await?;
    if is_login {
        response.headers_mut().insert(SET_COOKIE, HeaderValue::try_from(token.format_cookie())?);
    }
    Ok(response)
}

pub fn build_security_headers() -> DefaultHeaders {
    DefaultHeaders::new()
        .add(("Content-Security-Policy", CONTENT_SECURITY_POLICY))
        .add(("Cross-Origin-Opener-Policy", "same-origin"))
        .add(("Cross-Origin-Resource-Policy", "same-origin"))
        .add(("Referrer-Policy", "same-origin"))
        .add(("X-Content-Type-Options", "nosniff"))
        .add(("Cache-Control", "no-store"))
}

/// Without this header, the routes under `/api` return 404.
pub fn require_csrf_header() -> impl Guard {
    Header("x-flashmart-console", "1")
}

/// Accepts any port in `Host`, so that the console works through an SSH tunnel.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let host = headers.get(HOST).map(|host| host.as_bytes());
    let Some(Ok(host)) = host.map(Authority::try_from) else {
        return false;
    };
    let matches_host = |origin: &_| origin == format!("http://{host}").as_str();
    matches!(host.host(), "127.0.0.1" | "localhost") && headers.get(ORIGIN).is_none_or(matches_host)
}
