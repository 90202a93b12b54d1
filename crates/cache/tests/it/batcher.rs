use std::pin::pin;
use std::sync::Arc;

use flashmart_cache::batcher::{BatchError, Batcher, BatcherConfig};
use futures_util::future::join_all;
use futures_util::poll;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};

const CONFIG: BatcherConfig =
    BatcherConfig { concurrency: 1, max_batch_size: 3, queue_capacity: 5 };

#[tokio::test]
async fn queued_requests_are_batched_in_order_and_overflow_is_rejected() {
    let (batch_sender, mut batches) = mpsc::unbounded_channel();
    let completions = Arc::new(Semaphore::new(0));
    let handler_completions = Arc::clone(&completions);
    let batcher = Batcher::spawn(&Handle::current(), CONFIG, move |requests: Vec<u32>| {
        batch_sender.send(requests.clone()).unwrap();
        let completions = Arc::clone(&handler_completions);
        async move {
            completions.acquire().await.unwrap().forget();
            requests.into_iter().map(|request| request * 10).collect()
        }
    });
    let mut first = pin!(batcher.submit(0));
    assert!(poll!(&mut first).is_pending());
    assert_eq!(batches.recv().await.unwrap(), [0]);

    let mut queued = pin!(join_all((1..=4).map(|request| batcher.submit(request))));
    assert!(poll!(&mut queued).is_pending());
    let mut cancelled = Box::pin(batcher.submit(5));
    assert!(poll!(&mut cancelled).is_pending());
    assert_eq!(batcher.submit(6).await, Err(BatchError::QueueFull { queue_capacity: 5 }));
    drop(cancelled);

    completions.add_permits(3);
    assert_eq!(first.await, Ok(0));
    assert_eq!(queued.await, [10, 20, 30, 40].map(Ok));
    assert_eq!(batches.recv().await.unwrap(), [1, 2, 3]);
    assert_eq!(batches.recv().await.unwrap(), [4]);
}

#[tokio::test]
async fn panic_interrupts_only_its_own_batch() {
    let batcher = Batcher::spawn(&Handle::current(), CONFIG, async |requests: Vec<u32>| {
        assert!(!requests.contains(&0), "injected panic");
        requests
    });
    assert_eq!(batcher.submit(0).await, Err(BatchError::Interrupted));
    assert_eq!(batcher.submit(1).await, Ok(1));
}
