//! The `users` table.

use flashmart_domain::{Account, Role, TokenNonce, User, UserChange, UserId, Username};
use sqlx::{Executor, MySql, MySqlConnection, mysql::MySqlArguments, query::Query};

use crate::{
    Page, Pool, Result, Versioned,
    pool::PoolKind,
    rows::decode_all,
    transaction::{run_transaction, skip_referenced_ids},
    versioned::CachedTable,
};

const TABLE: CachedTable = CachedTable {
    name: "users",
    key_column: "id",
    columns: "id, username, is_admin, disabled, token_nonce",
};

/// Users per transaction in bulk writes: large enough to be fast, and small enough not to delay
/// the heartbeats behind it in the binlog.
const BULK_CHUNK_SIZE: usize = 5000;

const INSERT_PLACEHOLDER: &str = "
    INSERT IGNORE INTO users (id, username, login)
    SELECT MAX(user_id), '', '' FROM orders
    HAVING MAX(user_id) BETWEEN (SELECT COALESCE(MAX(id), 0) + 1 FROM users) AND 1e15";

/// An account and its password hash.
pub struct Credentials {
    pub account: Account,
    pub password_hash: String,
}

#[derive(sqlx::FromRow)]
struct AccountRow {
    id: u64,
    username: String,
    is_admin: bool,
    disabled: bool,
    token_nonce: u64,
}

impl From<AccountRow> for Account {
    fn from(AccountRow { id, username, is_admin, disabled, token_nonce }: AccountRow) -> Self {
        let role = if is_admin { Role::Admin } else { Role::Buyer };
        let user = User { id: UserId(id), username, role, disabled };
        Self { user, token_nonce: TokenNonce(token_nonce) }
    }
}

#[derive(sqlx::FromRow)]
struct CredentialsRow {
    #[sqlx(flatten)]
    account: AccountRow,
    password_hash: String,
}

/// Users and their credentials.
#[derive(Clone)]
pub struct UserRepository {
    pool: Pool,
}

