//! Writes heartbeats: twice a second, and immediately when a write barrier needs one.

use std::sync::Arc;

use flashmart_cache::invalidation::cdc::{ChangeFeed, HEARTBEAT_INTERVAL};
use flashmart_repository::{Pool, Result, clock::ClockRepository};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout_at},
};

use super::failure_log::{FailureLog, RETRY_DELAY};

pub struct HeartbeatWriter {
    feed: ChangeFeed,
    /// Locked for the duration of a write, so that heartbeats are sent one at a time.
    clock: Mutex<ClockRepository>,
}

impl HeartbeatWriter {
    pub fn new(pool: &Pool, feed: &ChangeFeed) -> Self {
        Self { feed: feed.clone(), clock: Mutex::new(ClockRepository::new(pool.clone())) }
    }

    pub async fn run(self: Arc<Self>) {
        let mut failures = FailureLog::new("ticker");
        let mut next_due = Instant::now() + HEARTBEAT_INTERVAL;
        loop {
            _ = timeout_at(next_due, self.feed.wait_for_heartbeat_request()).await;
            next_due = Instant::now() + HEARTBEAT_INTERVAL;
            match self.write_heartbeat().await {
                Ok(()) => failures.record_success(),
                Err(error) => {
                    failures.record_failure(error);
                    sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    /// Commits one heartbeat. When this returns, everything logged before the call is visible.
    pub async fn write_heartbeat(&self) -> Result<()> {
        let clock = self.clock.lock().await;
        let payload = self.feed.next_heartbeat_payload();
        clock.write_heartbeat(payload.into(), self.feed.retired_database_id()).await?;
        metrics::counter!("flashmart_feed_ticks_total").increment(1);
        Ok(())
    }
}
