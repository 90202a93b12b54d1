//! Antipatterns: deliberately incorrect code, one per file. Do not copy it.
//!
//! Each appears in widely copied tutorials, and an experiment demonstrates its failure.

mod ack_before_commit;
pub mod blind_unlock;
pub mod check_then_unlock;
mod context;
mod local_mutex;
mod read_then_write;
mod server;
pub mod set_nx_lock;
pub mod status_guard_only;
pub mod unconditional_payment;
mod watch_multi;

use clap::ValueEnum;

pub use self::{ack_before_commit::ORDER_STREAM_KEY, server::serve, watch_multi::RETRY_COUNT_KEY};

/// An incorrect purchase implementation. An instance started with one is the real service except
/// for its purchase route, which sells one unit per request and ignores `per_user_limit` and
/// idempotency keys.
#[derive(ValueEnum, Debug, Clone, Copy, PartialEq, Eq)]
pub enum Antipattern {
    /// Oversells through lost updates.
    ReadThenWrite,
    /// Oversells with two or more instances.
    LocalMutex,
    /// Does not oversell, but retries heavily under contention.
    WatchMulti,
    /// Responds before the commit, and loses orders when Redis crashes.
    #[value(name = "early-answer")]
    AckBeforeCommit,
}
