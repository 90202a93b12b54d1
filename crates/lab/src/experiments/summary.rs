//! The aggregated repeats of an experiment: the content of `NAME.json`.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::result::Expectation;
use super::{Experiment, ExperimentResult, Metric, Parameters, RaceTrace, Timeline};
use crate::{machine::MachineInfo, text::Text};

#[derive(Debug, Serialize, Deserialize)]
pub struct ExperimentSummary {
    pub name: String,
    pub title: Text,
    pub question: Text,
    pub method: Text,
    pub parameters: Parameters,
    pub repeats: usize,
    pub machine: MachineInfo,
    pub finished_at: DateTime<Utc>,
    #[serde(rename = "figures")]
    pub statistics: Vec<Statistic>,
    /// An expectation passes only if it passed in every repeat.
    pub expectations: Vec<Expectation>,
    /// From the first repeat: a median across repeats would smooth out their step changes.
    pub timelines: Vec<Timeline>,
    /// From the first repeat.
    pub races: Vec<RaceTrace>,
}

/// One metric of one variant, across all repeats.
#[derive(Debug, Serialize, Deserialize)]
pub struct Statistic {
    pub variant: Text,
    #[serde(rename = "measure")]
    pub metric: Metric,
    pub median: f64,
    pub min: f64,
    pub max: f64,
    /// In the order of the repeats.
    pub values: Vec<f64>,
}

impl ExperimentSummary {
    pub fn new(
        experiment: &Experiment,
        parameters: Parameters,
        machine: MachineInfo,
        repeats: Vec<ExperimentResult>,
    ) -> Self {
        let (repeat_count, statistics, expectations) =
            (repeats.len(), compute_statistics(&repeats), merge_expectations(&repeats));
        let first = repeats.into_iter().next().unwrap_or_default();
        Self {
            name: experiment.name.into(),
            title: experiment.title.clone(),
            question: experiment.question.clone(),
            method: experiment.method.clone(),
            parameters,
            repeats: repeat_count,
            machine,
            finished_at: Utc::now(),
            statistics,
            expectations,
            timelines: first.timelines,
            races: first.races,
        }
    }

    pub fn passed(&self) -> bool {
        self.expectations.iter().all(|it| it.passed)
    }

    pub fn variants(&self) -> Vec<&Text> {
        distinct(self.statistics.iter().map(|it| &it.variant))
    }

    pub fn metrics(&self) -> Vec<&Metric> {
        distinct(self.statistics.iter().map(|it| &it.metric))
    }

    pub fn find_statistic(&self, variant: &Text, metric: &Metric) -> Option<&Statistic> {
        (self.statistics.iter()).find(|it| it.variant == *variant && it.metric == *metric)
    }
}

/// Omits non-finite values, such as the result of 0 / 0, which JSON cannot represent.
fn compute_statistics(repeats: &[ExperimentResult]) -> Vec<Statistic> {
    let samples = || (repeats.iter().flat_map(|it| &it.samples)).filter(|it| it.value.is_finite());
    let summarize = |(variant, metric): (&Text, &Metric)| {
        let matching = samples().filter(|it| it.variant == *variant && it.metric == *metric);
        let values: Vec<f64> = matching.map(|it| it.value).collect();
        let mut sorted = values.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        Statistic {
            variant: variant.clone(),
            metric: metric.clone(),
            median: sorted[last / 2].midpoint(sorted[last.div_ceil(2)]),
            min: sorted[0],
            max: sorted[last],
            values,
        }
    };
    let cells = distinct(samples().map(|it| (&it.variant, &it.metric)));
    cells.into_iter().map(summarize).collect()
}

fn merge_expectations(repeats: &[ExperimentResult]) -> Vec<Expectation> {
    let all = || repeats.iter().flat_map(|it| &it.expectations);
    let merge = |description: &Text| Expectation {
        description: description.clone(),
        passed: all().filter(|it| it.description == *description).all(|it| it.passed),
    };
    distinct(all().map(|it| &it.description)).into_iter().map(merge).collect()
}

/// In the order of first appearance.
fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}

#[cfg(test)]
impl ExperimentSummary {
    /// Builds a summary with one repeat per `(value, passed)`, and `label` as every text.
    pub fn example(label: &'static str, repeats: &[(f64, bool)]) -> Self {
        let text = Text::untranslated(label);
        let experiment = Experiment {
            name: "tiers",
            title: text.clone(),
            question: text.clone(),
            method: text.clone(),
            run: |_| unreachable!(),
        };
        let repeat = |&(value, passed)| {
            let mut result = ExperimentResult::default();
            result.record(&text, &Metric::charted(text.clone(), super::unit::COUNT), value);
            result.expect(text.clone(), passed);
            result
        };
        let machine = MachineInfo {
            cpu: label.into(),
            cores: 2,
            memory_gib: 4,
            os: label.into(),
            mysql: label.into(),
            redis: label.into(),
            flashmart: label.into(),
        };
        let parameters = Parameters { clients: 4, seconds: 1.0 };
        Self::new(&experiment, parameters, machine, repeats.iter().map(repeat).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summarize(values: &[f64]) -> (f64, f64, f64) {
        let repeats: Vec<_> = values.iter().map(|value| (*value, true)).collect();
        let statistic = &ExperimentSummary::example("a", &repeats).statistics[0];
        (statistic.min, statistic.median, statistic.max)
    }

    #[test]
    fn computes_median_min_and_max() {
        assert_eq!(summarize(&[9.0, 1.0, 2.0]), (1.0, 2.0, 9.0));
        assert_eq!(summarize(&[9.0, 1.0, 2.0, 4.0]), (1.0, 3.0, 9.0));
        assert_eq!(summarize(&[f64::NAN, 5.0]), (5.0, 5.0, 5.0));
    }

    #[test]
    fn one_failed_repeat_fails_the_experiment() {
        assert!(ExperimentSummary::example("a", &[(1.0, true), (1.0, true)]).passed());
        assert!(
            !ExperimentSummary::example("a", &[(1.0, true), (1.0, false), (1.0, true)]).passed()
        );
    }
}
