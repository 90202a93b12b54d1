use flashmart_cache::lock::Owner;

use super::*;
use crate::connections::assert_every_key_expires;

#[tokio::test]
async fn mutex_is_not_reentrant() {
    let (_server, a, _) = start_two_instances().await;
    let _outer = acquire_lock(&a.mutex("r")).await;
    assert!(is_locked(&a.mutex("r")).await);
}

#[tokio::test]
async fn owner_reenters_ahead_of_waiters_and_holds_until_its_last_release() {
    let (server, a, b) = start_two_instances().await;
    let lock = a.reentrant("r", &Owner::unique());
    let outer = acquire_lock(&lock).await;
    let contender = spawn_acquire(&b.reentrant("r", &Owner::unique()));
    wait_for_queue_length(&server, "test:reentrant:{r}", 1).await;
    let inner = acquire_lock(&lock).await;
    let token = outer.token();
    assert_eq!(inner.token(), token);
    assert_every_key_expires(&connect(&server.url()).await).await;

    assert_eq!(outer.unlock().await, UnlockResult::Released);
    assert_eq!(acquire_lock(&lock).await.token(), token);
    assert_eq!(inner.unlock().await, UnlockResult::Released);
    assert!(contender.await.unwrap().token() > token);
}

#[tokio::test]
async fn different_owners_and_writers_are_mutually_exclusive() {
    let (_server, a, b) = start_two_instances().await;
    let instances = [&a, &a, &b, &b];
    assert_exclusive(instances.map(|locks| locks.reentrant("r", &Owner::unique())).into()).await;
    let mut locks: Vec<_> = instances.map(|locks| locks.read_write("r").write().clone()).into();
    locks.push(a.read_write("r").read().clone());
    assert_exclusive(locks).await;
}

#[tokio::test]
async fn writer_waits_for_the_longest_reader_lease() {
    let (_server, a, b) = start_two_instances().await;
    let read = async |seconds| {
        a.read_write("r")
            .read()
            .try_lock(LONG_TIMEOUT, Lease::Fixed(Duration::from_secs(seconds)))
            .await
            .unwrap()
    };
    let (long, short) = (read(5).await, read(1).await);
    assert_eq!(long.token(), short.token());
    let _writer = acquire_lock(b.read_write("r").write()).await;
    assert!(short.is_lost() && long.is_lost());
}

#[tokio::test]
async fn readers_queued_behind_a_writer_wait_and_then_share() {
    const KEY: &str = "test:read-write:{r}";
    let (server, a, b) = start_two_instances().await;
    let (a, b) = (a.read_write("r"), b.read_write("r"));
    let early = (acquire_lock(a.read()).await, acquire_lock(b.read()).await);
    let writer = spawn_acquire(b.write());
    wait_for_queue_length(&server, KEY, 1).await;
    assert!(is_locked(a.read()).await);
    let late = [spawn_acquire(a.read()), spawn_acquire(b.read()), spawn_acquire(a.read())];
    wait_for_queue_length(&server, KEY, 4).await;

    drop(early);
    let writer = writer.await.unwrap();
    wait_for_queue_length(&server, KEY, 3).await;
    let written = writer.token();
    writer.unlock().await;
    let readers = futures_util::future::try_join_all(late).await.unwrap();
    assert!(readers.iter().all(|reader| reader.token() > written));
}
