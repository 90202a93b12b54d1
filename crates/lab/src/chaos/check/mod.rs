//! The checker: a pure function from a history to the results of each promise's rules.
//!
//! It reports only what the history proves. A request with an indeterminate outcome may have taken
//! effect at any time after it started, or never. Each [`Rule`] also counts the cases that passed,
//! because a rule without cases proves nothing.

mod available;
mod freshness;
mod imports;
mod isolated;
mod orders;
mod payments;
mod rule;
mod sales;
mod shielded;
#[cfg(test)]
mod tests;
mod timeline;

pub use self::{isolated::compare_latencies, rule::Rule, timeline::Timeline};
use super::history::{History, Seconds};

/// A response that is not marked stale was correct at most this long before the request.
const STALENESS_BOUND: Seconds = 2.0;

#[derive(Clone, Copy, Default)]
pub struct CheckOptions {
    /// The schedule had only isolation faults, so the rules about other faults have no cases.
    pub isolation_only: bool,
    pub skip_latency: bool,
    /// Orders were paid by callbacks, not by their buyers' requests.
    pub has_provider: bool,
}

pub fn check_history(history: &History, options: CheckOptions) -> Vec<Rule> {
    let timeline = Timeline::new(history);
    let mut rules = orders::check(history);
    rules.extend(imports::check(history));
    rules.extend(sales::check(history));
    if options.has_provider {
        rules.extend(payments::check(history));
    }
    rules.extend(freshness::check(&timeline));
    rules.extend(shielded::check_stampedes(&timeline));
    if !options.isolation_only {
        rules.push(shielded::check_floods(history));
        rules.extend(available::check_outages(&timeline));
    }
    rules.push(available::check_recovery(&timeline));
    rules.push(isolated::check_errors(&timeline));
    if !options.skip_latency {
        rules.push(isolated::check_latency(&timeline));
    }
    rules
}
