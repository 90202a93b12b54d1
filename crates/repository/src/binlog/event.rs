//! What the binlog reader emits.

use super::{position::Position, tables::RowKey};

/// One event, in commit order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum BinlogEvent {
    /// A tracked row was inserted, updated or deleted. The change may not be visible yet.
    RowChanged {
        /// The index in the reader's list of tracked tables.
        table_index: usize,
        key: RowKey,
    },
    /// The row of the table `clock` was updated.
    Heartbeat {
        /// The row's new values after `id`: `tick`, `previous`, `database_id`, then the payload.
        columns: [u64; 8],
        /// The position just after this heartbeat, from which reading can resume.
        position: Position,
    },
    /// Any tracked row may have changed.
    FullInvalidation(InvalidationReason),
    /// Part of the binlog was lost, including heartbeats. Reading continues from its current end.
    Skipped(InvalidationReason),
}

/// Why the binlog cannot identify the changed rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum InvalidationReason {
    /// A tracked table was altered, truncated, renamed, dropped or created.
    Ddl,
    /// A session logged its SQL instead of its rows.
    Statement,
    /// An XA transaction became visible, after its rows were logged at PREPARE.
    Xa,
    /// An event cannot be decoded, such as MariaDB's compressed events.
    Unreadable,
    /// The server no longer has the reader's position.
    Purged,
    /// The reader is connected to another server, where its position has no meaning.
    Failover,
}
