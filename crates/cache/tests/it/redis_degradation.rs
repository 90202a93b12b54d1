//! A Redis server that is reachable but rejects commands or credentials.
//!
//! Each test runs on a single-threaded runtime, so its thread-local log subscriber and metrics
//! recorder also capture the client's background tasks.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use flashmart_cache::lock::{Lease, LockError, Locks, UnlockResult};
use flashmart_cache::redis::SubscriptionEvent;
use flashmart_cache::{CircuitState, Redis, RedisOptions};
use flashmart_stack::{self as stack, Proxy, wait_until};
use metrics_exporter_prometheus::PrometheusBuilder;
use parking_lot::Mutex;
use redis::cmd;
use tokio::time::{Instant, sleep, timeout};

use crate::connections::{LONG_TIMEOUT, connect};

const SUBSCRIPTION_COUNT: usize = 6;
/// The period over which retries are counted.
const OBSERVATION_PERIOD: Duration = Duration::from_secs(4);

#[derive(Clone, Default)]
struct LogBuffer(Arc<Mutex<Vec<u8>>>);

impl io::Write for LogBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl LogBuffer {
    fn find_lines(&self, text: &str) -> Vec<String> {
        let log = String::from_utf8(self.0.lock().clone()).unwrap();
        log.lines().filter(|line| line.contains(text)).map(str::to_owned).collect()
    }
}

/// Starts a server with an unrestricted user `shop`, and returns that user's URL.
async fn start_server() -> (stack::Redis, String) {
    let server = stack::Redis::start().await;
    run_commands(&server, &["ACL SETUSER shop on >secret +@all ~* &*"]).await;
    let url = format!("redis://shop:secret@127.0.0.1:{}", server.port());
    (server, url)
}

async fn run_commands(server: &stack::Redis, commands: &[&str]) {
    for command in commands {
        server.command::<()>(&command.split(' ').collect::<Vec<_>>()).await.unwrap();
    }
}

async fn count_connections(server: &stack::Redis) -> u64 {
    let info: redis::InfoDict = server.command(&["INFO", "stats"]).await.unwrap();
    info.get("total_connections_received").unwrap()
}

/// Applies `fault` to an idle client and then `repair`, and checks what the client reports.
async fn assert_reported_once(fault: &[&str], repair: &[&str], expected_cause: &str) {
    let (server, url) = start_server().await;
    assert_reported_once_on(&server, &url, fault, repair, expected_cause).await;
}

async fn assert_reported_once_on(
    server: &stack::Redis,
    url: &str,
    fault: &[&str],
    repair: &[&str],
    expected_cause: &str,
) {
    let log = LogBuffer::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone());
    let _log_guard = tracing::subscriber::set_default(subscriber.finish());
    // With a single dispatcher, tracing lets another test's thread disable a callsite globally.
    let _second_dispatcher = tracing::Dispatch::new(tracing_subscriber::registry());
    let recorder = PrometheusBuilder::new().build_recorder();
    let _metrics_guard = metrics::set_default_local_recorder(&recorder);
    let has_gauge_value = |value: u8| {
        recorder
            .handle()
            .render()
            .contains(&format!("flashmart_redis_degraded{{name=\"redis\"}} {value}"))
    };
    let redis = connect(url).await;
    let mut subscriptions: Vec<_> =
        (0..SUBSCRIPTION_COUNT).map(|_| redis.subscribe("news")).collect();
    for subscription in &mut subscriptions {
        assert_eq!(subscription.next().await, SubscriptionEvent::Resync);
    }
    assert!(redis.current_problem().is_none() && has_gauge_value(0));

    run_commands(server, fault).await;
    let has_expected_problem =
        || redis.current_problem().is_some_and(|problem| problem.contains(expected_cause));
    wait_until("the problem is reported", async || has_expected_problem()).await;
    let (started_at, initial_count) = (Instant::now(), count_connections(server).await);
    sleep(OBSERVATION_PERIOD).await;
    let connection_count = count_connections(server).await - initial_count;
    // Per task: up to 6 attempts during the exponential phase, then fewer than 2 per second.
    let max_count = (SUBSCRIPTION_COUNT as u64 + 1) * (6 + 2 * started_at.elapsed().as_secs());
    assert!(connection_count <= max_count, "{connection_count} connections");
    assert!(has_expected_problem() && has_gauge_value(1));

    run_commands(server, repair).await;
    wait_until("the client has recovered", async || redis.current_problem().is_none()).await;
    wait_until("every subscription is active", async || {
        let reply = redis.query::<usize>(cmd("PUBLISH").arg("news").arg("hello")).await;
        reply.is_ok_and(|receiver_count| receiver_count == SUBSCRIPTION_COUNT)
    })
    .await;
    assert!(has_gauge_value(0));
    let warnings = log.find_lines("WARN");
    assert!(
        matches!(&warnings[..], [warning] if warning.contains(expected_cause)),
        "{warnings:#?}"
    );
    assert_eq!(log.find_lines("Redis has recovered").len(), 1);
}

