//! Positions in a server's binlog.

use mysql_async::{Conn, Row, prelude::Queryable};
use serde::{Deserialize, Serialize};

use super::{
    error::{BinlogError, with_timeout},
    requirements::{check_filters, explain_missing_privilege},
};

const PARSE_ERROR: u16 = 1064;

/// A file and offset in one server's binlog. GTIDs are not used: MySQL's and MariaDB's differ.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub(super) server_id: u32,
    pub(super) file: String,
    pub(super) offset: u64,
}

impl Position {
    pub(super) fn is_after(&self, other: &Self) -> bool {
        // The number in a file's name gains a digit after 999999.
        (self.file.len(), &self.file, self.offset) > (other.file.len(), &other.file, other.offset)
    }
}

pub(super) async fn read_server_id(connection: &mut Conn) -> Result<u32, BinlogError> {
    let server_id = with_timeout(connection.query_first("SELECT @@server_id")).await?;
    Ok(server_id.unwrap_or_default())
}

pub(super) async fn read_end_position(connection: &mut Conn) -> Result<Position, BinlogError> {
    // MySQL 8.4 has only the first statement; 8.0 and MariaDB have only the second.
    let status = match with_timeout(connection.query_first("SHOW BINARY LOG STATUS")).await {
        Err(error) if error.server_code() == Some(PARSE_ERROR) => {
            with_timeout(connection.query_first("SHOW MASTER STATUS")).await
        }
        status => status,
    };
    let status: Option<Row> = status.map_err(explain_missing_privilege("REPLICATION CLIENT"))?;
    let no_binlog =
        || BinlogError::Misconfigured("the database server has no binlog: set log_bin".into());
    let status = status.ok_or_else(no_binlog)?;
    let get_text = |column| status.get_opt::<String, _>(column).and_then(Result::ok);
    check_filters(
        connection.opts().db_name().unwrap_or_default(),
        &get_text("Binlog_Do_DB").unwrap_or_default(),
        &get_text("Binlog_Ignore_DB").unwrap_or_default(),
    )?;
    let offset = status.get_opt("Position").and_then(Result::ok);
    Ok(Position {
        server_id: read_server_id(connection).await?,
        file: get_text("File").ok_or_else(no_binlog)?,
        offset: offset.ok_or_else(no_binlog)?,
    })
}
