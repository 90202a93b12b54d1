//! Private MySQL and Redis servers, a TCP fault proxy and an HTTP client, for tests and the lab.
//!
//! Every server is the real program, on a free loopback port and in its own temporary directory.
//! It is killed when its handle is dropped or this process exits, even by SIGKILL.
//!
//! ```no_run
//! use flashmart_stack::{MySql, Proxy, Redis};
//!
//! # async fn example() {
//! let mysql = MySql::shared().await;
//! let proxy = Proxy::start(mysql.port()).await;
//! let database_url = proxy.url(&mysql.create_database().await);
//! let redis = Redis::start().await;
//!
//! proxy.cut();
//! redis.process().pause();
//! # }
//! ```
//!
//! The short forms, such as [`MySql::start`], are for tests and panic with the cause. Programs use
//! the builders, which return an [`Error`].

mod error;
pub mod http;
mod mysql;
mod os;
mod port;
mod process;
mod program;
mod proxy;
mod redis;
mod temp_directory;
mod tls;
mod url_parts;
mod wait;

pub use error::Error;
pub use mysql::{MySql, MySqlBuilder};
pub use port::Port;
pub use process::{Process, ProcessBuilder};
pub use program::find_program;
pub use proxy::{ConnectionGroup, Counter, Hold, LostReply, Proxy};
pub use redis::{Cluster, Redis, RedisBuilder, Sentinel};
pub use temp_directory::TempDirectory;
pub use wait::wait_until;
