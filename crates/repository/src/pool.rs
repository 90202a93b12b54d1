//! The MySQL connection pools. Each kind of work has its own, so none can starve another.
//!
//! An operation runs in its own task, so a caller that is dropped (actix drops a handler when the
//! client resets the connection) cannot interrupt a transaction or desynchronize the protocol.
//! An operation that times out is killed on the server, and keeps its slot in the pool until its
//! session has ended. The server therefore never has more sessions than [`Pool::max_connections`].

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use deadpool::managed::{self, Metrics, Object, PoolError, RecycleResult};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use sqlx::{Connection, Execute, Executor, MySql, MySqlConnection, mysql::MySqlRow};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};
use tokio::{
    runtime::Handle,
    sync::oneshot,
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use crate::{
    Error, Result,
    database_url::DatabaseUrl,
    session::{Session, check_server},
};

/// Connections that are idle for this long are closed. With [`IDLE_CHECK_INTERVAL`] added, it is
/// below `wait_timeout` in sql/session.sql, after which the server closes them.
const IDLE_TIMEOUT: Duration = Duration::from_millis(2500);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The maximum wait for a connection, including the time to open it.
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(2);
/// More callers than can be served within [`ACQUIRE_TIMEOUT`]. Further ones fail immediately.
const MAX_WAITERS: usize = 4096;
/// Between checks of whether a killed session has ended.
const KILL_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How long a failure to connect is reported by [`Pool::find_recent_connect_error`].
const CONNECT_ERROR_TTL: Duration = Duration::from_secs(2);

/// A kind of work, which has its own connections and timeouts.
#[derive(Clone, Copy, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum PoolKind {
    /// Lookups by key.
    Read,
    /// Pages of public lists, which anonymous clients can make expensive.
    List,
    /// Order batches: one connection for each group commit partition.
    Order,
    /// All other writes of requests.
    Write,
    /// Background work that expects to wait for row locks.
    LockWait,
    /// Table scans and bulk inserts.
    Bulk,
    /// The change feed's heartbeat.
    Heartbeat,
    /// Pings and KILL statements.
    Probe,
    /// The test of whether commits succeed. Each call opens a new connection, to test the login too.
    WriteProbe,
}

struct PoolLimits {
    connections: usize,
    /// For one operation, on the client.
    timeout: Duration,
    /// For one row lock or metadata lock, on the server.
    lock_wait_timeout: Duration,
}

impl PoolKind {
    fn limits(self) -> PoolLimits {
        let (connections, timeout_secs, lock_wait_secs) = match self {
            Self::Read => (6, 2, 1),
            Self::List => (2, 2, 1),
            Self::Order => (8, 6, 1),
            // Waits longer than `wait_timeout`, to outlast a paused instance that holds the row.
            Self::Write => (5, 6, 5),
            Self::LockWait => (2, 6, 1),
            Self::Bulk => (2, 600, 5),
            Self::Heartbeat | Self::WriteProbe => (1, 2, 1),
            Self::Probe => (1, 1, 1),
        };
        PoolLimits {
            connections,
            timeout: Duration::from_secs(timeout_secs),
            lock_wait_timeout: Duration::from_secs(lock_wait_secs),
        }
    }
}

struct SessionManager {
    url: DatabaseUrl,
    lock_wait_timeout: Duration,
}

struct PooledSession {
    session: Session,
    released_at: Instant,
}

impl managed::Manager for SessionManager {
    type Type = PooledSession;
    type Error = Error;

    async fn create(&self) -> Result<PooledSession> {
        let session = Session::open(&self.url, self.lock_wait_timeout).await?;
        Ok(PooledSession { session, released_at: Instant::now() })
    }

    /// No ping, which would cost a round trip. Only a process that was paused finds a session here
    /// that the idle check has missed.
    async fn recycle(&self, pooled: &mut PooledSession, _: &Metrics) -> RecycleResult<Error> {
        if pooled.released_at.elapsed() > IDLE_TIMEOUT + IDLE_CHECK_INTERVAL {
            return Err(managed::RecycleError::message("idle timeout"));
        }
        Ok(())
    }
}

