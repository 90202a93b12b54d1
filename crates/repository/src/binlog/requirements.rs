//! The server settings and privileges that CDC requires. Each error names its remedy.

use mysql_async::{Conn, prelude::Queryable};

use super::error::{BinlogError, with_timeout};

/// A setting, its required value if the server has the setting, and the remedy.
const REQUIRED_SETTINGS: [(&str, &str, &str); 4] = [
    ("log_bin", "ON", "start it with log_bin and binlog_format=ROW"),
    ("binlog_format", "ROW", "set binlog_format=ROW"),
    // Versions depend on this: a reader that sees a heartbeat sees everything logged before it.
    ("binlog_order_commits", "ON", "set binlog_order_commits=ON"),
    ("log_bin_compress", "OFF", "set log_bin_compress=OFF"),
];

/// ER_ACCESS_DENIED_ERROR and ER_SPECIFIC_ACCESS_DENIED_ERROR.
const ACCESS_DENIED: [u16; 2] = [1045, 1227];

pub(super) async fn check_settings(connection: &mut Conn) -> Result<(), BinlogError> {
    let show = "SHOW GLOBAL VARIABLES WHERE variable_name IN
        ('log_bin', 'binlog_format', 'binlog_order_commits', 'log_bin_compress')";
    let actual: Vec<(String, String)> = with_timeout(connection.query(show)).await?;
    for (setting, expected, remedy) in REQUIRED_SETTINGS {
        if let Some((_, value)) = actual.iter().find(|(name, _)| name == setting)
            && value != expected
        {
            return Err(BinlogError::Misconfigured(format!(
                "the database server has {setting}={value}: {remedy}"
            )));
        }
    }
    Ok(())
}

/// `included` and `excluded` are the server's comma-separated `binlog_do_db` and `binlog_ignore_db`.
pub(super) fn check_filters(
    database: &str,
    included: &str,
    excluded: &str,
) -> Result<(), BinlogError> {
    let is_listed = |filter: &str| filter.split(',').any(|name| name == database);
    if is_listed(included) || (included.is_empty() && !is_listed(excluded)) {
        return Ok(());
    }
    Err(BinlogError::Misconfigured(format!(
        "the binlog excludes the database `{database}`: change binlog_do_db or binlog_ignore_db"
    )))
}

/// Turns an access error into the GRANT that is missing. Trying the operation is more reliable
/// than parsing `SHOW GRANTS`, whose format differs between servers and omits roles' privileges.
pub(super) fn explain_missing_privilege(
    privilege: &'static str,
) -> impl Fn(BinlogError) -> BinlogError {
    move |error| match error.server_code() {
        Some(code) if ACCESS_DENIED.contains(&code) => BinlogError::Misconfigured(format!(
            "the database user may not read the binlog: GRANT {privilege} ON *.* to it, \
             as sql/grants.sql does"
        )),
        _ => error,
    }
}
