use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use flashmart_cache::invalidation::cdc::{Heartbeat, HeartbeatPayload, LEASE_DURATION, Version};
use flashmart_cache::read_through::{Policy, Tier};
use futures_util::future::join_all;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::fixture::{CacheFixture, build_policy};

#[tokio::test]
async fn version_check_rejects_the_fill_of_a_stalled_reader() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );
    let stalled = fixture.table.block_queries();
    let slow = a.spawn_read(1);
    fixture.table.wait_for_load_count(1).await;

    fixture.write(1, 120);
    drop(stalled);
    assert_eq!(slow.await.unwrap().0, Some(100));

    assert_eq!(b.get_price(1).await, Some(120));
    assert_eq!(a.get_price(1).await, Some(120));
}

#[tokio::test]
async fn reader_that_joins_a_load_from_before_the_write_loads_again() {
    let fixture = CacheFixture::new().await;
    let a =
        fixture.create_instance(Policy { redis: false, local_bytes: 0, ..build_policy() }).await;
    let stalled = fixture.table.block_queries();
    let early = a.spawn_read(1);
    fixture.table.wait_for_load_count(1).await;

    fixture.write(1, 120);
    let mut late = Box::pin(a.cache.get(&1));
    assert!(futures_util::poll!(&mut late).is_pending());
    drop(stalled);

    assert_eq!(early.await.unwrap().0, Some(100));
    assert_eq!(late.await.unwrap().entry.unwrap().json(), "120");
}

#[tokio::test]
async fn stale_value_restored_to_redis_is_a_miss() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(Policy { local_bytes: 0, ..build_policy() }).await;
    let redis_key = a.cache.redis_key(&1);
    a.read(1).await;
    let old: String = fixture.run_command(&["GET", &redis_key]).await;
    fixture.write(1, 120);
    a.read(1).await;

    fixture.run_command::<()>(&["SET", &redis_key, &old]).await;
    assert_eq!(a.read(1).await, (Some(120), Tier::Source));
}

#[tokio::test]
async fn without_current_feed_l2_is_bypassed_and_l1_is_a_micro_cache() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );
    a.read(1).await;
    assert_eq!(b.read(1).await, (Some(100), Tier::Redis));

    b.feed.begin_shutdown();
    fixture.write_without_cdc(1, 120);
    assert_eq!(b.read(1).await, (Some(120), Tier::Source));
    fixture.write_without_cdc(1, 140);
    assert_eq!(b.read(1).await, (Some(120), Tier::Local));
    sleep(LEASE_DURATION).await;
    assert_eq!(b.read(1).await, (Some(140), Tier::Source));
}

#[tokio::test]
async fn values_from_before_a_restore_are_invalid() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(build_policy()).await;
    a.read(1).await;

    fixture.write_without_cdc(1, 80);
    a.feed.record_heartbeat(Heartbeat {
        version: Version(1),
        previous_version: Version(0),
        database_id: a.feed.database_id() ^ 1,
        payload: HeartbeatPayload::default(),
    });
    assert_eq!(a.cache.get(&1).await.unwrap().entry.unwrap().json(), "80");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn read_your_writes_holds_while_redis_rolls_back() {
    let fixture = CacheFixture::new().await;
    let lease = Duration::from_millis(50);
    let a = fixture.create_instance(Policy { rebuild_lease: lease, ..build_policy() }).await;
    let b = fixture
        .create_instance(Policy { rebuild_lease: lease, local_bytes: 0, ..build_policy() })
        .await;
    let (redis_key, acknowledged) = (a.cache.redis_key(&1), AtomicU32::new(100));
    const LAST: u32 = 300;

    let writer = async {
        for price in 101..=LAST {
            let old: Option<String> = fixture.run_command(&["GET", &redis_key]).await;
            fixture.write(1, price);
            a.cache.invalidate(&1).await;
            acknowledged.store(price, SeqCst);
            if let Some(old) = old {
                fixture.run_command::<()>(&["SET", &redis_key, &old]).await;
            }
        }
    };
    let readers = [&a, &b].into_iter().cycle().take(8).map(async |instance| {
        while let min_price @ ..LAST = acknowledged.load(SeqCst) {
            let (price, tier) = instance.read(1).await;
            assert!(price >= Some(min_price), "{price:?} from {tier:?} after {min_price}");
            yield_now().await;
        }
    });
    tokio::join!(writer, join_all(readers));
}
