use flashmart_cache::redis::SubscriptionEvent;
use flashmart_cache::{CircuitState, Redis, RedisOptions};
use flashmart_stack::Proxy;
use redis::cmd;

use super::*;
use crate::connections::{assert_every_key_expires, scan_keys, wait_for_circuit_state};

const KEY: &str = "test:lock:{m}";

#[tokio::test]
async fn tasks_of_two_instances_are_mutually_exclusive() {
    let (_server, a, b) = start_two_instances().await;
    assert_exclusive((0..8).flat_map(|_| [a.mutex("m"), b.mutex("m")]).collect()).await;
}

#[tokio::test]
async fn get_then_del_releases_another_owners_lock() {
    let (server, a, b) = start_two_instances().await;
    let redis = connect(&server.url()).await;
    let _first = acquire_lock(&a.mutex("m")).await;
    assert!(redis.query::<Option<String>>(cmd("GET").arg(KEY)).await.unwrap().is_some());
    server.command::<()>(&["PEXPIRE", KEY, "0"]).await.unwrap();
    let _second = acquire_lock(&b.mutex("m")).await;
    redis.query::<()>(cmd("DEL").arg(KEY)).await.unwrap();
    assert!(!is_locked(&a.fair("m")).await);
}

#[tokio::test]
async fn late_unlock_does_not_release_the_next_holders_lock() {
    let (server, a, b) = start_two_instances().await;
    let first = acquire_lock(&a.mutex("m")).await;
    server.command::<()>(&["PEXPIRE", KEY, "0"]).await.unwrap();
    let _second = acquire_lock(&b.mutex("m")).await;
    assert_eq!(first.unlock().await, UnlockResult::Lost);
    assert!(is_locked(&a.mutex("m")).await);
}

#[tokio::test]
async fn uncontended_lock_takes_two_round_trips_for_any_number_of_names() {
    let server = stack::Redis::start().await;
    let proxy = Proxy::start(server.port()).await;
    let locks = create_locks(&proxy.url(&server.url())).await;
    acquire_lock(&locks.mutex("loads the scripts")).await.unlock().await;

    for lock in [locks.mutex("m"), locks.multi((0..300).map(|n| n.to_string()))] {
        let scripts = proxy.count("EVAL");
        assert_eq!(acquire_lock(&lock).await.unlock().await, UnlockResult::Released);
        assert_eq!(scripts.get(), 2);
    }
}

#[tokio::test]
async fn release_notifies_the_first_waiter_and_each_instance_enqueues_one() {
    let (server, a, b) = start_two_instances().await;
    let redis = connect(&server.url()).await;
    let mut wakeups = redis.subscribe("test:lock-wakeups");
    assert_eq!(wakeups.next().await, SubscriptionEvent::Resync);
    let held = acquire_lock(&a.mutex("m")).await;
    let _waiters: Vec<_> = (0..20).map(|_| spawn_acquire(&b.mutex("m"))).collect();
    wait_for_queue_length(&server, KEY, 1).await;
    assert_every_key_expires(&redis).await;
    let [first]: [String; 1] =
        server.command(&["ZRANGE", &format!("{KEY}:line"), "0", "-1"]).await.unwrap();

    held.unlock().await;
    assert_eq!(
        tokio::time::timeout(LONG_TIMEOUT, wakeups.next()).await.unwrap(),
        SubscriptionEvent::Message(first.into())
    );
}

#[tokio::test]
async fn remote_waiter_precedes_the_holders_local_queue() {
    let (server, a, b) = start_two_instances().await;
    let held = acquire_lock(&a.mutex("m")).await;
    let (local, remote) = (spawn_acquire(&a.mutex("m")), spawn_acquire(&b.mutex("m")));
    wait_for_queue_length(&server, KEY, 1).await;
    held.unlock().await;
    let remote_token = remote.await.unwrap().token();
    assert!(remote_token < local.await.unwrap().token());
}