#[tokio::test]
async fn out_of_memory_is_reported_once() {
    let fault = ["CONFIG SET maxmemory-policy noeviction maxmemory 1"];
    assert_reported_once(&fault, &["CONFIG SET maxmemory 0"], "OOM command not allowed").await;
}

#[tokio::test]
async fn acl_without_channels_is_reported_once() {
    let (fault, repair) = (["ACL SETUSER shop resetchannels"], ["ACL SETUSER shop &*"]);
    assert_reported_once(&fault, &repair, "NOPERM").await;
}

#[tokio::test]
async fn acl_without_scripts_is_reported_once() {
    let (fault, repair) = (["ACL SETUSER shop -@scripting"], ["ACL SETUSER shop +@all"]);
    assert_reported_once(&fault, &repair, "NOPERM").await;
}

#[tokio::test]
async fn acl_without_subscribe_is_reported_once() {
    let fault = ["ACL SETUSER shop -subscribe", "CLIENT KILL TYPE pubsub"];
    assert_reported_once(&fault, &["ACL SETUSER shop +@all"], "NOPERM").await;
}

#[tokio::test]
async fn missing_replicas_are_reported_once() {
    let fault = ["CONFIG SET min-replicas-to-write 1"];
    assert_reported_once(&fault, &["CONFIG SET min-replicas-to-write 0"], "NOREPLICAS").await;
}

#[tokio::test]
async fn failed_persistence_is_reported_once() {
    let (server, url) = start_server().await;
    // BGSAVE fails when it renames its temporary file to the name of a directory.
    std::fs::create_dir(server.directory().join("dump.rdb")).unwrap();
    let fault = ["BGSAVE"];
    let config = ["CONFIG", "SET", "save", "3600 1000000", "stop-writes-on-bgsave-error", "yes"];
    server.command::<()>(&config).await.unwrap();
    let repair = ["CONFIG SET stop-writes-on-bgsave-error no"];
    assert_reported_once_on(&server, &url, &fault, &repair, "MISCONF").await;
}

#[tokio::test]
async fn changed_password_is_reported_once() {
    let fault = ["ACL SETUSER shop resetpass >changed", "CLIENT KILL USER shop"];
    assert_reported_once(&fault, &["ACL SETUSER shop >secret"], "WRONGPASS").await;
}

#[tokio::test]
async fn problem_is_known_when_open_returns_and_reads_still_work() {
    let (server, url) = start_server().await;
    run_commands(&server, &["SET a 1", "CONFIG SET maxmemory-policy noeviction maxmemory 1"]).await;
    let options = RedisOptions { command_timeout: LONG_TIMEOUT, ..RedisOptions::default() };
    let redis = Redis::open(&url, options).await.unwrap();

    assert!(redis.current_problem().unwrap().contains("OOM"));
    assert_eq!(redis.circuit_state(), CircuitState::Closed);
    assert_eq!(redis.query::<u32>(cmd("GET").arg("a")).await.unwrap(), 1);
}

#[tokio::test]
async fn rejected_lock_scripts_are_not_retried() {
    let (server, url) = start_server().await;
    run_commands(&server, &["ACL SETUSER shop -@scripting"]).await;
    let proxy = Proxy::start(server.port()).await;
    let locks = Locks::new(connect(&proxy.url(&url)).await, "test");
    let script_calls = proxy.count("EVALSHA");

    let result = locks.mutex("m").lock().await;
    assert!(matches!(result, Err(LockError::Unavailable(error)) if error.is_rejection()));
    wait_until("the cleanup has run", async || script_calls.get() >= 2).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(script_calls.get(), 2, "one acquire and one release");
}

#[tokio::test]
async fn locks_are_handed_over_without_channel_permission() {
    let (server, url) = start_server().await;
    run_commands(&server, &["ACL SETUSER shop resetchannels"]).await;
    let lock = Locks::new(connect(&url).await, "test").fair("m");
    let guard = lock.lock().await.unwrap();
    let waiter = tokio::spawn(async move { lock.try_lock(LONG_TIMEOUT, Lease::default()).await });
    wait_until("the waiter is enqueued", async || {
        server.command::<bool>(&["EXISTS", "test:lock:{m}:line"]).await.unwrap()
    })
    .await;

    assert_eq!(guard.unlock().await, UnlockResult::Released);
    assert!(timeout(LONG_TIMEOUT, waiter).await.unwrap().unwrap().is_ok());
}
