//! Each `Locks` has its own connections, owner ids and queues, so it represents one instance.
//! Tests that kill or pause an instance run this binary as a child process.

mod fair;
mod fencing;
mod multi;
mod mutex;
mod redlock;
mod shared;
mod watchdog;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use flashmart_cache::lock::{Guard, Lease, Lock, LockError, Locks, UnlockResult};
use flashmart_stack::{self as stack, Process, wait_until};
use tokio::task::JoinHandle;

use crate::connections::{LONG_TIMEOUT, connect};

/// Short enough to expire within a test, and long enough to renew on a loaded machine.
const SHORT_LEASE: Duration = Duration::from_millis(1500);
/// Longer than every wait timeout, so that a leaked lock fails the test.
const LONG_LEASE: Lease = Lease::Watchdog(Duration::from_secs(3600));
const CHILD_REDIS_URL_VARIABLE: &str = "FLASHMART_TEST_CHILD_REDIS";

async fn create_locks(url: &str) -> Locks {
    Locks::new(connect(url).await, "test")
}

async fn start_two_instances() -> (stack::Redis, Locks, Locks) {
    let server = stack::Redis::start().await;
    let (a, b) = (create_locks(&server.url()).await, create_locks(&server.url()).await);
    (server, a, b)
}

async fn acquire_lock(lock: &Lock) -> Guard {
    lock.try_lock(LONG_TIMEOUT, LONG_LEASE).await.expect("the lock")
}

fn spawn_acquire(lock: &Lock) -> JoinHandle<Guard> {
    let lock = lock.clone();
    tokio::spawn(async move { acquire_lock(&lock).await })
}

async fn is_locked(lock: &Lock) -> bool {
    match lock.try_lock(Duration::ZERO, LONG_LEASE).await {
        Ok(guard) => {
            guard.unlock().await;
            false
        }
        Err(LockError::TimedOut) => true,
        Err(error) => panic!("{error}"),
    }
}

async fn wait_for_queue_length(server: &stack::Redis, key: &str, waiters: usize) {
    let queue_key = format!("{key}:line");
    let get_length =
        async || server.command::<usize>(&["ZCARD", &queue_key]).await.expect("ZCARD succeeds");
    wait_until(&format!("{queue_key} has {waiters} waiters"), async || {
        get_length().await == waiters
    })
    .await;
}

/// Acquires all `locks` concurrently and repeatedly, and asserts mutual exclusion.
async fn assert_exclusive(locks: Vec<Lock>) {
    let is_held = Arc::new(AtomicBool::new(false));
    let tasks = locks.into_iter().map(|lock| {
        let is_held = is_held.clone();
        tokio::spawn(async move {
            for _ in 0..15 {
                let guard = acquire_lock(&lock).await;
                assert!(!is_held.swap(true, Ordering::SeqCst), "two holders");
                tokio::time::sleep(Duration::from_millis(1)).await;
                is_held.store(false, Ordering::SeqCst);
                assert_eq!(guard.unlock().await, UnlockResult::Released);
            }
        })
    });
    futures_util::future::try_join_all(tasks).await.expect("one holder at a time");
}

/// Runs the calling test in a child process, in which [`connect_if_child`] returns `Some`.
async fn spawn_child(server: &stack::Redis, ready: &str) -> Process {
    let test = std::thread::current().name().expect("the test's name").to_owned();
    let child = Process::builder(std::env::current_exe().expect("this binary"));
    let child =
        child.args(["--exact", &test, "--nocapture"]).env(CHILD_REDIS_URL_VARIABLE, server.url());
    child.ready_when_logged(ready).start().await.expect("a child")
}

async fn connect_if_child() -> Option<Locks> {
    Some(create_locks(&std::env::var(CHILD_REDIS_URL_VARIABLE).ok()?).await)
}
