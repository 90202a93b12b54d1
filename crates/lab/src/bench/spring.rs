//! The Spring baseline, in two JVMs: one on platform threads and one on virtual threads. Each
//! workload is measured on the faster one.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Result, ensure};
use flashmart_stack::http::Method;
use flashmart_stack::{Port, Process};
use redis::aio::MultiplexedConnection;

use super::{
    BUYER_COUNT,
    runner::{BenchmarkTarget, ServerProcess},
};
use crate::{
    harness::{ApiClient, TestEnvironment},
    load::{Load, LoadStats},
};

/// After the warm-up, the two modes are compared for this long.
const SELECTION_DURATION: Duration = Duration::from_secs(2);

pub struct SpringBaseline {
    pub jvms: [Jvm; 2],
    pub warm_up: Duration,
}

pub struct Jvm {
    pub name: &'static str,
    /// Its own database on the shared MySQL.
    pub schema: String,
    /// Its own database on the shared Redis.
    pub redis: MultiplexedConnection,
    pub tokens: Arc<[String]>,
    api: ApiClient,
    server: ServerProcess,
    _process_and_port: (Process, Port),
}

impl SpringBaseline {
    /// Builds and starts both JVMs, each with a copy of the environment's products. Returns `None`
    /// if Java or the jar is unavailable.
    pub async fn start(
        environment: &TestEnvironment,
        project_directory: &Path,
        warm_up: Duration,
    ) -> Result<Option<Self>> {
        let java_home = std::env::var_os("JAVA_HOME").map(|home| Path::new(&home).join("bin/java"));
        let java = which::which(java_home.unwrap_or("java".into()));
        let (Ok(java), Some(jar)) = (java, find_or_build_jar(project_directory).await?) else {
            eprintln!(
                "Skipping Spring: it requires Java, Maven and {}.",
                project_directory.display()
            );
            return Ok(None);
        };
        let start = |virtual_threads| Jvm::start(environment, &java, &jar, virtual_threads);
        Ok(Some(Self { jvms: tokio::try_join!(start(false), start(true))?.into(), warm_up }))
    }
}

/// Warms up both JVMs on `workload`, and returns the faster one as a target.
pub async fn select_fastest_jvm<'a, F: Future<Output = Result<LoadStats>> + 'a>(
    spring: &'a Option<SpringBaseline>,
    workload: impl Fn(&'a Jvm, Load) -> F + Copy + 'a,
) -> Result<Option<BenchmarkTarget<'a>>> {
    let Some(spring) = spring else {
        return Ok(None);
    };
    let mut best = (0.0, None);
    for jvm in &spring.jvms {
        let target = BenchmarkTarget::new(jvm.name, jvm.server, move |load| workload(jvm, load));
        target.run_round(spring.warm_up, None).await?;
        let rate = target.run_round(SELECTION_DURATION, None).await?.rate;
        if rate > best.0 {
            best = (rate, Some(target));
        }
    }
    Ok(best.1)
}

async fn find_or_build_jar(project_directory: &Path) -> Result<Option<PathBuf>> {
    let jar = std::path::absolute(project_directory.join("target/baseline.jar"))?;
    if let (false, true, Ok(maven)) =
        (jar.exists(), project_directory.exists(), which::which("mvn"))
    {
        eprintln!("Building the Spring baseline.");
        let mut build = tokio::process::Command::new(maven);
        let status = build.args(["-q", "package"]).current_dir(project_directory).status().await?;
        ensure!(status.success(), "`mvn package` failed in {}", project_directory.display());
    }
    Ok(jar.exists().then_some(jar))
}

impl Jvm {
    async fn start(
        environment: &TestEnvironment,
        java: &Path,
        jar: &Path,
        virtual_threads: bool,
    ) -> Result<Self> {
        let database_index = u8::from(virtual_threads) + 1;
        let (schema, port) = (format!("baseline_{database_index}"), Port::reserve()?);
        environment.execute_sql(&format!("CREATE DATABASE {schema}")).await?;
        let redis_url =
            format!("{}/{database_index}", environment.redis.url().trim_end_matches('/'));
        let jdbc = "sslMode=DISABLED&allowPublicKeyRetrieval=true";
        let process = Process::builder(java)
            .args(["-XX:+UseParallelGC", "-jar"])
            .arg(jar)
            .args([
                format!("--server.port={}", port.number()),
                format!(
                    "--spring.datasource.url=jdbc:mysql://127.0.0.1:{}/{schema}?{jdbc}",
                    environment.mysql.port()
                ),
                format!("--spring.threads.virtual.enabled={virtual_threads}"),
            ])
            .args(["--spring.datasource.username=root", "--logging.level.baseline=info"])
            .env("SPRING_DATASOURCE_PASSWORD", environment.mysql.password())
            .env("SPRING_DATA_REDIS_URL", &redis_url)
            .ready_when_logged("Started Baseline");
        let process = process.start().await?;
        let select_products = "SELECT id, name, description, price_cents, 0 FROM products";
        environment
            .execute_sql(&format!("INSERT INTO {schema}.products {select_products}"))
            .await?;

        let address = SocketAddr::from(([127, 0, 0, 1], port.number()));
        let api = ApiClient::new(address, "")?;
        let tokens =
            api.request(Method::POST, &format!("/tokens?count={BUYER_COUNT}")).try_send().await?;
        Ok(Self {
            name: if virtual_threads { "Spring (virtual threads)" } else { "Spring" },
            redis: redis::Client::open(redis_url)?.get_multiplexed_async_connection().await?,
            tokens: tokens.body.as_str().unwrap_or_default().lines().map(Into::into).collect(),
            server: ServerProcess { address, pid: process.pid() },
            _process_and_port: (process, port),
            schema,
            api,
        })
    }

    /// Redisson's lock/unlock pairs per second.
    pub async fn measure_lock_throughput(
        &self,
        threads: usize,
        locks: usize,
        duration: Duration,
    ) -> Result<f64> {
        let path =
            format!("/lock-rate?threads={threads}&locks={locks}&seconds={}", duration.as_secs());
        let request =
            self.api.request(Method::POST, &path).timeout(duration * 2 + SELECTION_DURATION);
        Ok(serde_json::from_value(request.try_send().await?.body)?)
    }
}
