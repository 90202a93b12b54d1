//! A pub/sub subscription that resubscribes automatically, with exponential backoff.
//!
//! Redis does not buffer messages for a disconnected subscriber. [`SubscriptionEvent::Resync`]
//! tells the consumer when it may have missed some, and must recover its state by other means.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use redis::aio::PubSub;
use tokio::sync::broadcast;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::backoff::Backoff;
use super::connections::ConnectionSet;
use super::deadline::Deadline;
use super::error::RedisError;
use super::state::ClientState;

/// Events buffered for a slow consumer. On overflow it receives `Resync`.
const BUFFER_CAPACITY: usize = 4096;
/// Without pings, a half-open TCP connection is indistinguishable from an idle channel.
const PING_INTERVAL: Duration = Duration::from_millis(500);
/// For connecting, for SUBSCRIBE and for each ping.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(1);
/// The supervisor's reconnect ends a backoff early, so the maximum rarely delays recovery.
const INITIAL_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// An event of a [`Subscription`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SubscriptionEvent {
    /// A published message.
    Message(Bytes),
    /// The subscription is active, and earlier messages may have been lost. This is the first
    /// event, and it recurs after each reconnect and each buffer overflow.
    Resync,
}

/// A subscription to one channel. Dropping it unsubscribes.
#[derive(Debug)]
pub struct Subscription {
    events: broadcast::Receiver<SubscriptionEvent>,
    _task: AbortOnDropHandle<()>,
}

impl Subscription {
    /// `keep_alive` is dropped together with the subscription.
    pub(super) fn spawn(
        state: &Arc<ClientState>,
        channel: &str,
        keep_alive: impl Send + 'static,
    ) -> Self {
        let (sender, events) = broadcast::channel(BUFFER_CAPACITY);
        let subscriber = Subscriber {
            state: Arc::clone(state),
            channel: channel.to_owned(),
            sender,
            backoff: Backoff::new(INITIAL_BACKOFF, MAX_BACKOFF),
        };
        let task = state.runtime.spawn(async move {
            let _keep_alive = keep_alive;
            subscriber.run().await;
        });
        Self { events, _task: AbortOnDropHandle::new(task) }
    }

    /// Waits for the next event. Cancel-safe.
    pub async fn next(&mut self) -> SubscriptionEvent {
        match self.events.recv().await {
            Ok(event) => event,
            Err(broadcast::error::RecvError::Lagged(_)) => SubscriptionEvent::Resync,
            // The client's runtime has shut down, so there will be no more events.
            Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
        }
    }
}

struct Subscriber {
    state: Arc<ClientState>,
    channel: String,
    sender: broadcast::Sender<SubscriptionEvent>,
    backoff: Backoff,
}

impl Subscriber {
    async fn run(mut self) {
        let state = Arc::clone(&self.state);
        for attempt in 0_usize.. {
            let reconnected = state.reconnected.notified();
            if let Some(connections) = state.connections.load_full()
                && let Err(error) = self.subscribe_and_forward(&connections, attempt).await
            {
                tracing::debug!(channel = self.channel, %error, "subscription failed");
                // For example WRONGPASS after a password change: established connections still
                // work, so the supervisor does not see it.
                if error.server_code().is_some() {
                    self.record_rejection(&error);
                }
            }
            _ = timeout(self.backoff.next_delay(), reconnected).await;
        }
    }

    /// Returns when the connection fails, or when `connections` is replaced.
    async fn subscribe_and_forward(
        &mut self,
        connections: &Arc<ConnectionSet>,
        attempt: usize,
    ) -> Result<(), RedisError> {
        let mut pubsub = connect_pubsub(connections, attempt).await?;
        // After a rejection the connection is still usable, so only SUBSCRIBE is retried.
        while let Err(error) =
            Deadline::after(COMMAND_TIMEOUT).enforce(pubsub.subscribe(&self.channel)).await
        {
            if !error.is_rejection() || !self.is_current(connections) {
                return Err(error);
            }
            self.record_rejection(&error);
            sleep(self.backoff.next_delay()).await;
        }
        self.backoff.reset();
        _ = self.sender.send(SubscriptionEvent::Resync);

        let (mut sink, mut messages) = pubsub.split();
        let forward_messages = async {
            while let Some(message) = messages.next().await {
                let payload = Bytes::copy_from_slice(message.get_payload_bytes());
                _ = self.sender.send(SubscriptionEvent::Message(payload));
            }
            Err(RedisError::Disconnected)
        };
        let monitor_connection = async {
            while self.is_current(connections) {
                sleep(PING_INTERVAL).await;
                match Deadline::after(COMMAND_TIMEOUT).enforce(sink.ping::<()>()).await {
                    // An ACL that forbids PING still proves that the connection is alive.
                    Err(error) if !error.is_rejection() => return Err(error),
                    _ => {}
                }
            }
            Ok(())
        };
        tokio::select! {
            result = forward_messages => result,
            result = monitor_connection => result,
        }
    }

    fn is_current(&self, connections: &Arc<ConnectionSet>) -> bool {
        self.state
            .connections
            .load()
            .as_ref()
            .is_some_and(|latest| Arc::ptr_eq(latest, connections))
    }

    fn record_rejection(&self, error: &RedisError) {
        let context = format!("cannot subscribe to {}", self.channel);
        self.state.health.record_rejection(&context, error);
    }
}

/// A Cluster forwards each message to every node, so successive attempts rotate over its shards.
async fn connect_pubsub(connections: &ConnectionSet, attempt: usize) -> Result<PubSub, RedisError> {
    let shards: Vec<_> = connections.shards.iter().filter(|shard| shard.is_available()).collect();
    let index = attempt.checked_rem(shards.len()).ok_or(RedisError::Disconnected)?;
    Deadline::after(COMMAND_TIMEOUT).enforce(shards[index].client.get_async_pubsub()).await
}
