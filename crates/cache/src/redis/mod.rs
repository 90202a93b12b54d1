//! The Redis client: one handle for a standalone server, Sentinel or a Cluster.
//!
//! Every call has a timeout and passes a circuit breaker, so a hung server costs a caller at most
//! one timeout, and nothing once the circuit is open. A failed call may still have been executed:
//! send only idempotent commands.
//!
//! Calls share one multiplexed connection, because a pool checkout costs an extra round trip. The
//! connection pool serves only operations that need a dedicated connection.

mod address;
mod backoff;
mod client;
mod connections;
mod deadline;
mod error;
mod hash_tag;
mod health;
mod options;
mod script;
mod shard;
mod state;
mod subscription;
mod supervisor;
mod topology;

pub use redis::{Cmd, FromRedisValue, ToRedisArgs, Value, cmd};

pub use self::address::InvalidUrl;
pub(crate) use self::backoff::Backoff;
pub use self::client::{Redis, Scan};
pub use self::error::RedisError;
pub(crate) use self::hash_tag::format_tagged_key;
pub use self::options::RedisOptions;
pub use self::script::{Invocation, Script};
pub use self::subscription::{Subscription, SubscriptionEvent};
