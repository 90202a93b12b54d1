//! Sends several statements in one round trip. This is the exception to bound parameters.
//!
//! A prepared statement has a fixed number of parameters and needs its own round trip. A batch has
//! any length and runs about ten statements while it holds its row locks, so its values are
//! interpolated into the text. That is safe because only a `Literal` can be interpolated, and no
//! string is one. Do not copy this for ordinary queries: see `product.rs` for those.

use std::time::Duration;

use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Either, Executor, MySqlConnection, mysql::MySqlRow};

use crate::Result;

/// Builds a [`Statement`] from a template and `Literal` values for its `{placeholders}`.
/// If a value is an empty list, there is nothing to do and the statement is empty.
macro_rules! statement {
    ($template:literal $(, $name:ident = $value:expr)+ $(,)?) => {{
        $(let $name = $crate::order_batch::literal::SqlText(&$value).to_string();)+
        let has_empty_list = false $(|| $name.is_empty())+;
        let text = if has_empty_list { String::new() } else { format!($template, $($name = $name),+) };
        $crate::order_batch::multi_statement::Statement(text)
    }};
}
pub(super) use statement;

/// SQL that consists only of this module's templates and `Literal` values.
#[derive(Clone)]
pub(super) struct Statement(pub(super) String);

impl From<&'static str> for Statement {
    fn from(text: &'static str) -> Self {
        Self(text.into())
    }
}

impl Statement {
    /// Turns a SELECT into `SELECT ... FOR UPDATE` that fails after `timeout`.
    /// `innodb_lock_wait_timeout` cannot be below one second, so this limits the execution time.
    pub fn lock_for_update(self, timeout: Duration) -> Self {
        let Some(select) = self.0.strip_prefix("SELECT") else {
            return self;
        };
        Self(format!(
            "/*M! SET STATEMENT max_statement_time = {:.3} FOR */ \
             SELECT /*+ MAX_EXECUTION_TIME({}) */{select} FOR UPDATE",
            timeout.as_secs_f64(),
            timeout.as_millis(),
        ))
    }

    /// Turns a SELECT into one that leaves out the rows that other transactions have locked.
    pub fn skip_locked(self) -> Self {
        if self.0.is_empty() { self } else { Self(self.0 + " FOR UPDATE SKIP LOCKED") }
    }
}

/// Sends `statements` together and returns the rows of each. An empty statement has no rows.
/// MySQL stops at the first error, so a final COMMIT runs only if every statement succeeded.
pub(super) async fn execute_all<const N: usize>(
    connection: &mut MySqlConnection,
    statements: [Statement; N],
) -> Result<[Vec<MySqlRow>; N]> {
    let (sent_indexes, texts): (Vec<usize>, Vec<&str>) = statements
        .iter()
        .map(|statement| statement.0.as_str())
        .enumerate()
        .filter(|(_, text)| !text.is_empty())
        .unzip();
    let mut results = [const { Vec::new() }; N];
    if texts.is_empty() {
        return Ok(results);
    }
    let mut sent_indexes = sent_indexes.into_iter();
    let mut rows = Vec::new();
    let mut responses = connection.fetch_many(AssertSqlSafe(texts.join(";")));
    while let Some(response) = responses.try_next().await? {
        match response {
            Either::Right(row) => rows.push(row),
            Either::Left(_end_of_statement) => {
                if let Some(index) = sent_indexes.next() {
                    results[index] = std::mem::take(&mut rows);
                }
            }
        }
    }
    Ok(results)
}
