//! Private Redis servers: standalone, under Sentinel or as a Cluster.

mod builder;
mod cluster;
mod launcher;
mod sentinel;

use std::path::Path;
use std::time::Duration;

pub use builder::RedisBuilder;
pub use cluster::Cluster;
use redis::{AsyncConnectionConfig, FromRedisValue};
pub use sentinel::Sentinel;

use crate::error::{Error, unwrap_or_panic};
use crate::tls::Certificates;
use crate::url_parts::format_credentials;
use crate::{Port, Process, TempDirectory};

/// Tolerates a loaded machine, and bounds the wait for a paused server.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(5);

/// A running server. Persistence is off, so a restart loses all data since the last `SAVE`.
pub struct Redis {
    process: Process,
    port: Port,
    /// For TLS, or for the Cluster bus.
    secondary_port: Port,
    password: Option<String>,
    tls: Option<Certificates>,
    directory: TempDirectory,
}

impl Redis {
    /// Returns a builder for a server, a Sentinel group or a Cluster.
    pub fn builder() -> RedisBuilder {
        RedisBuilder::default()
    }

    /// Starts a server with the default settings.
    ///
    /// # Panics
    /// If it does not start.
    pub async fn start() -> Self {
        unwrap_or_panic(Self::builder().start().await)
    }

    /// `redis://…`, or `rediss://…` if it was started with TLS.
    pub fn url(&self) -> String {
        self.build_url(if self.tls.is_some() { "rediss" } else { "redis" }, self.port())
    }

    /// The port in its URL, which a restart keeps.
    pub fn port(&self) -> u16 {
        match self.tls {
            Some(_) => self.secondary_port.number(),
            None => self.port.number(),
        }
    }

    /// The directory where `SAVE` writes `dump.rdb`, and where a restart looks for it.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// The certificate that clients must trust, if it was started with TLS.
    pub fn ca_path(&self) -> Option<&Path> {
        self.tls.as_ref().map(|tls| tls.authority.as_path())
    }

    /// The server's process, to kill, pause or restart.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Runs one command, such as `["FLUSHALL"]`, on a new connection.
    pub async fn command<T: FromRedisValue>(&self, args: &[&str]) -> Result<T, Error> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(COMMAND_TIMEOUT))
            .set_response_timeout(Some(COMMAND_TIMEOUT));
        let mut connection = redis::Client::open(self.build_url("redis", self.port.number()))?
            .get_multiplexed_async_connection_with_config(&config)
            .await?;
        Ok(redis::Cmd::new().arg(args).query_async(&mut connection).await?)
    }

    fn build_url(&self, scheme: &str, port: u16) -> String {
        format!("{scheme}://{}127.0.0.1:{port}", self.credentials())
    }

    fn credentials(&self) -> String {
        format_credentials("", self.password.as_deref())
    }

    /// Whether the command succeeds and its reply contains `text`.
    async fn reply_contains(&self, args: &[&str], text: &str) -> bool {
        self.command::<String>(args).await.is_ok_and(|reply| reply.contains(text))
    }

    async fn is_primary(&self) -> bool {
        self.reply_contains(&["INFO", "replication"], "role:master").await
    }

    async fn is_synced_replica(&self) -> bool {
        self.reply_contains(&["INFO", "replication"], "master_link_status:up").await
    }
}
