//! Executes a schedule: injects each fault, removes it, waits for the servers, and records it.

use std::{fs, time::Duration};

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};
use flashmart_repository::Pool;
use flashmart_stack::{ConnectionGroup, Process, Redis};
use futures_util::future::{join_all, try_join_all};
use sqlx::{AssertSqlSafe, Executor, Row};
use tokio::time::{sleep, timeout};

use super::{
    cluster::{ChaosCluster, Node},
    fault::{Fault, Link, Server},
    history::{Flood, InjectedFault, Span},
    isolation,
    schedule::{Schedule, Step},
};

/// Before the first fault, to fill the caches and to measure the latency baseline.
const WARM_UP_DURATION: Duration = Duration::from_secs(3);
/// In each direction. A round trip then exceeds the service's Redis timeout.
const ADDED_LATENCY: Duration = Duration::from_millis(150);
/// Sentinels detect a dead primary after 2 s, and a split vote adds 6 s.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(15);
/// An instance cannot start while MySQL is down, so the restart is retried, as by a supervisor.
const MAX_RESTART_RETRIES: usize = 60;
const RESTART_RETRY_DELAY: Duration = Duration::from_millis(500);
/// The statements that insert orders are sent in the same request as their COMMIT.
const ORDER_COMMIT_PATTERN: &str = "INSERT INTO orders";
/// Long enough for an instance to restart and place an order.
const TRIGGER_TIMEOUT: Duration = Duration::from_secs(20);
/// Only the binlog connection sends this.
const BINLOG_CONNECTION_MARKER: &str = "binlog_checksum";
/// For the other instances' binlog readers to move to a new file.
const BINLOG_ROTATION_DELAY: Duration = Duration::from_millis(150);
/// The table stays locked for 10 × 40 ms, too briefly for the service to consider MySQL down.
const PROCESS_LIST_POLL_COUNT: usize = 10;
const PROCESS_LIST_POLL_INTERVAL: Duration = Duration::from_millis(40);

/// Cancels `cluster.finished` when it returns.
pub async fn run_schedule(cluster: &ChaosCluster, schedule: &Schedule) -> Result<()> {
    let _finish_guard = cluster.finished.drop_guard_ref();
    sleep(WARM_UP_DURATION).await;
    for round in &schedule.rounds {
        for &step in &round.isolation_steps {
            isolation::inject(cluster, step).await?;
        }
        for phase in &round.phases {
            try_join_all(phase.iter().map(|steps| run_sequence(cluster, steps))).await?;
        }
        sleep(round.recovery).await;
    }
    Ok(())
}

async fn run_sequence(cluster: &ChaosCluster, steps: &[Step]) -> Result<()> {
    for &step in steps {
        sleep(step.delay).await;
        let mut injection = Injection {
            cluster,
            node: &cluster.nodes[step.instance.unwrap_or_default()],
            step,
            active_span: Span::default(),
            took_effect: true,
        };
        let (result, span) = cluster.measure(injection.run()).await;
        result.with_context(|| format!("failed to inject {:?}", step.fault))?;
        cluster.history().faults.push(InjectedFault {
            fault: step.fault,
            instance: step.instance,
            span,
            active_span: injection.active_span,
            took_effect: injection.took_effect,
        });
    }
    Ok(())
}

struct Injection<'a> {
    cluster: &'a ChaosCluster,
    node: &'a Node,
    step: Step,
    active_span: Span,
    took_effect: bool,
}

impl<'a> Injection<'a> {
    async fn run(&mut self) -> Result<()> {
        match self.step.fault {
            Fault::Kill(server) => {
                let process = self.find_process(server).await;
                process.kill();
                self.hold_fault().await;
                restart_with_retries(process).await?;
            }
            Fault::Pause(server) => {
                let process = self.find_process(server).await;
                process.pause();
                self.hold_fault().await;
                process.resume();
            }
            Fault::RestartInstance => {
                let process = &self.node.instance.process;
                process.terminate();
                process.wait().await;
                restart_with_retries(process).await?;
            }
            Fault::Cut(link) => self.degrade_link(link, ConnectionGroup::cut).await,
            Fault::Blackhole(link) => self.degrade_link(link, ConnectionGroup::freeze).await,
            Fault::Delay(link) => self.degrade_link(link, |group| group.delay(ADDED_LATENCY)).await,
            Fault::FlushRedis => {
                self.find_redis_primary().await.command::<()>(&["FLUSHALL"]).await?;
                self.hold_fault().await;
            }
            Fault::RestoreRedis => self.restore_redis().await?,
            Fault::FillRedis { evicting } => self.fill_redis(evicting).await?,
            Fault::FailOverRedis => {
                let old_primary = self.find_redis_primary().await;
                old_primary.process().kill();
                let failover = timeout(FAILOVER_TIMEOUT, self.find_redis_primary());
                let (new_primary, span) = self.cluster.measure(failover).await;
                (self.took_effect, self.active_span) = (new_primary.is_ok(), span);
                restart_with_retries(old_primary.process()).await?;
            }
            Fault::LoseCommitReply => {
                let lost_reply = self.node.mysql_proxy.lose_reply_to(ORDER_COMMIT_PATTERN);
                self.took_effect =
                    timeout(TRIGGER_TIMEOUT, lost_reply.wait_until_fired()).await.is_ok();
            }
            Fault::PurgeBinlog => self.purge_binlog().await?,
            Fault::LockTable => self.flood_locked_table().await?,
        }
        if self.step.fault.affected_link() == Link::Redis {
            // A Sentinel group or a Cluster has recovered when it has a primary.
            self.find_redis_primary().await;
        }
        Ok(())
    }

