//! Assertions on outcomes. An outcome is a problem document's `code`, or else the HTTP status.

use std::collections::BTreeMap;

use flashmart_stack::http::{Request, Response};
use futures_util::{StreamExt, stream};

/// Fits within the default limit of 1,024 open files. With many more, a loaded machine can take
/// longer between opening a connection and sending its request than the server's header timeout.
pub const MAX_CONCURRENCY: usize = 250;

pub trait AssertProblem {
    /// Asserts the status and the problem document's `code`.
    fn assert_problem(self, status: u16, code: &str) -> Self;
}

impl AssertProblem for Response {
    #[track_caller]
    fn assert_problem(self, status: u16, code: &str) -> Self {
        assert_eq!((self.status, &*self.outcome()), (status, code), "{}", self.body);
        self
    }
}

/// Sends `requests` concurrently and counts each outcome: `201: 100, sold_out: 900`.
pub async fn count_outcomes(requests: impl IntoIterator<Item = Request>) -> String {
    count_outcomes_with_concurrency(requests, MAX_CONCURRENCY).await
}

/// Like [`count_outcomes`], with at most `concurrency` requests in flight.
pub async fn count_outcomes_with_concurrency(
    requests: impl IntoIterator<Item = Request>,
    concurrency: usize,
) -> String {
    let pending = stream::iter(requests).map(Request::into_future).buffer_unordered(concurrency);
    let responses: Vec<Response> = pending.collect().await;
    let mut counts = BTreeMap::<String, usize>::new();
    for response in responses {
        *counts.entry(response.outcome()).or_default() += 1;
    }
    let entries: Vec<_> =
        counts.iter().map(|(outcome, count)| format!("{outcome}: {count}")).collect();
    entries.join(", ")
}
