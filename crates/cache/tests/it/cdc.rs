//! The change feed's protocol, with each log event delivered explicitly by the test.

use std::pin::pin;
use std::time::{Duration, Instant};

use flashmart_cache::bloom_filter::BloomFilter;
use flashmart_cache::invalidation::cdc::{
    ChangeFeed, Heartbeat, HeartbeatPayload, LEASE_DURATION, MemoryLog, Snapshot, Version,
};
use flashmart_cache::{Redis, RedisOptions};
use flashmart_stack::wait_until;
use futures_util::FutureExt;

/// A logical clock whose heartbeats reach only the feeds that the test specifies.
struct ManualClock {
    version: u64,
    database_id: u64,
}

impl ManualClock {
    fn new() -> Self {
        Self { version: 100, database_id: 1 }
    }

    fn commit_heartbeat(&mut self, payload: HeartbeatPayload) -> Heartbeat {
        let previous_version = Version(self.version);
        self.version = self.version.max(payload.read_up_to.0) + 1;
        Heartbeat {
            version: Version(self.version),
            previous_version,
            database_id: self.database_id,
            payload,
        }
    }

    fn write_heartbeat(&mut self, sender: &ChangeFeed, readers: &[&ChangeFeed]) -> Heartbeat {
        let heartbeat = self.commit_heartbeat(sender.next_heartbeat_payload());
        readers.iter().for_each(|feed| feed.record_heartbeat(heartbeat));
        heartbeat
    }

    fn make_current(&mut self, feeds: &[&ChangeFeed]) {
        for feed in feeds {
            self.write_heartbeat(feed, feeds);
            self.write_heartbeat(feed, feeds);
            assert!(feed.is_current());
        }
    }
}

/// Two current feeds that have run for a whole lease, so that neither has unknown peers.
async fn create_peer_feeds() -> (ManualClock, ChangeFeed, ChangeFeed) {
    let (mut clock, a, b) = (ManualClock::new(), ChangeFeed::new(), ChangeFeed::new());
    clock.make_current(&[&a, &b]);
    tokio::time::sleep(LEASE_DURATION).await;
    clock.make_current(&[&a, &b]);
    (clock, a, b)
}

fn rebuild_filter(filter: &BloomFilter, keys: impl Iterator<Item = u64>) {
    let rebuild = filter.begin_rebuild();
    keys.for_each(|key| rebuild.insert(&key));
    assert!(rebuild.finish());
}

#[test]
fn value_read_between_change_and_next_heartbeat_is_stale() {
    let log = MemoryLog::new();
    let feed = log.create_feed();
    let watermarks = feed.watermarks("item");

    log.record_change("item", &7);
    let read_too_soon = log.current_version();
    let read_after = log.write_heartbeat(&feed);

    assert!(read_too_soon < watermarks.get(&7));
    assert_eq!(read_after, watermarks.get(&7));
}

#[test]
fn change_does_not_invalidate_other_keys_or_entities() {
    let log = MemoryLog::new();
    let feed = log.create_feed();
    let (items, users) = (feed.watermarks("item"), feed.watermarks("user"));
    let version = log.current_version();

    log.record_change("item", &7);
    log.write_heartbeat(&feed);

    assert!((0..100).filter(|key| items.get(key) > version).count() < 5);
    assert_eq!(users.get(&7), version);
}

#[test]
fn full_invalidation_raises_every_watermark_and_resets_the_bloom_filter() {
    let log = MemoryLog::new();
    let feed = log.create_feed();
    let (watermarks, filter) = (feed.watermarks("item"), feed.bloom_filter("item"));
    rebuild_filter(&filter, 0..0);
    assert!(!filter.may_contain(&7_u64));

    feed.invalidate_all("test");
    let heartbeat = log.write_heartbeat(&feed);

    assert!((0..100_u64).all(|key| watermarks.get(&key) == heartbeat && filter.may_contain(&key)));
    assert!(filter.wait_until_rebuild_needed().now_or_never().is_some());
}

#[tokio::test]
async fn only_own_recent_heartbeats_renew_the_lease() {
    let (mut clock, a, b) = (ManualClock::new(), ChangeFeed::new(), ChangeFeed::new());
    assert!(!a.is_current());
    clock.make_current(&[&a, &b]);
    let slow = a.next_heartbeat_payload();
    let sent = Instant::now();

    wait_until("the lease has expired", async || {
        clock.write_heartbeat(&b, &[&a, &b]);
        sent.elapsed() >= LEASE_DURATION
    })
    .await;
    assert!(!a.is_current());
    a.record_heartbeat(clock.commit_heartbeat(slow));
    assert!(!a.is_current(), "the lease starts at the send time");
    assert!(!a.next_heartbeat_payload().renews_lease);
}

