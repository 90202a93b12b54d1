//! Distributed locks on Redis: mutex, fair lock, multi-lock, reentrant lock, read-write lock and
//! Redlock.
//!
//! Each type is a [`Lock`] and returns a [`Guard`]. A type implements only acquire, renew and
//! release (`LockBackend`). Waiting, the watchdog and cleanup after cancellation are shared.
//!
//! ```no_run
//! # async fn example(redis: flashmart_cache::Redis) -> Result<(), flashmart_cache::lock::LockError> {
//! let locks = flashmart_cache::lock::Locks::new(redis, "shop");
//! let guard = locks.mutex("report").lock().await?;
//! println!("writing the report with fencing token {}", guard.token());
//! guard.unlock().await;
//! # Ok(()) }
//! ```
//!
//! A lock is a lease: it can be lost while its holder is paused, or in a Redis failover. If two
//! simultaneous holders would corrupt a resource, the resource must check the fencing token.

/// Concatenates files in `lua/` into one script: the helper files first, then the body.
macro_rules! script {
    ($($file:literal),+) => {
        crate::redis::Script::new(concat!($(include_str!(concat!("lua/", $file, ".lua"))),+))
    };
}

mod acquire;
mod backend;
mod context;
mod fair;
mod fencing;
mod guard;
mod held_lock;
mod lease;
mod local_queue;
mod locks;
mod multi;
mod mutex;
mod namespace;
mod read_write;
mod redlock;
mod reentrant;
mod shared;
mod wakeups;
mod watchdog;

pub use self::acquire::{Lock, LockError};
pub use self::guard::{Guard, UnlockResult};
pub use self::lease::Lease;
pub use self::locks::Locks;
pub use self::read_write::ReadWriteLock;
pub use self::redlock::Redlock;
pub use self::reentrant::Owner;
