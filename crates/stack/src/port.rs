//! Loopback ports that stay free while their server is down.

use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use crate::Error;

/// Below the ephemeral port range, so that no outgoing connection takes a server's port while the
/// server restarts.
const PORT_RANGE: Range<u16> = 12_000..32_000;
const MAX_RESERVE_ATTEMPTS: usize = 200;
/// Only a program that does not use this crate can take a reserved port, so conflicts are rare.
const MAX_LAUNCH_ATTEMPTS: usize = 3;

/// A free TCP port on 127.0.0.1, which no other [`Port`] in any process has while this one lives.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// The UDP port of the same number is the reservation: it leaves TCP to the server.
    _reservation: UdpSocket,
}

impl Port {
    /// Reserves a port at random.
    pub fn reserve() -> io::Result<Self> {
        (0..MAX_RESERVE_ATTEMPTS)
            .find_map(|_| Self::claim(rand::random_range(PORT_RANGE)).ok())
            .ok_or_else(|| io::Error::other(format!("no free port on 127.0.0.1 in {PORT_RANGE:?}")))
    }

    /// Reserves port `number`, if it is free.
    pub fn claim(number: u16) -> io::Result<Self> {
        let _reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number))?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, number))?;
        Ok(Self { number, _reservation })
    }

    /// Reserves `preferred` if it is given and free, and otherwise a port at random.
    pub fn claim_or_reserve(preferred: Option<u16>) -> io::Result<Self> {
        preferred.and_then(|number| Self::claim(number).ok()).map_or_else(Self::reserve, Ok)
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}

/// Retries `launch`, which reserves its own ports, if it fails with `EADDRINUSE`.
pub(crate) async fn retry_on_port_conflict<T, F>(mut launch: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    for _ in 1..MAX_LAUNCH_ATTEMPTS {
        match launch().await {
            Err(Error::NotReady { log, .. }) if log.contains("Address already in use") => {}
            result => return result,
        }
    }
    launch().await
}
