//! Bearer tokens: JWTs signed with HS256.
//!
//! A valid signature proves only that the shop issued the token. The user's role, and whether the
//! token was revoked, come from the user's row: see `authentication.rs`.

use chrono::{SubsecRound, TimeDelta, Utc};
use flashmart_domain::{Account, Time, TokenNonce, UserId};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The size of the hash. A shorter secret can be brute-forced offline from any token.
const MIN_SECRET_CHARS: usize = 32;

/// Issues and verifies tokens.
pub struct JwtService {
    encoding_key: EncodingKey,
    decoding_key: DecodingKey,
    validation: Validation,
}

/// A bearer token.
#[derive(Serialize, ToSchema)]
pub struct Token {
    /// Send it as `Authorization: Bearer TOKEN`.
    pub token: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Time,
}

/// Whom a correctly signed, unexpired token was issued to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TokenSubject {
    pub user_id: UserId,
    pub token_nonce: TokenNonce,
}

#[derive(Serialize, Deserialize)]
struct Claims {
    sub: String,
    nonce: TokenNonce,
    exp: i64,
}

impl JwtService {
    /// The lifetime of the shop's tokens.
    pub const LIFETIME: TimeDelta = TimeDelta::hours(24);

    /// Signs with `secret`, without its surrounding whitespace.
    pub fn new(secret: &str) -> anyhow::Result<Self> {
        let secret = secret.trim();
        let char_count = secret.chars().count();
        anyhow::ensure!(
            char_count >= MIN_SECRET_CHARS,
            "must have at least {MIN_SECRET_CHARS} characters, got {char_count}"
        );
        let mut validation = Validation::new(Algorithm::HS256);
        validation.leeway = 0;
        Ok(Self {
            encoding_key: EncodingKey::from_secret(secret.as_bytes())?,
            decoding_key: DecodingKey::from_secret(secret.as_bytes())?,
            validation,
        })
    }

    /// Issues a token for `account` that expires after `lifetime`.
    pub fn issue(&self, account: &Account, lifetime: TimeDelta) -> anyhow::Result<Token> {
        let expires_at = (Utc::now() + lifetime).trunc_subsecs(0);
        let claims = Claims {
            sub: account.user.id.to_string(),
            nonce: account.token_nonce,
            exp: expires_at.timestamp(),
        };
        let token = jsonwebtoken::encode(&Header::default(), &claims, &self.encoding_key)?;
        Ok(Token { token, expires_at })
    }

    /// Issues a token for each of `accounts`, in order.
    pub fn issue_all(&self, accounts: &[Account]) -> anyhow::Result<Vec<String>> {
        accounts.iter().map(|account| Ok(self.issue(account, Self::LIFETIME)?.token)).collect()
    }

    /// Checks the signature and the expiry.
    pub fn verify(&self, token: &str) -> Option<TokenSubject> {
        let decoded = jsonwebtoken::decode(token, &self.decoding_key, &self.validation).ok()?;
        let Claims { sub, nonce, .. } = decoded.claims;
        Some(TokenSubject { user_id: sub.parse().ok()?, token_nonce: nonce })
    }
}
