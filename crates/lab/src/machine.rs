//! The hardware and software versions that a measurement was taken on.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::harness::TestEnvironment;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MachineInfo {
    pub cpu: String,
    pub cores: usize,
    pub memory_gib: u64,
    pub os: String,
    pub mysql: String,
    pub redis: String,
    /// The crate version and the build profile (debug or release).
    pub flashmart: String,
}

impl MachineInfo {
    pub async fn collect(environment: &TestEnvironment) -> Result<Self> {
        let refresh_kind = RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::everything());
        let system = System::new_with_specifics(refresh_kind)?;
        let info: String =
            environment.redis.find_primary().await.command(&["INFO", "server"]).await?;
        let redis = info.lines().find_map(|line| line.strip_prefix("redis_version:"));
        let mysql_version = sqlx::query_scalar("SELECT VERSION()");
        let build_profile = if cfg!(debug_assertions) { "debug" } else { "release" };
        Ok(Self {
            cpu: system.cpus().first().map(|cpu| cpu.brand().trim().into()).unwrap_or_default(),
            cores: std::thread::available_parallelism()?.get(),
            memory_gib: system.total_memory().div_ceil(1 << 30),
            os: System::long_os_version().unwrap_or_default(),
            mysql: mysql_version.fetch_one(&mut environment.connect_sql().await?).await?,
            redis: redis.unwrap_or_default().into(),
            flashmart: format!("{} ({build_profile})", env!("CARGO_PKG_VERSION")),
        })
    }
}

impl fmt::Display for MachineInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cpu, cores, memory_gib, os, mysql, redis, flashmart } = self;
        write!(f, "{cores} cores of {cpu}, {memory_gib} GiB, {os}; ")?;
        write!(f, "MySQL {mysql}, Redis {redis}, Flashmart {flashmart}")
    }
}
