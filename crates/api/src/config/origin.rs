//! An entry of `FLASHMART_CORS_ORIGINS`.

use std::str::FromStr;

use url::Url;

/// An origin, or a set of origins, whose pages may call the API.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AllowedOrigin {
    /// `*`
    Any,
    /// `https://shop.example.com`, serialized as browsers send it.
    Exact(String),
    /// `http://localhost:*`, stored without the `:*`.
    AnyPort(String),
}

impl AllowedOrigin {
    /// Whether the value of a request's `Origin` header is allowed.
    pub fn matches(&self, origin: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Exact(allowed) => origin == allowed,
            Self::AnyPort(allowed) => origin.strip_prefix(allowed).is_some_and(|rest| {
                rest.is_empty()
                    || rest.strip_prefix(':').is_some_and(|port| port.parse::<u16>().is_ok())
            }),
        }
    }
}

impl FromStr for AllowedOrigin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_suffix(":*") {
            _ if text == "*" => Ok(Self::Any),
            Some(without_port) => normalize_origin(without_port).map(Self::AnyPort),
            None => normalize_origin(text).map(Self::Exact),
        }
    }
}

fn normalize_origin(text: &str) -> Result<String, &'static str> {
    let url = Url::parse(text).ok().filter(|url| {
        let origin = url.origin().ascii_serialization();
        matches!(url.scheme(), "http" | "https")
            && url.as_str() == origin + "/"
            && !text.contains('*')
    });
    url.map(|url| url.origin().ascii_serialization())
        .ok_or("must look like https://shop.example.com, http://localhost:5173, http://localhost:* or *, with no path")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn origins_match_as_browsers_serialize_them() {
        for (allowed, origin, expected) in [
            ("HTTPS://Shop.Example.com:443/", "https://shop.example.com", true),
            ("https://shop.example.com", "https://shop.example.com.evil.test", false),
            ("https://shop.example.com", "http://shop.example.com", false),
            ("http://localhost:*", "http://localhost:5173", true),
            ("http://localhost:*", "http://localhost", true),
            ("http://localhost:*", "http://localhost.evil.test:5173", false),
            ("http://[::1]:*", "http://[::1]:8080", true),
        ] {
            assert_eq!(
                allowed.parse::<AllowedOrigin>().unwrap().matches(origin),
                expected,
                "{origin}"
            );
        }
        for invalid in
            ["localhost:5173", "http://a.test/app", "https://*.a.test", "http://user@a.test"]
        {
            assert!(invalid.parse::<AllowedOrigin>().is_err(), "{invalid}");
        }
    }
}
