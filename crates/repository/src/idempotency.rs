//! Idempotency keys for admin writes: the key and the result are stored in the write's own
//! transaction, and a retry gets the stored result. `order_batch` does the same for orders.

use flashmart_domain::{IdempotencyKey, Outcome, RejectionReason, UserId};
use futures_util::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{MySqlConnection, Row};

use crate::{Error, Pool, Result, pool::PoolKind, transaction::run_transaction};

/// An idempotency key, scoped to the admin who sent it.
#[derive(Debug, Clone)]
pub struct AdminKey {
    pub admin: UserId,
    pub key: IdempotencyKey,
}

/// Runs `operation` in a transaction, unless it already ran with `admin_key`. `request` describes
/// the operation and its arguments. A rejected operation does not use up the key.
pub(crate) async fn run_idempotently<T: Serialize + DeserializeOwned + Send + 'static>(
    pool: &Pool,
    admin_key: Option<AdminKey>,
    request: impl Serialize,
    operation: impl FnOnce(&mut MySqlConnection) -> BoxFuture<'_, Result<Outcome<T>>> + Send + 'static,
) -> Result<Outcome<T>> {
    run_idempotently_in(pool, PoolKind::Write, admin_key, request, operation).await
}

/// Like [`run_idempotently`], on a connection of the pool `kind`.
pub(crate) async fn run_idempotently_in<T: Serialize + DeserializeOwned + Send + 'static>(
    pool: &Pool,
    kind: PoolKind,
    admin_key: Option<AdminKey>,
    request: impl Serialize,
    operation: impl FnOnce(&mut MySqlConnection) -> BoxFuture<'_, Result<Outcome<T>>> + Send + 'static,
) -> Result<Outcome<T>> {
    let Some(admin_key) = admin_key else {
        return run_transaction(pool, kind, operation).await;
    };
    let request = encode_json(&request)?;
    run_transaction(pool, kind, |connection| {
        Box::pin(async move {
            if !insert_key(connection, &admin_key, &request).await? {
                return replay_result(connection, &admin_key, &request).await;
            }
            let outcome = operation(connection).await?;
            let finish = match &outcome {
                Outcome::Created(result) | Outcome::Replayed(result) => sqlx::query(
                    "UPDATE admin_idempotency_keys SET result = ?
                     WHERE user_id = ? AND idempotency_key = ?",
                )
                .bind(encode_json(result)?),
                Outcome::Rejected(_) => sqlx::query(
                    "DELETE FROM admin_idempotency_keys WHERE user_id = ? AND idempotency_key = ?",
                ),
            };
            let AdminKey { admin, key } = &admin_key;
            finish.bind(admin.0).bind(key.as_bytes()).execute(connection).await?;
            Ok(outcome)
        })
    })
    .await
}

/// Returns `false` if the key exists. It waits for a concurrent transaction that inserted it.
async fn insert_key(
    connection: &mut MySqlConnection,
    AdminKey { admin, key }: &AdminKey,
    request: &[u8],
) -> Result<bool> {
    let insert = sqlx::query(
        "INSERT INTO admin_idempotency_keys (user_id, idempotency_key, request_hash)
         VALUES (?, ?, UNHEX(SHA2(?, 256)))",
    );
    let insert = insert.bind(admin.0).bind(key.as_bytes()).bind(request);
    match insert.execute(connection).await.map_err(Error::from) {
        Err(error) if error.is_duplicate_key() => Ok(false),
        result => result.map(|_| true),
    }
}

async fn replay_result<T: DeserializeOwned>(
    connection: &mut MySqlConnection,
    AdminKey { admin, key }: &AdminKey,
    request: &[u8],
) -> Result<Outcome<T>> {
    let select = sqlx::query(
        "SELECT result FROM admin_idempotency_keys
         WHERE user_id = ? AND idempotency_key = ? AND request_hash = UNHEX(SHA2(?, 256))",
    );
    let select = select.bind(admin.0).bind(key.as_bytes()).bind(request);
    let Some(row) = select.fetch_optional(connection).await? else {
        return Ok(Outcome::Rejected(RejectionReason::KeyReused));
    };
    let result = serde_json::from_slice(row.try_get("result")?);
    Ok(Outcome::Replayed(result.map_err(|error| sqlx::Error::Decode(error.into()))?))
}

fn encode_json(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(value).map_err(|error| sqlx::Error::Encode(error.into()))?)
}
