//! Generates the order and timing of faults from a seed.
//!
//! ```text
//! one round:  2 isolation faults ── Redis fault ── MySQL outage ─┬─ Redis faults ────┬── recovery
//!                                                                ├─ MySQL faults ────┤
//!                                                                └─ instance faults ─┘
//! ```
//!
//! Isolated and Available specify the behavior under a single fault and after recovery, so each
//! round has those phases. The concurrent phase tests the promises that hold under any faults.
//! Faults are drawn without replacement, so none repeats before all of its group have been drawn.

use std::{ops::Range, time::Duration};

use flashmart_domain::Strategy;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};

use super::fault::{Fault, IsolationFault, Link, Server};
use crate::harness::Topology;

const NOMINAL_ROUND_DURATION: Duration = Duration::from_secs(25);
const ISOLATION_FAULTS_PER_ROUND: usize = 2;
const REDIS_FAULT_DURATION: Duration = Duration::from_millis(2500);
/// The 3 s within which the service must detect the outage, plus time to observe the result.
const MYSQL_OUTAGE_DURATION: Duration = Duration::from_millis(4500);
/// The 5 s within which the service must recover, plus time to observe the result.
const RECOVERY_DURATION: Duration = Duration::from_secs(7);
/// The length of each sequence of the concurrent phase.
const CONCURRENT_SEQUENCE_LENGTH: usize = 2;
const CONCURRENT_FAULT_DELAY_MS: Range<u64> = 0..700;
/// Includes durations below and above the change feed's 2 s lease.
const CONCURRENT_FAULT_DURATION_MS: Range<u64> = 500..3200;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Step {
    /// The wait before the fault is injected.
    pub delay: Duration,
    pub fault: Fault,
    /// `None` if the fault affects every instance.
    pub instance: Option<usize>,
    pub duration: Duration,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct IsolationStep {
    pub fault: IsolationFault,
    /// The strategy of the dedicated sale, if the fault has one.
    pub strategy: Strategy,
}

/// Sequences of steps. The sequences run concurrently.
pub type Phase = Vec<Vec<Step>>;

/// The fields are in execution order.
#[derive(Debug, PartialEq)]
pub struct Round {
    pub isolation_steps: Vec<IsolationStep>,
    pub phases: Vec<Phase>,
    /// A period without faults, whose end is part of the latency baseline.
    pub recovery: Duration,
}

#[derive(Debug, PartialEq)]
pub struct Schedule {
    pub rounds: Vec<Round>,
}

impl Schedule {
    pub fn generate(seed: u64, seconds: u64, topology: Topology, instance_count: usize) -> Self {
        let mut generator = FaultGenerator { rng: StdRng::seed_from_u64(seed), instance_count };
        let mut isolation_steps = generate_isolation_steps(seed);
        let mut outages = ShuffleBag::new(Fault::MYSQL_OUTAGES);
        let mut redis = ShuffleBag::new(list_redis_faults(topology));
        let mut mysql = ShuffleBag::new(list_mysql_faults());
        let mut instance = ShuffleBag::new(list_instance_faults());
        let generate_round = |_| {
            let sequential = vec![
                generator.draw_step(&mut redis, REDIS_FAULT_DURATION),
                generator.draw_step(&mut ShuffleBag::new([Fault::LockTable]), Duration::ZERO),
                generator.draw_step(&mut outages, MYSQL_OUTAGE_DURATION),
            ];
            let concurrent =
                [&mut redis, &mut mysql, &mut instance].map(|bag| generator.draw_sequence(bag));
            Round {
                isolation_steps: isolation_steps
                    .by_ref()
                    .take(ISOLATION_FAULTS_PER_ROUND)
                    .collect(),
                phases: vec![vec![sequential], concurrent.into()],
                recovery: RECOVERY_DURATION,
            }
        };
        Self { rounds: (0..count_rounds(seconds)).map(generate_round).collect() }
    }

    /// Each round has every isolation fault, and no other fault.
    pub fn generate_isolation_only(seed: u64, seconds: u64) -> Self {
        let mut steps = generate_isolation_steps(seed);
        let generate_round = |_| Round {
            isolation_steps: steps.by_ref().take(IsolationFault::ALL.len()).collect(),
            phases: Vec::new(),
            recovery: Duration::from_secs(3),
        };
        Self { rounds: (0..count_rounds(seconds)).map(generate_round).collect() }
    }

    /// Excludes the time that servers take to restart.
    pub fn estimate_duration(&self) -> Duration {
        NOMINAL_ROUND_DURATION * self.rounds.len() as u32
    }
}

fn count_rounds(seconds: u64) -> u64 {
    seconds.div_ceil(NOMINAL_ROUND_DURATION.as_secs())
}

fn generate_isolation_steps(seed: u64) -> impl Iterator<Item = IsolationStep> {
    let mut rng = StdRng::seed_from_u64(seed);
    let mut faults = ShuffleBag::new(IsolationFault::ALL);
    let mut strategies = ShuffleBag::new(Strategy::ALL);
    std::iter::repeat_with(move || IsolationStep {
        fault: faults.draw(&mut rng),
        strategy: strategies.draw(&mut rng),
    })
}

fn list_link_faults(link: Link) -> [Fault; 3] {
    [Fault::Cut, Fault::Blackhole, Fault::Delay].map(|fault| fault(link))
}

fn list_redis_faults(topology: Topology) -> Vec<Fault> {
    let mut faults = vec![
        Fault::Pause(Server::Redis),
        Fault::FlushRedis,
        Fault::RestoreRedis,
        Fault::FillRedis { evicting: true },
        Fault::FillRedis { evicting: false },
    ];
    // Sentinel and Cluster nodes announce their own addresses, which bypasses a proxy.
    if topology == Topology::Standalone {
        faults.push(Fault::Kill(Server::Redis));
        faults.extend(list_link_faults(Link::Redis));
    } else {
        faults.push(Fault::FailOverRedis);
    }
    faults
}

fn list_mysql_faults() -> Vec<Fault> {
    let mut faults = vec![
        Fault::LoseCommitReply,
        Fault::PurgeBinlog,
        Fault::Kill(Server::MySql),
        Fault::Delay(Link::MySql),
        Fault::Blackhole(Link::MySql),
    ];
    faults.extend(list_link_faults(Link::Binlog));
    faults
}

fn list_instance_faults() -> Vec<Fault> {
    let mut faults =
        vec![Fault::Kill(Server::Instance), Fault::Pause(Server::Instance), Fault::RestartInstance];
    faults.extend(list_link_faults(Link::Client));
    faults
}

/// Samples without replacement, and refills when it is empty.
struct ShuffleBag<T> {
    items: Vec<T>,
    remaining: Vec<T>,
}

impl<T: Clone> ShuffleBag<T> {
    fn new(items: impl Into<Vec<T>>) -> Self {
        Self { items: items.into(), remaining: Vec::new() }
    }

    fn draw(&mut self, rng: &mut StdRng) -> T {
        if self.remaining.is_empty() {
            self.remaining.clone_from(&self.items);
            self.remaining.shuffle(rng);
        }
        self.remaining.remove(0)
    }
}

struct FaultGenerator {
    rng: StdRng,
    instance_count: usize,
}

impl FaultGenerator {
    fn draw_step(&mut self, bag: &mut ShuffleBag<Fault>, duration: Duration) -> Step {
        let fault = bag.draw(&mut self.rng);
        let target = self.rng.random_range(0..self.instance_count);
        let instance = fault.targets_one_instance().then_some(target);
        Step { delay: Duration::ZERO, fault, instance, duration }
    }

    fn draw_sequence(&mut self, bag: &mut ShuffleBag<Fault>) -> Vec<Step> {
        let draw_delayed_step = |_| {
            let [delay, duration] = [CONCURRENT_FAULT_DELAY_MS, CONCURRENT_FAULT_DURATION_MS]
                .map(|range| Duration::from_millis(self.rng.random_range(range)));
            Step { delay, ..self.draw_step(bag, duration) }
        };
        (0..CONCURRENT_SEQUENCE_LENGTH).map(draw_delayed_step).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn collect_isolation_faults(schedule: &Schedule) -> BTreeSet<IsolationFault> {
        let steps = schedule.rounds.iter().flat_map(|round| &round.isolation_steps);
        steps.map(|step| step.fault).collect()
    }

    #[test]
    fn schedule_is_determined_by_the_seed() {
        let generate = |seed| Schedule::generate(seed, 60, Topology::Standalone, 3);
        assert_eq!(generate(7), generate(7));
        assert_ne!(generate(7), generate(8));
    }

    #[test]
    fn four_rounds_include_every_fault_that_the_topology_supports() {
        for (topology, expected_count) in [(Topology::Standalone, 26), (Topology::Sentinel, 23)] {
            let schedule = Schedule::generate(1, 100, topology, 2);
            let steps = schedule.rounds.iter().flat_map(|round| &round.phases).flatten().flatten();
            let faults: BTreeSet<_> = steps.map(|step| step.fault).collect();
            assert_eq!(faults.len(), expected_count, "{faults:?}");
            assert_eq!(collect_isolation_faults(&schedule), IsolationFault::ALL.into());
        }
    }

    #[test]
    fn one_isolation_only_round_includes_every_isolation_fault_and_no_other() {
        let schedule = Schedule::generate_isolation_only(1, 1);
        assert_eq!(collect_isolation_faults(&schedule), IsolationFault::ALL.into());
        assert!(schedule.rounds.iter().all(|round| round.phases.is_empty()));
    }
}
