//! Flashmart: products, orders and flash sales on MySQL and Redis.
//!
//! Each feature (`products`, `catalogue`, `sales`, `orders`, `payments`, `users`, `admin`) has its
//! routes, its service and its cache registration in one directory. A read goes from the service to
//! `flashmart_cache`, and an order goes to `ordering`. `state.rs` wires the parts together.

mod admin;
mod cache_registry;
mod catalogue;
pub mod cdc;
pub mod cli;
mod clock_monitor;
mod config;
mod database;
mod error;
mod http;
mod import;
mod jobs;
mod keyed_semaphore;
mod ordering;
mod orders;
mod payments;
mod products;
mod request_context;
mod router;
mod sales;
mod samples;
mod server;
mod state;
pub mod telemetry;
mod users;
mod write_path;

pub use config::{Settings, Variant};
pub use payments::signature::WebhookSecret;
pub use server::Server;
pub use state::list_tracked_entities;
pub use users::jwt::JwtService;
