use std::time::Duration;

use flashmart_cache::read_through::{CacheError, Policy, Tier};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::fixture::{CacheFixture, build_policy};

/// Returns the range, in seconds, of the TTLs of keys that were filled together.
async fn measure_ttl_range(jitter: f64) -> i64 {
    let fixture = CacheFixture::new().await;
    let a = fixture
        .create_instance(Policy { ttl: Duration::from_secs(10_000), jitter, ..build_policy() })
        .await;
    a.cache.warm_up(1..=100).await.unwrap();
    let mut ttls = Vec::new();
    for key in 1..=100 {
        ttls.push(fixture.run_command::<i64>(&["TTL", &a.cache.redis_key(&key)]).await);
    }
    assert!(ttls.iter().all(|ttl| (9_900..=12_000).contains(ttl)), "{ttls:?}");
    ttls.iter().max().unwrap() - ttls.iter().min().unwrap()
}

#[tokio::test]
async fn without_jitter_keys_filled_together_expire_together() {
    assert!(measure_ttl_range(0.0).await < 100);
}

#[tokio::test]
async fn with_jitter_expiry_times_are_spread() {
    assert!(measure_ttl_range(0.2).await > 1500);
}

async fn count_loads_after_flush(local_bytes: u64) -> usize {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(Policy { local_bytes, ..build_policy() }).await;
    a.spawn_reads(1..=200).await;
    fixture.run_command::<()>(&["FLUSHALL"]).await;
    a.spawn_reads(1..=200).await;
    fixture.table.load_count() - 200
}

#[tokio::test]
async fn without_l1_a_redis_flush_reloads_every_key() {
    assert_eq!(count_loads_after_flush(0).await, 200);
}

#[tokio::test]
async fn with_l1_a_redis_flush_reloads_nothing() {
    assert_eq!(count_loads_after_flush(1 << 20).await, 0);
}

#[tokio::test]
async fn without_bulkhead_every_miss_queries_concurrently() {
    let mut fixture = CacheFixture::new().await;
    fixture.bulkhead.concurrency = usize::MAX;
    let a = fixture.create_instance(Policy { batch_loads: false, ..build_policy() }).await;
    let stalled = fixture.table.block_queries();
    let readers = a.spawn_reads(1..=100);
    fixture.table.wait_for_load_count(100).await;
    assert_eq!(fixture.table.query_count(), 100);
    drop(stalled);
    readers.await;
}

#[tokio::test]
async fn bulkhead_limits_concurrency_and_rejects_beyond_queue_capacity() {
    let mut fixture = CacheFixture::new().await;
    (fixture.bulkhead.concurrency, fixture.bulkhead.queue_capacity) = (4, 16);
    let a = fixture.create_instance(Policy { batch_loads: false, ..build_policy() }).await;
    let stalled = fixture.table.block_queries();
    let cache = &a.cache;
    let mut readers: FuturesUnordered<_> =
        (1..=100).map(|key| async move { cache.get(&key).await }).collect();

    for _ in 0..80 {
        assert!(matches!(readers.next().await, Some(Err(CacheError::Overloaded { .. }))));
    }
    assert_eq!(fixture.table.query_count(), 4);
    drop(stalled);
    assert!(readers.all(async |read| read.is_ok()).await);
    assert_eq!(fixture.table.query_count(), 20);
}

#[tokio::test]
async fn concurrent_loads_are_batched() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(Policy { redis: false, ..build_policy() }).await;
    let results = a.spawn_reads(1..=1000).await;
    assert_eq!(results, [(Some(100), Tier::Source); 1000]);
    assert!(fixture.table.query_count() <= 100, "{} queries", fixture.table.query_count());
}

#[tokio::test]
async fn warm_up_uses_one_query_per_1000_keys_and_fills_l2() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );

    assert_eq!(a.cache.warm_up(2501..=5500).await.unwrap(), 2500);
    assert_eq!(b.spawn_reads(4001..=5000).await, [(Some(100), Tier::Redis); 1000]);
    assert_eq!(fixture.table.query_count(), 3);
}

#[tokio::test]
async fn warm_up_replaces_an_older_version() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );
    a.read(1).await;
    fixture.write(1, 120);
    a.cache.warm_up(1..=10).await.unwrap();
    assert_eq!(b.read(1).await, (Some(120), Tier::Redis));
}

#[tokio::test]
async fn slow_warm_up_does_not_replace_a_newer_version() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );
    let stalled = fixture.table.block_queries();
    let concurrent_write = async {
        fixture.table.wait_for_load_count(10).await;
        fixture.table.unblock_new_queries();
        fixture.write(1, 120);
        assert_eq!(a.get_price(1).await, Some(120));
        drop(stalled);
    };
    let (warmed, ()) = tokio::join!(a.cache.warm_up(1..=10), concurrent_write);

    assert_eq!(warmed.unwrap(), 10);
    assert_eq!(a.read(1).await, (Some(120), Tier::Local));
    assert_eq!(b.read(1).await, (Some(120), Tier::Redis));
}