#[test]
fn heartbeat_in_flight_does_not_renew_the_lease_after_shutdown() {
    let (mut clock, feed) = (ManualClock::new(), ChangeFeed::new());
    clock.make_current(&[&feed]);
    let in_flight = clock.commit_heartbeat(feed.next_heartbeat_payload());

    feed.begin_shutdown();
    feed.record_heartbeat(in_flight);

    assert!(!feed.is_current());
}

#[test]
fn restored_database_gets_no_lease_until_its_id_is_replaced() {
    let (mut clock, feed) = (ManualClock::new(), ChangeFeed::new());
    let watermarks = feed.watermarks("item");
    clock.make_current(&[&feed]);
    let before_restore = Version(clock.version);

    clock.version = 50;
    clock.write_heartbeat(&feed, &[&feed]);
    clock.write_heartbeat(&feed, &[&feed]);
    assert!(!feed.is_current());
    assert_eq!(feed.retired_database_id(), Some(1));
    assert!(watermarks.get(&7) > before_restore);

    clock.database_id = 2;
    clock.make_current(&[&feed]);
    assert_eq!((feed.database_id(), feed.retired_database_id()), (2, None));
}

#[test]
fn log_skip_is_a_restore_only_if_the_version_decreased() {
    for (clock_after_skip, expected_retired_id) in [(500, None), (50, Some(1))] {
        let (mut clock, feed) = (ManualClock::new(), ChangeFeed::new());
        let watermarks = feed.watermarks("item");
        clock.make_current(&[&feed]);

        feed.record_log_skip("test");
        clock.version = clock_after_skip;
        let heartbeat = clock.write_heartbeat(&feed, &[&feed]);

        assert_eq!(feed.retired_database_id(), expected_retired_id);
        assert_eq!(watermarks.get(&7), heartbeat.version);
    }
}

#[tokio::test]
async fn writers_share_one_barrier_and_wait_for_every_peer_ack() {
    let (mut clock, a, b) = create_peer_feeds().await;
    let (mut first, mut second) = (pin!(a.wait_for_peer_acks()), pin!(a.wait_for_peer_acks()));
    assert!(first.as_mut().now_or_never().is_none());
    assert!(second.as_mut().now_or_never().is_none());
    let payload_before_barrier = b.next_heartbeat_payload();

    let barrier = clock.write_heartbeat(&a, &[&a, &b]);
    assert!(barrier.payload.requests_ack);
    let concurrent_heartbeat = clock.commit_heartbeat(payload_before_barrier);
    a.record_heartbeat(concurrent_heartbeat);
    b.record_heartbeat(concurrent_heartbeat);
    assert!(first.as_mut().now_or_never().is_none());

    assert!(!clock.write_heartbeat(&b, &[&a, &b]).payload.requests_ack);
    assert!(first.now_or_never().is_some());
    assert!(second.now_or_never().is_some());
}

#[tokio::test]
async fn heartbeat_sent_before_the_barrier_does_not_satisfy_it() {
    let (mut clock, a, b) = create_peer_feeds().await;
    let earlier = clock.commit_heartbeat(a.next_heartbeat_payload());
    let mut barrier = pin!(a.wait_for_peer_acks());
    assert!(barrier.as_mut().now_or_never().is_none());

    a.record_heartbeat(earlier);
    b.record_heartbeat(earlier);
    clock.write_heartbeat(&b, &[&a, &b]);

    assert!(barrier.now_or_never().is_none());
}

#[tokio::test]
async fn writer_waits_until_the_lease_of_an_unresponsive_peer_expires() {
    let (mut clock, a, b) = create_peer_feeds().await;
    let mut barrier = pin!(a.wait_for_peer_acks());
    assert!(barrier.as_mut().now_or_never().is_none());

    clock.write_heartbeat(&a, &[&a]);
    barrier.await;

    assert!(!b.is_current());
}

#[tokio::test]
async fn writer_skips_a_shut_down_peer_despite_a_reordered_heartbeat() {
    let (mut clock, a, b) = create_peer_feeds().await;
    let late = b.next_heartbeat_payload();
    b.begin_shutdown();
    clock.write_heartbeat(&b, &[&a]);
    a.record_heartbeat(clock.commit_heartbeat(late));
    let mut barrier = pin!(a.wait_for_peer_acks());
    assert!(barrier.as_mut().now_or_never().is_none());

    clock.write_heartbeat(&a, &[&a]);

    assert!(barrier.now_or_never().is_some());
}

#[tokio::test]
async fn new_writer_waits_for_the_leases_of_unknown_peers() {
    let (mut clock, old, new) = (ManualClock::new(), ChangeFeed::new(), ChangeFeed::new());
    clock.make_current(&[&old]);
    clock.make_current(&[&new]);
    let mut barrier = pin!(new.wait_for_peer_acks());
    assert!(barrier.as_mut().now_or_never().is_none());

    clock.write_heartbeat(&new, &[&new]);
    barrier.await;

    assert!(!old.is_current());
}

