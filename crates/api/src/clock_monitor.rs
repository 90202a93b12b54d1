//! Detects jumps of MySQL's clock.
//!
//! Expiring an order and settling a sale cannot be undone. If the clock were set two hours ahead
//! for a few seconds, both would happen early. So after a jump they wait, to let it be corrected.

use std::time::{Duration, Instant};

use chrono::{TimeDelta, Utc};
use flashmart_domain::Time;
use flashmart_repository::clock::ClockRepository;
use parking_lot::Mutex;

use crate::{database::Database, error::Result};

/// Above what NTP corrects by slewing, and small beside a payment timeout.
const MAX_DRIFT: TimeDelta = TimeDelta::seconds(5);
const HOLD_AFTER_JUMP: Duration = Duration::from_secs(60);

pub struct ClockMonitor {
    database: Database,
    state: Mutex<MonitorState>,
}

struct MonitorState {
    last_reading: Reading,
    hold_until: Instant,
}

/// The clock showed `time` at some instant between `sent_at` and `received_at`.
#[derive(Clone, Copy)]
struct Reading {
    time: Time,
    sent_at: Instant,
    received_at: Instant,
}

impl Reading {
    /// The earliest and the latest time that the clock would show at `now` without a jump.
    fn extrapolate(self, now: Instant) -> (Time, Time) {
        (self.time + (now - self.received_at), self.time + (now - self.sent_at))
    }
}

impl ClockMonitor {
    /// The first reading is compared with this machine's clock, in case it starts during a jump.
    pub fn new(database: Database) -> Self {
        let now = Instant::now();
        let last_reading = Reading { time: Utc::now(), sent_at: now, received_at: now };
        Self { database, state: Mutex::new(MonitorState { last_reading, hold_until: now }) }
    }

    /// MySQL's current time, or `None` for [`HOLD_AFTER_JUMP`] after a jump.
    pub async fn read_trusted_time(&self) -> Result<Option<Time>> {
        let sent_at = Instant::now();
        let clock = ClockRepository::new(self.database.pool.clone());
        let time = self.database.call(clock.read_time()).await?;
        let now = Instant::now();
        let reading = Reading { time, sent_at, received_at: now };

        let mut state = self.state.lock();
        let (earliest, latest) = reading.extrapolate(now);
        let (earliest_expected, latest_expected) = state.last_reading.extrapolate(now);
        if earliest - latest_expected > MAX_DRIFT || earliest_expected - latest > MAX_DRIFT {
            metrics::counter!("flashmart_mysql_clock_jumps_total").increment(1);
            tracing::warn!(
                jump_seconds = (earliest - latest_expected).num_seconds(),
                "MySQL's clock jumped: order expiry and sale settlement wait for {HOLD_AFTER_JUMP:?}"
            );
            state.hold_until = now + HOLD_AFTER_JUMP;
        }
        state.last_reading = reading;
        Ok((now >= state.hold_until).then_some(time))
    }
}
