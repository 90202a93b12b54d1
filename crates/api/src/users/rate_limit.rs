//! Rate limiting (GCRA, a token bucket): per user, and per address for sign-ups and failed logins.
//! Each instance counts by itself, so the limits hold without Redis.

use std::{hash::Hash, num::NonZeroU32, time::Duration};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter, clock::Clock};
use tokio::time::Instant;

use super::jwt::TokenSubject;
use crate::{
    config::RateLimits,
    error::{Error, Result},
    http::client_address::ClientAddress,
    keyed_semaphore::{KeyedPermit, KeyedSemaphore},
};

/// One address cannot fill the password hasher's queue.
const MAX_HASHES_PER_ADDRESS: usize = 2;
/// The maximum wait behind the address's other logins and sign-ups.
const HASH_QUEUE_TIMEOUT: Duration = Duration::from_secs(10);
/// An address that is over its limit of failed logins gets one guess per account in this time.
const MIN_LOCKOUT: Duration = Duration::from_secs(5);
const MAX_LOCKOUT: Duration = Duration::from_secs(60);
const MAX_LOCKOUTS: u64 = 100_000;

/// An address, and the account that it tries to log in to.
type LoginKey = (ClientAddress, String);

pub struct RateLimiters {
    /// Keyed by the nonce too, so that a revoked token cannot use up its user's limit.
    requests: KeyedLimiter<TokenSubject>,
    sign_ups: KeyedLimiter<ClientAddress>,
    failed_logins: KeyedLimiter<ClientAddress>,
    /// When each locked-out pair may try again.
    lockouts: moka::sync::Cache<LoginKey, Instant>,
    logins: KeyedSemaphore<LoginKey>,
    hashes: KeyedSemaphore<ClientAddress>,
}

impl RateLimiters {
    pub fn new(limits: &RateLimits) -> Self {
        Self {
            requests: KeyedLimiter::new(limits.user_requests_per_sec, Quota::per_second),
            sign_ups: KeyedLimiter::new(limits.sign_ups_per_min, Quota::per_minute),
            failed_logins: KeyedLimiter::new(limits.failed_logins_per_min, Quota::per_minute),
            lockouts: moka::sync::Cache::builder()
                .max_capacity(MAX_LOCKOUTS)
                .time_to_live(MAX_LOCKOUT)
                .build(),
            logins: KeyedSemaphore::new(1),
            hashes: KeyedSemaphore::new(MAX_HASHES_PER_ADDRESS),
        }
    }

    pub fn admit_request(&self, subject: TokenSubject) -> Result<()> {
        self.requests
            .try_acquire(&subject)
            .map_err(|retry_after| Error::RateLimited { retry_after })
    }

    /// Counts a sign-up, and waits for the address's turn to hash its password.
    pub async fn admit_sign_up(&self, client: ClientAddress) -> Result<KeyedPermit<ClientAddress>> {
        self.sign_ups
            .try_acquire(&client)
            .map_err(|retry_after| Error::RateLimited { retry_after })?;
        acquire_permit(&self.hashes, client).await
    }

    /// Runs `check_password`, and counts a wrong password against the address. An address over its
    /// limit is locked out only of the accounts that it fails on, so others behind the same NAT
    /// can still log in.
    pub async fn limit_password_check<T>(
        &self,
        client: ClientAddress,
        account_name: String,
        check_password: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let key = (client, account_name);
        // One at a time, so that concurrent guesses cannot all pass the lockout check.
        let _login_permit = acquire_permit(&self.logins, key.clone()).await?;
        let now = Instant::now();
        if let Some(retry_after) =
            self.lockouts.get(&key).and_then(|end| end.checked_duration_since(now))
        {
            return Err(Error::RateLimited { retry_after });
        }
        let _hash_permit = acquire_permit(&self.hashes, client).await?;
        let result = check_password.await;
        if let Err(Error::WrongCredentials | Error::WrongCurrentPassword) = result
            && let Err(wait) = self.failed_logins.try_acquire(&client)
        {
            let retry_after = wait.max(MIN_LOCKOUT);
            self.lockouts.insert(key, Instant::now() + retry_after);
            return Err(Error::RateLimited { retry_after });
        }
        result
    }

    /// Removes the keys whose bucket is full again.
    pub fn prune(&self) {
        self.requests.prune();
        self.sign_ups.prune();
        self.failed_logins.prune();
    }
}

async fn acquire_permit<K: Hash + Eq + Clone>(
    semaphore: &KeyedSemaphore<K>,
    key: K,
) -> Result<KeyedPermit<K>> {
    let permit = semaphore.acquire(key, Instant::now() + HASH_QUEUE_TIMEOUT).await;
    permit.ok_or(Error::RateLimited { retry_after: Duration::ZERO })
}

/// `None` if the limit is disabled.
struct KeyedLimiter<K: Hash + Eq + Clone>(Option<DefaultKeyedRateLimiter<K>>);

impl<K: Hash + Eq + Clone> KeyedLimiter<K> {
    fn new(limit: u32, to_quota: fn(NonZeroU32) -> Quota) -> Self {
        Self(NonZeroU32::new(limit).map(to_quota).map(RateLimiter::keyed))
    }

    /// Takes one token, or returns the time until one is available.
    fn try_acquire(&self, key: &K) -> std::result::Result<(), Duration> {
        let Some(limiter) = &self.0 else {
            return Ok(());
        };
        limiter.check_key(key).map_err(|denial| denial.wait_time_from(limiter.clock().now()))
    }

    fn prune(&self) {
        if let Some(limiter) = &self.0 {
            limiter.retain_recent();
            limiter.shrink_to_fit();
        }
    }
}
