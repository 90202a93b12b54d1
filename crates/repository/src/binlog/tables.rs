//! The tables that the reader tracks, and where their keys are in a row event.

use mysql_async::{Conn, binlog::events::TableMapEvent, prelude::Queryable};

use super::error::{BinlogError, with_timeout};

/// The table that carries the heartbeats. It is always tracked.
pub(super) const CLOCK_TABLE: &str = "clock";

/// A table whose changes are reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TrackedTable {
    pub name: &'static str,
    /// The column whose value is reported: an unsigned integer, a BINARY or a utf8mb4 string.
    pub key_column: &'static str,
    /// Whether inserts are reported. They need not be if no reader can know a key in advance.
    pub reports_inserts: bool,
}

impl TrackedTable {
    /// A table whose inserts, updates and deletes are all reported.
    pub const fn new(name: &'static str, key_column: &'static str) -> Self {
        Self { name, key_column, reports_inserts: true }
    }

    /// Reports only updates and deletes.
    pub const fn without_inserts(self) -> Self {
        Self { reports_inserts: false, ..self }
    }
}

/// The value of a key column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RowKey {
    Integer(u64),
    /// The binlog omits the trailing zero bytes of a BINARY column.
    Bytes(Vec<u8>),
}

/// The tracked tables as the server described them at one time. The binlog has no column names.
pub(super) struct TableLayout {
    pub database: String,
    ignores_case: bool,
    /// Each tracked table, with the index of its key column if that exists.
    pub tables: Vec<(TrackedTable, Option<usize>)>,
}

impl TableLayout {
    pub async fn read(connection: &mut Conn, tables: &[TrackedTable]) -> Result<Self, BinlogError> {
        let select_database = "SELECT DATABASE(), @@lower_case_table_names <> 0";
        let database = with_timeout(connection.query_first(select_database)).await?;
        let Some((Some(database), ignores_case)) = database else {
            return Err(BinlogError::Misconfigured("the database does not exist".into()));
        };
        let select_columns = "SELECT table_name, column_name, ordinal_position - 1
            FROM information_schema.columns WHERE table_schema = DATABASE()";
        let columns: Vec<(String, String, usize)> =
            with_timeout(connection.query(select_columns)).await?;
        let find_key_index = |table: &TrackedTable| {
            let is_key = |(name, column, _): &&(String, String, usize)| {
                name == table.name && column.eq_ignore_ascii_case(table.key_column)
            };
            columns.iter().find(is_key).map(|(.., index)| *index)
        };
        let tables = tables.iter().map(|table| (*table, find_key_index(table))).collect();
        Ok(Self { database, ignores_case, tables })
    }

    /// Whether `table_map` describes the table `name` of the shop's database.
    pub fn is_table(&self, table_map: &TableMapEvent<'_>, name: &str) -> bool {
        let is_same_name = |logged: &[u8], name: &str| {
            logged == name.as_bytes()
                || (self.ignores_case && logged.eq_ignore_ascii_case(name.as_bytes()))
        };
        is_same_name(table_map.table_name_raw(), name)
            && is_same_name(table_map.database_name_raw(), &self.database)
    }

    /// Whether a table called `name` is tracked.
    pub fn is_tracked(&self, name: &str) -> bool {
        name == CLOCK_TABLE || self.tables.iter().any(|(table, _)| table.name == name)
    }
}
