//! Experiments: each runs the service's real code with and without a mitigation, on private
//! servers.
//!
//! To add one, write a module with an [`Experiment`] and register it in [`EXPERIMENTS`]. Its `run`
//! executes one repeat and returns an [`ExperimentResult`]; the `run` command handles repeats,
//! files and charts.

mod avalanche;
mod breakdown;
mod cache_node;
mod connections;
mod consistency;
mod failover;
mod fixtures;
mod lock_kinds;
mod lock_mistakes;
mod lost_orders;
mod open_loop;
mod outage;

mod oversell;

mod payment_callbacks;
mod penetration;
mod purchase_burst;
mod race_trace;
mod result;
mod slow_commands;
mod summary;
mod tiers;
mod warm_up;

use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Serialize};

pub use self::race_trace::{RaceRecorder, RaceTrace};
pub use self::result::{Event, ExperimentResult, Metric, TimeSeries, Timeline};
pub use self::summary::{ExperimentSummary, Statistic};
use crate::text::Text;

/// In the order of `list`, `run all` and the report.
pub static EXPERIMENTS: &[&Experiment] = &[
    &tiers::EXPERIMENT,
    &penetration::EXPERIMENT,
    &breakdown::EXPERIMENT,
    &avalanche::EXPERIMENT,
    &warm_up::EXPERIMENT,
    &consistency::EXPERIMENT,
    &oversell::EXPERIMENT,
    &lost_orders::EXPERIMENT,
    &payment_callbacks::EXPERIMENT,
    &lock_mistakes::EXPERIMENT,
    &lock_kinds::EXPERIMENT,
    &outage::EXPERIMENT,
    &failover::EXPERIMENT,
    &slow_commands::EXPERIMENT,
];

pub struct Experiment {
    /// The command-line name, and the stem of the output file names.
    pub name: &'static str,
    pub title: Text,
    pub question: Text,
    pub method: Text,
    /// Executes one repeat. Written as `|parameters| Box::pin(run(parameters))`.
    pub run: fn(Parameters) -> LocalBoxFuture<'static, anyhow::Result<ExperimentResult>>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Parameters {
    /// Concurrent clients: at least 4, and 32 by default.
    pub clients: usize,
    /// Load duration per variant: at least 0.2, and 1 by default.
    pub seconds: f64,
}

impl Parameters {
    pub fn duration(self) -> Duration {
        Duration::from_secs_f64(self.seconds)
    }
}

/// The units that several experiments share.
pub mod unit {
    use crate::text::Text;

    pub const COUNT: Text = Text::new("count", "次");
    pub const MILLISECONDS: Text = Text::new("ms", "毫秒");
    pub const ORDERS: Text = Text::new("orders", "单");
    pub const PER_SECOND: Text = Text::new("per second", "次/秒");
    pub const PERCENT: Text = Text::untranslated("%");

    pub fn to_milliseconds(duration: std::time::Duration) -> f64 {
        duration.as_secs_f64() * 1000.0
    }
}
