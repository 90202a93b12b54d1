use std::iter::repeat_n;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use flashmart_cache::read_through::{CacheError, Policy, Tier};
use flashmart_stack::{Proxy, wait_until};
use tokio::time::sleep;

use super::fixture::{CacheFixture, build_policy, is_stale};

#[tokio::test]
async fn with_redis_frozen_loads_once_and_uses_redis_after_recovery() {
    let mut fixture = CacheFixture::new().await;
    let proxy = Proxy::start(fixture.server.port()).await;
    (fixture.url, fixture.redis_timeout) = (proxy.url(&fixture.url), Duration::from_millis(100));
    let a = fixture.create_instance(build_policy()).await;
    let b = fixture
        .create_instance(Policy {
            local_bytes: 0,
            rebuild_lease: Duration::from_millis(100),
            ..build_policy()
        })
        .await;

    proxy.freeze();
    let results = a.spawn_reads(repeat_n(1, 1000)).await;
    assert!(results.iter().all(|(price, _)| *price == Some(100)));
    assert_eq!(fixture.table.load_count(), 1);

    proxy.restore();
    wait_until("Redis is used", async || b.read(2).await.1 == Tier::Redis).await;
}

#[tokio::test]
async fn reads_are_correct_at_maxmemory() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(Policy { local_bytes: 0, ..build_policy() }).await;
    for eviction in ["allkeys-lru", "noeviction"] {
        fixture
            .run_command::<()>(&["CONFIG", "SET", "maxmemory-policy", eviction, "maxmemory", "1"])
            .await;
        for price in 101..=110 {
            fixture.write(1, price);
            assert_eq!(a.read(1).await, (Some(price), Tier::Source));
        }
    }
}

#[tokio::test]
async fn source_error_returns_stale_value_or_error() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );
    a.read(1).await;
    fixture.write(1, 120);
    fixture.table.is_failing.store(true, SeqCst);

    assert!(is_stale(a.read(1).await, 100));
    assert!(is_stale(b.read(1).await, 100), "B has it only in Redis");
    assert!(matches!(a.cache.get(&2).await, Err(CacheError::Source(_))));

    fixture.table.is_failing.store(false, SeqCst);
    assert_eq!(a.read(1).await, (Some(120), Tier::Source));
}

#[tokio::test]
async fn hung_source_returns_expired_value_with_its_age() {
    for feed_stops in [false, true] {
        let (fixture, ttl) = (CacheFixture::new().await, Duration::from_millis(50));
        let a = fixture.create_instance(Policy { ttl, ..build_policy() }).await;
        a.read(1).await;
        sleep(2 * ttl).await;
        if feed_stops {
            a.feed.begin_shutdown();
        }
        let _stalled = fixture.table.block_queries();
        assert!(matches!(a.read(1).await, (Some(100), Tier::Stale { age }) if age > ttl));
    }
}

#[tokio::test]
async fn slow_load_is_awaited_while_other_queries_complete() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(build_policy()).await;
    a.read(1).await;
    fixture.write(1, 120);
    let stalled = fixture.table.block_queries();
    let slow = a.spawn_read(1);
    fixture.table.wait_for_load_count(2).await;
    fixture.table.unblock_new_queries();

    for other in 2..=30 {
        a.read(other).await;
        sleep(Duration::from_millis(50)).await;
    }
    drop(stalled);
    assert_eq!(slow.await.unwrap(), (Some(120), Tier::Source));
}

#[tokio::test]
async fn hung_source_times_out_without_a_stale_value() {
    let mut fixture = CacheFixture::new().await;
    fixture.bulkhead.timeout = Duration::from_millis(100);
    let a = fixture.create_instance(build_policy()).await;
    let _stalled = fixture.table.block_queries();
    assert!(matches!(a.cache.get(&1).await, Err(CacheError::Timeout(_))));
}

#[tokio::test]
async fn invalid_row_fails_only_its_own_key_and_is_not_cached() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(build_policy()).await;
    a.read(2).await;
    fixture.write(2, 120);
    fixture.table.invalid_key.store(2, SeqCst);

    let (first, second, third) = tokio::join!(a.cache.get(&1), a.cache.get(&2), a.cache.get(&3));
    assert_eq!((first.unwrap().tier, third.unwrap().tier), (Tier::Source, Tier::Source));
    assert!(matches!(second, Err(CacheError::InvalidRow(_))), "{second:?}");
    assert_eq!(a.cache.warm_up(1..=10).await.unwrap(), 9);

    fixture.table.invalid_key.store(0, SeqCst);
    assert_eq!(a.read(2).await, (Some(120), Tier::Source));
}
