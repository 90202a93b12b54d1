use std::iter::repeat_n;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use flashmart_cache::read_through::{CacheError, Policy, RebuildStrategy, Tier};
use flashmart_stack::{Proxy, wait_until};
use tokio::time::sleep;

use super::fixture::{CacheFixture, UNREACHABLE_TIMEOUT, build_policy};

const TTL: Duration = Duration::from_millis(100);

fn build_short_ttl_policy(rebuild: RebuildStrategy) -> Policy {
    Policy { rebuild, ttl: TTL, jitter: 0.0, grace_period: UNREACHABLE_TIMEOUT, ..build_policy() }
}

#[tokio::test]
async fn unprotected_1000_readers_cause_1000_loads() {
    let mut fixture = CacheFixture::new().await;
    fixture.bulkhead.concurrency = 1000;
    let a = fixture
        .create_instance(Policy { rebuild: RebuildStrategy::Unprotected, ..build_policy() })
        .await;
    let stalled = fixture.table.block_queries();
    let readers = a.spawn_reads(repeat_n(1, 1000));
    fixture.table.wait_for_load_count(1000).await;
    drop(stalled);
    readers.await;
    assert_eq!(fixture.table.query_count(), 1000);
}

#[tokio::test]
async fn with_mutex_1000_readers_on_two_instances_cause_one_load() {
    let mut fixture = CacheFixture::new().await;
    let proxy = Proxy::start(fixture.server.port()).await;
    fixture.url = proxy.url(&fixture.url);
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );
    let (stalled, lock_attempts) = (fixture.table.block_queries(), proxy.count(":lock"));

    let readers = (a.spawn_reads(repeat_n(1, 500)), b.spawn_reads(repeat_n(1, 500)));
    wait_until("one instance polls for the rebuild lock", async || lock_attempts.get() >= 6).await;
    drop(stalled);

    let results = [readers.0.await, readers.1.await].concat();
    assert!(results.iter().all(|(price, _)| *price == Some(100)));
    assert_eq!(fixture.table.load_count(), 1);
}

#[tokio::test]
async fn double_check_finds_a_fill_made_after_the_miss() {
    let mut fixture = CacheFixture::new().await;
    let a = fixture.create_instance(build_policy()).await;
    let proxy = Proxy::start(fixture.server.port()).await;
    fixture.url = proxy.url(&fixture.url);
    let b = fixture.create_instance(build_policy()).await;

    let lock_request = proxy.hold(":lock");
    let late = b.spawn_read(1);
    lock_request.wait_until_reached().await;
    assert_eq!(a.read(1).await, (Some(100), Tier::Source));
    lock_request.release();

    assert_eq!(late.await.unwrap(), (Some(100), Tier::Redis));
    assert_eq!(fixture.run_command::<u32>(&["DBSIZE"]).await, 1, "no lock is left");
}

#[tokio::test]
async fn failed_load_releases_the_rebuild_lock_immediately() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );
    fixture.table.is_failing.store(true, SeqCst);
    assert!(matches!(a.cache.get(&1).await, Err(CacheError::Source(_))));
    assert_eq!(fixture.run_command::<u32>(&["DBSIZE"]).await, 0, "no lock is left");

    fixture.table.is_failing.store(false, SeqCst);
    assert_eq!(b.read(1).await, (Some(100), Tier::Source));
}

#[tokio::test]
async fn abandoned_rebuild_lock_blocks_for_one_lease() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(Policy { rebuild_lease: TTL, ..build_policy() }).await;
    let lock = format!("{}:lock", a.cache.redis_key(&1));
    fixture.run_command::<()>(&["SET", &lock, "another"]).await;

    assert_eq!(a.read(1).await, (Some(100), Tier::Source));
    assert_eq!(fixture.run_command::<String>(&["GET", &lock]).await, "another");
}

#[tokio::test]
async fn with_mutex_reader_of_expired_key_waits_for_the_load() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(build_short_ttl_policy(RebuildStrategy::Mutex)).await;
    a.read(1).await;
    sleep(2 * TTL).await;
    assert_eq!(a.read(1).await, (Some(100), Tier::Source));
}

#[tokio::test]
async fn with_logical_expiry_no_reader_waits_and_one_task_loads() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(build_short_ttl_policy(RebuildStrategy::LogicalExpiry)).await;
    let b = fixture.create_instance(build_short_ttl_policy(RebuildStrategy::LogicalExpiry)).await;
    a.read(1).await;
    fixture.write_without_cdc(1, 120);
    sleep(2 * TTL).await;

    let stalled = fixture.table.block_queries();
    assert_eq!(b.read(1).await, (Some(100), Tier::Redis));
    for instance in [&a, &b] {
        assert_eq!(instance.spawn_reads(repeat_n(1, 500)).await, [(Some(100), Tier::Local); 500]);
    }
    fixture.table.wait_for_load_count(2).await;
    assert_eq!(fixture.table.load_count(), 2);

    drop(stalled);
    wait_until("the refresh has completed", async || b.get_price(1).await == Some(120)).await;
}

#[tokio::test]
async fn logical_expiry_never_serves_an_invalidated_value() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(build_short_ttl_policy(RebuildStrategy::LogicalExpiry)).await;
    a.read(1).await;
    sleep(2 * TTL).await;
    fixture.write(1, 120);
    assert_eq!(a.read(1).await, (Some(120), Tier::Source));
}

#[tokio::test]
async fn scheduled_refresh_reloads_hot_key_while_cold_key_expires() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(build_short_ttl_policy(RebuildStrategy::Scheduled)).await;
    let (hot, cold) = (1, 2);
    a.read(cold).await;
    a.spawn_reads(repeat_n(hot, 5000)).await;
    assert!(matches!(&a.cache.stats().hot_keys[..], [only] if only.key == "1"));
    fixture.write_without_cdc(hot, 120);
    fixture.write_without_cdc(cold, 120);
    sleep(2 * TTL).await;

    assert_eq!(a.read(cold).await, (Some(120), Tier::Source));
    assert_eq!(a.read(hot).await, (Some(100), Tier::Local));
    assert_eq!(a.cache.refresh_hot().await.unwrap(), 1);
    assert_eq!(a.read(hot).await, (Some(120), Tier::Local));
}

#[tokio::test]
async fn scheduled_refresh_skips_key_with_over_half_of_its_ttl_left() {
    let fixture = CacheFixture::new().await;
    let a = fixture
        .create_instance(Policy { rebuild: RebuildStrategy::Scheduled, ..build_policy() })
        .await;
    a.spawn_reads(repeat_n(1, 5000)).await;
    assert_eq!(a.cache.stats().hot_keys.len(), 1);
    assert_eq!(a.cache.refresh_hot().await.unwrap(), 0);
}
