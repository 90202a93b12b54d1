//! Request batching without a timer, used for MGET, multi-key queries and group commit.
//!
//! A request that arrives while the batcher is idle runs immediately, as a batch of one. While
//! `concurrency` batches are running, requests queue, and the next batch takes up to
//! `max_batch_size` of them. Batches grow with the load, so round trips per request fall.

use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc, oneshot};

/// The limits of a [`Batcher`]. A limit of 0 is treated as 1.
#[derive(Debug, Clone, Copy)]
pub struct BatcherConfig {
    /// Maximum number of batches that run at the same time.
    pub concurrency: usize,
    /// Maximum number of requests in one batch.
    pub max_batch_size: usize,
    /// Maximum number of requests that wait for a batch.
    pub queue_capacity: usize,
}

/// The reason that a request got no response.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    /// The request was rejected, and did not reach the handler.
    #[error("batch queue is full: queue_capacity {queue_capacity}")]
    QueueFull {
        /// The configured [`BatcherConfig::queue_capacity`].
        queue_capacity: usize,
    },
    /// The handler panicked or returned too few responses, or the runtime shut down. The request
    /// may have been executed.
    #[error("batch was interrupted before it produced a response")]
    Interrupted,
}

/// Groups concurrent requests into batches. Dropping it stops the dispatcher task once the queue
/// has drained.
pub struct Batcher<Request, Response> {
    queue: mpsc::Sender<(Request, oneshot::Sender<Response>)>,
}

impl<Request: Send + 'static, Response: Send + 'static> Batcher<Request, Response> {
    /// Starts the dispatcher on `runtime`. `handler` must return one response per request, in
    /// request order. Each batch is a separate task, so it completes even if its callers cancel.
    pub fn spawn<F>(
        runtime: &Handle,
        config: BatcherConfig,
        handler: impl Fn(Vec<Request>) -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Vec<Response>> + Send + 'static,
    {
        let clamp = |limit: usize| limit.clamp(1, Semaphore::MAX_PERMITS);
        let (queue, mut receiver) =
            mpsc::channel::<(Request, oneshot::Sender<Response>)>(clamp(config.queue_capacity));
        let batch_permits = Arc::new(Semaphore::new(clamp(config.concurrency)));
        runtime.spawn(async move {
            let mut batch = Vec::new();
            while let Ok(permit) = Arc::clone(&batch_permits).acquire_owned().await
                && receiver.recv_many(&mut batch, clamp(config.max_batch_size)).await > 0
            {
                let uncancelled = batch.drain(..).filter(|(_, responder)| !responder.is_closed());
                let (requests, responders): (Vec<_>, Vec<_>) = uncancelled.unzip();
                if requests.is_empty() {
                    continue;
                }
                let execution = handler(requests);
                tokio::spawn(async move {
                    let responses = execution.await;
                    // Start the next batch before waking this batch's callers, so that the
                    // backend does not idle while they are being scheduled.
                    drop(permit);
                    if responders.len() > 1 {
                        tokio::task::yield_now().await;
                    }
                    for (responder, response) in responders.into_iter().zip(responses) {
                        _ = responder.send(response);
                    }
                });
            }
        });
        Self { queue }
    }

    /// Enqueues `request` and waits for its response. If this future is dropped before the batch
    /// starts, the request is discarded.
    pub async fn submit(&self, request: Request) -> Result<Response, BatchError> {
        let (responder, response) = oneshot::channel();
        self.queue.try_send((request, responder)).map_err(|error| match error {
            mpsc::error::TrySendError::Full(_) => {
                BatchError::QueueFull { queue_capacity: self.queue.max_capacity() }
            }
            mpsc::error::TrySendError::Closed(_) => BatchError::Interrupted,
        })?;
        response.await.map_err(|_| BatchError::Interrupted)
    }
}
