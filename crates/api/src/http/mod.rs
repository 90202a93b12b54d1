//! The HTTP layer that all features share. The routes are in each feature's directory.

pub mod api_docs;
pub mod client_address;
pub mod conditional;
mod connection;
pub mod cors;
pub mod extract;
pub mod middleware;
mod observer;
pub mod openapi;
pub mod page;
mod problem;
pub mod response;
pub mod server;
