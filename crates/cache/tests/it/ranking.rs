use std::time::{Duration, SystemTime, UNIX_EPOCH};

use flashmart_cache::ranking::{Ranking, TopEntries};
use flashmart_stack as stack;

use crate::connections::{LONG_TIMEOUT, assert_every_key_expires, connect};

fn create_timestamp(seconds: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
}

#[tokio::test]
async fn replace_is_atomic_and_ignores_an_older_ranking() {
    let server = stack::Redis::start().await;
    let redis = connect(&server.url()).await;
    let ranking = Ranking::new(redis.clone(), "test", "sold", LONG_TIMEOUT);
    ranking.replace(&[(1, 500), (2, 7)], create_timestamp(1)).await.unwrap();
    ranking.replace(&[(2, 8), (3, 30), (4, 1)], create_timestamp(3)).await.unwrap();
    ranking.replace(&[(5, 99)], create_timestamp(2)).await.unwrap();

    assert_eq!(
        ranking.get_top(2).await.unwrap(),
        Some(TopEntries { entries: vec![(3, 30), (2, 8)], as_of: create_timestamp(3) })
    );
    for (count, expected_count) in [(0, 0), (usize::MAX, 3)] {
        assert_eq!(
            ranking.get_top::<u32>(count).await.unwrap().unwrap().entries.len(),
            expected_count
        );
    }
    assert_every_key_expires(&redis).await;
}

#[tokio::test]
async fn empty_ranking_is_some_and_evicted_ranking_is_none() {
    let server = stack::Redis::start().await;
    let ranking = Ranking::new(connect(&server.url()).await, "test", "sold", LONG_TIMEOUT);
    assert_eq!(ranking.get_top::<u32>(5).await.unwrap(), None);
    ranking.replace::<u32>(&[], create_timestamp(1)).await.unwrap();
    assert_eq!(
        ranking.get_top::<u32>(5).await.unwrap(),
        Some(TopEntries { entries: vec![], as_of: create_timestamp(1) })
    );

    ranking.replace(&[(1, 1)], create_timestamp(2)).await.unwrap();
    assert_eq!(server.command::<u32>(&["DEL", "test:ranking:{sold}"]).await.unwrap(), 1);
    assert_eq!(ranking.get_top::<u32>(5).await.unwrap(), None);
}
