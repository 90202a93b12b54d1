//! The location of a set of locks: one Redis deployment and one key prefix.

use std::sync::Arc;

use crate::redis::{Redis, format_tagged_key};

pub(super) struct LockNamespace {
    pub redis: Redis,
    /// The pub/sub channel on which a release publishes the next waiter's owner id.
    pub wakeup_channel: String,
    key_prefix: String,
}

impl LockNamespace {
    pub fn new(redis: Redis, key_prefix: &str) -> Arc<Self> {
        let key_prefix = key_prefix.trim_end_matches(':').to_owned();
        Arc::new(Self { redis, wakeup_channel: format!("{key_prefix}:lock-wakeups"), key_prefix })
    }

    pub fn format_key(&self, key_type: &str, name: &str) -> String {
        format_tagged_key(&self.key_prefix, key_type, name)
    }
}
