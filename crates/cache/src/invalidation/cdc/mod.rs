//! Invalidation by change data capture (CDC): an entry is valid if
//! `entry.version >= watermark(key)`.
//!
//! ```text
//! binlog:     heartbeat 40 ── key 7 changes ── heartbeat 41 ── heartbeat 42
//! watermark:                                   watermark(7) = 41
//! entries:    version 40: stale                version 41 or 42: valid
//! ```
//!
//! The database holds a logical clock that each [`Heartbeat`] advances. Its log contains the
//! heartbeats and all row changes in commit order. A query reads the clock together with the rows,
//! which gives their [`Version`]. The [`ChangeFeed`] consumes the log and maintains the
//! [`Watermarks`]. Correctness never depends on deleting a cache entry, so a slow reader, a crashed
//! writer and a Redis restored from a backup are all handled by the same comparison.
//!
//! This module contains no SQL. A CDC worker writes [`ChangeFeed::next_heartbeat_payload`] to the
//! clock and reports the log's events to the feed. [`MemoryLog`] is a minimal worker.

mod change_feed;
mod feed_state;
mod heartbeat;
mod lease;
mod memory_log;
mod snapshot;
mod watermarks;
mod write_barrier;

pub use change_feed::ChangeFeed;
pub use heartbeat::{HEARTBEAT_INTERVAL, Heartbeat, HeartbeatPayload, Version};
pub use lease::LEASE_DURATION;
pub use memory_log::MemoryLog;
pub use snapshot::{Snapshot, SnapshotError};
pub use watermarks::Watermarks;
