//! End-to-end tests of the lab's commands.

#![allow(clippy::unwrap_used)]

mod chaos;
mod console;
mod demo;
mod demo_data;
mod demo_fixture;
