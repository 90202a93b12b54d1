//! Runs `flashmart-lab run NAME` as a child process, one at a time, and keeps its log and chart.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use flashmart::cli::generate_secret;
use flashmart_stack::{Process, RedisBuilder, TempDirectory};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    ConsoleState,
    error::{ConsoleError, Result},
    job::ExclusiveJob,
};
use crate::{experiments::EXPERIMENTS, text::Language};

/// Longer than all the experiments together take.
const RUN_TIMEOUT: Duration = Duration::from_mins(10);
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// The tail of the output, which contains the results.
const LOG_TAIL_LINES: usize = 60;

#[derive(Clone, Serialize)]
pub struct ExperimentRun {
    outcome: RunStatus,
    log: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum RunStatus {
    Running,
    Passed,
    Failed,
    /// Cancelled by the user, or timed out.
    Stopped,
}

pub struct ExperimentRunner {
    job: ExclusiveJob,
    runs: Mutex<BTreeMap<&'static str, ExperimentRun>>,
    output_directory: TempDirectory,
}

impl ExperimentRunner {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            job: ExclusiveJob::default(),
            runs: Mutex::default(),
            output_directory: TempDirectory::new()?,
        })
    }

    /// The latest run of each experiment, by name.
    pub fn get_latest_runs(&self) -> BTreeMap<&'static str, ExperimentRun> {
        self.runs.lock().clone()
    }

    pub fn stop(&self) {
        self.job.stop();
    }

    pub async fn read_chart(&self, name: &str) -> Result<Vec<u8>> {
        let svg = tokio::fs::read(self.get_chart_path(validate_name(name)?)).await;
        svg.map_err(|_| ConsoleError::NotFound(format!("chart of experiment {name:?}")))
    }

    fn get_chart_path(&self, name: &'static str) -> PathBuf {
        self.output_directory.path().join(name).with_extension("svg")
    }

    async fn run_child(&self, name: &'static str, language: Language) -> anyhow::Result<RunStatus> {
        // A failed run must not be shown with the previous run's chart.
        tokio::fs::remove_file(self.get_chart_path(name)).await.ok();
        let language = if language == Language::Zh { "zh" } else { "en" };
        let child = Process::builder(std::env::current_exe()?)
            .args(["run", name, "--repeats", "1", "--lang", language, "--out"])
            .arg(self.output_directory.path())
            // Like the demo's own, the experiment's Redis servers must reject other local users.
            .env(RedisBuilder::DEFAULT_PASSWORD_VARIABLE, generate_secret(24))
            .start()
            .await?;
        loop {
            sleep(POLL_INTERVAL).await;
            let (status, log) = (child.exit_status(), child.log());
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n");
            self.update_run(name, |run| run.log = tail);
            match status {
                Some(status) if status.success() => return Ok(RunStatus::Passed),
                Some(_) => return Ok(RunStatus::Failed),
                None => {}
            }
        }
    }

    fn update_run(&self, name: &str, modify: impl FnOnce(&mut ExperimentRun)) {
        if let Some(run) = self.runs.lock().get_mut(name) {
            modify(run);
        }
    }
}

pub fn list_experiments() -> Value {
    let entries = EXPERIMENTS.iter().map(|experiment| {
        json!({"name": experiment.name, "title": experiment.title, "about": experiment.question})
    });
    entries.collect()
}

pub fn start(state: Arc<ConsoleState>, name: &str, language: Language) -> Result<()> {
    let name = validate_name(name)?;
    let job_guard = state.experiments.job.try_start()?;
    let run = ExperimentRun { outcome: RunStatus::Running, log: String::new() };
    state.experiments.runs.lock().insert(name, run);
    tokio::spawn(async move {
        let experiments = &state.experiments;
        let run = timeout(RUN_TIMEOUT, experiments.run_child(name, language));
        let result = job_guard.token().run_until_cancelled(run).await;
        experiments.update_run(name, |run| match result {
            Some(Ok(Ok(outcome))) => run.outcome = outcome,
            Some(Ok(Err(error))) => {
                (run.outcome, run.log) = (RunStatus::Failed, format!("{error:#}"))
            }
            _ => run.outcome = RunStatus::Stopped,
        });
    });
    Ok(())
}

/// Allow-list check: only a known name may reach a command line or a file path.
fn validate_name(name: &str) -> Result<&'static str> {
    let mut names = EXPERIMENTS.iter().map(|experiment| experiment.name);
    names
        .find(|candidate| *candidate == name)
        .ok_or_else(|| ConsoleError::NotFound(format!("experiment {name:?}")))
}
