use std::time::Duration;

use flashmart_cache::read_through::{Policy, Tier};

use super::fixture::{CacheFixture, ENTITY, Instance, build_policy};

const MISSING_KEY: u32 = 9000;

async fn count_loads_for_repeated_missing_key(policy: Policy) -> usize {
    let fixture = CacheFixture::new().await;
    let instances =
        [fixture.create_instance(policy.clone()).await, fixture.create_instance(policy).await];
    for instance in instances.iter().cycle().take(10) {
        assert_eq!(instance.get_price(MISSING_KEY).await, None);
    }
    fixture.table.load_count()
}

#[tokio::test]
async fn without_null_caching_every_read_of_a_missing_key_loads() {
    let policy = Policy { null_ttl: Duration::ZERO, ..build_policy() };
    assert_eq!(count_loads_for_repeated_missing_key(policy).await, 10);
}

#[tokio::test]
async fn with_null_caching_a_missing_key_loads_once() {
    assert_eq!(count_loads_for_repeated_missing_key(build_policy()).await, 1);
}

async fn create_instance_with_filter(fixture: &CacheFixture, bloom: bool) -> Instance {
    let instance = fixture.create_instance(Policy { bloom, ..build_policy() }).await;
    let filter = instance.feed.bloom_filter(ENTITY);
    let rebuild = filter.begin_rebuild();
    (1..=5000_u32).for_each(|key| rebuild.insert(&key));
    assert!(rebuild.finish());
    instance
}

async fn count_loads_for_unique_missing_keys(bloom: bool) -> usize {
    let fixture = CacheFixture::new().await;
    let a = create_instance_with_filter(&fixture, bloom).await;
    let results = a.spawn_reads(MISSING_KEY..MISSING_KEY + 1000).await;
    assert!(results.iter().all(|(price, _)| price.is_none()));
    fixture.table.load_count()
}

#[tokio::test]
async fn null_caching_does_not_stop_unique_missing_keys() {
    assert_eq!(count_loads_for_unique_missing_keys(false).await, 1000);
}

#[tokio::test]
async fn bloom_filter_stops_unique_missing_keys() {
    assert!(count_loads_for_unique_missing_keys(true).await <= 10);
}

#[tokio::test]
async fn missing_key_is_found_after_insert() {
    for (bloom, tier) in [(false, Tier::Source), (true, Tier::Bloom)] {
        let fixture = CacheFixture::new().await;
        let a = create_instance_with_filter(&fixture, bloom).await;
        assert_eq!(a.read(MISSING_KEY).await, (None, tier));
        fixture.write(MISSING_KEY, 120);
        assert_eq!(a.get_price(MISSING_KEY).await, Some(120));
    }
}

#[tokio::test]
async fn bloom_filter_is_bypassed_while_the_feed_is_not_current() {
    let fixture = CacheFixture::new().await;
    let a = create_instance_with_filter(&fixture, true).await;
    a.feed.begin_shutdown();
    fixture.write_without_cdc(MISSING_KEY, 120);
    assert_eq!(a.get_price(MISSING_KEY).await, Some(120));
}
