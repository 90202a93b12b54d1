//! Redlock: a mutex that is held if a quorum of independent servers grants it within the lease.
//!
//! All servers are queried concurrently, so a hung server does not delay a quorum of the others.
//! The elapsed time and a clock-drift allowance are deducted from the lease, as for every lock.
//!
//! It tolerates the failure of a minority of servers. It does not tolerate a paused holder, a clock
//! jump, or a server that restarts without its data within one lease. It has no fencing token,
//! because independent counters have no common order.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;

use super::acquire::Lock;
use super::backend::{AcquireResult, LockBackend, RedisFuture, to_millis};
use super::context::LockContext;
use super::mutex::MutexGroup;
use super::namespace::LockNamespace;
use crate::redis::{Redis, RedisError};

/// Waiters rely on polling, because no single server observes every release.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Creates locks on independent servers. Use an odd number, none of them a replica of another.
#[derive(Clone)]
pub struct Redlock {
    namespaces: Vec<Arc<LockNamespace>>,
    context: Arc<LockContext>,
}

impl Redlock {
    /// Every Redis key starts with `key_prefix`. Returns `None` if `servers` is empty.
    pub fn new(servers: impl IntoIterator<Item = Redis>, key_prefix: &str) -> Option<Self> {
        let namespaces: Vec<_> =
            servers.into_iter().map(|redis| LockNamespace::new(redis, key_prefix)).collect();
        let context = Arc::new(LockContext::new(namespaces.first()?.redis.runtime()));
        Some(Self { namespaces, context })
    }

    /// The mutex `name`. It is unavailable while a majority of the servers is unavailable.
    pub fn mutex(&self, name: &str) -> Lock {
        let servers =
            self.namespaces.iter().map(|namespace| MutexGroup::new(namespace, &[name])).collect();
        Lock::new(&self.context, QuorumLock { servers })
            .with_local_queue(name)
            .with_poll_interval(POLL_INTERVAL)
    }
}

struct QuorumLock {
    servers: Vec<MutexGroup>,
}

#[derive(Default)]
struct Votes {
    yes_count: usize,
    no_count: usize,
    last_error: Option<RedisError>,
}

impl Votes {
    fn record_reply(&mut self, reply: Result<bool, RedisError>) {
        match reply {
            Ok(true) => self.yes_count += 1,
            Ok(false) => self.no_count += 1,
            Err(error) => self.last_error = Some(error),
        }
    }
}

impl QuorumLock {
    fn quorum(&self) -> usize {
        self.servers.len() / 2 + 1
    }

    /// Returns as soon as a quorum agrees. Commands already sent to other servers still execute.
    async fn collect_quorum_votes<'a>(
        &'a self,
        send: impl Fn(&'a MutexGroup) -> RedisFuture<'a, bool>,
    ) -> Votes {
        let mut replies: FuturesUnordered<_> = self.servers.iter().map(send).collect();
        let mut votes = Votes::default();
        while votes.yes_count.max(votes.no_count) < self.quorum()
            && let Some(reply) = replies.next().await
        {
            votes.record_reply(reply);
        }
        votes
    }

    /// Waits for every server, up to its timeout, because a script may need a second round trip
    /// after NOSCRIPT. Returns whether a quorum holds the lock, or an error if the failed servers
    /// could change that result.
    async fn send_to_all<'a>(
        &'a self,
        send: impl Fn(&'a MutexGroup) -> RedisFuture<'a, bool>,
    ) -> Result<bool, RedisError> {
        let mut votes = Votes::default();
        for reply in join_all(self.servers.iter().map(send)).await {
            votes.record_reply(reply);
        }
        let has_quorum = votes.yes_count >= self.quorum();
        let is_undecided = !has_quorum && self.servers.len() - votes.no_count >= self.quorum();
        votes.last_error.filter(|_| is_undecided).map_or(Ok(has_quorum), Err)
    }
}

impl LockBackend for QuorumLock {
    fn acquire<'a>(
        &'a self,
        owner_id: &'a str,
        lease: Duration,
        _will_wait: bool,
    ) -> RedisFuture<'a, AcquireResult> {
        let send_set_nx = move |server: &'a MutexGroup| -> RedisFuture<'a, bool> {
            let mut command = redis::cmd("SET");
            command.arg(&server.keys[0]).arg(owner_id).arg("NX").arg("PX").arg(to_millis(lease));
            Box::pin(async move { server.namespace.redis.query(&command).await })
        };
        Box::pin(async move {
            let votes = self.collect_quorum_votes(send_set_nx).await;
            if votes.yes_count >= self.quorum() {
                return Ok(AcquireResult::Acquired { tokens: Vec::new() });
            }
            // Holding a minority could prevent every other client from reaching a quorum.
            let needs_cleanup = self.release(owner_id).await.is_err();
            match votes.last_error {
                Some(error) if votes.yes_count + votes.no_count < self.quorum() => Err(error),
                _ => Ok(AcquireResult::Busy { needs_cleanup }),
            }
        })
    }

    fn renew<'a>(&'a self, owner_id: &'a str, lease: Duration) -> RedisFuture<'a, bool> {
        Box::pin(self.send_to_all(move |server| server.renew(owner_id, lease)))
    }

    fn release<'a>(&'a self, owner_id: &'a str) -> RedisFuture<'a, bool> {
        Box::pin(self.send_to_all(move |server| server.release(owner_id)))
    }
}
