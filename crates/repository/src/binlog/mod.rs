//! Change data capture (CDC) from MySQL's binlog, which is read as a replica would read it.
//!
//! The reader takes a list of [`TrackedTable`]s, and emits the key of each changed row and the
//! heartbeats between them. It knows no entity. An event that may have changed a tracked row
//! without identifying it is emitted as a full invalidation, and never ignored.

mod connection;
mod decoder;
mod error;
mod event;
mod position;
mod reader;
mod requirements;
mod rows;
mod statement;
mod tables;

pub use error::BinlogError;
pub use event::{BinlogEvent, InvalidationReason};
pub use position::Position;
pub use reader::BinlogReader;
pub use tables::{RowKey, TrackedTable};
