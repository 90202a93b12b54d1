//! A two-level read-through cache for any data that is loaded by key.
//!
//! ```text
//! get → L1 → Bloom filter → L2 (Redis) → single flight → rebuild lock → bulkhead → source
//! ```
//!
//! A service creates one [`Tiers`], and one [`Cache`] per entity from a [`Source`] and a
//! [`Policy`]. `cache.rs` contains the whole algorithm; start reading there.
//!
//! | Problem | Mitigation | File |
//! |---|---|---|
//! | Stale values | CDC watermarks, or cache-aside deletes | `freshness.rs`, `invalidation/` |
//! | Cache penetration (nonexistent keys) | null caching, Bloom filter | `policy.rs`, `bloom_filter.rs` |
//! | Cache breakdown (a hot key expires) | single flight, rebuild lock | `single_flight.rs`, `rebuild_lock.rs` |
//! | | logical expiry, scheduled refresh | `cache.rs`, `hot_keys.rs` |
//! | Cache avalanche (many keys expire) | TTL jitter, L1 | `policy.rs`, `l1.rs` |
//! | | bulkhead, warm-up | `bulkhead.rs`, `warm_up.rs` |
//! | Source outage | stale-if-error | `cache.rs`, `stall_detection.rs` |

mod cache;
mod entry;
mod error;
mod freshness;
mod hot_keys;
mod l1;
mod l2;
mod loader;
mod policy;
mod rebuild_lock;
mod record;
mod source;
mod stall_detection;
mod stats;
mod tiers;
mod warm_up;

pub use cache::Cache;
pub use entry::{CacheResult, Entry, Tier};
pub use error::{BoxError, CacheError};
pub use freshness::ChangeToken;
pub use hot_keys::HotKey;
pub use policy::{Policy, RebuildStrategy};
pub use source::{Loaded, Source};
pub(crate) use stall_detection::wait_until_source_stalls;
pub(crate) use stats::CacheMetrics;
pub use stats::{CacheStats, HitCounts};
pub use tiers::Tiers;
pub use warm_up::WARM_UP_BATCH_SIZE;
