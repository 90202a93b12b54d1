//! The servers of a run, with a fault proxy on every link, and the shared history.
//!
//! ```text
//! clients ── proxy ── instance ─┬─ proxy ── MySQL ── the observer and direct SQL edits
//!                               └─ proxy ── Redis
//! ```

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, ValueEnum};
use flashmart::Variant;
use flashmart_cache::read_through::{Policy, RebuildStrategy};
use flashmart_stack::{
    Proxy,
    http::{Method, Request},
};
use futures_util::{
    StreamExt,
    future::{join_all, try_join_all},
    stream,
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value as Json;
use sqlx::{MySqlPool, mysql::MySqlPoolOptions};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    dataset::{Dataset, PAYMENT_TIMEOUT, PER_USER_LIMIT},
    history::{Call, History, Operation, Seconds, Span},
};
use crate::{
    antipatterns::Antipattern,
    harness::{ApiClient, EnvironmentOptions, Instance, RedisServers, TestEnvironment, Topology},
    payment_provider::MockProvider,
};

/// Per kind of client. At this limit, an unresponsive service applies backpressure to the client.
const MAX_IN_FLIGHT: usize = 64;
/// Bounds the lab's own statements while MySQL is down.
const SQL_ACQUIRE_TIMEOUT: Duration = Duration::from_secs(2);
/// Longer than any fault, and than every timeout of the service.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(12);

/// Deliberate defects, which show that the checker detects violations.
#[derive(Args)]
pub struct Defects {
    /// Mitigations to disable, separated by commas
    #[arg(long = "without", value_name = "WITHOUT", value_delimiter = ',', ignore_case = true)]
    disabled: Vec<Mitigation>,

    /// Serves purchases with a deliberately incorrect implementation
    #[arg(long = "mistake", value_name = "MISTAKE", ignore_case = true)]
    antipattern: Option<Antipattern>,
}

/// A mitigation that a run can disable, and the promise that is then violated.
#[derive(ValueEnum, Clone, Copy, PartialEq)]
enum Mitigation {
    /// Idempotency keys are not stored (Exact)
    #[value(name = "keys")]
    IdempotencyKeys,
    /// Cache-aside with delete after commit, which misses SQL edits (Bounded)
    #[value(name = "stamps")]
    VersionedEntries,
    /// Every reader of an uncached product loads it (Shielded)
    RebuildLock,
    /// No circuit breaker ever opens (Available)
    #[value(name = "breakers")]
    CircuitBreakers,
}

pub struct ChaosCluster {
    pub nodes: Vec<Node>,
    pub environment: TestEnvironment,
    pub dataset: Dataset,
    /// `None` if buyers mark their own orders as paid.
    pub provider: Option<MockProvider>,
    /// Per purchase. The antipatterns support only a quantity of 1.
    pub max_quantity: u64,
    /// Connects to MySQL directly, bypassing the proxies.
    pub sql: MySqlPool,
    /// Cancelled when the schedule has ended.
    pub finished: CancellationToken,
    history: Mutex<History>,
    started_at: Instant,
}

/// An instance and its proxies.
pub struct Node {
    pub instance: Instance,
    /// Connects through `client_proxy`.
    pub api: ApiClient,
    pub client_proxy: Proxy,
    pub mysql_proxy: Proxy,
    pub redis_proxy: Proxy,
    /// A separate account, which identifies the instance in MySQL's process list.
    pub mysql_user: String,
}

impl ChaosCluster {
    pub async fn start(
        topology: Topology,
        instance_count: usize,
        provider: Option<MockProvider>,
        defects: &Defects,
        run_duration: Duration,
    ) -> Result<Self> {
        let options = EnvironmentOptions { topology, ..EnvironmentOptions::default() };
        let environment = TestEnvironment::start(options).await?;
        if defects.disabled.contains(&Mitigation::IdempotencyKeys) {
            let trigger = "CREATE TRIGGER randomize_key BEFORE INSERT ON idempotency_keys \
                           FOR EACH ROW SET NEW.idempotency_key = UUID()";
            environment.execute_sql(trigger).await?;
        }
        let dataset = Dataset::create(&environment, run_duration).await?;
        let nodes = (0..instance_count)
            .map(|index| Node::start(&environment, index, provider.as_ref(), defects));
        Ok(Self {
            nodes: try_join_all(nodes).await?,
            sql: MySqlPoolOptions::new()
                .max_connections(MAX_IN_FLIGHT as u32)
                .acquire_timeout(SQL_ACQUIRE_TIMEOUT)
                .connect_lazy(&environment.database_url)?,
            max_quantity: defects.antipattern.map_or(PER_USER_LIMIT, |_| 1),
            dataset,
            provider,
            environment,
            finished: CancellationToken::new(),
            history: Mutex::default(),
            started_at: Instant::now(),
        })
    }

