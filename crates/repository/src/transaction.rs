//! Write transactions. Every write of a repository goes through [`run_transaction`], or through
//! `order_batch`, so that none happens during a restore.

use futures_util::future::BoxFuture;
use sqlx::{Executor, MySqlConnection};

use crate::{Pool, Result, pool::PoolKind, restore_marker::begin_unless_restoring};

/// Runs `operation` in a transaction, which is committed if it returns `Ok`.
pub(crate) async fn run_transaction<T: Send + 'static>(
    pool: &Pool,
    kind: PoolKind,
    operation: impl FnOnce(&mut MySqlConnection) -> BoxFuture<'_, Result<T>> + Send + 'static,
) -> Result<T> {
    pool.run(kind, |connection| {
        Box::pin(async move {
            begin_unless_restoring(connection).await?;
            let result = operation(connection).await?;
            connection.execute("COMMIT").await?;
            Ok(result)
        })
    })
    .await
}

/// Keeps a new row from inheriting the data of a deleted one. TRUNCATE resets a table's
/// AUTO_INCREMENT counter, while other tables still refer to the old ids.
///
/// `insert_placeholder` inserts a row with the highest id that is referred to, if the table has
/// none that high. The row is rolled back, and the counter stays raised.
pub(crate) async fn skip_referenced_ids(
    connection: &mut MySqlConnection,
    insert_placeholder: &'static str,
) -> Result<()> {
    connection.execute("SAVEPOINT placeholder").await?;
    if connection.execute(insert_placeholder).await?.rows_affected() > 0 {
        connection.execute("ROLLBACK TO SAVEPOINT placeholder").await?;
    }
    Ok(())
}
