//! Queries on a history: the faults, stalls and health samples around a span.

use crate::chaos::{
    fault::{Fault, Server},
    history::{Call, HealthSample, History, InjectedFault, Seconds, Span, Stall, StallKind},
};

/// The service must have recovered this long after its servers have.
pub const RECOVERY_TIME: Seconds = 5.0;
/// Health is polled every 0.1 s. During a longer gap than this it is unknown.
const MAX_HEALTH_SAMPLE_GAP: Seconds = 0.5;
/// A call that has been pending for this long is not explained by a later fault.
const HANG_THRESHOLD: Seconds = 4.0;

pub struct Timeline<'a> {
    pub history: &'a History,
    /// In time order.
    health_by_instance: Vec<Vec<&'a HealthSample>>,
}

impl<'a> Timeline<'a> {
    pub fn new(history: &'a History) -> Self {
        let mut health_by_instance = Vec::new();
        for sample in &history.health_samples {
            let instance_count = health_by_instance.len().max(sample.instance + 1);
            health_by_instance.resize_with(instance_count, Vec::new);
            health_by_instance[sample.instance].push(sample);
        }
        Self { history, health_by_instance }
    }

    /// Excludes isolation faults, which relax no promise.
    pub fn list_faults_during(&self, span: Span) -> impl Iterator<Item = &'a InjectedFault> {
        self.history.faults.iter().filter(move |fault| fault.span.overlaps(span))
    }

    /// Whether no server or link had a fault during `span`, or in the [`RECOVERY_TIME`] before it.
    pub fn is_recovered(&self, span: Span) -> bool {
        self.list_faults_during(span.with_lookback(RECOVERY_TIME)).next().is_none()
    }

    pub fn has_isolation_fault(&self, span: Span) -> bool {
        self.history.isolation_faults.iter().any(|fault| fault.span.overlaps(span))
    }

    /// The last stall of at least `min_duration` from which the service may not have recovered in `span`.
    pub fn find_stall(&self, min_duration: Seconds, span: Span) -> Option<&'a Stall> {
        let window = span.with_lookback(RECOVERY_TIME);
        self.list_unplanned_stalls(min_duration).filter(|stall| stall.span.overlaps(window)).last()
    }

    pub fn find_severe_stall(&self, span: Span) -> Option<&'a Stall> {
        self.find_stall(Stall::SEVERE, span)
    }

    /// Excludes slow commits while the schedule has MySQL killed or paused.
    pub fn list_unplanned_stalls(&self, min_duration: Seconds) -> impl Iterator<Item = &'a Stall> {
        let stops_mysql = |injected: &InjectedFault| {
            matches!(injected.fault, Fault::Kill(Server::MySql) | Fault::Pause(Server::MySql))
        };
        self.history.stalls.iter().filter(move |stall| {
            stall.span.duration() >= min_duration
                && (stall.kind == StallKind::Timer
                    || !self.list_faults_during(stall.span).any(stops_mysql))
        })
    }

    /// Whether `predicate` holds for the instance's samples just before, during and just after `span`.
    pub fn health_holds(
        &self,
        instance: usize,
        span: Span,
        predicate: impl Fn(&HealthSample) -> bool,
    ) -> bool {
        let samples = self.health_by_instance.get(instance).map_or(&[][..], Vec::as_slice);
        let count_before = samples.partition_point(|sample| sample.span.end <= span.start);
        let first_after = samples.partition_point(|sample| sample.span.start < span.end);
        let window = count_before.checked_sub(1).and_then(|last| samples.get(last..=first_after));
        window.is_some_and(|window| {
            let has_no_gap = |pair: &[&HealthSample]| {
                pair[1].span.end - pair[0].span.start < MAX_HEALTH_SAMPLE_GAP
            };
            window.iter().all(|sample| predicate(sample)) && window.windows(2).all(has_no_gap)
        })
    }
}

/// The part of the call's span in which a fault can explain its failure.
pub fn truncate_at_hang(call: &Call) -> Span {
    Span::new(call.span.start, call.span.end.min(call.span.start + HANG_THRESHOLD))
}
