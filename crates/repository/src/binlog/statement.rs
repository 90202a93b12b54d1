//! Classifies the SQL statements in the binlog: could one have changed a tracked row?
//!
//! This is a heuristic, not a parser. An unnecessary full invalidation reloads the caches once,
//! while a missed one leaves them stale, so every doubtful statement causes one.

use super::event::InvalidationReason;

const TRANSACTION_CONTROL: [&str; 5] = ["begin", "commit", "rollback", "savepoint", "release"];

/// These can change a table that they do not name, through a view, a trigger or a function.
const DML: [&str; 5] = ["insert", "update", "delete", "replace", "select"];

/// These change only the tables that they name.
const DDL: [&str; 7] = ["create", "alter", "drop", "truncate", "rename", "repair", "optimize"];

const ADMINISTRATIVE: [&str; 4] = ["analyze", "flush", "grant", "revoke"];

/// `session_database` is the database that the statement's session had selected.
pub(super) fn classify_statement(
    sql: &str,
    session_database: &str,
    shop_database: &str,
    is_tracked: impl Fn(&str) -> bool,
) -> Option<InvalidationReason> {
    let sql = sql.trim_start().to_lowercase();
    let mut words = sql.split(|c| !is_identifier_char(c));
    let verb = words.next().unwrap_or_default();
    if verb == "xa" {
        return words.any(|word| word == "commit").then_some(InvalidationReason::Xa);
    }
    if TRANSACTION_CONTROL.contains(&verb) || ADMINISTRATIVE.contains(&verb) {
        return None;
    }
    let shop_database = shop_database.to_lowercase();
    if session_database.to_lowercase() != shop_database && !contains_name(&sql, &shop_database) {
        return None;
    }
    if DML.contains(&verb) {
        return Some(InvalidationReason::Statement);
    }
    if !DDL.contains(&verb) {
        // It may start with a comment and be any statement, so assume the worst.
        return Some(InvalidationReason::Ddl);
    }
    words
        .any(|word| is_tracked(word) || word == "database" || word == "schema")
        .then_some(InvalidationReason::Ddl)
}

/// A database's name may be several words, as `my-shop` is.
fn contains_name(sql: &str, name: &str) -> bool {
    sql.match_indices(name).any(|(index, _)| {
        !sql[..index].ends_with(is_identifier_char)
            && !sql[index + name.len()..].starts_with(is_identifier_char)
    })
}

fn is_identifier_char(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_tracked(table: &str) -> bool {
        ["products", "sales", "users"].contains(&table)
    }

    #[test]
    fn a_statement_that_could_change_a_tracked_row_invalidates_everything() {
        for (sql, session_database, expected) in [
            ("TRUNCATE products", "shop", InvalidationReason::Ddl),
            ("\r\n alter table `Shop`.`users` add x int", "", InvalidationReason::Ddl),
            ("RENAME TABLE _new TO products", "shop", InvalidationReason::Ddl),
            ("DROP DATABASE shop", "other", InvalidationReason::Ddl),
            ("UPDATE a_view SET price_cents = 1", "shop", InvalidationReason::Statement),
            ("/* begin */ DELETE FROM sales", "shop", InvalidationReason::Ddl),
            ("DELETE FROM shop.sales", "other", InvalidationReason::Statement),
            ("XA COMMIT X'61',X'',1", "other", InvalidationReason::Xa),
        ] {
            assert_eq!(
                classify_statement(sql, session_database, "shop", is_tracked),
                Some(expected),
                "{sql}"
            );
        }
    }

    #[test]
    fn other_statements_invalidate_nothing() {
        for (sql, session_database) in [
            ("BEGIN", "shop"),
            ("SAVEPOINT `products`", "shop"),
            ("XA START X'61',X'',1", "shop"),
            ("ANALYZE TABLE products", "shop"),
            ("CREATE TABLE products_report (id INT)", "shop"),
            ("TRUNCATE products", "other"),
            ("CREATE DATABASE shop_2", "other"),
        ] {
            assert_eq!(
                classify_statement(sql, session_database, "shop", is_tracked),
                None,
                "{sql}"
            );
        }
    }
}
