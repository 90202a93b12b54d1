//! Webhook signatures, as in the Standard Webhooks specification (<https://www.standardwebhooks.com>).
//!
//! ```text
//! webhook-signature: v1,base64(HMAC-SHA256(key, "{webhook-id}.{webhook-timestamp}.{body}"))
//! ```
//!
//! The signature covers the body's exact bytes, so it is verified before any parsing. It also
//! covers the timestamp, so a captured request can be replayed only within the time window.

use actix_web::http::header::HeaderMap;
use anyhow::{Context, ensure};
use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::error::{Error, Result};

/// The maximum difference between `webhook-timestamp` and this machine's clock, in either direction.
const TOLERANCE_SECS: u64 = 300;
/// The specification's minimum.
const MIN_KEY_BYTES: usize = 24;

/// The key that the provider and the shop share. Not `Debug`, because it is a secret.
#[derive(Clone)]
pub struct WebhookSecret(Hmac<Sha256>);

impl WebhookSecret {
    /// Parses `whsec_` followed by the key in base64. An error never quotes `text`.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        const REMEDY: &str =
            "copy it from the provider, or use whsec_ and `openssl rand -base64 32`";
        let key = (text.trim().strip_prefix("whsec_"))
            .and_then(|encoded| STANDARD_NO_PAD.decode(encoded.trim_end_matches('=')).ok())
            .with_context(|| format!("must be whsec_ followed by base64: {REMEDY}"))?;
        ensure!(
            key.len() >= MIN_KEY_BYTES,
            "the key must have at least {MIN_KEY_BYTES} bytes, got {}: {REMEDY}",
            key.len()
        );
        Ok(Self(Hmac::new_from_slice(&key)?))
    }

    /// The value of `webhook-signature` that a provider sends. `timestamp` is in Unix seconds.
    pub fn sign(&self, message_id: &str, timestamp: i64, body: &[u8]) -> String {
        let mac = self.compute_mac(message_id, &timestamp.to_string(), body);
        format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
    }

    /// Checks the signature and the time window. `now` is in Unix seconds.
    pub(super) fn verify(&self, headers: &HeaderMap, body: &[u8], now: i64) -> Result<()> {
        let get_header = |name| {
            let value = headers.get(name).and_then(|value| value.to_str().ok());
            value.ok_or_else(|| Error::InvalidSignature(format!("{name} is missing or not ASCII")))
        };
        let timestamp = get_header("webhook-timestamp")?;
        let mac = self.compute_mac(get_header("webhook-id")?, timestamp, body);
        // While a provider rotates its key, it sends one signature for each key.
        let mut signatures = (get_header("webhook-signature")?.split(' '))
            .filter_map(|entry| STANDARD.decode(entry.strip_prefix("v1,")?).ok());
        // `verify_slice` compares in constant time.
        if !signatures.any(|signature| mac.clone().verify_slice(&signature).is_ok()) {
            let reason = "webhook-signature has no v1 signature that matches this request";
            return Err(Error::InvalidSignature(reason.into()));
        }
        if !timestamp.parse().is_ok_and(|seconds| now.abs_diff(seconds) <= TOLERANCE_SECS) {
            return Err(Error::InvalidSignature(format!(
                "webhook-timestamp must be within {TOLERANCE_SECS} s of {now}, got {timestamp:?}"
            )));
        }
        Ok(())
    }

    fn compute_mac(&self, message_id: &str, timestamp: &str, body: &[u8]) -> Hmac<Sha256> {
        let mut mac = self.0.clone();
        mac.update(format!("{message_id}.{timestamp}.").as_bytes());
        mac.update(body);
        mac
    }
}