struct SessionPool {
    sessions: managed::Pool<SessionManager>,
    call_count: metrics::Counter,
}

/// The connections to the shop's database. Clones share them.
#[derive(Clone)]
pub struct Pool(Arc<PoolState>);

struct PoolState {
    url: DatabaseUrl,
    /// Indexed by [`PoolKind`].
    pools: Vec<SessionPool>,
    last_connect_error: Mutex<Option<(Instant, String)>>,
    /// A socket belongs to the runtime that opened it, and each actix worker has its own runtime.
    runtime: Handle,
    tasks: TaskTracker,
}

impl Pool {
    /// Validates `url`, and checks the login and the server's version. It changes nothing.
    pub async fn connect(url: &str) -> Result<Self> {
        let url = DatabaseUrl::parse(url)?;
        check_server(&url).await?;
        let build_pool = |kind: PoolKind| {
            let PoolLimits { connections, lock_wait_timeout, .. } = kind.limits();
            let manager = SessionManager { url: url.clone(), lock_wait_timeout };
            let sessions = managed::Pool::builder(manager)
                .max_size(connections)
                // The most recently used session has its statements prepared.
                .queue_mode(managed::QueueMode::Lifo)
                .build()
                .map_err(|error| Error::Misconfigured(error.to_string()))?;
            let name: &str = kind.into();
            let call_count = metrics::counter!("flashmart_mysql_calls_total", "work" => name);
            Ok(SessionPool { sessions, call_count })
        };
        let state = Arc::new(PoolState {
            pools: PoolKind::iter().map(build_pool).collect::<Result<_>>()?,
            url,
            last_connect_error: Mutex::default(),
            runtime: Handle::current(),
            tasks: TaskTracker::new(),
        });
        tokio::spawn(close_idle_sessions(Arc::downgrade(&state)));
        Ok(Self(state))
    }

    /// The total size of the pools, and so the maximum number of concurrent queries.
    pub fn max_connections() -> usize {
        PoolKind::iter().map(|kind| kind.limits().connections).sum()
    }

    /// Succeeds if MySQL responds within a second, however busy the other pools are.
    pub async fn ping(&self) -> Result<()> {
        self.run(PoolKind::Probe, |connection| async { Ok(connection.ping().await?) }.boxed()).await
    }

    /// The error of a connection attempt that failed within the last [`CONNECT_ERROR_TTL`].
    pub fn find_recent_connect_error(&self) -> Option<String> {
        let (failed_at, message) = self.0.last_connect_error.lock().clone()?;
        (failed_at.elapsed() < CONNECT_ERROR_TTL).then_some(message)
    }

    /// Waits for the operations in flight, then closes every connection.
    pub async fn close(&self) {
        self.0.tasks.close();
        timeout(PoolKind::Write.limits().timeout, self.0.tasks.wait()).await.ok();
        self.close_sessions_idle_for(Duration::ZERO).await;
    }

    pub(crate) fn url(&self) -> &DatabaseUrl {
        &self.0.url
    }

