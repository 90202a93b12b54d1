//! Persistent faults, and the connections to which each applies.

use std::collections::HashMap;
use std::time::Duration;

use memchr::memmem;
use tokio::sync::watch;
use tokio::time::Instant;

/// Ordered from mild to severe.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    Delay(Duration),
    Freeze,
    Cut,
}

/// A connection's accept time and the first bytes that its client sent.
pub(super) struct Preamble {
    accepted_at: Instant,
    sent: Vec<u8>,
}

impl Preamble {
    /// The first few requests identify a connection's purpose, such as binlog reader or subscriber.
    const MAX_BYTES: usize = 16 * 1024;

    pub(super) fn new() -> Self {
        Self { accepted_at: Instant::now(), sent: Vec::new() }
    }

    /// Returns whether any byte of `request` was appended.
    pub(super) fn extend(&mut self, request: &[u8]) -> bool {
        let length = request.len().min(Self::MAX_BYTES - self.sent.len());
        self.sent.extend_from_slice(&request[..length]);
        length > 0
    }

    fn contains(&self, marker: &[u8]) -> bool {
        memmem::find(&self.sent, marker).is_some()
    }
}

/// The active faults, each for the connections that sent its marker. The empty marker matches all.
#[derive(Default)]
pub(super) struct Faults {
    active: Vec<(Vec<u8>, Fault)>,
    /// When each marker was last cut. A connection from before then is closed even if the cut was
    /// restored before its task woke up.
    last_cut_at: HashMap<Vec<u8>, Instant>,
}

impl Faults {
    /// Returns the most severe fault that applies to a connection.
    pub(super) fn find_for(&self, preamble: &Preamble) -> Option<Fault> {
        let was_cut = |(marker, &at): (&Vec<u8>, &Instant)| {
            preamble.accepted_at < at && preamble.contains(marker)
        };
        if self.last_cut_at.iter().any(was_cut) {
            return Some(Fault::Cut);
        }
        let matching = self.active.iter().filter(|(marker, _)| preamble.contains(marker));
        matching.map(|&(_, fault)| fault).max()
    }

    pub(super) fn restore(&mut self) {
        self.active.clear();
    }
}

/// A subset of a proxy's connections. See [`Proxy::select_connections`](super::Proxy::select_connections).
pub struct ConnectionGroup<'a> {
    faults: &'a watch::Sender<Faults>,
    marker: Vec<u8>,
}

impl<'a> ConnectionGroup<'a> {
    pub(super) fn new(faults: &'a watch::Sender<Faults>, marker: &[u8]) -> Self {
        Self { faults, marker: marker.to_vec() }
    }

    /// Closes the connections, and each new one as it sends the marker.
    pub fn cut(&self) {
        self.set(Some(Fault::Cut));
    }

    /// Stops forwarding data, and leaves the connections open.
    pub fn freeze(&self) {
        self.set(Some(Fault::Freeze));
    }

    /// Adds `latency` in each direction.
    pub fn delay(&self, latency: Duration) {
        self.set(Some(Fault::Delay(latency)));
    }

    /// Ends the fault that was set for this marker.
    pub fn restore(&self) {
        self.set(None);
    }

    fn set(&self, fault: Option<Fault>) {
        self.faults.send_modify(|faults| {
            if fault == Some(Fault::Cut) {
                faults.last_cut_at.insert(self.marker.clone(), Instant::now());
            }
            faults.active.retain(|(marker, _)| *marker != self.marker);
            faults.active.extend(fault.map(|fault| (self.marker.clone(), fault)));
        });
    }
}
