//! The commands `list`, `run` and `report`.

use std::{fs, path::PathBuf, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, builder::RangedU64ValueParser};

use crate::{
    experiments::{EXPERIMENTS, Experiment, ExperimentSummary, Parameters},
    harness::{EnvironmentOptions, TestEnvironment},
    machine::MachineInfo,
    report,
    text::Language,
};

#[derive(Args)]
pub struct ListCommand {
    /// The language of the titles and questions
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    lang: Language,
}

impl ListCommand {
    pub fn run(self) -> Result<()> {
        for experiment in EXPERIMENTS {
            println!("{:<18} {}", experiment.name, experiment.question.get(self.lang));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct RunCommand {
    /// Names from `flashmart-lab list`, or `all`
    #[arg(required = true, value_name = "NAME")]
    names: Vec<String>,

    /// The output directory, created if it does not exist
    #[arg(long = "out", value_name = "DIR", default_value = "lab-results")]
    output_directory: PathBuf,

    /// Concurrent clients, from 4 to 512
    #[arg(long, value_name = "N", default_value_t = 32)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(4..=512))]
    clients: usize,

    /// Load duration per variant in seconds, from 0.2 to 60
    #[arg(long, value_name = "S", default_value_t = 1.0, value_parser = parse_seconds)]
    seconds: f64,

    /// Repeats per experiment, each on new servers, from 1 to 100
    #[arg(long, value_name = "R", default_value_t = 3)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=100))]
    repeats: usize,

    /// The language of the charts, the CSV files and the report
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    lang: Language,
}

impl RunCommand {
    /// A failed experiment does not stop the remaining ones.
    pub async fn run(self) -> Result<()> {
        let selected = select_experiments(&self.names)?;
        fs::create_dir_all(&self.output_directory).with_context(|| {
            format!("cannot create the output directory {}", self.output_directory.display())
        })?;
        let machine =
            MachineInfo::collect(&TestEnvironment::start(EnvironmentOptions::default()).await?)
                .await?;
        println!("{machine}");
        if cfg!(debug_assertions) {
            println!("This is a debug build: build with --release for representative timings.");
        }

        let mut failed = Vec::new();
        for (number, experiment) in (1..).zip(&selected) {
            let title = experiment.title.get(self.lang);
            println!("\n[{number}/{}] {}: {title}", selected.len(), experiment.name);
            match self.run_repeats(experiment, &machine).await {
                Ok(summary) => {
                    print!("{}", report::format_summary(&summary, self.lang));
                    report::write_result_files(&summary, &self.output_directory, self.lang)?;
                    report::write_html_report(
                        &report::read_summaries(&self.output_directory),
                        &self.output_directory,
                        self.lang,
                    )?;
                    failed.extend((!summary.passed()).then_some(experiment.name));
                }
                Err(error) => {
                    eprintln!("  {} could not finish: {error:#}", experiment.name);
                    failed.push(experiment.name);
                }
            }
        }
        ensure!(failed.is_empty(), "these experiments failed: {}", failed.join(", "));
        println!("\n{}", self.output_directory.join(report::HTML_FILE_NAME).display());
        Ok(())
    }

    async fn run_repeats(
        &self,
        experiment: &Experiment,
        machine: &MachineInfo,
    ) -> Result<ExperimentSummary> {
        let parameters = Parameters { clients: self.clients, seconds: self.seconds };
        let mut repeats = Vec::new();
        for number in 1..=self.repeats {
            let started_at = Instant::now();
            repeats.push((experiment.run)(parameters).await?);
            println!("  repeat {number}/{} took {:.1?}", self.repeats, started_at.elapsed());
        }
        Ok(ExperimentSummary::new(experiment, parameters, machine.clone(), repeats))
    }
}

#[derive(Args)]
pub struct ReportCommand {
    /// The output directory of an earlier `run`
    #[arg(long = "out", value_name = "DIR", default_value = "lab-results")]
    output_directory: PathBuf,

    /// The language of the charts, the CSV files and the report
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    lang: Language,
}

impl ReportCommand {
    pub fn run(self) -> Result<()> {
        let summaries = report::read_summaries(&self.output_directory);
        ensure!(
            !summaries.is_empty(),
            "{} contains no results: run an experiment first",
            self.output_directory.display()
        );
        for summary in &summaries {
            report::write_result_files(summary, &self.output_directory, self.lang)?;
        }
        report::write_html_report(&summaries, &self.output_directory, self.lang)?;
        println!("{}", self.output_directory.join(report::HTML_FILE_NAME).display());
        Ok(())
    }
}

fn select_experiments(names: &[String]) -> Result<Vec<&'static Experiment>> {
    let mut selected = Vec::new();
    for argument in names {
        let name = argument.trim().to_lowercase().replace('_', "-");
        let previous_len = selected.len();
        selected.extend(EXPERIMENTS.iter().filter(|it| name == "all" || name == it.name));
        let valid_names: Vec<_> = EXPERIMENTS.iter().map(|it| it.name).collect();
        ensure!(
            selected.len() > previous_len,
            "unknown experiment {argument:?}; expected one of {}, or all",
            valid_names.join(", ")
        );
    }
    Ok(selected)
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().parse().ok();
    (number.filter(|it| (0.2..=60.0).contains(it))).ok_or("must be a number from 0.2 to 60")
}