#[tokio::test]
async fn cancelled_acquisitions_leak_no_keys_or_tasks() {
    let (server, a, b) = start_two_instances().await;
    let count_tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    acquire_lock(&a.mutex("loads the scripts")).await.unlock().await;
    let redis = connect(&server.url()).await;
    let tasks_before = count_tasks();
    for n in 0..1000 {
        let name = (n % 7).to_string();
        let acquiring = spawn_acquire(&if n % 2 == 0 { a.mutex(&name) } else { a.fair(&name) });
        for _ in 0..n % 5 {
            tokio::task::yield_now().await;
        }
        acquiring.abort();
    }
    wait_until("no key is left", async || scan_keys(&redis, "test:lock:*").await.is_empty()).await;
    // The subscriptions and SCAN have since opened connections, each of which has a task.
    wait_until("no task has leaked", async || count_tasks() <= tasks_before + 4).await;
    drop(acquire_lock(&b.multi((0..7).map(|n| n.to_string()))).await);
}

#[tokio::test]
async fn acquisition_cancelled_after_the_grant_is_released() {
    let (server, _, b) = start_two_instances().await;
    let proxy = Proxy::start(server.port()).await;
    let a = create_locks(&proxy.url(&server.url())).await;
    acquire_lock(&a.mutex("loads the scripts")).await.unlock().await;

    let reply = proxy.hold_reply_to(KEY);
    let acquiring = spawn_acquire(&a.mutex("m"));
    reply.wait_until_reached().await;
    assert!(is_locked(&b.mutex("m")).await);
    acquiring.abort();
    reply.release();
    drop(acquire_lock(&b.mutex("m")).await);
}

#[tokio::test]
async fn one_release_frees_every_lock_type_after_a_lost_reply() {
    let (server, _, b) = start_two_instances().await;
    let proxy = Proxy::start(server.port()).await;
    let a = create_locks(&proxy.url(&server.url())).await;
    let create_lock_types = |locks: &Locks| {
        let owner = flashmart_cache::lock::Owner::unique();
        [
            locks.mutex("m"),
            locks.multi(["m", "n"]),
            locks.reentrant("m", &owner),
            locks.read_write("m").write().clone(),
        ]
    };
    for (own_lock, other_lock) in create_lock_types(&a).into_iter().zip(create_lock_types(&b)) {
        acquire_lock(&own_lock).await.unlock().await;
        let lost = proxy.lose_reply_to("{m}");
        let guard = acquire_lock(&own_lock).await;
        assert!(lost.has_fired() && is_locked(&other_lock).await);
        assert_eq!(guard.unlock().await, UnlockResult::Released);
        assert!(!is_locked(&other_lock).await);
    }
}

#[tokio::test]
async fn release_is_retried_after_an_outage() {
    let (server, _, b) = start_two_instances().await;
    let proxy = Proxy::start(server.port()).await;
    let redis = connect(&proxy.url(&server.url())).await;
    let guard = acquire_lock(&Locks::new(redis.clone(), "test").mutex("m")).await;
    proxy.cut();
    wait_for_circuit_state(&redis, CircuitState::Open).await;
    assert_eq!(guard.unlock().await, UnlockResult::Deferred);
    assert!(is_locked(&b.mutex("m")).await);
    proxy.restore();
    drop(acquire_lock(&b.mutex("m")).await);
}

#[tokio::test]
async fn busy_lock_and_hung_redis_return_different_errors() {
    let (server, a, b) = start_two_instances().await;
    let _held = acquire_lock(&a.mutex("m")).await;
    for locks in [&a, &b] {
        let result = locks.mutex("m").try_lock(Duration::from_millis(50), LONG_LEASE).await;
        assert!(matches!(result, Err(LockError::TimedOut)));
    }
    assert!(!server.command::<bool>(&["EXISTS", &format!("{KEY}:line")]).await.unwrap());

    let default_timeout_locks =
        Locks::new(Redis::open(&server.url(), RedisOptions::default()).await.unwrap(), "test");
    server.process().pause();
    let result =
        default_timeout_locks.mutex("m").try_lock(Duration::MAX, Lease::Fixed(Duration::MAX)).await;
    assert!(matches!(result, Err(LockError::Unavailable(_))));
}
