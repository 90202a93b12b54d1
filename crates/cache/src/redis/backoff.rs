//! Exponential backoff with jitter, which keeps retries from becoming a retry storm.

use std::time::Duration;

pub(crate) struct Backoff {
    initial_delay: Duration,
    max_delay: Duration,
    current_delay: Duration,
}

impl Backoff {
    pub fn new(initial_delay: Duration, max_delay: Duration) -> Self {
        Self { initial_delay, max_delay, current_delay: initial_delay }
    }

    /// Returns 75% to 100% of the current delay, and doubles that delay up to `max_delay`.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.current_delay;
        self.current_delay = self.max_delay.min(delay * 2);
        delay.mul_f64(rand::random_range(0.75..=1.0))
    }

    pub fn reset(&mut self) {
        self.current_delay = self.initial_delay;
    }
}
