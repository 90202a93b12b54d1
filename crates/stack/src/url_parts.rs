//! Formats the parts of a loopback server's URL.

use url::form_urlencoded::byte_serialize;

/// `user:password@`, or an empty string if `password` is `None`.
pub(crate) fn format_credentials(user: &str, password: Option<&str>) -> String {
    password.map_or_else(String::new, |password| format!("{user}:{}@", percent_encode(password)))
}

/// `127.0.0.1:1,127.0.0.1:2`
pub(crate) fn format_hosts(ports: impl IntoIterator<Item = u16>) -> String {
    let hosts: Vec<_> = ports.into_iter().map(|port| format!("127.0.0.1:{port}")).collect();
    hosts.join(",")
}

/// Percent-encodes `text` for any part of a URL. A space is `%20`: `+` is valid only in a query.
pub(crate) fn percent_encode(text: &str) -> String {
    byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}
