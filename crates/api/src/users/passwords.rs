//! Password hashing with Argon2id, behind a bulkhead.
//!
//! One hash takes 19 MiB and tens of milliseconds. At most half of the cores hash at once, on
//! blocking threads, so a flood of logins neither exhausts memory nor stalls reads.

use std::{num::NonZero, ops::RangeInclusive, thread::available_parallelism, time::Duration};

use argon2::{
    Argon2,
    password_hash::{PasswordHasher as _, PasswordVerifier, phc::PasswordHash},
};
use flashmart_cache::bulkhead::{Bulkhead, BulkheadConfig};
use flashmart_repository::user::Credentials;
use serde::{Deserialize, Deserializer, de};
use unicode_normalization::UnicodeNormalization;

use crate::error::{Error, Result};

const PASSWORD_CHARS: RangeInclusive<usize> = 8..=256;
/// Several seconds of hashing. Further logins are rejected immediately.
const QUEUE_CAPACITY: usize = 256;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);

/// A plaintext password. It implements neither `Debug` nor `Display`, so it cannot be logged.
pub struct Password(String);

impl From<String> for Password {
    fn from(plaintext: String) -> Self {
        Self(plaintext)
    }
}

impl<'de> Deserialize<'de> for Password {
    fn deserialize<D: Deserializer<'de>>(input: D) -> std::result::Result<Self, D::Error> {
        // serde's own message would quote a number.
        String::deserialize(input).map(Self).map_err(|_| de::Error::custom("must be a string"))
    }
}

impl Password {
    /// Checks the length of a new password. `field` is its name in the request.
    pub fn check_length(&self, field: &str) -> Result<()> {
        if PASSWORD_CHARS.contains(&self.0.nfc().count()) {
            return Ok(());
        }
        let (min, max) = PASSWORD_CHARS.into_inner();
        Err(Error::invalid(field, format!("must have {min} to {max} characters")))
    }
}

pub struct PasswordHasher {
    bulkhead: Bulkhead,
}

impl PasswordHasher {
    pub fn new() -> Self {
        let concurrency = available_parallelism().map_or(1, NonZero::get).div_ceil(2);
        let config =
            BulkheadConfig { concurrency, queue_capacity: QUEUE_CAPACITY, timeout: QUEUE_TIMEOUT };
        Self { bulkhead: Bulkhead::new("password hashing", config) }
    }

    /// Hashes the password's NFC form: keyboards send `é` as one code point or as two.
    pub async fn hash(&self, Password(plaintext): Password) -> Result<String> {
        let normalized: String = plaintext.nfc().collect();
        let hash =
            self.run_blocking(move || Argon2::default().hash_password(normalized.as_bytes()));
        Ok(hash.await?.map_err(Error::internal)?.to_string())
    }

    /// Whether the password is the user's. A stored hash may also be of another normalization form.
    pub async fn verify(
        &self,
        Password(plaintext): Password,
        credentials: &Credentials,
    ) -> Result<bool> {
        let hash = PasswordHash::new(&credentials.password_hash).map_err(|error| {
            let id = credentials.account.user.id;
            Error::internal(format!("bad row in users with id {id}: password_hash: {error}"))
        })?;
        let mut forms: Vec<String> =
            vec![plaintext.nfc().collect(), plaintext.clone(), plaintext.nfd().collect()];
        forms.dedup();
        let is_match =
            move |form: &String| Argon2::default().verify_password(form.as_bytes(), &hash).is_ok();
        self.run_blocking(move || forms.iter().any(is_match)).await
    }

    async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        // The thread holds the permit, because a client's disconnection does not stop the hash.
        let permit = self.bulkhead.acquire().await?;
        let hashing = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        hashing.await.map_err(Error::internal)
    }
}