impl UserRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Loads accounts for the cache.
    pub async fn load_accounts(&self, ids: &[UserId]) -> Result<Versioned<UserId, Account>> {
        let ids: Vec<_> = ids.iter().map(|id| id.0).collect();
        Ok(TABLE.load::<_, AccountRow>(&self.pool, &ids).await?.into_domain(UserId))
    }

    /// Returns `None` if no user has this name, or if the user has no password.
    pub async fn find_credentials(&self, name: &Username) -> Result<Option<Credentials>> {
        let select = sqlx::query(
            "SELECT id, username, is_admin, disabled, token_nonce, password_hash
             FROM users WHERE login = ? AND password_hash IS NOT NULL",
        );
        self.fetch_credentials(select.bind(name.to_login().into_bytes())).await
    }

    /// Returns `None` if no user has this id, or if the user has no password.
    pub async fn find_credentials_by_id(&self, id: UserId) -> Result<Option<Credentials>> {
        let select = sqlx::query(
            "SELECT id, username, is_admin, disabled, token_nonce, password_hash
             FROM users WHERE id = ? AND password_hash IS NOT NULL",
        );
        self.fetch_credentials(select.bind(id.0)).await
    }

    /// Lists up to `limit` users in id order after `after`. With `name`, only that user matches.
    pub async fn list(
        &self,
        name: Option<&str>,
        after: UserId,
        limit: u32,
    ) -> Result<Page<UserId, User>> {
        let select = match name {
            Some(name) => sqlx::query(
                "SELECT id, username, is_admin, disabled, token_nonce
                 FROM users WHERE login = ? AND id > ? LIMIT ?",
            )
            .bind(Username::normalize_login(name).into_bytes()),
            None => sqlx::query(
                "SELECT id, username, is_admin, disabled, token_nonce
                 FROM users WHERE id > ? ORDER BY id LIMIT ?",
            ),
        };
        let select = select.bind(after.0).bind(limit + 1);
        let accounts = self.fetch_accounts(PoolKind::Read, select).await?.into_iter();
        Ok(Page::from_rows(
            accounts.map(|Account { user, .. }| (user.id, Some(user))).collect(),
            limit,
        ))
    }

    /// Inserts a user. Returns `None` if the name, or one that looks like it, is taken.
    pub async fn create(
        &self,
        name: &Username,
        password_hash: String,
        role: Role,
    ) -> Result<Option<User>> {
        let insert = sqlx::query(
            "INSERT INTO users (username, login, skeleton, password_hash, is_admin, token_nonce)
             VALUES (?, ?, ?, ?, ?, ?)",
        )
        .bind(name.as_str())
        .bind(name.to_login().into_bytes())
        .bind(name.to_skeleton().into_bytes())
        .bind(password_hash)
        .bind(role == Role::Admin)
        .bind(generate_nonce());
        let result = run_transaction(&self.pool, PoolKind::Write, |connection| {
            Box::pin(async move {
                skip_referenced_ids(connection, INSERT_PLACEHOLDER).await?;
                Ok(UserId(connection.execute(insert).await?.last_insert_id()))
            })
        });
        match result.await {
            Ok(id) => Ok(Some(User { id, username: name.as_str().into(), role, disabled: false })),
            Err(error) if error.is_duplicate_key() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Applies `change`, and returns the user. Disabling also revokes the user's tokens, so that
    /// enabling the user again does not bring them back.
    pub async fn update(&self, id: UserId, change: UserChange) -> Result<Option<User>> {
        let update = sqlx::query(
            "UPDATE users
             SET is_admin = COALESCE(?, is_admin), disabled = COALESCE(?, disabled),
                 token_nonce = COALESCE(?, token_nonce)
             WHERE id = ?",
        )
        .bind(change.role.map(|role| role == Role::Admin))
        .bind(change.disabled)
        .bind((change.disabled == Some(true)).then(generate_nonce))
        .bind(id.0);
        let select = sqlx::query_as::<_, AccountRow>(
            "SELECT id, username, is_admin, disabled, token_nonce FROM users WHERE id = ?",
        );
        run_transaction(&self.pool, PoolKind::Write, move |connection| {
            Box::pin(async move {
                connection.execute(update).await?;
                let row = select.bind(id.0).fetch_optional(connection).await?;
                Ok(row.map(|row| Account::from(row).user))
            })
        })
        .await
    }

    /// Revokes all of the user's tokens by replacing the nonce.
    pub async fn revoke_tokens(&self, id: UserId) -> Result<()> {
        let update = sqlx::query("UPDATE users SET token_nonce = ? WHERE id = ?");
        self.execute_update(update.bind(generate_nonce()).bind(id.0)).await.map(drop)
    }

    /// Replaces the password hash and revokes all tokens. Returns `false`, and changes nothing, if
    /// the password is no longer the one in `current`.
    pub async fn replace_password(&self, current: Credentials, new_hash: String) -> Result<bool> {
        let update = sqlx::query(
            "UPDATE users SET password_hash = ?, token_nonce = ? WHERE id = ? AND password_hash = ?",
        );
        let update = update.bind(new_hash).bind(generate_nonce());
        self.execute_update(update.bind(current.account.user.id.0).bind(current.password_hash))
            .await
    }

    /// Returns the first `count` load-test users with `role`, and inserts those that are missing.
    /// They have no password.
    pub async fn ensure_load_test_users(&self, count: usize, role: Role) -> Result<Vec<Account>> {
        let is_admin = role == Role::Admin;
        let label = if is_admin { "admin" } else { "buyer" };
        let format_name = |number| format!("{}{label}-{number:07}", Username::RESERVED_PREFIX);
        let fetch_existing = || {
            let select = sqlx::query(
                "SELECT id, username, is_admin, disabled, token_nonce
                 FROM users WHERE login BETWEEN ? AND ? ORDER BY login",
            );
            let select = select.bind(format_name(1).into_bytes());
            self.fetch_accounts(PoolKind::Bulk, select.bind(format_name(count).into_bytes()))
        };
        let existing = fetch_existing().await?;
        if existing.len() >= count {
            return Ok(existing);
        }
        for first in (1..=count).step_by(BULK_CHUNK_SIZE) {
            let names: serde_json::Value =
                (first..=count).take(BULK_CHUNK_SIZE).map(format_name).collect();
            // IGNORE, because another process may be inserting the same users.
            let insert = sqlx::query(
                "INSERT IGNORE INTO users (username, login, is_admin)
                 SELECT names.name, names.name, ?
                 FROM JSON_TABLE(?, '$[*]' COLUMNS (name VARCHAR(64) PATH '$')) AS names",
            );
            let insert = insert.bind(is_admin).bind(names.to_string());
            run_transaction(&self.pool, PoolKind::Bulk, |connection| {
                Box::pin(async move {
                    skip_referenced_ids(connection, INSERT_PLACEHOLDER).await?;
                    Ok(connection.execute(insert).await?)
                })
            })
            .await?;
        }
        fetch_existing().await
    }

    async fn fetch_accounts(&self, kind: PoolKind, select: Statement) -> Result<Vec<Account>> {
        let rows = decode_all::<AccountRow>(&self.pool.fetch_rows(kind, select).await?)?;
        Ok(rows.into_iter().map(Account::from).collect())
    }

    async fn fetch_credentials(&self, select: Statement) -> Result<Option<Credentials>> {
        let row = decode_all(&self.pool.fetch_rows(PoolKind::Read, select).await?)?.pop();
        Ok(row.map(|CredentialsRow { account, password_hash }| Credentials {
            account: account.into(),
            password_hash,
        }))
    }

    /// Returns whether a row matched.
    async fn execute_update(&self, update: Statement) -> Result<bool> {
        run_transaction(&self.pool, PoolKind::Write, |connection| {
            Box::pin(async move { Ok(connection.execute(update).await?.rows_affected() > 0) })
        })
        .await
    }
}

type Statement = Query<'static, MySql, MySqlArguments>;

/// Below 2^53, like the column's default, so that any JSON parser reads a token's claim exactly.
fn generate_nonce() -> u64 {
    rand::random_range(1..1 << 53)
}

/// Computes `skeleton` for the users who lack one. Of existing names that look alike, the oldest
/// gets it; the others keep NULL and can still log in.
pub(crate) async fn backfill_skeletons(connection: &mut MySqlConnection) -> Result<()> {
    let mut after = 0;
    loop {
        let users: Vec<(u64, String)> = sqlx::query_as(
            "SELECT id, username FROM users
             WHERE id > ? AND password_hash IS NOT NULL AND skeleton IS NULL ORDER BY id LIMIT ?",
        )
        .bind(after)
        .bind(BULK_CHUNK_SIZE as u64)
        .fetch_all(&mut *connection)
        .await?;
        if users.is_empty() {
            return Ok(());
        }
        connection.execute("BEGIN").await?;
        for (id, username) in users {
            after = id;
            if let Ok(name) = Username::try_from(username) {
                let update = sqlx::query("UPDATE IGNORE users SET skeleton = ? WHERE id = ?");
                connection.execute(update.bind(name.to_skeleton().into_bytes()).bind(id)).await?;
            }
        }
        connection.execute("COMMIT").await?;
    }
}
