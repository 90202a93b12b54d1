//! A TCP fault-injection proxy between clients and one loopback server.
//!
//! *Faults* (cut, freeze, delay) last until they are restored. *Triggers* (hold, lose a reply) fire
//! once, on the next request that contains a byte pattern, and let a test force one exact interleaving.
//!
//! The proxy parses no protocol. A request is what one read from the client returns, and its reply is
//! what the server sends next on that connection. As a result, the text of a prepared statement
//! passes only when a connection first prepares it, and the first `EVALSHA` of a script may be
//! answered with `NOSCRIPT`.

mod fault;
mod relay;
mod trigger;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

pub use fault::ConnectionGroup;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
pub use trigger::{Counter, Hold, LostReply};

use self::fault::Faults;
use self::trigger::{Action, Triggers};
use crate::error::unwrap_or_panic;

/// The state shared by the handle and the connection tasks.
struct Controls {
    faults: watch::Sender<Faults>,
    triggers: Triggers,
}

/// A running proxy. Dropping it closes its port and every connection.
pub struct Proxy {
    port: u16,
    target_port: u16,
    controls: Arc<Controls>,
    _listener: AbortOnDropHandle<()>,
}

impl Proxy {
    /// Starts forwarding a free port to `target_port`, both on 127.0.0.1.
    ///
    /// # Panics
    /// If there is no free port.
    pub async fn start(target_port: u16) -> Self {
        let listener = unwrap_or_panic(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await);
        let port = unwrap_or_panic(listener.local_addr()).port();
        let controls =
            Arc::new(Controls { faults: watch::Sender::default(), triggers: Triggers::default() });
        let accept_task = tokio::spawn(accept_connections(listener, target_port, controls.clone()));
        Self { port, target_port, controls, _listener: AbortOnDropHandle::new(accept_task) }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Rewrites a URL of the target so that it goes through the proxy.
    ///
    /// # Panics
    /// If the URL is not the target's: the test would run without the proxy.
    pub fn url(&self, target_url: &str) -> String {
        let target = format!("127.0.0.1:{}", self.target_port);
        assert!(target_url.contains(&target), "the URL does not point at {target}");
        target_url.replacen(&target, &format!("127.0.0.1:{}", self.port), 1)
    }

    /// Closes every connection, and each new one as it arrives.
    pub fn cut(&self) {
        self.select_connections("").cut();
    }

    /// A black hole: sockets open and stay open, and nothing passes. What was sent arrives on
    /// [`restore`](Self::restore), as it does when TCP resends it.
    pub fn freeze(&self) {
        self.select_connections("").freeze();
    }

    /// Adds `latency` in each direction.
    pub fn delay(&self, latency: Duration) {
        self.select_connections("").delay(latency);
    }

    /// Ends every fault, those set through [`select_connections`](Self::select_connections) too.
    pub fn restore(&self) {
        self.controls.faults.send_modify(Faults::restore);
    }

    /// The connections, present and future, whose client sends `marker` in its first 16 KiB.
    pub fn select_connections(&self, marker: impl AsRef<[u8]>) -> ConnectionGroup<'_> {
        ConnectionGroup::new(&self.controls.faults, marker.as_ref())
    }

    /// Holds the next request that contains `pattern` until the [`Hold`] is released.
    pub fn hold(&self, pattern: impl AsRef<[u8]>) -> Hold {
        Hold::new(self.controls.triggers.add(pattern.as_ref(), Action::HoldRequest))
    }

    /// Lets the server run the next request that contains `pattern`, and holds its reply until the
    /// [`Hold`] is released.
    pub fn hold_reply_to(&self, pattern: impl AsRef<[u8]>) -> Hold {
        Hold::new(self.controls.triggers.add(pattern.as_ref(), Action::HoldReply))
    }

    /// Lets the server run the next request that contains `pattern`, then drops its reply and closes
    /// the connection: the client cannot know that it succeeded.
    pub fn lose_reply_to(&self, pattern: impl AsRef<[u8]>) -> LostReply {
        LostReply::new(self.controls.triggers.add(pattern.as_ref(), Action::LoseReply))
    }

    /// Counts how often clients send `pattern` from now on.
    pub fn count(&self, pattern: impl AsRef<[u8]>) -> Counter {
        self.controls.triggers.add_counter(pattern.as_ref(), usize::MAX)
    }

    /// Counts the requests that contain `pattern` from now on, however often each contains it.
    pub fn count_requests(&self, pattern: impl AsRef<[u8]>) -> Counter {
        self.controls.triggers.add_counter(pattern.as_ref(), 1)
    }
}

async fn accept_connections(listener: TcpListener, target_port: u16, controls: Arc<Controls>) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Ok((client, _)) = listener.accept() => {
                connections.spawn(relay::run(client, target_port, controls.clone()));
            }
            Some(_) = connections.join_next() => {}
            // Accepting failed, for lack of file descriptors most likely.
            else => tokio::task::yield_now().await,
        }
    }
}
