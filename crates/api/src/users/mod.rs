//! Users: signing up, logging in, and authenticating requests.

pub mod authentication;
pub mod cache;
pub mod jwt;
pub mod passwords;
pub mod rate_limit;
pub mod routes;
pub mod service;
