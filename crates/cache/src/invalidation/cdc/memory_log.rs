//! An in-memory clock and change log: a minimal CDC worker for examples, tests and in-process
//! data. Each event is delivered synchronously to every subscribed feed.

use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::change_feed::ChangeFeed;
use super::heartbeat::{HEARTBEAT_INTERVAL, Heartbeat, Version};

/// Replaces a database's clock and binlog. Clones share its state.
///
/// ```
/// let log = flashmart_cache::invalidation::cdc::MemoryLog::new();
/// let feed = log.create_feed();
/// let version = log.current_version(); // read the version before the value
///
/// log.record_change("city", "Oslo"); // change the value before recording the change
/// log.write_heartbeat(&feed);
/// assert!(version < feed.watermarks("city").get("Oslo"));
/// ```
#[derive(Clone)]
pub struct MemoryLog(Arc<Mutex<LogState>>);

struct LogState {
    version: Version,
    database_id: u64,
    feeds: Vec<ChangeFeed>,
}

impl Default for MemoryLog {
    fn default() -> Self {
        Self::new()
    }
}

impl MemoryLog {
    /// Creates an empty log with a random database id.
    pub fn new() -> Self {
        let state =
            LogState { version: Version(1), database_id: rand::random(), feeds: Vec::new() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Creates a feed that represents one process. It is current while its heartbeats continue.
    pub fn create_feed(&self) -> ChangeFeed {
        let feed = ChangeFeed::new();
        self.0.lock().feeds.push(feed.clone());
        // The first heartbeat shows that the feed has caught up; the second acquires the lease.
        self.write_heartbeat(&feed);
        self.write_heartbeat(&feed);
        feed
    }

    /// Writes the heartbeats of `feed`, periodically and on request, until the handle is dropped.
    pub fn spawn_heartbeat_writer(&self, feed: &ChangeFeed) -> AbortOnDropHandle<()> {
        let (log, feed) = (self.clone(), feed.clone());
        AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                _ = timeout(HEARTBEAT_INTERVAL, feed.wait_for_heartbeat_request()).await;
                log.write_heartbeat(&feed);
            }
        }))
    }

    /// The version of any value that is read after this call.
    pub fn current_version(&self) -> Version {
        self.0.lock().version
    }

    /// Reports a completed change of `key` to every feed.
    pub fn record_change(&self, entity: &'static str, key: &(impl Hash + ?Sized)) {
        for feed in &self.0.lock().feeds {
            feed.record_change(entity, key);
        }
    }

    /// Writes one heartbeat for `sender`, and returns its version.
    pub fn write_heartbeat(&self, sender: &ChangeFeed) -> Version {
        let mut log = self.0.lock();
        let heartbeat = Heartbeat {
            version: Version(log.version.0 + 1),
            previous_version: log.version,
            database_id: log.database_id,
            payload: sender.next_heartbeat_payload(),
        };
        log.version = heartbeat.version;
        for feed in &log.feeds {
            feed.record_heartbeat(heartbeat);
        }
        heartbeat.version
    }
}
