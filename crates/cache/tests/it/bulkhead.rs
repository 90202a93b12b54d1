use std::pin::pin;
use std::time::Duration;

use flashmart_cache::bulkhead::{Bulkhead, BulkheadConfig, BulkheadError};
use futures_util::poll;

use crate::connections::LONG_TIMEOUT;

#[tokio::test]
async fn owned_permit_admits_the_next_waiter_when_another_thread_drops_it() {
    let config = BulkheadConfig { concurrency: 1, queue_capacity: 1, timeout: LONG_TIMEOUT };
    let bulkhead = Bulkhead::new("hashing", config);
    let permit = bulkhead.acquire().await.unwrap();
    let mut waiter = pin!(bulkhead.acquire());
    assert!(poll!(&mut waiter).is_pending());
    let expected = BulkheadError::QueueFull { name: "hashing", queue_capacity: 1 };
    assert_eq!(bulkhead.acquire().await.err(), Some(expected));

    tokio::task::spawn_blocking(move || drop(permit));
    assert!(waiter.await.is_ok());
}

#[tokio::test]
async fn timed_out_waiter_leaves_the_queue() {
    let timeout = Duration::from_millis(10);
    let bulkhead =
        Bulkhead::new("hashing", BulkheadConfig { concurrency: 1, queue_capacity: 1, timeout });
    let _permit = bulkhead.acquire().await.unwrap();
    for _ in 0..2 {
        let expected = BulkheadError::Timeout { name: "hashing", timeout };
        assert_eq!(bulkhead.acquire().await.err(), Some(expected));
    }
}
