//! Task-local data about the current request, for the log.
//!
//! A tracing span would do the same, but would format its fields on every request, logged or not.

use std::cell::Cell;

use actix_web::http::header::HeaderValue;
use flashmart_domain::UserId;

tokio::task_local! {
    static CONTEXT: RequestContext;
}

#[derive(Clone)]
pub struct RequestContext {
    /// The value of `X-Request-Id`. It needs no escaping in JSON.
    pub request_id: HeaderValue,
    /// Set once a token's signature is verified.
    pub user_id: Cell<Option<UserId>>,
    /// Set once the user is authorized for an admin route.
    pub is_admin_route: Cell<bool>,
    /// Set once the body has been read to its end.
    pub is_body_consumed: Cell<bool>,
}

impl RequestContext {
    pub fn new(request_id: HeaderValue) -> Self {
        Self {
            request_id,
            user_id: Cell::default(),
            is_admin_route: Cell::default(),
            is_body_consumed: Cell::default(),
        }
    }

    /// Makes this the current context while `future` is polled.
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CONTEXT.scope(self, future)
    }

    /// Calls `read` with the current context. Returns `None` outside a request.
    pub fn with_current<T>(read: impl FnOnce(&Self) -> T) -> Option<T> {
        CONTEXT.try_with(read).ok()
    }

    /// Carries the current context, if any, into a future that will run in another task.
    pub fn propagate<F: Future>(future: F) -> impl Future<Output = F::Output> {
        let context = Self::with_current(Clone::clone);
        async move {
            match context {
                Some(context) => context.scope(future).await,
                None => future.await,
            }
        }
    }
}
