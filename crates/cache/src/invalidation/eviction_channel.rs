//! Broadcasts L1 evictions of one entity to the other processes, through Redis pub/sub.
//!
//! Delivery is at most once. After a reconnect the subscriber reports [`Eviction::Unknown`].

use redis::cmd;
use serde::{Deserialize, Serialize};

use crate::redis::{Redis, RedisError, Subscription, SubscriptionEvent};

/// An eviction received from another process.
pub(crate) enum Eviction {
    /// The key with this `Display` text was invalidated.
    Key(String),
    /// The whole cache was cleared.
    Clear,
    /// Messages were lost or malformed, so any key may have been invalidated.
    Unknown,
}

#[derive(Serialize, Deserialize)]
struct EvictionMessage {
    #[serde(rename = "from")]
    sender_id: u64,
    /// `None` clears the cache.
    key: Option<String>,
}

#[derive(Clone)]
pub(crate) struct EvictionChannel {
    redis: Redis,
    name: String,
    /// Identifies this cache's own messages, which its subscriber skips.
    sender_id: u64,
}

impl EvictionChannel {
    pub fn new(redis: &Redis, key_prefix: &str, entity: &str) -> Self {
        let name = format!("{key_prefix}:evict:{entity}");
        Self { redis: redis.clone(), name, sender_id: rand::random() }
    }

    pub async fn publish_key(&self, key: String) -> Result<(), RedisError> {
        self.publish_message(Some(key)).await
    }

    pub async fn publish_clear(&self) -> Result<(), RedisError> {
        self.publish_message(None).await
    }

    pub fn subscribe(&self) -> EvictionSubscriber {
        EvictionSubscriber {
            subscription: self.redis.subscribe(&self.name),
            own_id: self.sender_id,
        }
    }

    async fn publish_message(&self, key: Option<String>) -> Result<(), RedisError> {
        let json = serde_json::json!(EvictionMessage { sender_id: self.sender_id, key });
        self.redis.query(cmd("PUBLISH").arg(&self.name).arg(json.to_string())).await
    }
}

pub(crate) struct EvictionSubscriber {
    subscription: Subscription,
    own_id: u64,
}

impl EvictionSubscriber {
    pub async fn next(&mut self) -> Eviction {
        loop {
            let SubscriptionEvent::Message(json) = self.subscription.next().await else {
                return Eviction::Unknown;
            };
            match serde_json::from_slice(&json) {
                Ok(EvictionMessage { sender_id, .. }) if sender_id == self.own_id => {}
                Ok(EvictionMessage { key, .. }) => {
                    return key.map_or(Eviction::Clear, Eviction::Key);
                }
                Err(_) => return Eviction::Unknown,
            }
        }
    }
}
