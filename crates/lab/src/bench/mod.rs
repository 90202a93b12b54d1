//! `flashmart-lab bench`: compares the service with a bare actix handler and the Spring baseline.
//!
//! Targets run in interleaved rounds on the same MySQL and Redis, so only ratios within one run are
//! meaningful. Only valid responses count, and orders are verified against MySQL's rows.

mod bare;
mod caches;
mod checkout;

mod expiry;
mod locks;
mod orders;
mod outage;
mod reads;
mod results;
mod runner;
mod scale;
mod soak;
mod spring;
mod wide;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use clap::{Args, ValueEnum};
use flashmart::{Variant, cli::seed::seed_catalogue};
use flashmart_cache::read_through::Policy;
use flashmart_stack::MySql;

pub use self::{bare::BareCommand, locks::HandoverCommand};
use self::{results::Results, spring::SpringBaseline};
use crate::{
    harness::{EnvironmentOptions, Instance, TestEnvironment},
    machine::MachineInfo,
};

const CONNECTIONS: usize = 256;
const PRODUCT_COUNT: u64 = 100_000;
const BUYER_COUNT: usize = 100_000;

#[derive(Args)]
pub struct BenchCommand {
    /// Which groups to run [default: all but wide, scale and soak]
    #[arg(value_enum, ignore_case = true)]
    names: Vec<Group>,
    /// The duration of one round, in seconds
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=60))]
    seconds: u64,
    /// Rounds per target; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u64).range(1..=15))]
    rounds: u64,
    /// The Spring baseline's directory; skipped if it, Java or Maven is missing
    #[arg(long, default_value = "bench/spring")]
    spring: PathBuf,
    /// JVM warm-up per route, in seconds
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..=120))]
    jvm_warm_up: u64,
    /// Also write the results to this directory
    #[arg(long = "out", value_name = "DIR")]
    output_directory: Option<PathBuf>,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Eq)]
enum Group {
    /// Product reads from each cache tier, and reads of nonexistent ids
    Reads,
    /// Orders on one sale, and rejections after it is sold out
    Orders,
    /// Checkout of one hot product, and of many products
    Checkout,
    /// Lock throughput, and handover latency between processes
    Locks,
    /// Cache consistency, warm-up and a warm restart
    Caches,
    /// 100,000 orders expire during a sale
    Expiry,
    /// Reads and orders while Redis or MySQL is killed or paused
    Outage,
    /// Every route and command, on a small and a large data set
    Wide,
    /// MySQL overhead of 1 to 16 instances
    Scale,
    /// Memory usage over ten minutes of mixed load
    Soak,
}

/// The servers, options and results that all groups share.
struct BenchContext {
    environment: TestEnvironment,
    buyer_tokens: Arc<[String]>,
    spring: Option<SpringBaseline>,
    round_duration: Duration,
    round_count: u64,
    results: Results,
}

impl BenchCommand {
    pub async fn run(self) -> Result<()> {
        use Group::*;
        let default_groups = [Reads, Orders, Checkout, Locks, Caches, Expiry, Outage];
        let groups = if self.names.is_empty() { &default_groups[..] } else { &self.names };
        let uses_spring = |group: &Group| matches!(group, Reads | Orders | Checkout | Locks);

        let mut bench = BenchContext::start(&self).await?;
        for (position, group) in groups.iter().enumerate() {
            if !groups[position..].iter().any(uses_spring) {
                bench.spring = None;
            } else if position == 0 {
                let warm_up = Duration::from_secs(self.jvm_warm_up);
                bench.spring =
                    SpringBaseline::start(&bench.environment, &self.spring, warm_up).await?;
            }
            match group {
                Reads => reads::run(&bench).await,
                Orders => orders::run(&bench).await,
                Checkout => checkout::run(&bench).await,
                Locks => locks::run(&bench).await,
                Caches => caches::run(&bench).await,
                Expiry => expiry::run(&bench).await,
                Outage => outage::run(&bench).await,
                Wide => wide::run(&bench).await,
                Scale => scale::run(&bench).await,
                Soak => soak::run(&bench).await,
            }?;
            if let Some(directory) = &self.output_directory {
                bench.results.save(directory)?;
            }
        }
        println!("{}", bench.results);
        bench.environment.ensure_reconciled().await
    }
}

impl BenchContext {
    async fn start(command: &BenchCommand) -> Result<Self> {
        let environment = start_seeded_environment(PRODUCT_COUNT).await?;
        Ok(Self {
            results: Results::new(MachineInfo::collect(&environment).await?),
            buyer_tokens: environment.issue_buyer_tokens(BUYER_COUNT).await?.into(),
            spring: None,
            round_duration: Duration::from_secs(command.seconds),
            round_count: command.rounds,
            environment,
        })
    }

    /// Starts an instance whose product cache has no L1, and has L2 only if `redis` is true.
    async fn start_instance_without_l1(&self, redis: bool) -> Result<Instance> {
        let policy = Policy { local_bytes: 0, redis, bloom: true, ..Policy::default() };
        let variant = Variant { product_policy: Some(policy), ..Variant::default() };
        self.environment.instance_builder().variant(variant).start().await
    }
}

/// Starts servers with MySQL's default durability, and seeds products with ids from 1.
async fn start_seeded_environment(products: u64) -> Result<TestEnvironment> {
    // The baseline's two JVMs keep 32 connections each.
    let mysql = MySql::builder().for_benchmarks().arg("--max-connections=1000");
    let environment =
        TestEnvironment::start(EnvironmentOptions { mysql, ..EnvironmentOptions::default() })
            .await?;
    seed_catalogue(&environment.pool, products as usize).await?;
    Ok(environment)
}

/// Maps consecutive indexes to a permutation of `0..count`, so that consecutive requests use
/// different B-tree pages.
fn permute_index(index: u64, count: u64) -> u64 {
    const PRIME: u64 = 618_041;
    index * PRIME % count
}

/// The bearer token for request `index`.
fn select_token(tokens: &[String], index: u64) -> &str {
    &tokens[permute_index(index, tokens.len() as u64) as usize]
}