#[test]
fn full_bloom_filter_has_under_one_percent_false_positives_and_then_grows() {
    const MILLION: u64 = 1_000_000;
    let feed = ChangeFeed::new();
    let filter = feed.bloom_filter("item");
    rebuild_filter(&filter, 0..MILLION);
    let missing_keys = (5 * MILLION..).take(100_000);
    assert!(missing_keys.filter(|key| filter.may_contain(key)).count() < 700);
    assert!((0..MILLION).step_by(97).all(|key| filter.may_contain(&key)));
    assert!(filter.wait_until_rebuild_needed().now_or_never().is_none());

    (MILLION..MILLION + 10_000).for_each(|key| feed.record_change("item", &key));
    assert!(filter.wait_until_rebuild_needed().now_or_never().is_some());
    let bytes = filter.size_bytes();
    rebuild_filter(&filter, 0..0);
    assert!(filter.size_bytes() > 2 * bytes);
}

#[test]
fn bloom_rebuild_keeps_concurrent_inserts_and_drops_deleted_keys() {
    let feed = ChangeFeed::new();
    let filter = feed.bloom_filter("item");
    rebuild_filter(&filter, 1..3);

    let rebuild = filter.begin_rebuild();
    rebuild.insert(&1_u64);
    feed.record_change("item", &3_u64);
    assert!((1..=3_u64).all(|key| filter.may_contain(&key)));
    assert!(rebuild.finish());

    assert_eq!([1_u64, 2, 3].map(|key| filter.may_contain(&key)), [true, false, true]);
}

#[test]
fn full_invalidation_cancels_a_bloom_rebuild() {
    let feed = ChangeFeed::new();
    let filter = feed.bloom_filter("item");
    let rebuild = filter.begin_rebuild();

    feed.invalidate_all("test");

    assert!(!rebuild.finish());
    assert!(filter.may_contain(&7));
}

#[tokio::test]
async fn feed_restored_from_snapshot_has_the_same_watermarks_and_bloom_filter() {
    let server = flashmart_stack::Redis::start().await;
    let redis = Redis::open(&server.url(), RedisOptions::default()).await.unwrap();
    let (mut clock, old) = (ManualClock::new(), ChangeFeed::new());
    let watermarks = old.watermarks("item");
    clock.make_current(&[&old]);
    rebuild_filter(&old.bloom_filter("item"), 1..3);
    old.record_change("item", &2_u64);
    let heartbeat = clock.write_heartbeat(&old, &[&old]).version;
    let snapshot = Snapshot::capture(&old, heartbeat, 'x');
    wait_until("the snapshot is saved", async || snapshot.save(&redis, "test").await.is_ok()).await;

    assert!(
        Snapshot::<char>::load(&redis, "test", 2).await.is_none(),
        "the snapshot belongs to database 1"
    );
    assert!(
        Snapshot::<u8>::load(&redis, "test", 1).await.is_none(),
        "the checkpoint has another type"
    );
    let loaded = Snapshot::<char>::load(&redis, "test", 1).await.unwrap();
    let (new, checkpoint) = loaded.restore_feed().unwrap();
    assert!(!new.is_current());
    clock.make_current(&[&new]);

    assert_eq!(checkpoint, 'x');
    for key in 1..=3_u64 {
        assert_eq!(new.watermarks("item").get(&key), watermarks.get(&key));
        assert_eq!(new.bloom_filter("item").may_contain(&key), key < 3);
    }
    assert_eq!(new.watermarks("untracked").get(&1), Version(clock.version));
    let keys: Vec<String> = server.command(&["KEYS", "*"]).await.unwrap();
    let ttl: u64 = server.command(&["TTL", &keys[0]]).await.unwrap();
    assert!(Duration::from_secs(ttl) > Duration::from_hours(1));
}

#[test]
fn string_and_str_keys_share_watermarks_and_bloom_filter_entries() {
    let log = MemoryLog::new();
    let feed = log.create_feed();
    let (watermarks, filter) = (feed.watermarks("coupon"), feed.bloom_filter("coupon"));
    rebuild_filter(&filter, 0..0);

    log.record_change("coupon", &String::from("SPRING"));
    let version = log.write_heartbeat(&feed);

    assert_eq!(watermarks.get("SPRING"), version);
    assert_eq!(watermarks.get(&String::from("SPRING")), version);
    assert!(filter.may_contain("SPRING") && !filter.may_contain("AUTUMN"));
}

#[test]
fn heartbeat_payload_converts_to_and_from_columns() {
    let payload = HeartbeatPayload {
        sender: 9,
        serial: 8,
        read_up_to: Version(7),
        requests_ack: true,
        renews_lease: false,
    };
    assert_eq!(<[u64; 5]>::from(payload), [9, 8, 7, 1, 0]);
    assert_eq!(HeartbeatPayload::from([9, 8, 7, 1, 0]), payload);
}
