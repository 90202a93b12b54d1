//! Identifies the client behind a request, trusting only the configured proxies.

use std::{
    future::{Ready, ready},
    net::{IpAddr, Ipv4Addr, SocketAddr},
};

use actix_web::{FromRequest, HttpRequest, dev::Payload, http::header::X_FORWARDED_FOR, web::Data};
use ipnet::IpNet;

use crate::error::{Error, Result};

/// One IPv6 subscriber has a whole block of this prefix length.
const IPV6_SUBSCRIBER_PREFIX: u8 = 64;
const FORWARDING_HEADERS: [&str; 6] =
    ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"];

/// The networks whose `X-Forwarded-For` is trusted.
pub struct TrustedProxies(pub Vec<IpNet>);

/// The nearest address that is not a trusted proxy, for per-address limits. Entries further left in
/// `X-Forwarded-For` were written by the client.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct ClientAddress(IpAddr);

impl ClientAddress {
    pub fn resolve(request: &HttpRequest) -> Self {
        let proxies =
            request.app_data::<Data<TrustedProxies>>().map_or(&[][..], |proxies| &proxies.0);
        let headers = request.headers().get_all(X_FORWARDED_FOR);
        let mut hops: Vec<_> =
            headers.flat_map(|header| header.as_bytes().split(|byte| *byte == b',')).collect();
        let mut client = get_peer_address(request);
        while proxies.iter().any(|network| network.contains(&client))
            && let Some(hop) = hops.pop()
            && let Some(address) = parse_hop(hop)
        {
            client = address.to_canonical();
        }
        Self(IpNet::new(client, IPV6_SUBSCRIBER_PREFIX).map_or(client, |block| block.network()))
    }
}

impl FromRequest for ClientAddress {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(Ok(Self::resolve(request)))
    }
}

/// Whether the request comes directly from a loopback or private address. A proxy has a private
/// address too, so a forwarded request is never internal.
pub fn is_internal_request(request: &HttpRequest) -> bool {
    let is_private = match get_peer_address(request) {
        IpAddr::V4(address) => address.is_loopback() || address.is_private(),
        IpAddr::V6(address) => address.is_loopback() || address.is_unique_local(),
    };
    is_private && !FORWARDING_HEADERS.iter().any(|name| request.headers().contains_key(*name))
}

fn get_peer_address(request: &HttpRequest) -> IpAddr {
    request.peer_addr().map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip().to_canonical())
}

/// Some load balancers append the port.
fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let with_port = hop.parse().map(|socket: SocketAddr| socket.ip());
    with_port.or_else(|_| hop.parse()).ok()
}

#[cfg(test)]
mod tests {
    use actix_web::test::TestRequest;

    use super::*;

    #[test]
    fn only_loopback_and_private_peers_are_internal() {
        let is_internal = |peer: &str| {
            is_internal_request(
                &TestRequest::default().peer_addr(peer.parse().unwrap()).to_http_request(),
            )
        };
        for peer in [
            "127.0.0.1:1",
            "10.1.2.3:1",
            "172.18.0.2:1",
            "[::1]:1",
            "[fd00::1]:1",
            "[::ffff:10.0.0.1]:1",
        ] {
            assert!(is_internal(peer), "{peer}");
        }
        for peer in ["203.0.113.7:1", "172.32.0.1:1", "[2001:db8::1]:1", "[::ffff:203.0.113.7]:1"] {
            assert!(!is_internal(peer), "{peer}");
        }
    }
}
