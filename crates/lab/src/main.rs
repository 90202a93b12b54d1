//! `flashmart-lab`: the demo, experiments, fault runs and benchmarks, all on private servers.

mod antipatterns;
mod bench;
mod chaos;
mod chart;
mod console;
mod demo;
mod experiment_commands;
mod experiments;
mod harness;
mod load;
mod machine;
mod payment_provider;
mod report;
mod text;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Flashmart's lab. Every command starts its own MySQL and Redis, on loopback, and removes them.
#[derive(Parser)]
#[command(name = "flashmart-lab", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a demo shop: two instances, an open sale, accounts and a web console
    Demo(demo::DemoCommand),
    /// List the experiments
    List(experiment_commands::ListCommand),
    /// Run experiments, and write their figures, charts and report
    Run(experiment_commands::RunCommand),
    /// Regenerate the report of saved results, in either language
    Report(experiment_commands::ReportCommand),
    /// Inject random faults under load, and check the history against the seven promises
    Chaos(chaos::ChaosCommand),
    #[command(hide = true)]
    Instance(Box<harness::InstanceCommand>),
    /// Benchmark the shop against a bare handler and the Spring baseline
    Bench(bench::BenchCommand),
    #[command(hide = true)]
    Bare(bench::BareCommand),
    #[command(hide = true)]
    Handover(bench::HandoverCommand),
}

#[tokio::main]
async fn main() -> ExitCode {
    flashmart::cli::raise_open_file_limit();
    let result = match Cli::parse().command {
        Command::Demo(demo) => demo.run().await,
        Command::List(list) => list.run(),
        Command::Run(run) => run.run().await,
        Command::Report(report) => report.run(),
        Command::Chaos(chaos) => chaos.run().await,
        Command::Instance(instance) => instance.run().await,
        Command::Bench(bench) => bench.run().await,
        Command::Bare(bare) => bare.run().await,
        Command::Handover(handover) => handover.run().await,
    };
    if let Err(error) = result {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
