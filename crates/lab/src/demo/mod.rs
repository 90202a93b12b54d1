//! `flashmart-lab demo`: runs a shop with two instances and the web console, and keeps its data.
//!
//! Other users of the machine get no access to it. MySQL, every Redis and the console require a
//! random secret. The secrets are only in private files, environment variables and this command's
//! output, never in a command line.

mod banner;
mod data_directory;
mod env_file;

use std::{path::PathBuf, pin::pin};

use anyhow::{Context, Result, bail};
use clap::Args;
use flashmart::cli::listen_for_shutdown;
use flashmart_stack::{MySql, Redis};

use self::{data_directory::DataDirectory, env_file::EnvFile};
use crate::{
    console::ConsoleServer,
    harness::{DemoEnvironment, DemoState, EnvironmentOptions, Topology},
};

/// Large enough that a load test keeps causing cache misses.
const DEFAULT_PRODUCT_COUNT: u32 = 5000;

#[derive(Args)]
pub struct DemoCommand {
    /// Where the database, the logins and the ports are kept between runs
    #[arg(long, value_name = "DIR", default_value = ".demo")]
    data_dir: PathBuf,
    /// Delete the data, and start again
    #[arg(long)]
    reset: bool,
    /// The number of sample products in a new shop; 0 for an empty one [default: 5000]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(..=10_000_000))]
    products: Option<u32>,
    /// The Redis topology
    #[arg(long, value_enum, ignore_case = true, default_value = "alone")]
    redis: Topology,
    /// Has no effect: Redis always has a random password
    #[arg(long = "redis-password", hide = true)]
    _redis_password: bool,
    /// Connect to MySQL and a standalone Redis over TLS
    #[arg(long)]
    tls: bool,
    /// Store locks in a separate Redis server
    #[arg(long)]
    lock_redis: bool,
    /// Where to write the URLs and secrets for k6 and other tools. Removed at exit
    #[arg(long, value_name = "PATH", default_value = env_file::DEFAULT_PATH)]
    env_file: PathBuf,
}

impl DemoCommand {
    /// Runs until SIGINT or SIGTERM, either of which also interrupts the startup.
    pub async fn run(self) -> Result<()> {
        let mut shutdown = pin!(listen_for_shutdown()?);
        let mut env_file = EnvFile::prepare(&self.env_file)?;
        let (directory, state) = self
            .open_data_directory()
            .with_context(|| format!("--data-dir {}", self.data_dir.display()))?;
        println!("Starting MySQL, Redis and two instances of the shop...");
        let options = self.build_environment_options(&directory, &state);
        let demo = tokio::select! {
            demo = DemoEnvironment::start(options, state) => demo?,
            () = &mut shutdown => return Ok(()),
        };
        let console = ConsoleServer::start(demo)?;
        let demo = console.demo();
        let redis_port = demo.environment.redis.find_primary().await.port();

        let mut state = demo.state.clone();
        state.ports.instances = demo.instances.each_ref().map(|instance| instance.address.port());
        state.ports.console = console.port;
        state.ports.mysql = Some(demo.environment.mysql.port());
        state.ports.redis = Some(redis_port);
        directory.save_state(&state)?;

        banner::print(demo, &console.url, redis_port, &self.env_file, &self.data_dir);
        env_file.write(demo, &console.url)?;
        shutdown.await;
        console.stop().await;
        println!("\nStopped. The data is kept in {}.", self.data_dir.display());
        Ok(())
    }

    fn open_data_directory(&self) -> Result<(DataDirectory, DemoState)> {
        let directory = DataDirectory::open(&self.data_dir)?;
        let saved_state = if self.reset { None } else { directory.load_state()? };
        let state = match saved_state {
            Some(state) if state.is_seeded => state,
            None if !self.reset && directory.mysql_path().exists() => {
                bail!("it has a database but no state.json: restore that file, or use --reset")
            }
            // A first start that was interrupted has left nothing but incomplete sample data.
            _ => {
                let state = DemoState::generate(self.products.unwrap_or(DEFAULT_PRODUCT_COUNT));
                directory.save_state(&state)?;
                directory.delete_database()?;
                state
            }
        };
        if let Some(products) = self.products.filter(|products| *products != state.product_count) {
            bail!(
                "it was created with --products {}: add --reset to replace its data with {products} \
                 products, or leave out --products",
                state.product_count
            );
        }
        Ok((directory, state))
    }

    fn build_environment_options(
        &self,
        directory: &DataDirectory,
        state: &DemoState,
    ) -> EnvironmentOptions {
        let mut mysql = MySql::builder()
            .data_directory(directory.mysql_path())
            .password(&state.mysql_password)
            .prefer_port(state.ports.mysql)
            // Heartbeats would otherwise fill the disk for the default of 30 days.
            .arg("--binlog-expire-logs-seconds=3600")
            .arg("--max-binlog-size=32M");
        let secured_redis = Redis::builder()
            .password(&state.redis_password)
            .sentinel_password(&state.redis_password);
        let mut redis = secured_redis.clone().prefer_port(state.ports.redis);
        if self.tls {
            (mysql, redis) = (mysql.tls(), redis.tls());
        }
        let lock_redis = self.lock_redis.then_some(secured_redis);
        EnvironmentOptions { mysql, redis, lock_redis, topology: self.redis }
    }
}
