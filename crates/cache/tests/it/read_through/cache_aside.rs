use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use flashmart_cache::invalidation::{InvalidationMode, SharedDatabaseId};
use flashmart_cache::read_through::Tier;
use flashmart_stack::{Proxy, wait_until};

use super::fixture::{CacheFixture, Instance, build_policy};

fn build_delete_mode() -> InvalidationMode {
    InvalidationMode::Delete { database_id: SharedDatabaseId::new(7) }
}

fn build_double_delete_mode() -> InvalidationMode {
    InvalidationMode::DoubleDelete {
        database_id: SharedDatabaseId::new(7),
        delay: Duration::from_secs(2),
    }
}

async fn create_instance(fixture: &CacheFixture, invalidation: InvalidationMode) -> Instance {
    fixture.create_instance_with(build_policy(), |_| invalidation).await
}

async fn wait_until_in_l1(instance: &Instance) {
    wait_until("the key is in L1", async || instance.read(1).await.1 == Tier::Local).await;
}

/// A reader selects 100; a writer commits 120 and deletes; the reader fills after `before_fill`.
async fn run_stale_fill_race(
    fixture: &CacheFixture,
    a: &Instance,
    before_fill: impl Future<Output = ()>,
) {
    let stalled = fixture.table.block_queries();
    let slow = a.spawn_read(1);
    fixture.table.wait_for_load_count(1).await;
    fixture.write(1, 120);
    a.cache.invalidate(&1).await;
    before_fill.await;
    drop(stalled);
    slow.await.unwrap();
}

#[tokio::test]
async fn delete_invalidates_l2_and_every_l1() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        create_instance(&fixture, build_delete_mode()).await,
        create_instance(&fixture, build_delete_mode()).await,
    );
    fixture.wait_for_subscriber_count(2).await;
    wait_until_in_l1(&a).await;
    wait_until_in_l1(&b).await;

    fixture.write(1, 120);
    assert_eq!(a.get_price(1).await, Some(100));
    a.cache.invalidate(&1).await;
    assert_eq!(a.get_price(1).await, Some(120));
    wait_until("B evicts its copy", async || b.get_price(1).await == Some(120)).await;
}

#[tokio::test]
async fn with_single_delete_a_stalled_reader_stores_a_stale_value() {
    let fixture = CacheFixture::new().await;
    let a = create_instance(&fixture, build_delete_mode()).await;
    run_stale_fill_race(&fixture, &a, async {}).await;
    assert_eq!(a.read(1).await, (Some(100), Tier::Redis));
}

#[tokio::test]
async fn second_delete_removes_the_fill_of_a_stalled_reader() {
    let fixture = CacheFixture::new().await;
    let a = create_instance(&fixture, build_double_delete_mode()).await;
    run_stale_fill_race(&fixture, &a, async {}).await;
    wait_until("the second delete has run", async || a.get_price(1).await == Some(120)).await;
}

#[tokio::test]
async fn reader_slower_than_the_delay_defeats_double_delete() {
    let mut fixture = CacheFixture::new().await;
    let proxy = Proxy::start(fixture.server.port()).await;
    fixture.url = proxy.url(&fixture.url);
    let a = create_instance(&fixture, build_double_delete_mode()).await;
    let broadcasts = proxy.count("PUBLISH");

    run_stale_fill_race(
        &fixture,
        &a,
        wait_until("both deletes have run", async || broadcasts.get() == 2),
    )
    .await;
    assert_eq!(a.read(1).await, (Some(100), Tier::Redis));
}

#[tokio::test]
async fn instance_that_missed_a_broadcast_evicts_all_keys_on_reconnect() {
    let mut fixture = CacheFixture::new().await;
    let a = create_instance(&fixture, build_delete_mode()).await;
    let proxy = Proxy::start(fixture.server.port()).await;
    fixture.url = proxy.url(&fixture.url);
    let b = create_instance(&fixture, build_delete_mode()).await;
    fixture.wait_for_subscriber_count(2).await;
    wait_until_in_l1(&b).await;

    proxy.cut();
    fixture.wait_for_subscriber_count(1).await;
    fixture.write(1, 120);
    a.cache.invalidate(&1).await;
    assert_eq!(b.get_price(1).await, Some(100));

    proxy.restore();
    wait_until("B evicts its copy", async || b.get_price(1).await == Some(120)).await;
}

#[tokio::test]
async fn replacing_the_database_id_invalidates_l1_l2_and_stale_values() {
    let fixture = CacheFixture::new().await;
    let database_id = SharedDatabaseId::new(7);
    let mode = InvalidationMode::Delete { database_id: database_id.clone() };
    let a = create_instance(&fixture, mode).await;
    fixture.wait_for_subscriber_count(1).await;
    wait_until_in_l1(&a).await;

    fixture.write_without_cdc(1, 80);
    database_id.set(8);
    fixture.table.is_failing.store(true, SeqCst);
    assert!(a.cache.get(&1).await.is_err());
    fixture.table.is_failing.store(false, SeqCst);
    assert_eq!(a.read(1).await, (Some(80), Tier::Source));
}
