//! Test harness: real `flashmart` processes on real MySQL and Redis.
//!
//! It uses only the command line, HTTP and SQL, so it does not depend on library signatures.

mod command;
pub mod database_faults;
mod environment;
mod instance;
mod order_load;
mod outcomes;

pub use flashmart_stack::http::{Method, Request, Response};

pub use self::{
    command::FlashmartCommand,
    environment::{MAX_STALENESS, TOKEN_SECRET, TestEnvironment},
    instance::{Instance, InstanceBuilder, STRATEGIES, build_sale_body},
    order_load::OrderLoad,
    outcomes::{AssertProblem, MAX_CONCURRENCY, count_outcomes, count_outcomes_with_concurrency},
};
