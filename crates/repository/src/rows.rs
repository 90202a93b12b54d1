//! Row-by-row decoding. People edit the tables with SQL clients, and an invalid row must fail only
//! the requests that need that row.

use std::{
    collections::HashMap,
    fmt::Display,
    sync::LazyLock,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use sqlx::{Encode, FromRow, MySql, QueryBuilder, Type, mysql::MySqlRow};

use crate::Result;

/// Each bad row is logged at most once in this interval, however often it is read.
const LOG_INTERVAL: Duration = Duration::from_secs(60);
/// The maximum number of bad rows that are logged per interval. The audit lists the others.
const MAX_LOGGED_ROWS: usize = 1000;

/// A row that cannot be decoded, or that refers to a missing row.
#[derive(Debug, Clone, PartialEq, Eq, Hash, thiserror::Error)]
#[error("bad row in {table} with id {id}: {reason}")]
pub struct BadRow {
    table: &'static str,
    id: String,
    reason: String,
}

impl BadRow {
    /// Counts and logs a bad row.
    pub(crate) fn report(table: &'static str, id: impl Display, reason: impl Display) -> Self {
        static LOGGED_AT: LazyLock<Mutex<HashMap<BadRow, Instant>>> = LazyLock::new(Mutex::default);
        let row = Self { table, id: id.to_string(), reason: reason.to_string() };
        metrics::counter!("flashmart_bad_rows_total", "table" => table).increment(1);
        let mut logged_at = LOGGED_AT.lock();
        logged_at.retain(|_, time| time.elapsed() < LOG_INTERVAL);
        if logged_at.len() < MAX_LOGGED_ROWS && !logged_at.contains_key(&row) {
            logged_at.insert(row.clone(), Instant::now());
            tracing::warn!(table, id = row.id, "{row}; run `flashmart audit`");
        }
        row
    }
}

/// Decodes the row `id` of `table`, and reports it if that fails.
pub(crate) fn decode_row<T: for<'r> FromRow<'r, MySqlRow>>(
    table: &'static str,
    id: impl Display,
    row: &MySqlRow,
) -> std::result::Result<T, BadRow> {
    T::from_row(row).map_err(|error| BadRow::report(table, id, error))
}

/// Decodes rows whose column types allow no invalid value, such as ids and counts.
pub(crate) fn decode_all<T: for<'r> FromRow<'r, MySqlRow>>(rows: &[MySqlRow]) -> Result<Vec<T>> {
    rows.iter().map(|row| Ok(T::from_row(row)?)).collect()
}

/// Appends `(?, ?, ...)` and binds `values`, which must not be empty. Each list length is a separate
/// prepared statement, so the last value is repeated up to the next power of two.
pub(crate) fn push_in_list<'v, T: Encode<'v, MySql> + Type<MySql> + Clone + 'v>(
    query: &mut QueryBuilder<MySql>,
    values: &[T],
) {
    let padding = values.last().into_iter().cycle();
    let mut list = query.push("(").separated(", ");
    for value in values.iter().chain(padding).take(values.len().next_power_of_two()) {
        list.push_bind(value.clone());
    }
    query.push(")");
}

/// One page of a list, for keyset pagination. Bad rows are left out.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Page<Id, T> {
    pub items: Vec<T>,
    /// The id to continue after, or `None` on the last page.
    pub next: Option<Id>,
}

impl<Id: Copy, T> Page<Id, T> {
    /// Builds a page from up to `limit + 1` rows. The extra row only shows that more follow.
    pub(crate) fn from_rows(mut rows: Vec<(Id, Option<T>)>, limit: u32) -> Self {
        let has_more = rows.len() > limit as usize;
        rows.truncate(limit as usize);
        let next = rows.last().filter(|_| has_more).map(|(id, _)| *id);
        Self { items: rows.into_iter().filter_map(|(_, item)| item).collect(), next }
    }
}
