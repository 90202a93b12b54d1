//! Authentication and authorization, as extractors: a handler that takes one runs for nobody else.
//!
//! A token is valid only while its user's row exists, is enabled and has the token's nonce. The row
//! is read from the cache, so a change through the API applies on every instance once it is
//! acknowledged, and a change by SQL within the CDC lease.

use std::future::{Ready, ready};

use actix_web::{FromRequest, HttpRequest, dev::Payload, http::header::AUTHORIZATION, web::Data};
use flashmart_cache::read_through::Tier;
use flashmart_domain::{Cents, IdempotencyKey, OrderKind, OrderRequest, Role, User, UserId};
use flashmart_repository::AdminKey;
use futures_util::future::LocalBoxFuture;

use super::{jwt::TokenSubject, service::UserService};
use crate::{
    error::{Error, Result},
    request_context::RequestContext,
};

/// A correctly signed token within its rate limit, not yet checked against the user's row.
///
/// Only for placing orders. The order's transaction checks the row, so a sale's first-time buyers
/// cost no cache miss, and a sold-out rejection costs no I/O.
pub struct SignedToken(TokenSubject);

/// A user with a valid token.
pub struct Authenticated(pub UserId);

/// An admin with a valid token.
pub struct Admin(pub UserId);

/// A user whose token was valid when their row was last read. Only for routes that serve from
/// the caches, which keep working while MySQL is down.
pub struct CachedUser {
    pub user: User,
    /// The tier of the user's row, which may be stale.
    pub tier: Tier,
}

impl SignedToken {
    /// Builds a request whose transaction will check this token.
    pub fn build_order_request(
        &self,
        kind: OrderKind,
        key: Option<IdempotencyKey>,
        expected_total: Option<Cents>,
    ) -> OrderRequest {
        let TokenSubject { user_id, token_nonce } = self.0;
        OrderRequest {
            token_nonce: Some(token_nonce),
            expected_total,
            ..OrderRequest::new(user_id, kind, key)
        }
    }
}

impl Admin {
    /// Scopes an idempotency key to this admin.
    pub fn scope_key(&self, key: Option<IdempotencyKey>) -> Option<AdminKey> {
        key.map(|key| AdminKey { admin: self.0, key })
    }
}

impl CachedUser {
    pub fn require_admin(&self) -> Result<()> {
        if self.user.role != Role::Admin {
            return Err(Error::NotAdmin);
        }
        RequestContext::with_current(|context| context.is_admin_route.set(true));
        Ok(())
    }

    fn require_fresh(&self) -> Result<UserId> {
        match self.tier {
            Tier::Stale { .. } => Err(Error::database_unavailable("cannot read the token's user")),
            _ => Ok(self.user.id),
        }
    }
}

impl FromRequest for SignedToken {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        ready(verify_signature(request).map(|(_, subject)| Self(subject)))
    }
}

impl FromRequest for CachedUser {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        authenticate(request, Ok)
    }
}

impl FromRequest for Authenticated {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        authenticate(request, |user| user.require_fresh().map(Self))
    }
}

impl FromRequest for Admin {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        authenticate(request, |user| user.require_admin().and(user.require_fresh()).map(Self))
    }
}

fn authenticate<T: 'static>(
    request: &HttpRequest,
    authorize: fn(CachedUser) -> Result<T>,
) -> LocalBoxFuture<'static, Result<T>> {
    let verified = verify_signature(request).map(|(users, subject)| (users.clone(), subject));
    Box::pin(async move {
        let (users, subject) = verified?;
        let (user, tier) = users.find_token_user(subject).await?;
        authorize(CachedUser { user, tier })
    })
}

fn verify_signature(request: &HttpRequest) -> Result<(&Data<UserService>, TokenSubject)> {
    let users = request.app_data::<Data<UserService>>();
    let users = users.ok_or_else(|| Error::internal("the app has no UserService"))?;
    let subject = find_bearer_token(request).and_then(|token| users.jwt.verify(token));
    let subject = subject.ok_or(Error::InvalidToken)?;
    RequestContext::with_current(|context| context.user_id.set(Some(subject.user_id)));
    users.limiters.admit_request(subject)?;
    Ok((users, subject))
}

fn find_bearer_token(request: &HttpRequest) -> Option<&str> {
    let (scheme, token) = request.headers().get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
