//! Polls a condition with a timeout, so that no caller needs a fixed sleep.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::error::{Error, unwrap_or_panic};

/// Only a failing run waits this long, so it is sized for a heavily loaded machine.
const WAIT_TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Polls `condition` until it holds.
///
/// ```no_run
/// # async fn example(path: &std::path::Path) {
/// flashmart_stack::wait_until("the file exists", || async { path.exists() }).await;
/// # }
/// ```
///
/// # Panics
/// After 90 seconds, with `description` in the message.
pub async fn wait_until(description: &str, mut condition: impl AsyncFnMut() -> bool) {
    let polling = async {
        while !condition().await {
            sleep(POLL_INTERVAL).await;
        }
    };
    unwrap_or_panic(run_with_timeout(description, polling).await);
}

/// Polls `probe` until it returns `Some`.
pub(crate) async fn poll<T, F>(description: &str, mut probe: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Option<T>>,
{
    let polling = async move {
        loop {
            if let Some(value) = probe().await {
                return value;
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    run_with_timeout(description, polling).await
}

pub(crate) async fn run_with_timeout<T>(
    description: &str,
    future: impl Future<Output = T>,
) -> Result<T, Error> {
    timeout(WAIT_TIMEOUT, future).await.map_err(|_| Error::TimedOut(description.to_owned()))
}
