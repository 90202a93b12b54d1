use std::time::Duration;

use flashmart_cache::read_through::{
    BoxError, Cache, Entry, HitCounts, Loaded, Policy, Source, Tier,
};
use flashmart_stack::{Cluster, wait_until};

use super::fixture::{CacheFixture, ENTITY, Table, build_policy};

#[tokio::test]
async fn value_is_served_from_source_then_l2_then_l1() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );

    assert_eq!(a.read(1).await, (Some(100), Tier::Source));
    assert_eq!(b.read(1).await, (Some(100), Tier::Redis));
    assert_eq!(b.read(1).await, (Some(100), Tier::Local));

    let stats = b.cache.stats();
    assert_eq!(stats.hits, HitCounts { local: 1, redis: 1, ..HitCounts::default() });
    assert_eq!((stats.entries, stats.loads, fixture.table.load_count()), (1, 0, 1));
    let stored: String = fixture.run_command(&["GET", &a.cache.redis_key(&1)]).await;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&stored).unwrap()["value"], 100);
}

#[tokio::test]
async fn without_l1_and_l2_every_read_loads() {
    let fixture = CacheFixture::new().await;
    let a =
        fixture.create_instance(Policy { local_bytes: 0, redis: false, ..build_policy() }).await;
    for _ in 0..3 {
        assert_eq!(a.read(1).await, (Some(100), Tier::Source));
    }
    assert_eq!(fixture.run_command::<u32>(&["DBSIZE"]).await, 0);
}

#[tokio::test]
async fn etag_depends_only_on_the_body() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );
    let loaded = a.cache.get(&1).await.unwrap().entry.unwrap();
    let shared = b.cache.get(&1).await.unwrap().entry.unwrap();

    assert_eq!((loaded.json(), loaded.etag()), ("100".into(), shared.etag()));
    assert_eq!(loaded.etag(), Entry::new(&100).unwrap().etag());
    assert_ne!(loaded.etag(), Entry::new(&120).unwrap().etag());
}

#[tokio::test]
async fn malformed_record_is_a_miss_and_is_replaced() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(Policy { local_bytes: 0, ..build_policy() }).await;
    let redis_key = a.cache.redis_key(&1);
    a.read(1).await;
    let valid: String = fixture.run_command(&["GET", &redis_key]).await;
    let edited = valid.replace(r#""value":100"#, r#""value":1"#);
    let forged_version = valid.replace(r#""stamp":"#, r#""stamp":999999"#);

    for corruption in [
        ["SET", &redis_key, "not JSON"],
        ["SET", &redis_key, &edited],
        ["SET", &redis_key, &forged_version],
        ["LPUSH", &redis_key, "the wrong type"],
    ] {
        fixture.run_command::<()>(&["DEL", &redis_key]).await;
        fixture.run_command::<()>(&corruption).await;
        assert_eq!(a.read(1).await, (Some(100), Tier::Source), "{corruption:?}");
        assert_eq!(a.read(1).await, (Some(100), Tier::Redis), "{corruption:?}");
    }
}

#[tokio::test]
async fn record_of_another_schema_version_is_a_miss() {
    struct AsText(Table);
    impl Source for AsText {
        type Key = u32;
        type Value = String;
        const SCHEMA_VERSION: u32 = 2;

        async fn load(&self, keys: &[u32]) -> Result<Loaded<u32, String>, BoxError> {
            let Loaded { version, rows, .. } = self.0.load(keys).await?;
            let rows = rows.into_iter().map(|(key, price)| (key, format!("{price} 元")));
            Ok(Loaded::with_version(version, rows.collect()))
        }
    }
    let fixture = CacheFixture::new().await;
    let old = fixture.create_instance(build_policy()).await;
    old.read(1).await;

    let new = Cache::new(ENTITY, AsText(fixture.table.clone()), build_policy(), &old.tiers);
    assert_eq!(new.get(&1).await.unwrap().entry.unwrap().value().unwrap(), "100 元");
}

#[tokio::test]
async fn oversized_value_is_returned_but_not_cached() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(Policy { max_value_bytes: 3, ..build_policy() }).await;
    fixture.write(2, 1000);

    for tier in [Tier::Source, Tier::Local] {
        assert_eq!(a.read(1).await, (Some(100), tier));
        assert_eq!(a.read(2).await, (Some(1000), Tier::Source));
    }
    assert_eq!(fixture.run_command::<u32>(&["DBSIZE"]).await, 1);
}