    /// Runs `operation` on a connection until it ends or times out, even if the caller is dropped.
    /// After an error, any open transaction has been rolled back.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        kind: PoolKind,
        operation: impl FnOnce(&mut MySqlConnection) -> BoxFuture<'_, Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.0.pools[kind as usize].call_count.increment(1);
        let (sender, receiver) = oneshot::channel();
        let (pool, operation_timeout) = (self.clone(), kind.limits().timeout);
        let task = async move {
            let mut pooled = match pool.acquire(kind).await {
                Ok(pooled) => pooled,
                Err(error) => return drop(sender.send(Err(error))),
            };
            let run = run_or_roll_back(&mut pooled.session.connection, operation);
            match timeout(operation_timeout, run).await {
                Ok((result, is_reusable)) => {
                    release(pooled, is_reusable, kind).await;
                    sender.send(result).ok();
                }
                Err(_elapsed) => {
                    sender.send(Err(Error::Timeout(operation_timeout))).ok();
                    // The probe pool's only connection cannot kill itself.
                    if kind != PoolKind::Probe {
                        while let Ok(true) = pool.kill_session(&pooled.session.lock_name).await {
                            sleep(KILL_POLL_INTERVAL).await;
                        }
                    }
                    drop(Object::take(pooled));
                }
            }
        };
        self.0.tasks.spawn_on(task, &self.0.runtime);
        receiver.await.unwrap_or(Err(Error::Timeout(operation_timeout)))
    }

    /// Runs one statement and returns its rows.
    pub(crate) async fn fetch_rows(
        &self,
        kind: PoolKind,
        query: impl Execute<'static, MySql> + 'static,
    ) -> Result<Vec<MySqlRow>> {
        self.run(kind, |connection| async { Ok(connection.fetch_all(query).await?) }.boxed()).await
    }

    async fn acquire(&self, kind: PoolKind) -> Result<Object<SessionManager>> {
        let sessions = &self.0.pools[kind as usize].sessions;
        let acquire_timeout = ACQUIRE_TIMEOUT.min(kind.limits().timeout);
        let exhausted = Error::PoolExhausted { pool: kind.into(), acquire_timeout };
        if sessions.status().waiting >= MAX_WAITERS {
            return Err(exhausted);
        }
        match timeout(acquire_timeout, sessions.get()).await {
            Ok(Ok(pooled)) => Ok(pooled),
            Ok(Err(PoolError::Backend(error))) => {
                *self.0.last_connect_error.lock() = Some((Instant::now(), error.to_string()));
                Err(error)
            }
            Err(_elapsed) if sessions.status().size == 0 => Err(Error::Timeout(acquire_timeout)),
            _ => Err(exhausted),
        }
    }

    /// Kills the session that holds `lock_name`, and returns whether it still existed. Closing the
    /// socket is not enough: a server thread that waits for a lock or a disk does not notice that.
    fn kill_session(&self, lock_name: &str) -> BoxFuture<'_, Result<bool>> {
        const UNKNOWN_THREAD: u16 = 1094;
        let kill = sqlx::query("KILL IS_USED_LOCK(?)").bind(lock_name);
        // Boxed, because `run` calls this recursively.
        Box::pin(async move {
            match self.fetch_rows(PoolKind::Probe, kill).await {
                Err(error) if error.has_number(&[UNKNOWN_THREAD]) => Ok(false),
                result => result.map(|_| true),
            }
        })
    }

    async fn close_sessions_idle_for(&self, idle_time: Duration) {
        let idle_sessions = self.0.pools.iter().flat_map(|pool| {
            pool.sessions.retain(|pooled, _| pooled.released_at.elapsed() < idle_time).removed
        });
        let closing = idle_sessions.map(|pooled| pooled.session.connection.close());
        timeout(IDLE_CHECK_INTERVAL, futures_util::future::join_all(closing)).await.ok();
    }
}

/// Returns the result of `operation`, and whether the connection can be used again.
async fn run_or_roll_back<T>(
    connection: &mut MySqlConnection,
    operation: impl FnOnce(&mut MySqlConnection) -> BoxFuture<'_, Result<T>>,
) -> (Result<T>, bool) {
    let result = operation(connection).await;
    let is_reusable = match &result {
        Ok(_) => true,
        Err(error) => !error.is_outage() && connection.execute("ROLLBACK").await.is_ok(),
    };
    (result, is_reusable)
}

async fn release(mut pooled: Object<SessionManager>, is_reusable: bool, kind: PoolKind) {
    if !is_reusable {
        // The server has probably restarted, so the pool's idle sessions are dead too.
        if let Some(sessions) = Object::pool(&pooled) {
            sessions.retain(|_, _| false);
        }
        drop(Object::take(pooled));
    } else if kind == PoolKind::WriteProbe {
        timeout(IDLE_CHECK_INTERVAL, Object::take(pooled).session.connection.close()).await.ok();
    } else {
        pooled.released_at = Instant::now();
    }
}

async fn close_idle_sessions(state: Weak<PoolState>) {
    while let Some(pool) = state.upgrade().map(Pool) {
        pool.close_sessions_idle_for(IDLE_TIMEOUT).await;
        drop(pool);
        sleep(IDLE_CHECK_INTERVAL).await;
    }
}
