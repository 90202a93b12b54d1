//! Integration tests of the repositories and the binlog reader, on a real MySQL or MariaDB server.

#![allow(clippy::unwrap_used)]

mod audit;
mod binlog;
mod er_diagram;
mod fixture;
mod payments;
mod query_cost;
mod races;
mod sale_changes;
mod schema_comments;