    /// Sleeps for the step's duration, and records that time as the active span.
    async fn hold_fault(&mut self) {
        ((), self.active_span) = self.cluster.measure(sleep(self.step.duration)).await;
    }

    async fn find_redis_primary(&self) -> &'a Redis {
        self.cluster.environment.redis.find_primary().await
    }

    async fn find_process(&self, server: Server) -> &'a Process {
        match server {
            Server::Instance => &self.node.instance.process,
            Server::Redis => self.find_redis_primary().await.process(),
            Server::MySql => self.cluster.environment.mysql.process(),
        }
    }

    fn select_connections(&self, link: Link) -> ConnectionGroup<'a> {
        match link {
            Link::Client => self.node.client_proxy.select_connections(""),
            Link::Redis => self.node.redis_proxy.select_connections(""),
            Link::MySql => self.node.mysql_proxy.select_connections(""),
            Link::Binlog => self.node.mysql_proxy.select_connections(BINLOG_CONNECTION_MARKER),
        }
    }

    async fn degrade_link(&mut self, link: Link, apply_fault: impl FnOnce(&ConnectionGroup<'a>)) {
        let connections = self.select_connections(link);
        apply_fault(&connections);
        self.hold_fault().await;
        connections.restore();
    }

    async fn restore_redis(&mut self) -> Result<()> {
        let redis = self.find_redis_primary().await;
        redis.command::<()>(&["SAVE"]).await?;
        self.hold_fault().await;
        restart_with_retries(redis.process()).await?;
        // Otherwise a later restart would load the snapshot too.
        Ok(fs::remove_file(redis.directory().join("dump.rdb"))?)
    }

    /// Sets `maxmemory` below the memory in use. Redis then evicts every key, or rejects every write.
    async fn fill_redis(&mut self, evicting: bool) -> Result<()> {
        let redis = self.find_redis_primary().await;
        let set_config =
            async |name, value| redis.command::<()>(&["CONFIG", "SET", name, value]).await;
        set_config("maxmemory-policy", if evicting { "allkeys-lru" } else { "noeviction" }).await?;
        set_config("maxmemory", "1").await?;
        self.hold_fault().await;
        Ok(set_config("maxmemory", "0").await?)
    }

    /// Purges binlog files that the target instance has not read yet.
    async fn purge_binlog(&mut self) -> Result<()> {
        let binlog_connection = self.select_connections(Link::Binlog);
        binlog_connection.cut();
        self.hold_fault().await;
        let sql = &self.cluster.sql;
        sql.execute("FLUSH BINARY LOGS").await?;
        // MySQL does not purge a file that a reader has open.
        sleep(BINLOG_ROTATION_DELAY).await;
        let files = sql.fetch_all("SHOW BINARY LOGS").await?;
        let newest_file: String = files.last().context("MySQL has no binlog")?.try_get(0)?;
        sql.execute(AssertSqlSafe(format!("PURGE BINARY LOGS TO '{newest_file}'"))).await?;
        self.took_effect = sql.fetch_all("SHOW BINARY LOGS").await?.len() == 1;
        binlog_connection.restore();
        Ok(())
    }

    /// Requests more distinct pages than the instance has connections, while every query blocks.
    async fn flood_locked_table(&self) -> Result<()> {
        let Self { cluster, node, .. } = self;
        let max_connections = Pool::max_connections() as u64;
        let mut lock_holder = cluster.environment.connect_sql().await?;
        lock_holder.execute("LOCK TABLES products WRITE").await?;
        let count_blocked_queries = async {
            let mut peak = 0;
            for _ in 0..PROCESS_LIST_POLL_COUNT {
                sleep(PROCESS_LIST_POLL_INTERVAL).await;
                let query = "SELECT COUNT(*) FROM information_schema.processlist \
                             WHERE user = ? AND state LIKE 'Waiting for table%'";
                let query = sqlx::query_scalar(query).bind(&node.mysql_user);
                peak = query.fetch_one(&cluster.sql).await.map(|count: i64| count.max(peak))?;
            }
            lock_holder.execute("UNLOCK TABLES").await?;
            anyhow::Ok(peak.unsigned_abs())
        };
        let get_page =
            async |cursor| node.instance.api.get(&format!("products?after={cursor}&limit=1")).await;
        let first_cursor = u64::from(rand::random::<u32>());
        let pages = join_all((first_cursor..first_cursor + 2 * max_connections).map(get_page));
        let ((_, peak), span) =
            cluster.measure(async { tokio::join!(pages, count_blocked_queries) }).await;
        cluster.history().floods.push(Flood { span, peak_queries: peak?, max_connections });
        Ok(())
    }
}

async fn restart_with_retries(process: &Process) -> Result<()> {
    let backoff =
        ConstantBuilder::new().with_delay(RESTART_RETRY_DELAY).with_max_times(MAX_RESTART_RETRIES);
    Ok((|| process.try_restart()).retry(backoff).await?)
}
