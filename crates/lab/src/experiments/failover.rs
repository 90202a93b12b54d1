//! Failover: a Redis primary is killed during a sale, under Sentinel and in a Cluster.

use std::time::Duration;

use anyhow::{Result, bail};
use flashmart_cache::lock::{Lease, LockError};
use flashmart_stack::{Redis, wait_until};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Event, Experiment, ExperimentResult, Metric, Parameters, Timeline, connections,
    open_loop::{OpenLoopClients, Operation, RequestLog, median_latency_ms},
    unit,
};
use crate::{
    harness::{ApiClient, EnvironmentOptions, Instance, RedisServers, TestEnvironment, Topology},
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "failover",
    title: Text::new("Redis failover", "Redis 主从切换"),
    question: Text::new(
        "A Redis primary fails during a sale. What happens to requests, and to a held lock?",
        "秒杀过程中 Redis 主节点宕机，对请求和已持有的锁有何影响？",
    ),
    method: Text::new(
        "Two deployments run concurrently: one on a primary, a replica and three sentinels, and \
         one on a Cluster of three primaries with one replica each. Both detect a failure after 2 \
         s. Clients read and purchase under the lock strategy at a constant rate. After 2 s a \
         replica is disconnected, A acquires a lock on its primary, and that primary is killed. \
         When the health endpoint reports Redis up again, B tries to acquire the same lock.",
        "两套部署同时运行：一套为一主一从加三个哨兵，另一套为三主三从的 Cluster，都在 2 \
         秒无响应后判定下线。客户端以恒定速率读取商品并按 lock 策略下单。2 \
         秒后断开一个从节点的复制，A 在其主节点上加锁，随即强制终止该主节点。健康检查显示 Redis \
         恢复后，B 尝试获取同一把锁。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

/// Duration of fault-free load before and after the failover.
const STEADY_STATE_DURATION: Duration = Duration::from_secs(2);
const LOCK_NAME: &str = "report";
/// Longer than any failover, so B cannot acquire the lock through lease expiry.
const LEASE: Lease = Lease::Fixed(Duration::from_secs(600));
const LOCK_WAIT: Duration = Duration::from_secs(1);

const RECOVERY_TIME: Metric =
    Metric::charted(Text::new("Redis recovery time", "Redis 恢复耗时"), Text::new("s", "秒"));
const MAX_LATENCY: Metric =
    Metric::charted(Text::new("Maximum latency", "最大延迟"), unit::MILLISECONDS);
const FAILED: Metric = Metric::charted(Text::new("Failed requests", "失败的请求"), unit::COUNT);
const REQUESTS: Metric = Metric::table_only(Text::new("Requests", "请求总数"), unit::COUNT);

struct Deployment {
    name: &'static str,
    clients: OpenLoopClients,
    instance: Instance,
    environment: TestEnvironment,
}

struct FailoverResult {
    /// When the primary was killed and when the instance reconnected, in seconds since the start.
    killed_second: f64,
    recovered_second: f64,
    token_a: u64,
    /// `None` if B did not acquire the lock.
    token_b: Option<u64>,
}

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let (sentinel, cluster) = tokio::try_join!(
        Deployment::start("Sentinel", Topology::Sentinel, parameters),
        Deployment::start("Cluster", Topology::Cluster, parameters),
    )?;
    let start = Instant::now();
    let (under_sentinel, in_cluster) = tokio::try_join!(
        sentinel.run_failover_under_load(start),
        cluster.run_failover_under_load(start)
    )?;

    let mut result = ExperimentResult::default();
    let (mut lines, mut events) = (Vec::new(), Vec::new());
    let label = Text::new("The primaries are killed", "主节点被终止");
    events.push(Event { second: under_sentinel.0.killed_second, label });
    for (deployment, (failover, records)) in [(&sentinel, under_sentinel), (&cluster, in_cluster)] {
        deployment.record_results(&mut result, &failover, &records).await?;
        let name = deployment.name;
        lines.push(records.to_time_series(
            &Text::untranslated(name),
            Operation::Purchase,
            median_latency_ms,
        ));
        events.push(Event {
            second: failover.recovered_second,
            label: Text::owned(format!("{name} recovers"), format!("{name} 恢复")),
        });
    }
    events.sort_by(|left, right| left.second.total_cmp(&right.second));
    let name = Text::new("Median purchase latency", "下单延迟的中位数");
    result.add_timeline(Timeline {
        metric: Metric::charted(name, unit::MILLISECONDS),
        lines,
        events,
    });
    Ok(result)
}

impl Deployment {
    async fn start(name: &'static str, topology: Topology, parameters: Parameters) -> Result<Self> {
        let options = EnvironmentOptions { topology, ..EnvironmentOptions::default() };
        let environment = TestEnvironment::start(options).await?;
        let instance = environment.instance_builder().start().await?;
        let clients = OpenLoopClients::prepare(&environment, &instance.api, parameters).await?;
        Ok(Self { name, clients, instance, environment })
    }

    async fn run_failover_under_load(
        &self,
        start: Instant,
    ) -> Result<(FailoverResult, RequestLog)> {
        let stop = CancellationToken::new();
        let scenario = async {
            let _stop_on_exit = stop.drop_guard_ref();
            sleep(STEADY_STATE_DURATION).await;
            let failover = self.fail_over(start).await;
            sleep(STEADY_STATE_DURATION).await;
            failover
        };
        let (failover, records) =
            tokio::join!(scenario, self.clients.run_until(start, stop.cancelled()));
        Ok((failover?, records))
    }

    async fn fail_over(&self, start: Instant) -> Result<FailoverResult> {
        let url = self.environment.redis.url();
        let locks_a = connections::connect_locks(&url).await?;
        let (primary, replica) = find_lock_primary_and_replica(&self.environment.redis).await?;
        // Replication is asynchronous. Disconnecting the replica makes the lost write
        // deterministic.
        replica.process().pause();
        primary.command::<()>(&["CLIENT", "KILL", "TYPE", "replica"]).await?;
        let guard_a = locks_a.mutex(LOCK_NAME).try_lock(LOCK_WAIT, LEASE).await?;
        primary.process().kill();
        replica.process().resume();
        let killed_second = start.elapsed().as_secs_f64();

        let api = &self.instance.api;
        // Health reports `down` under Sentinel, and `degraded` in a Cluster that lost one shard.
        wait_until("health reports the Redis failure", async || {
            is_redis_up(api).await == Some(false)
        })
        .await;
        wait_until("health reports Redis up", async || is_redis_up(api).await == Some(true)).await;
        let recovered_second = start.elapsed().as_secs_f64();

        let mut token_b = None;
        let mutex_b = connections::connect_locks(&url).await?.mutex(LOCK_NAME);
        wait_until("B's lock attempt reaches Redis", async || {
            let attempt = mutex_b.try_lock(LOCK_WAIT, LEASE).await;
            token_b = attempt.as_ref().ok().map(|guard| guard.token());
            !matches!(attempt, Err(LockError::Unavailable(_)))
        })
        .await;
        Ok(FailoverResult { killed_second, recovered_second, token_a: guard_a.token(), token_b })
    }

    async fn record_results(
        &self,
        result: &mut ExperimentResult,
        failover: &FailoverResult,
        records: &RequestLog,
    ) -> Result<()> {
        let (name, variant) = (self.name, Text::untranslated(self.name));
        let failed = records.all().filter(|record| !record.succeeded).count();
        let max_latency = records.all().map(|record| record.latency_ms).fold(0.0, f64::max);
        result.record(&variant, &RECOVERY_TIME, failover.recovered_second - failover.killed_second);
        result.record(&variant, &MAX_LATENCY, max_latency);
        result.record(&variant, &FAILED, failed as f64);
        result.record(&variant, &REQUESTS, records.all().count() as f64);
        result.expect(
            Text::owned(
                format!(
                    "{name}: the failover loses A's lock, and B acquires it with a higher fencing \
                     token."
                ),
                format!("{name}：主从切换导致 A 的锁丢失，B 获得该锁，且 fencing token 更大。"),
            ),
            failover.token_b > Some(failover.token_a),
        );
        self.environment.ensure_reconciled().await?;
        result.expect(
            Text::owned(
                format!("{name}: no request fails, and each client has exactly one order."),
                format!("{name}：没有请求失败，每个客户端恰好有一笔订单。"),
            ),
            failed == 0 && records.has_one_order_per_client(&self.environment).await?,
        );
        Ok(())
    }
}

/// Returns the primary that stores [`LOCK_NAME`], and its replica.
async fn find_lock_primary_and_replica(redis: &RedisServers) -> Result<(&Redis, &Redis)> {
    let (primary, servers) = match redis {
        RedisServers::Sentinel(sentinel) => (sentinel.find_primary().await, sentinel.servers()),
        // A lock's name is the hash tag of its keys.
        RedisServers::Cluster(cluster) => {
            (cluster.find_primary_of(LOCK_NAME).await, cluster.nodes())
        }
        RedisServers::Standalone(_) => {
            bail!("failover requires Sentinel or Cluster, not a standalone Redis")
        }
    };
    let primary_port_line = format!("master_port:{}\r", primary.port());
    for server in servers {
        let replication_info: String = server.command(&["INFO", "replication"]).await?;
        if replication_info.contains(&primary_port_line) {
            return Ok((primary, server));
        }
    }
    bail!("the primary on port {} has no replica", primary.port())
}

/// `None` if the health request failed.
async fn is_redis_up(api: &ApiClient) -> Option<bool> {
    Some(api.get("/health/ready").await.ok()?.body["redis"] == "up")
}
