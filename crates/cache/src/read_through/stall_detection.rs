//! Stall detection for stale-if-error: decides when a reader stops waiting for a hung source.
//!
//! An overloaded source must not be classified as hung. The criterion is therefore the time since
//! the source last completed any query, not the latency of one load.

use std::time::Duration;

use tokio::time::sleep;

use super::tiers::Tiers;

/// An overloaded source still completes some query within this time.
const STALL_THRESHOLD: Duration = Duration::from_secs(1);
/// A reader waits at least this long for its own query, since the stalled one may just be slow.
const MIN_WAIT: Duration = Duration::from_millis(200);
/// Applies while the change feed is lagging, which is independent evidence of an outage.
const STALL_THRESHOLD_WITH_LAGGING_FEED: Duration = Duration::from_millis(150);
/// Small relative to each threshold.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Completes when the source appears hung, and returns how long it has been stalled.
pub(crate) async fn wait_until_source_stalls(tiers: &Tiers) -> Duration {
    let mut waited = Duration::ZERO;
    loop {
        let stall_duration = tiers.bulkhead().stall_duration();
        let is_stalled = if tiers.invalidation().is_feed_lagging() {
            stall_duration >= STALL_THRESHOLD_WITH_LAGGING_FEED
        } else {
            stall_duration >= STALL_THRESHOLD && waited >= MIN_WAIT
        };
        if is_stalled {
            return stall_duration;
        }
        sleep(POLL_INTERVAL).await;
        waited += POLL_INTERVAL;
    }
}
