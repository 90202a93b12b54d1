use flashmart_cache::lock::Owner;
use flashmart_stack::Proxy;
use tokio::time::timeout;

use super::*;

async fn wait_until_lost(guard: &Guard) {
    timeout(LONG_TIMEOUT, guard.lost()).await.expect("the loss is detected");
    assert!(guard.is_lost());
}

fn create_lock_types(locks: &Locks) -> [Lock; 4] {
    let writer = locks.read_write("a").write().clone();
    [locks.mutex("a"), locks.multi(["b", "c"]), locks.reentrant("a", &Owner::unique()), writer]
}

#[tokio::test]
async fn fixed_lease_expires_during_a_slow_commit() {
    let (_server, a, _) = start_two_instances().await;
    let slow = a.mutex("m").try_lock(LONG_TIMEOUT, Lease::Fixed(SHORT_LEASE)).await.unwrap();
    let _next = acquire_lock(&a.mutex("m")).await;
    assert!(slow.is_lost());
    assert_eq!(slow.unlock().await, UnlockResult::Lost);
}

#[tokio::test]
async fn watchdog_renews_every_lock_type_during_a_slow_commit() {
    let (_server, a, b) = start_two_instances().await;
    let both = create_lock_types(&a).into_iter().zip(create_lock_types(&b));
    futures_util::future::join_all(both.map(async |(own_lock, other_lock)| {
        let slow = own_lock.try_lock(LONG_TIMEOUT, Lease::Watchdog(SHORT_LEASE)).await.unwrap();
        assert!(matches!(
            other_lock.try_lock(SHORT_LEASE * 3, LONG_LEASE).await,
            Err(LockError::TimedOut)
        ));
        assert!(!slow.is_lost());
        assert_eq!(slow.unlock().await, UnlockResult::Released);
        assert!(!is_locked(&other_lock).await);
    }))
    .await;
}

#[tokio::test]
async fn holder_of_every_lock_type_detects_a_lock_missing_in_redis() {
    let (server, a, b) = start_two_instances().await;
    let mut guards = Vec::new();
    for lock in create_lock_types(&a) {
        guards.push(lock.try_lock(LONG_TIMEOUT, Lease::Watchdog(SHORT_LEASE)).await.unwrap());
    }
    server.command::<()>(&["FLUSHALL"]).await.unwrap();
    for (guard, other_lock) in guards.iter().zip(create_lock_types(&b)) {
        let _successor = acquire_lock(&other_lock).await;
        wait_until_lost(guard).await;
    }
}

#[tokio::test]
async fn partitioned_holder_detects_the_loss_before_a_successor_acquires() {
    let (server, _, b) = start_two_instances().await;
    let proxy = Proxy::start(server.port()).await;
    let a = create_locks(&proxy.url(&server.url())).await;
    let guard = a.mutex("m").try_lock(LONG_TIMEOUT, Lease::Watchdog(SHORT_LEASE)).await.unwrap();
    proxy.freeze();
    let _successor = acquire_lock(&b.mutex("m")).await;
    assert!(guard.is_lost());
    wait_until_lost(&guard).await;
}

#[tokio::test]
async fn crashed_holders_lock_expires_with_its_lease() {
    if let Some(locks) = connect_if_child().await {
        let _guard =
            locks.mutex("m").try_lock(LONG_TIMEOUT, Lease::Watchdog(SHORT_LEASE)).await.unwrap();
        println!("holding");
        return tokio::time::sleep(LONG_TIMEOUT * 2).await;
    }
    let (server, a, _) = start_two_instances().await;
    let child = spawn_child(&server, "holding").await;
    assert!(is_locked(&a.mutex("m")).await);
    child.kill();
    drop(acquire_lock(&a.mutex("m")).await);
}
