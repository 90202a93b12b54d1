use super::*;

const KEY: &str = "test:lock:{f}";

async fn assert_served_in_order(waiters: Vec<JoinHandle<Guard>>) {
    let tokens = waiters
        .into_iter()
        .map(async |waiter| waiter.await.expect("the waiter acquires the lock").token());
    let tokens = futures_util::future::join_all(tokens).await;
    assert!(tokens.is_sorted(), "{tokens:?}");
}

#[tokio::test]
async fn waiters_acquire_in_fifo_order() {
    let (server, a, b) = start_two_instances().await;
    let held = acquire_lock(&a.fair("f")).await;
    let mut waiters = Vec::new();
    for locks in [&b, &b, &b, &a, &a, &b, &a, &b] {
        waiters.push(spawn_acquire(&locks.fair("f")));
        wait_for_queue_length(&server, KEY, waiters.len()).await;
    }
    held.unlock().await;
    assert_served_in_order(waiters).await;
}

#[tokio::test]
async fn crashed_waiters_are_skipped_and_live_waiters_keep_their_order() {
    const CRASHED_WAITER_COUNT: usize = 40;
    if let Some(locks) = connect_if_child().await {
        let _waiters: Vec<_> =
            (0..CRASHED_WAITER_COUNT).map(|_| spawn_acquire(&locks.fair("f"))).collect();
        println!("waiting");
        return tokio::time::sleep(LONG_TIMEOUT).await;
    }
    let (server, a, b) = start_two_instances().await;
    let held = acquire_lock(&a.fair("f")).await;
    let mut live_waiters = vec![spawn_acquire(&b.fair("f"))];
    wait_for_queue_length(&server, KEY, 1).await;
    let child = spawn_child(&server, "waiting").await;
    for locks in [&a, &b, &a] {
        wait_for_queue_length(&server, KEY, CRASHED_WAITER_COUNT + live_waiters.len()).await;
        live_waiters.push(spawn_acquire(&locks.fair("f")));
    }
    wait_for_queue_length(&server, KEY, CRASHED_WAITER_COUNT + live_waiters.len()).await;

    // Longer than the TTL of a wait-queue entry, so live waiters must refresh their entries.
    tokio::time::sleep(SHORT_LEASE * 2).await;
    child.kill();
    held.unlock().await;
    // If the crashed waiters' entries expired sequentially, the live waiters would time out.
    assert_served_in_order(live_waiters).await;
}
