//! The state that the client handles, the supervisor and the subscriptions share.

use arc_swap::ArcSwapOption;
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::address::Address;
use super::connections::ConnectionSet;
use super::health::Health;
use super::options::RedisOptions;
use crate::circuit_breaker::{CircuitBreaker, Telemetry};

pub(super) struct ClientState {
    pub address: Address,
    pub options: RedisOptions,
    /// On a Cluster, the supervisor opens it only when no shard is usable.
    pub breaker: CircuitBreaker,
    pub health: Health,
    /// `None` until the first connection succeeds.
    pub connections: ArcSwapOption<ConnectionSet>,
    /// Wakes the supervisor.
    pub call_failed: Notify,
    /// Wakes the subscriptions that are in backoff.
    pub reconnected: Notify,
    /// All sockets are opened on this runtime, because a socket depends on the one that opened it.
    pub runtime: Handle,
}

impl ClientState {
    pub fn new(address: Address, options: RedisOptions) -> Self {
        Self {
            address,
            // `health` logs an open circuit together with its cause.
            breaker: CircuitBreaker::create(
                options.name,
                options.circuit_breaker,
                Telemetry::Metrics,
            ),
            health: Health::new(options.name),
            options,
            connections: ArcSwapOption::empty(),
            call_failed: Notify::new(),
            reconnected: Notify::new(),
            runtime: Handle::current(),
        }
    }
}
