//! Users, their roles, and the nonce that makes their tokens revocable.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::UserId;

/// A user's profile.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub id: UserId,
    #[schema(example = "alice")]
    pub username: String,
    pub role: Role,
    /// A disabled user cannot log in, and their tokens are rejected.
    pub disabled: bool,
}

/// A user's permissions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Places orders and reads their own.
    Buyer,
    /// Also manages products, sales, users and caches.
    Admin,
}

/// A random number that is stored in the user's row and copied into each of their tokens.
///
/// Replacing it revokes those tokens. It also tells apart two users who had the same id, before
/// and after a database restore.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TokenNonce(pub u64);

/// The data that a token is checked against.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub user: User,
    pub token_nonce: TokenNonce,
}

impl Account {
    /// Whether a correctly signed token that carries `token_nonce` is still valid.
    pub fn accepts_token(&self, token_nonce: TokenNonce) -> bool {
        !self.user.disabled && self.token_nonce == token_nonce
    }
}

/// A partial update of a user by an admin: `None` keeps the current value.
#[derive(Debug, Clone, Copy, Default)]
pub struct UserChange {
    pub role: Option<Role>,
    pub disabled: Option<bool>,
}
