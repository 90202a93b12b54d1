//! `flashmart-lab chaos`: runs real instances under load and faults, records the history of
//! requests, and checks it against the promises.
//!
//! ```text
//! seed ──► schedule ──► injector ─┐
//!                       clients ──┼──► history ──► check ──► report
//!                       observer ─┘
//! ```
//!
//! The seed determines the schedule, but not the timing of the processes.

mod check;
mod clients;
mod cluster;
mod dataset;
mod fault;
mod history;
mod injector;
mod isolation;
mod observer;
mod report;
mod schedule;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{Args, value_parser};

use self::{
    check::CheckOptions,
    cluster::{ChaosCluster, Defects},
    history::History,
    report::Report,
    schedule::Schedule,
};
use crate::{harness::Topology, payment_provider::MockProvider};

#[derive(Args)]
pub struct ChaosCommand {
    /// Determines the schedule of faults [default: random]
    #[arg(long)]
    seed: Option<u64>,

    /// The duration of the run, rounded up to whole rounds of 25 s
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u64).range(1..=3600))]
    seconds: u64,

    /// The Redis topology [default: sentinel if the seed is a multiple of 3, or else alone]
    #[arg(long, ignore_case = true)]
    topology: Option<Topology>,

    /// Buyers mark their own orders as paid, without the mock provider. Implied if the seed is a
    /// multiple of 4
    #[arg(long)]
    no_provider: bool,

    /// The number of instances to start
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(2..=8))]
    instances: u8,

    /// Inject only locked rows, bad rows and misbehaving clients, all of them in each round
    #[arg(long)]
    isolation_only: bool,

    /// Skip the latency rule of Isolated, for a debug build or a shared machine
    #[arg(long)]
    no_latency_check: bool,

    #[command(flatten)]
    defects: Defects,

    /// A directory for the history and the instances' logs
    #[arg(long = "out", value_name = "OUT")]
    output_directory: Option<PathBuf>,
}

impl ChaosCommand {
    pub async fn run(self) -> Result<()> {
        let seed = self.seed.unwrap_or_else(|| rand::random::<u32>().into());
        let topology = self.topology.unwrap_or(match seed % 3 {
            0 => Topology::Sentinel,
            _ => Topology::Standalone,
        });
        let instance_count = self.instances.into();
        let schedule = if self.isolation_only {
            Schedule::generate_isolation_only(seed, self.seconds)
        } else {
            Schedule::generate(seed, self.seconds, topology, instance_count)
        };
        if let Some(directory) = &self.output_directory {
            fs::create_dir_all(directory)
                .with_context(|| format!("--out: cannot create {}", directory.display()))?;
        }
        let duration = schedule.estimate_duration();
        println!(
            "Seed {seed}: {instance_count} instances, Redis {}, about {} s of faults.",
            format!("{topology:?}").to_lowercase(),
            duration.as_secs()
        );

        let has_provider = !self.no_provider && !seed.is_multiple_of(4);
        let provider = has_provider.then(|| MockProvider::new(seed, instance_count)).transpose()?;
        let cluster =
            ChaosCluster::start(topology, instance_count, provider, &self.defects, duration)
                .await?;
        let (injection_result, (), ()) = tokio::join!(
            injector::run_schedule(&cluster, &schedule),
            clients::run(&cluster),
            observer::run(&cluster),
        );
        injection_result?;
        let final_state = observer::read_final_state(&cluster).await?;
        let history = History { final_state, ..std::mem::take(&mut *cluster.history()) };
        if let Some(directory) = &self.output_directory {
            save_output(directory, &cluster, &history)
                .with_context(|| format!("--out: cannot write to {}", directory.display()))?;
        }

        let options = CheckOptions {
            isolation_only: self.isolation_only,
            skip_latency: self.no_latency_check,
            has_provider,
        };
        let report = Report::new(&history, check::check_history(&history, options));
        println!("{report}");
        report.ensure_passed().with_context(|| format!("seed {seed} failed"))?;
        println!("Seed {seed} kept every promise.");
        Ok(())
    }
}

fn save_output(directory: &Path, cluster: &ChaosCluster, history: &History) -> Result<()> {
    fs::write(directory.join("history.json"), serde_json::to_vec(history)?)?;
    for (index, node) in cluster.nodes.iter().enumerate() {
        fs::write(directory.join(format!("instance-{index}.log")), node.instance.process.log())?;
    }
    Ok(())
}
