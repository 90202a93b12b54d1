//! The public options of a standalone server, a Sentinel group or a Cluster.

use std::{env, io};

use super::launcher::{Launcher, ServerMode};
use super::{Cluster, Redis, Sentinel};
use crate::Error;

/// Configures a [`Redis`], or the data servers of a [`Sentinel`] or a [`Cluster`].
#[derive(Clone)]
#[must_use]
pub struct RedisBuilder {
    launcher: Launcher,
    sentinel_password: Option<String>,
}

impl Default for RedisBuilder {
    fn default() -> Self {
        let password = env::var(Self::DEFAULT_PASSWORD_VARIABLE).ok();
        Self {
            sentinel_password: password.clone(),
            launcher: Launcher { password, ..Launcher::default() },
        }
    }
}

impl RedisBuilder {
    /// If this environment variable is set, its value is the default of [`password`](Self::password)
    /// and [`sentinel_password`](Self::sentinel_password). Otherwise there is no password by default.
    pub const DEFAULT_PASSWORD_VARIABLE: &str = "FLASHMART_STACK_REDIS_PASSWORD";

    /// Sets a `redis.conf` directive, such as `("maxmemory", "2mb")`, overriding the defaults.
    pub fn config(mut self, name: &str, value: &str) -> Self {
        self.launcher.add_directive(name, value);
        self
    }

    /// Requires `password` on every data server. The URL includes it.
    pub fn password(mut self, password: impl Into<String>) -> Self {
        self.launcher.password = Some(password.into());
        self
    }

    /// Requires `password` on the sentinels of a Sentinel group. The URL includes it.
    pub fn sentinel_password(mut self, password: impl Into<String>) -> Self {
        self.sentinel_password = Some(password.into());
        self
    }

    /// With `Some`, the first server listens on that port if it is free.
    pub fn prefer_port(mut self, port: Option<u16>) -> Self {
        self.launcher.preferred_port = port;
        self
    }

    /// Enables TLS on a standalone server. See [`Redis::ca_path`].
    pub fn tls(mut self) -> Self {
        self.launcher.use_tls = true;
        self
    }

    /// Starts a standalone server.
    pub async fn start(self) -> Result<Redis, Error> {
        self.launcher.launch(ServerMode::Data).await
    }

    /// Starts a primary, a replica and three sentinels.
    pub async fn start_sentinel(self) -> Result<Sentinel, Error> {
        Sentinel::bootstrap(enable_replication(self.launcher)?, self.sentinel_password).await
    }

    /// Starts three primaries with one replica each.
    pub async fn start_cluster(self) -> Result<Cluster, Error> {
        Cluster::bootstrap(enable_replication(self.launcher)?).await
    }
}

fn enable_replication(mut launcher: Launcher) -> Result<Launcher, Error> {
    if launcher.use_tls {
        return Err(io::Error::other("TLS is supported only for a standalone Redis").into());
    }
    // By default a primary waits 5 s for more replicas before its first full sync.
    launcher.add_directive("repl-diskless-sync-delay", "0");
    Ok(launcher)
}