#[tokio::test]
async fn l1_stays_within_its_capacity() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(Policy { local_bytes: 50_000, ..build_policy() }).await;
    a.cache.warm_up(1..=2000).await.unwrap();

    let stats = a.cache.stats();
    assert!((40_000..=50_000).contains(&stats.bytes), "{stats:?}");
}

#[tokio::test]
async fn clear_reaches_every_instance_and_keeps_other_entities() {
    let fixture = CacheFixture::new().await;
    let (a, b) = (
        fixture.create_instance(build_policy()).await,
        fixture.create_instance(build_policy()).await,
    );
    fixture.wait_for_subscriber_count(2).await;
    let other = Cache::new("prices", fixture.table.clone(), build_policy(), &a.tiers);
    other.get(&1).await.unwrap();
    b.cache.warm_up(1..=2500).await.unwrap();

    assert_eq!(a.cache.clear().await.unwrap(), 2500);
    assert_eq!(fixture.run_command::<u32>(&["DBSIZE"]).await, 1);
    wait_until("B has cleared its L1", async || b.cache.stats().entries == 0).await;
    assert_eq!(b.read(1).await, (Some(100), Tier::Source));
}

#[tokio::test]
async fn read_warm_up_and_clear_work_on_a_cluster() {
    let (mut fixture, cluster) = (CacheFixture::new().await, Cluster::start().await);
    fixture.url = cluster.url();
    let a = fixture.create_instance(Policy { local_bytes: 0, ..build_policy() }).await;

    a.cache.warm_up(1..=100).await.unwrap();
    a.spawn_reads(101..=200).await;
    assert_eq!(a.spawn_reads(1..=200).await, [(Some(100), Tier::Redis); 200]);
    assert_eq!(a.cache.clear().await.unwrap(), 200);
}

#[tokio::test]
async fn load_survives_the_shutdown_of_its_callers_runtime() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(build_policy()).await;
    let stalled = fixture.table.block_queries();

    let (cache, table) = (a.cache.clone(), fixture.table.clone());
    let worker = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.unwrap().block_on(async {
            tokio::select! {
                _ = cache.get(&1) => panic!("the load is stalled"),
                () = table.wait_for_load_count(1) => {}
            }
        });
    });
    worker.await.unwrap();
    drop(stalled);

    assert_eq!(a.get_price(1).await, Some(100));
    assert_eq!(fixture.table.load_count(), 1);
}

#[tokio::test]
async fn value_is_reloaded_after_its_ttl() {
    let fixture = CacheFixture::new().await;
    let a =
        fixture.create_instance(Policy { ttl: Duration::from_millis(50), ..build_policy() }).await;
    a.read(1).await;
    fixture.write_without_cdc(1, 120);
    wait_until("the TTL has expired", async || a.get_price(1).await == Some(120)).await;
}

/// After the wall clock steps back an hour, the timestamps in Redis are an hour in the future.
#[tokio::test]
async fn record_from_the_wall_clocks_future_leaves_l1_after_one_ttl() {
    let fixture = CacheFixture::new().await;
    let a = fixture.create_instance(build_policy()).await;
    let b = fixture.create_instance(build_policy()).await;
    a.read(1).await;
    let redis_key = a.cache.redis_key(&1);
    let stored: String = fixture.run_command(&["GET", &redis_key]).await;
    let mut record: serde_json::Value = serde_json::from_str(&stored).unwrap();
    let loaded_ms = record["loaded_ms"].as_u64().unwrap() + 3_600_000;
    (record["loaded_ms"], record["expires_ms"]) = (loaded_ms.into(), (loaded_ms + 200).into());
    fixture.run_command::<()>(&["SET", &redis_key, &record.to_string()]).await;
    assert_eq!(b.read(1).await, (Some(100), Tier::Redis));

    fixture.run_command::<()>(&["DEL", &redis_key]).await;
    fixture.write_without_cdc(1, 120);
    wait_until("the TTL has expired", async || b.get_price(1).await == Some(120)).await;
}
