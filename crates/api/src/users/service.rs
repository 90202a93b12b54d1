//! Signing up, logging in and out, and managing users.

use flashmart_cache::read_through::Tier;
use flashmart_domain::{Role, User, UserChange, UserId, Username};
use flashmart_repository::{self as repository, Page, user::UserRepository};

use super::{
    cache::UserEntity,
    jwt::{JwtService, Token, TokenSubject},
    passwords::{Password, PasswordHasher},
    rate_limit::RateLimiters,
};
use crate::{
    cache_registry::EntityCache,
    config::RateLimits,
    database::Database,
    error::{Error, Result},
    http::client_address::ClientAddress,
    write_path::WritePath,
};

/// Tokens that are signed between two yields, because other requests share the thread.
const TOKENS_PER_YIELD: usize = 500;

pub struct UserService {
    pub jwt: JwtService,
    pub limiters: RateLimiters,
    hasher: PasswordHasher,
    repository: UserRepository,
    cache: EntityCache<UserEntity>,
    database: Database,
    writes: WritePath,
}

impl UserService {
    pub fn new(
        jwt: JwtService,
        limits: &RateLimits,
        cache: EntityCache<UserEntity>,
        database: &Database,
        writes: &WritePath,
    ) -> Self {
        Self {
            jwt,
            limiters: RateLimiters::new(limits),
            hasher: PasswordHasher::new(),
            repository: UserRepository::new(database.pool.clone()),
            cache,
            database: database.clone(),
            writes: writes.clone(),
        }
    }

    /// Checks a token against its user's cached row.
    pub async fn find_token_user(&self, subject: TokenSubject) -> Result<(User, Tier)> {
        let result = self.cache.get(&subject.user_id).await?;
        match (result.value()?, result.tier) {
            (Some(account), tier) if account.accepts_token(subject.token_nonce) => {
                Ok((account.user.clone(), tier))
            }
            // The token may be newer than the stale row.
            (_, Tier::Stale { .. }) => {
                Err(Error::database_unavailable("cannot read the token's user"))
            }
            _ => Err(Error::InvalidToken),
        }
    }

    pub async fn sign_up(
        &self,
        client: ClientAddress,
        name: Username,
        password: Password,
    ) -> Result<User> {
        name.check_registrable().map_err(|error| Error::invalid("username", error))?;
        password.check_length("password")?;
        self.writes.ensure_writable().await?;
        let permit = self.limiters.admit_sign_up(client).await?;
        let password_hash = self.hasher.hash(password).await?;
        drop(permit);

        let taken = Error::UsernameTaken(name.as_str().to_owned());
        let repository = self.repository.clone();
        let create = async move { repository.create(&name, password_hash, Role::Buyer).await };
        let get_key = |user: &Option<User>| user.as_ref().map(|user| user.id);
        self.writes.write_and_invalidate(&self.cache, None, create, get_key).await?.ok_or(taken)
    }

    pub async fn log_in(
        &self,
        client: ClientAddress,
        name: Username,
        password: Password,
    ) -> Result<Token> {
        let check_password = async {
            let credentials = self.database.call(self.repository.find_credentials(&name)).await?;
            match credentials {
                Some(credentials) if self.hasher.verify(password, &credentials).await? => {
                    Ok(credentials.account)
                }
                _ => Err(Error::WrongCredentials),
            }
        };
        let account =
            self.limiters.limit_password_check(client, name.to_login(), check_password).await?;
        if account.user.disabled {
            return Err(Error::AccountDisabled);
        }
        self.jwt.issue(&account, JwtService::LIFETIME).map_err(Error::internal)
    }

    /// Revokes all of the user's tokens.
    pub async fn log_out(&self, id: UserId) -> Result<()> {
        let repository = self.repository.clone();
        self.update_row(id, async move { repository.revoke_tokens(id).await }).await
    }

    /// Replaces the password, and revokes all of the user's tokens.
    pub async fn change_password(
        &self,
        client: ClientAddress,
        id: UserId,
        current_password: Password,
        new_password: Password,
    ) -> Result<()> {
        new_password.check_length("new_password")?;
        let check_password = async {
            match self.database.call(self.repository.find_credentials_by_id(id)).await? {
                Some(current) if self.hasher.verify(current_password, &current).await? => {
                    Ok((current, self.hasher.hash(new_password).await?))
                }
                _ => Err(Error::WrongCurrentPassword),
            }
        };
        let account_name = format!("{}{id}", Username::RESERVED_PREFIX);
        let (current, new_hash) =
            self.limiters.limit_password_check(client, account_name, check_password).await?;
        let repository = self.repository.clone();
        let replace = async move { repository.replace_password(current, new_hash).await };
        self.update_row(id, replace).await?.then_some(()).ok_or(Error::WrongCurrentPassword)
    }

    pub async fn list_users(
        &self,
        name: Option<&str>,
        after: UserId,
        limit: u32,
    ) -> Result<Page<UserId, User>> {
        self.database.call(self.repository.list(name, after, limit)).await
    }

    /// Changes a user's role or status on behalf of `admin`.
    pub async fn update_user(&self, admin: UserId, id: UserId, change: UserChange) -> Result<User> {
        if id == admin && (change.role == Some(Role::Buyer) || change.disabled == Some(true)) {
            return Err(Error::OwnAccount);
        }
        let repository = self.repository.clone();
        let user = self.update_row(id, async move { repository.update(id, change).await }).await?;
        user.ok_or_else(|| Error::not_found("user", id))
    }

    /// Issues tokens for `count` buyers who have no password.
    pub async fn issue_load_test_tokens(&self, count: usize) -> Result<Vec<String>> {
        self.writes.ensure_writable().await?;
        let repository = self.repository.clone();
        let ensure_users =
            async move { repository.ensure_load_test_users(count, Role::Buyer).await };
        // With CDC, the write barrier for one key covers every key that was committed before it.
        let accounts =
            self.writes.write_and_invalidate(&self.cache, None, ensure_users, |accounts| {
                accounts.last().map(|account| account.user.id)
            });
        let mut tokens = Vec::with_capacity(count);
        for chunk in accounts.await?.chunks(TOKENS_PER_YIELD) {
            tokens.extend(self.jwt.issue_all(chunk).map_err(Error::internal)?);
            tokio::task::yield_now().await;
        }
        Ok(tokens)
    }

    async fn update_row<T: Send + 'static>(
        &self,
        id: UserId,
        update: impl Future<Output = repository::Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.writes.ensure_writable().await?;
        self.writes
            .write_and_invalidate(&self.cache, Some(("users", id.0)), update, move |_| Some(id))
            .await
    }
}
