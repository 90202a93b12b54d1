use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use flashmart_cache::bulkhead::Bulkhead;
use flashmart_cache::invalidation::cdc::LEASE_DURATION;
use flashmart_cache::invalidation::{InvalidationMode, SharedDatabaseId};
use flashmart_cache::micro_cache::MicroCache;
use flashmart_cache::read_through::{Source, Tier};
use flashmart_stack::wait_until;
use futures_util::future::join_all;
use tokio::time::sleep;

use super::fixture::{CacheFixture, ReadResult, build_policy, is_stale};

async fn create_micro_cache(fixture: &CacheFixture) -> MicroCache<u32, u32> {
    MicroCache::new(
        "stock",
        1 << 20,
        &fixture
            .create_tiers(InvalidationMode::Delete { database_id: SharedDatabaseId::new(7) })
            .await,
    )
}

async fn read(fixture: &CacheFixture, micro_cache: &MicroCache<u32, u32>) -> ReadResult {
    let table = fixture.table.clone();
    let load = || async move { Ok(table.load(&[1]).await?.rows[0].1) };
    let (value, tier) = micro_cache.get(1, load).await.unwrap();
    (Some(*value), tier)
}

#[tokio::test]
async fn concurrent_reads_share_one_load_and_see_a_change_within_a_second() {
    let fixture = CacheFixture::new().await;
    let micro_cache = create_micro_cache(&fixture).await;
    join_all((0..1000).map(|_| read(&fixture, &micro_cache))).await;
    assert_eq!((fixture.table.load_count(), micro_cache.stats().hits.total()), (1, 1000));

    fixture.write_without_cdc(1, 99);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(read(&fixture, &micro_cache).await, (Some(99), Tier::Source));
}

#[tokio::test]
async fn age_is_measured_from_the_start_of_the_query() {
    let fixture = CacheFixture::new().await;
    let micro_cache = create_micro_cache(&fixture).await;
    let stalled = fixture.table.block_queries();
    let late = async {
        fixture.table.wait_for_load_count(1).await;
        fixture.write_without_cdc(1, 99);
        sleep(LEASE_DURATION).await;
        tokio::join!(biased; read(&fixture, &micro_cache), async { drop(stalled) }).0
    };
    let (early, late) = tokio::join!(read(&fixture, &micro_cache), late);

    assert_eq!(early, (Some(100), Tier::Source));
    assert!(is_stale(late, 100));
    assert_eq!(read(&fixture, &micro_cache).await, (Some(99), Tier::Source));
}

#[tokio::test]
async fn expired_value_is_marked_stale_when_the_source_fails_or_hangs() {
    let fixture = CacheFixture::new().await;
    let micro_cache = create_micro_cache(&fixture).await;
    read(&fixture, &micro_cache).await;
    sleep(LEASE_DURATION).await;

    fixture.table.is_failing.store(true, SeqCst);
    assert!(is_stale(read(&fixture, &micro_cache).await, 100));
    let _stalled = fixture.table.block_queries();
    assert!(is_stale(read(&fixture, &micro_cache).await, 100));
}

#[tokio::test]
async fn get_if_fresh_never_loads_and_skips_expired_values() {
    let fixture = CacheFixture::new().await;
    let micro_cache = create_micro_cache(&fixture).await;
    assert_eq!((micro_cache.get_if_fresh(&1), fixture.table.load_count()), (None, 0));

    wait_until("a loaded value is fresh", async || {
        read(&fixture, &micro_cache).await;
        micro_cache.get_if_fresh(&1).is_some_and(|value| *value == 100)
    })
    .await;
    wait_until("the value has expired", async || micro_cache.get_if_fresh(&1).is_none()).await;
}

#[tokio::test]
async fn separate_bulkhead_isolates_blocked_loads() {
    let mut fixture = CacheFixture::new().await;
    (fixture.bulkhead.concurrency, fixture.bulkhead.queue_capacity) = (1, 0);
    let instance = fixture.create_instance(build_policy()).await;
    let tiers = instance.tiers.with_bulkhead(Bulkhead::new("pages", fixture.bulkhead));
    let micro_cache = MicroCache::new("pages", 1 << 20, &tiers);

    let blocked = fixture.table.block_queries();
    let read_other_cache = async {
        fixture.table.wait_for_load_count(1).await;
        fixture.table.unblock_new_queries();
        assert_eq!(instance.read(2).await, (Some(100), Tier::Source));
        drop(blocked);
    };
    tokio::join!(read(&fixture, &micro_cache), read_other_cache);
}
