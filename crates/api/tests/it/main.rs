//! Integration tests: real `flashmart` processes on real MySQL and Redis servers.

#![allow(clippy::unwrap_used)]

mod admin_orders;
mod authorization;
mod caches;
mod catalog;
mod cdc;
mod cdc_worker;
mod clock_jumps;
mod commands;
mod conditional_requests;
mod degraded_dependencies;
mod edited_rows;
mod fencing;
mod front_ends;
mod harness;
mod idempotency;
mod import;
mod input_validation;
mod interrupted_orders;
mod inventory_reconciliation;
mod jobs;
mod locked_rows;
mod logging;
mod migration;
mod mysql_tls;
mod openapi;
mod orders;
mod outages;
mod payments;
mod rate_limits;
mod restore;
mod sale_changes;
mod schema_checks;
mod search;
mod server_defaults;
mod settings;
mod slow_clients;
mod stock_adjustments;
mod strategies;
mod token_revocation;
mod topologies;
mod unpaid_limit;
mod user_admin;
mod usernames;
