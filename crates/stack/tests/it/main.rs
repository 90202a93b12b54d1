//! The servers start, fail and are cleaned up as documented.

mod process;
mod proxy;
mod servers;
