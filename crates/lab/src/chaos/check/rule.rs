//! The result of checking one consequence of a promise.

use crate::chaos::history::Stall;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    Durable,
    Exact,
    Current,
    Bounded,
    Shielded,
    Available,
    Isolated,
}

pub struct Rule {
    pub promise: Promise,
    pub description: &'static str,
    pub pass_count: usize,
    pub violations: Vec<String>,
    /// Failed cases that a stall of the machine explains. They are not violations.
    pub starved: Vec<String>,
}

impl Rule {
    pub(super) fn new(promise: Promise, description: &'static str) -> Self {
        Self { promise, description, pass_count: 0, violations: Vec::new(), starved: Vec::new() }
    }

    pub fn is_inconclusive(&self) -> bool {
        self.pass_count <= self.starved.len()
    }

    /// Records a safety case, which must pass however slow the machine is.
    pub(super) fn record(&mut self, passed: bool, describe: impl FnOnce() -> String) {
        if passed {
            self.pass_count += 1;
        } else {
            self.violations.push(describe());
        }
    }

    /// Records a liveness case. The service cannot distinguish a `stall` from an unresponsive server.
    pub(super) fn record_liveness(
        &mut self,
        stall: Option<&Stall>,
        passed: bool,
        describe: impl FnOnce() -> String,
    ) {
        match stall {
            Some(Stall { span, kind }) if !passed => {
                self.starved.push(format!("{} ({kind:?} stalled {span})", describe()));
            }
            _ => self.record(passed, describe),
        }
    }
}
