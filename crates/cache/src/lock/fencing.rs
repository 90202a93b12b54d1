//! Fencing tokens: each acquisition gets a number greater than all earlier ones.
//!
//! ```text
//! A  acquires the lock with token 33, and pauses until its lease expires
//! B  acquires it with token 34, and writes: the resource stores 34
//! A  resumes and writes with token 33: rejected
//! ```
//!
//! The resource must compare the token and write atomically. `lua/token.lua` generates tokens that
//! are close to the Unix time in microseconds, and exact below 2^53.

use super::namespace::LockNamespace;
use crate::redis::{RedisError, Script};

static RAISE: Script = script!("wait_queue", "token", "raise_token");

/// All names share one counter. On a Cluster the counter must be in the lock's slot, so each name
/// has its own, which expires a day after its last use.
pub(super) fn format_token_counter_key(namespace: &LockNamespace, name: &str) -> String {
    namespace.format_key("token", if namespace.redis.is_cluster() { name } else { "all" })
}

pub(super) async fn raise_token_counter(
    namespace: &LockNamespace,
    name: &str,
    floor: u64,
) -> Result<(), RedisError> {
    namespace.redis.eval(&RAISE.keys(format_token_counter_key(namespace, name)).arg(floor)).await
}
