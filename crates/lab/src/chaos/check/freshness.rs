//! Current and Bounded.
//!
//! A key never has the same value twice, so each value is a version. A response is stale if a
//! *later* version was already committed. Both facts are derived from the outside:
//!
//! ```text
//! price 100   ├─ write ─┤ committed
//! price 120                  ├─ write ─┤ committed   started after 100 was committed, so it is later
//! a read of 100                        │◄─ 2 s ─►│ ├─ violates Bounded from here on
//! ```
//!
//! A write with an indeterminate outcome counts as committed once the observer has read it in MySQL.

use std::collections::HashMap;

use super::{
    STALENESS_BOUND,
    rule::{Promise, Rule},
    timeline::Timeline,
};
use crate::chaos::history::{History, Key, Read, Seconds, Value};

const NEVER: Seconds = Seconds::INFINITY;

/// The known timestamps of one value of one key.
#[derive(Clone, Copy)]
struct Version {
    /// The start of its first write, if one was recorded.
    write_started_at: Option<Seconds>,
    // Each of these is an upper bound of its commit time.
    api_acknowledged_at: Seconds,
    acknowledged_at: Seconds,
    observed_at: Seconds,
}

impl Version {
    const UNKNOWN: Self = Self {
        write_started_at: None,
        api_acknowledged_at: NEVER,
        acknowledged_at: NEVER,
        observed_at: NEVER,
    };

    fn committed_by(&self) -> Seconds {
        self.acknowledged_at.min(self.observed_at)
    }

    fn is_later_than(&self, other: &Self) -> bool {
        self.write_started_at.is_some_and(|started_at| other.committed_by() < started_at)
            || (other.observed_at < self.observed_at && self.observed_at < NEVER)
    }
}

#[derive(Default)]
struct VersionIndex(HashMap<Key, HashMap<Value, Version>>);

impl VersionIndex {
    fn build(history: &History) -> Self {
        let mut index = Self::default();
        for write in &history.writes {
            let version = index.get_or_insert(write.key, write.value);
            let acknowledged_at = write.acknowledged_at.unwrap_or(NEVER);
            version.write_started_at =
                Some(write.started_at.min(version.write_started_at.unwrap_or(NEVER)));
            version.acknowledged_at = version.acknowledged_at.min(acknowledged_at);
            if write.via_api {
                version.api_acknowledged_at = version.api_acknowledged_at.min(acknowledged_at);
            }
        }
        for observation in &history.observations {
            let version = index.get_or_insert(observation.key, observation.value);
            version.observed_at = version.observed_at.min(observation.observed_at);
        }
        index
    }

    fn get_or_insert(&mut self, key: Key, value: Value) -> &mut Version {
        self.0.entry(key).or_default().entry(value).or_insert(Version::UNKNOWN)
    }

    fn list_versions(&self, key: Key) -> impl Iterator<Item = &Version> {
        self.0.get(&key).into_iter().flat_map(HashMap::values)
    }

    /// The version that `read` returned, if its write could precede the read's end. A 404 maps to a deletion.
    fn find_version_read(&self, read: &Read) -> Option<&Version> {
        let version = self.0.get(&read.key)?.get(&read.value.unwrap_or(Value::Deleted))?;
        Some(version).filter(|it| it.write_started_at.is_none_or(|start| start <= read.span.end))
    }

    /// The earliest `commit_time` of a version later than the one that `read` returned.
    fn find_overwrite_time(
        &self,
        read: &Read,
        commit_time: impl Fn(&Version) -> Seconds,
    ) -> Seconds {
        let returned = self.find_version_read(read);
        // Without a version it is a 404 from before the creation, so every version is later.
        let is_later = |version: &&Version| returned.is_none_or(|it| version.is_later_than(it));
        self.list_versions(read.key).filter(is_later).map(commit_time).fold(NEVER, Seconds::min)
    }
}

pub fn check(timeline: &Timeline) -> [Rule; 4] {
    let mut current = Rule::new(Promise::Current, "a read returns the last acknowledged API write");
    let mut written = Rule::new(Promise::Bounded, "every value read was written");
    let mut bounded = Rule::new(Promise::Bounded, "an unmarked response is at most 2 s stale");
    let mut unmarked = Rule::new(Promise::Bounded, "no response is marked stale without a fault");
    let versions = VersionIndex::build(timeline.history);

    for read in &timeline.history.reads {
        let Read { key, value, instance, span, .. } = *read;
        let describe = || {
            let value = value.map_or("404".into(), |value| format!("{value:?}"));
            format!("{span}: instance {instance} returned {value} for {key:?}")
        };
        if timeline.is_recovered(span) {
            let stall = timeline.find_severe_stall(span);
            unmarked.record_liveness(stall, !read.stale, || describe() + ", marked stale");
        }
        let was_written = value.is_none() || versions.find_version_read(read).is_some();
        written.record(was_written, || describe() + ", which was never written");
        if read.stale || !was_written {
            continue;
        }

        let overwritten_at = versions.find_overwrite_time(read, Version::committed_by);
        bounded.record(overwritten_at >= span.start - STALENESS_BOUND, || {
            format!("{}, overwritten at {overwritten_at:.3} s", describe())
        });

        let follows_api_write =
            versions.list_versions(key).any(|it| it.api_acknowledged_at < span.start);
        let is_feed_current = || timeline.health_holds(instance, span, |it| it.feed_current);
        if follows_api_write && !read.micro_cached && is_feed_current() {
            let overwritten_at = versions.find_overwrite_time(read, |it| it.api_acknowledged_at);
            current.record(overwritten_at >= span.start, || {
                format!(
                    "{}, but the API acknowledged a later write at {overwritten_at:.3} s",
                    describe()
                )
            });
        }
    }
    [current, written, bounded, unmarked]
}