    pub fn now(&self) -> Seconds {
        self.started_at.elapsed().as_secs_f64()
    }

    /// Returns the output of `future`, and the span in which it ran.
    pub async fn measure<T>(&self, future: impl Future<Output = T>) -> (T, Span) {
        let start = self.now();
        let output = future.await;
        (output, Span::new(start, self.now()))
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock()
    }

    pub fn pick_instance(&self) -> usize {
        rand::random_range(..self.nodes.len())
    }

    /// Runs `task` concurrently for every instance index.
    pub async fn for_each_instance(&self, task: impl AsyncFn(usize)) {
        join_all((0..self.nodes.len()).map(|instance| task(instance))).await;
    }

    /// Open-loop load: starts `task` at an average of `rate` per second until the run has finished.
    /// The intervals are random, which varies the interleavings.
    pub async fn run_at_rate(&self, rate: f64, task: impl AsyncFn()) {
        let random_interval = || Duration::from_secs_f64(rand::random_range(0.0..2.0) / rate);
        stream::repeat(())
            .then(|()| sleep(random_interval()))
            .take_until(self.finished.cancelled())
            .for_each_concurrent(MAX_IN_FLIGHT, |()| task())
            .await;
    }

    /// Sends a request and records the call. The returned body is `Null` if no response arrived.
    pub async fn send_request(
        &self,
        operation: Operation,
        instance: usize,
        path: &str,
        customize: impl FnOnce(Request) -> Request,
    ) -> (Call, Json) {
        let method = match operation {
            _ if operation.is_read() => Method::GET,
            Operation::Edit => Method::PATCH,
            Operation::Delete => Method::DELETE,
            _ => Method::POST,
        };
        let request = self.nodes[instance].api.request(method, path).timeout(REQUEST_TIMEOUT);
        let (response, span) = self.measure(customize(request).try_send()).await;
        let response = response.ok();
        let call = Call {
            operation,
            instance,
            path: path.into(),
            span,
            status: response.as_ref().map(|response| response.status),
            stale: response.as_ref().is_some_and(|response| response.header("x-cache") == "stale"),
        };
        self.history().calls.push(call.clone());
        (call, response.map(|response| response.body).unwrap_or_default())
    }
}

impl Node {
    async fn start(
        environment: &TestEnvironment,
        index: usize,
        provider: Option<&MockProvider>,
        defects: &Defects,
    ) -> Result<Self> {
        let mysql_user = format!("instance_{index}");
        let (account, password) =
            (format!("{mysql_user}@'127.0.0.1'"), environment.mysql.password());
        let create_account = format!(
            "CREATE USER {account} IDENTIFIED BY '{password}'; GRANT ALL ON *.* TO {account}"
        );
        environment.execute_sql(&create_account).await?;
        let mysql_proxy = Proxy::start(environment.mysql.port()).await;
        let database_url = mysql_proxy.url(&environment.database_url);
        let redis_proxy = Proxy::start(environment.redis.find_primary().await.port()).await;

        let mut builder = environment
            .instance_builder()
            .env("DATABASE_URL", database_url.replacen("root", &mysql_user, 1))
            .env("FLASHMART_ORDER_TIMEOUT_SECS", PAYMENT_TIMEOUT.as_secs())
            .antipattern(defects.antipattern)
            .variant(build_variant(&defects.disabled));
        if let RedisServers::Standalone(redis) = &environment.redis {
            builder = builder.env("REDIS_URL", redis_proxy.url(&redis.url()));
        }
        if defects.disabled.contains(&Mitigation::VersionedEntries) {
            builder = builder.env("FLASHMART_FRESHNESS", "delete");
        }
        if let Some(provider) = provider {
            builder = builder.env("FLASHMART_PAYMENT_WEBHOOK_SECRET", &provider.secret_setting);
        }
        let instance = builder.start().await?;
        let client_proxy = Proxy::start(instance.address.port()).await;
        let proxy_address = ([127, 0, 0, 1], client_proxy.port()).into();
        let api = ApiClient::new(proxy_address, &environment.admin_token)?;
        Ok(Self { instance, api, client_proxy, mysql_proxy, redis_proxy, mysql_user })
    }
}

fn build_variant(disabled: &[Mitigation]) -> Variant {
    let mut variant = Variant::default();
    variant.breakers.enabled = !disabled.contains(&Mitigation::CircuitBreakers);
    variant.product_policy = disabled.contains(&Mitigation::RebuildLock).then(|| Policy {
        rebuild: RebuildStrategy::Unprotected,
        batch_loads: false,
        ..Policy::default()
    });
    variant
}
