//! A lock's lease: its duration, its renewal policy and its allowance for clock drift.

use std::time::Duration;

use tokio::time::Instant;

/// A shorter lease could expire before the reply to the acquire arrives.
const MIN_DURATION: Duration = Duration::from_millis(10);
/// Effectively unlimited, and small enough to add to an `Instant` without overflow.
pub(super) const MAX_DURATION: Duration = Duration::from_hours(365 * 24);

/// How long a lock stays held after its holder crashes. Durations below 10 ms are raised to 10 ms.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lease {
    /// Renewed at each third of the duration while the guard exists. The default is 30 s.
    Watchdog(Duration),
    /// Never renewed: the lock is lost after the duration, even if the work is unfinished.
    Fixed(Duration),
}

impl Default for Lease {
    fn default() -> Self {
        Self::Watchdog(Duration::from_secs(30))
    }
}

impl Lease {
    pub(super) fn duration(self) -> Duration {
        let (Self::Watchdog(duration) | Self::Fixed(duration)) = self;
        duration.clamp(MIN_DURATION, MAX_DURATION)
    }

    /// Subtracts 1% for clock drift, and 2 ms for the resolution of Redis's key expiry.
    pub(super) fn compute_expiry(self, requested_at: Instant) -> Instant {
        requested_at + self.duration() - (self.duration() / 100 + Duration::from_millis(2))
    }

    /// When the watchdog next renews the lease, or marks a fixed lease as lost.
    pub(super) fn compute_next_renewal(self, requested_at: Instant) -> Instant {
        match self {
            Self::Watchdog(_) => requested_at + self.duration() / 3,
            Self::Fixed(_) => self.compute_expiry(requested_at),
        }
    }
}
