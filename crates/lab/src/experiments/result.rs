//! The result of one repeat of an experiment.
//!
//! A *variant* is one implementation under test, such as "No mitigation" or "Mutex". A *metric* is
//! a count or a duration measured for it. Tables and charts list both in order of first recording.

use serde::{Deserialize, Serialize};

use super::RaceTrace;
use crate::text::Text;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Metric {
    pub name: Text,
    pub unit: Text,
    /// Whether the metric has a chart panel. Every metric appears in the tables.
    pub charted: bool,
}

impl Metric {
    pub const fn charted(name: Text, unit: Text) -> Self {
        Self { name, unit, charted: true }
    }

    pub const fn table_only(name: Text, unit: Text) -> Self {
        Self { name, unit, charted: false }
    }
}

#[derive(Debug, Clone)]
pub struct Sample {
    pub variant: Text,
    pub metric: Metric,
    pub value: f64,
}

/// One metric over time, with one series per variant.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Timeline {
    #[serde(rename = "measure")]
    pub metric: Metric,
    pub lines: Vec<TimeSeries>,
    pub events: Vec<Event>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TimeSeries {
    pub variant: Text,
    /// Pairs of (seconds since the start, value).
    pub points: Vec<(f64, f64)>,
}

/// An annotation on a timeline, such as "Redis hangs".
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Event {
    pub second: f64,
    pub label: Text,
}

/// An assertion that must be true in every repeat, or the run fails.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expectation {
    #[serde(rename = "claim")]
    pub description: Text,
    #[serde(rename = "held")]
    pub passed: bool,
}

#[derive(Debug, Default)]
pub struct ExperimentResult {
    pub(super) samples: Vec<Sample>,
    pub(super) timelines: Vec<Timeline>,
    pub(super) races: Vec<RaceTrace>,
    pub(super) expectations: Vec<Expectation>,
}

impl ExperimentResult {
    /// Records one sample. A variant need not have every metric.
    pub fn record(&mut self, variant: &Text, metric: &Metric, value: f64) {
        self.samples.push(Sample { variant: variant.clone(), metric: metric.clone(), value });
    }

    pub fn add_timeline(&mut self, timeline: Timeline) {
        self.timelines.push(timeline);
    }

    pub fn add_race(&mut self, race: RaceTrace) {
        self.races.push(race);
    }

    /// Asserts that a failure reproduced or that a fix worked. Repeats are matched by
    /// `description`, so it must not contain a measured value.
    pub fn expect(&mut self, description: Text, passed: bool) {
        self.expectations.push(Expectation { description, passed });
    }
}
