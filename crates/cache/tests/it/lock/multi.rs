use flashmart_cache::lock::Owner;

use super::*;

#[tokio::test]
async fn separate_locks_in_opposite_orders_deadlock() {
    let (_server, a, b) = start_two_instances().await;
    let _first = (acquire_lock(&a.mutex("x")).await, acquire_lock(&b.mutex("y")).await);
    let (y, x, wait) = (a.mutex("y"), b.mutex("x"), Duration::from_millis(300));
    let second = tokio::join!(y.try_lock(wait, LONG_LEASE), x.try_lock(wait, LONG_LEASE));
    assert!(matches!(second, (Err(LockError::TimedOut), Err(LockError::TimedOut))));
}

async fn assert_no_deadlock(a: &Locks, b: &Locks) {
    let sets = [
        a.multi(["x", "y"]),
        b.multi(["y", "x", "y"]),
        a.multi(["z", "y"]),
        b.multi(["z", "y", "x"]),
        b.mutex("y"),
    ];
    assert_exclusive(sets.into()).await;
}

/// While `y` is busy, a waiter for `x`, `y` and `z` holds `x` and does not hold `z`.
async fn assert_waits_in_order(a: &Locks, b: &Locks) {
    let y = acquire_lock(&a.mutex("y")).await;
    let all = b.multi(["z", "y", "x"]);
    assert!(is_locked(&all).await);
    assert!(!is_locked(&a.mutex("x")).await);

    let waiting = spawn_acquire(&all);
    wait_until("the waiter has x", async || is_locked(&a.mutex("x")).await).await;
    let z = acquire_lock(&a.mutex("z")).await;
    let earlier = [("y", y.token()), ("z", z.token())];
    drop((y, z));
    let guard = waiting.await.expect("all three");
    for (name, token) in earlier {
        assert!(guard.token_of(name) > Some(token));
        assert!(is_locked(&a.mutex(name)).await);
    }
    assert_eq!(guard.token_of("another"), None);
    assert_eq!(guard.unlock().await, UnlockResult::Released);
}

#[tokio::test]
async fn multi_locks_in_opposite_orders_do_not_deadlock() {
    let (_server, a, b) = start_two_instances().await;
    assert_no_deadlock(&a, &b).await;
}

#[tokio::test]
async fn waiter_holds_only_the_locks_before_the_busy_one() {
    let (_server, a, b) = start_two_instances().await;
    assert_waits_in_order(&a, &b).await;
}

#[tokio::test]
async fn large_multi_lock_is_not_starved_by_single_locks() {
    let (_server, a, b) = start_two_instances().await;
    let names = || (0..20).map(|n| n.to_string());
    let mut contenders = tokio::task::JoinSet::new();
    for lock in names().flat_map(|name| [a.mutex(&name), a.mutex(&name)]) {
        contenders.spawn(async move {
            loop {
                let _guard = acquire_lock(&lock).await;
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        });
    }
    wait_until("the contenders hold locks", async || is_locked(&b.multi(names())).await).await;
    assert_eq!(acquire_lock(&b.multi(names())).await.unlock().await, UnlockResult::Released);
}

#[tokio::test]
async fn empty_multi_lock_is_acquired_immediately() {
    let (_server, a, _) = start_two_instances().await;
    assert_eq!(
        acquire_lock(&a.multi(Vec::<String>::new())).await.unlock().await,
        UnlockResult::Released
    );
}

#[tokio::test]
async fn every_lock_type_accepts_any_name_on_a_cluster() {
    let cluster = stack::Cluster::start().await;
    let (a, b) = (create_locks(&cluster.url()).await, create_locks(&cluster.url()).await);
    let names = ["", "{}", "}{", "a{b}c", "a%7Bb%7Dc", "商品 7", "x}:line"];
    let mut guards = Vec::new();
    for name in names {
        let read_write = a.read_write(name);
        for lock in [a.mutex(name), a.reentrant(name, &Owner::unique()), read_write.read().clone()]
        {
            guards.push(acquire_lock(&lock).await);
        }
        assert!(is_locked(&b.fair(name)).await && is_locked(b.read_write(name).write()).await);
        a.raise_token(name, 1).await.unwrap();
    }
    for guard in guards {
        assert_eq!(guard.unlock().await, UnlockResult::Released);
    }
    assert_eq!(acquire_lock(&b.multi(names)).await.unlock().await, UnlockResult::Released);
    assert_waits_in_order(&a, &b).await;
    assert_no_deadlock(&a, &b).await;
}
