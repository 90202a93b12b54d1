//! Loads rows for the caches, together with their version.
//!
//! The version is the heartbeat's timestamp, `clock.tick`. One SELECT reads both it and the rows,
//! so the rows contain every change that was committed before that heartbeat.

use std::fmt::Display;

use sqlx::{Decode, Encode, FromRow, MySql, QueryBuilder, Row, Type, mysql::MySqlRow};

use crate::{
    BadRow, Pool, Result,
    pool::PoolKind,
    rows::{decode_row, push_in_list},
};

/// The first column of a versioned SELECT. It is NULL while the clock's row is missing.
pub(crate) const SELECT_VERSION: &str = "SELECT (SELECT tick FROM clock WHERE id = 1) AS version, ";
/// The LEFT JOIN gives a result row, and so a version, even if no key exists.
pub(crate) const LEFT_JOIN: &str = " FROM (SELECT 1) AS one_row LEFT JOIN ";

/// The rows that exist among the requested keys, and their version.
#[derive(Debug)]
pub struct Versioned<K, V> {
    pub version: u64,
    pub rows: Vec<(K, V)>,
    pub bad_rows: Vec<(K, BadRow)>,
}

impl<K, V> Versioned<K, V> {
    /// An empty result with the version in `rows`. Version 0 is older than every watermark.
    pub(crate) fn with_version_of(rows: &[MySqlRow]) -> Result<Self> {
        let version = rows.first().map(|row| row.try_get::<Option<u64>, _>("version"));
        let version = version.transpose()?.flatten().unwrap_or(0);
        Ok(Self { version, rows: Vec::with_capacity(rows.len()), bad_rows: Vec::new() })
    }

    pub(crate) fn push(&mut self, key: K, row: std::result::Result<V, BadRow>) {
        match row {
            Ok(value) => self.rows.push((key, value)),
            Err(bad_row) => self.bad_rows.push((key, bad_row)),
        }
    }

    /// Converts column types and row structs to domain types.
    pub fn into_domain<Id, T: From<V>>(self, to_id: impl Fn(K) -> Id) -> Versioned<Id, T> {
        Versioned {
            version: self.version,
            rows: self.rows.into_iter().map(|(key, row)| (to_id(key), row.into())).collect(),
            bad_rows: self.bad_rows.into_iter().map(|(key, row)| (to_id(key), row)).collect(),
        }
    }
}

/// Where the rows of a cached entity are. `columns` is a select list that includes `key_column`.
pub(crate) struct CachedTable {
    pub name: &'static str,
    pub key_column: &'static str,
    pub columns: &'static str,
}

impl CachedTable {
    /// Loads the rows with these keys, which must not be empty, and their version:
    ///
    /// ```sql
    /// SELECT (SELECT tick FROM clock WHERE id = 1) AS version, id, name, ...
    /// FROM (SELECT 1) AS one_row LEFT JOIN products ON products.id IN (?, ?)
    /// ```
    ///
    /// Each row is returned under its stored key. If a collation matches `abc` to a row `ABC`,
    /// then `abc` is still absent from the result, as it is from the binlog.
    pub async fn load<K, V>(&self, pool: &Pool, keys: &[K]) -> Result<Versioned<K, V>>
    where
        K: for<'a> Encode<'a, MySql> + for<'a> Decode<'a, MySql> + Type<MySql> + Clone + Display,
        V: for<'r> FromRow<'r, MySqlRow>,
    {
        let mut select = QueryBuilder::new(SELECT_VERSION);
        select.push(self.columns).push(LEFT_JOIN).push(self.name);
        select.push(" ON ").push(self.name).push(".").push(self.key_column).push(" IN ");
        push_in_list(&mut select, keys);
        let rows = pool
            .run(PoolKind::Read, |connection| {
                Box::pin(async move { Ok(select.build().fetch_all(connection).await?) })
            })
            .await?;

        let mut versioned = Versioned::with_version_of(&rows)?;
        for row in &rows {
            if let Some(key) = row.try_get::<Option<K>, _>(self.key_column)? {
                let value = decode_row(self.name, &key, row);
                versioned.push(key, value);
            }
        }
        Ok(versioned)
    }
}
