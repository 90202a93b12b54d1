//! A primary and a replica, monitored by three sentinels that fail over within seconds.

use std::collections::HashMap;

use super::Redis;
use super::launcher::{Launcher, ServerMode};
use crate::error::{Error, unwrap_or_panic};
use crate::url_parts::{format_hosts, percent_encode};
use crate::wait::poll;

const MASTER_NAME: &str = "flashmart";
const SENTINEL_COUNT: usize = 3;
const QUORUM: usize = 2;
/// Sentinels ping once a second. Under two pings, a loaded machine causes spurious failovers.
const DOWN_AFTER_MS: u32 = 2000;
/// After a split vote, the election is repeated after twice this timeout.
const FAILOVER_TIMEOUT_MS: u32 = 3000;

/// A running Sentinel group. The data servers and the sentinels have separate passwords.
pub struct Sentinel {
    sentinels: Vec<Redis>,
    servers: [Redis; 2],
}

impl Sentinel {
    /// Starts a group that is ready to fail over. See also [`RedisBuilder::start_sentinel`](super::RedisBuilder::start_sentinel).
    ///
    /// # Panics
    /// If it does not start.
    pub async fn start() -> Self {
        unwrap_or_panic(Redis::builder().start_sentinel().await)
    }

    pub(super) async fn bootstrap(
        launcher: Launcher,
        sentinel_password: Option<String>,
    ) -> Result<Self, Error> {
        let primary = launcher.launch(ServerMode::Data).await?;
        let replica = launcher.launch(ServerMode::Data).await?;
        let port = primary.port().to_string();
        replica.command::<()>(&["REPLICAOF", "127.0.0.1", &port]).await?;
        replica.command::<()>(&["CONFIG", "REWRITE"]).await?;
        // A sentinel that misses the replica in its first INFO sends the next only after 10 s.
        let synced = || async { replica.is_synced_replica().await.then_some(()) };
        poll("the replica has synced", synced).await?;

        let monitor = format!(
            "sentinel monitor {MASTER_NAME} 127.0.0.1 {port} {QUORUM}\n\
             sentinel down-after-milliseconds {MASTER_NAME} {DOWN_AFTER_MS}\n\
             sentinel failover-timeout {MASTER_NAME} {FAILOVER_TIMEOUT_MS}"
        );
        let mut sentinel_launcher = Launcher {
            directives: vec![monitor],
            password: sentinel_password,
            ..Launcher::default()
        };
        if let Some(password) = &launcher.password {
            sentinel_launcher.add_directive(&format!("sentinel auth-pass {MASTER_NAME}"), password);
        }
        let mut sentinels = Vec::new();
        for _ in 0..SENTINEL_COUNT {
            sentinels.push(sentinel_launcher.launch(ServerMode::Sentinel).await?);
        }
        for sentinel in &sentinels {
            poll("the sentinels have discovered each other", || check_converged(sentinel)).await?;
        }
        Ok(Self { sentinels, servers: [primary, replica] })
    }

    /// `redis+sentinel://host:port,host:port,host:port/name[?sentinel_password=…]`
    pub fn url(&self) -> String {
        let hosts = format_hosts(self.sentinels.iter().map(Redis::port));
        let query = match &self.sentinels[0].password {
            Some(password) => format!("?sentinel_password={}", percent_encode(password)),
            None => String::new(),
        };
        format!("redis+sentinel://{}{hosts}/{MASTER_NAME}{query}", self.servers[0].credentials())
    }

    /// The two data servers, whatever their roles are now.
    pub fn servers(&self) -> &[Redis] {
        &self.servers
    }

    /// The live primary that a majority of sentinels report. During a failover, waits for the new one.
    ///
    /// # Panics
    /// If there is none for 90 seconds.
    pub async fn find_primary(&self) -> &Redis {
        unwrap_or_panic(
            poll("the sentinels report a live primary", || self.find_elected_primary()).await,
        )
    }

    /// Kills the primary and returns it. After a restart it rejoins as the replica.
    pub async fn kill_primary(&self) -> &Redis {
        let primary = self.find_primary().await;
        primary.process().kill();
        primary
    }

    async fn find_elected_primary(&self) -> Option<&Redis> {
        let mut votes = Vec::new();
        for sentinel in &self.sentinels {
            let address = sentinel.command::<(String, u16)>(&[
                "SENTINEL",
                "GET-MASTER-ADDR-BY-NAME",
                MASTER_NAME,
            ]);
            votes.extend(address.await.map(|(_, port)| port));
        }
        let has_quorum =
            |server: &&Redis| votes.iter().filter(|&&port| port == server.port()).count() >= QUORUM;
        let elected = self.servers.iter().find(has_quorum)?;
        elected.is_primary().await.then_some(elected)
    }
}

async fn check_converged(sentinel: &Redis) -> Option<()> {
    let fields: HashMap<String, String> =
        sentinel.command(&["SENTINEL", "MASTER", MASTER_NAME]).await.ok()?;
    let count = |field: &str| fields.get(field)?.parse::<usize>().ok();
    (count("num-slaves")? == 1 && count("num-other-sentinels")? == SENTINEL_COUNT - 1).then_some(())
}
