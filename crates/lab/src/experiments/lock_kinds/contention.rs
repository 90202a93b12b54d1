//! Lock contention workload: clients acquire a lock in a loop, and violations of mutual exclusion
//! are counted.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use flashmart_cache::lock::Lock;
use futures_util::future::join_all;
use tokio::time::sleep;

/// The workload runs past its duration until it has this many attempts per client, the minimum for
/// a meaningful fairness value.
const MIN_ATTEMPTS_PER_CLIENT: u64 = 10;
/// Delay after a failed acquisition, to avoid a busy loop.
const RETRY_DELAY: Duration = Duration::from_millis(10);

pub struct Client {
    /// `None` enters the critical section without locking.
    pub lock: Option<Lock>,
    /// Readers may hold the lock concurrently with other readers.
    pub is_reader: bool,
}

#[derive(Default)]
pub struct ContentionStats {
    /// Acquisition count per client.
    pub acquisitions: Vec<u64>,
    pub failures: u64,
    /// Entries into the critical section while a conflicting client was inside.
    pub violations: u64,
    /// Entries of a reader while another reader was inside.
    pub shared_reads: u64,
    pub max_wait: Duration,
    elapsed: Duration,
}

impl ContentionStats {
    pub fn throughput(&self) -> f64 {
        self.acquisitions.iter().sum::<u64>() as f64 / self.elapsed.as_secs_f64()
    }

    /// The lowest per-client acquisition count as a percentage of the highest.
    pub fn fairness(&self) -> f64 {
        let (min, max) = (self.acquisitions.iter().min(), self.acquisitions.iter().max());
        100.0 * *min.unwrap_or(&0) as f64 / max.map_or(1, |max| *max.max(&1)) as f64
    }
}

#[derive(Default)]
struct CriticalSection {
    readers: Cell<u32>,
    writers: Cell<u32>,
}

/// Each client repeatedly runs `work` under its lock, for `duration`.
pub async fn run_contention(
    clients: &[Client],
    duration: Duration,
    work: impl AsyncFn(),
) -> ContentionStats {
    let stats = parking_lot::Mutex::new(ContentionStats::default());
    let (section, attempts, started_at) =
        (CriticalSection::default(), Cell::new(0), Instant::now());
    let min_attempts = MIN_ATTEMPTS_PER_CLIENT * clients.len() as u64;
    let needs_more_samples = || attempts.get() < min_attempts && stats.lock().failures == 0;
    let run_client = async |client: &Client| {
        let mut acquisitions = 0;
        while started_at.elapsed() < duration || needs_more_samples() {
            attempts.update(|count| count + 1);
            let requested_at = Instant::now();
            let guard = match &client.lock {
                Some(lock) => lock.lock().await.map(Some),
                None => Ok(None),
            };
            let Ok(guard) = guard else {
                stats.lock().failures += 1;
                sleep(RETRY_DELAY).await;
                continue;
            };
            section.enter(client, requested_at, &mut stats.lock());
            work().await;
            section.occupancy_counter(client).update(|count| count - 1);
            acquisitions += 1;
            if let Some(guard) = guard {
                guard.unlock().await;
            }
        }
        acquisitions
    };
    let acquisitions = join_all(clients.iter().map(run_client)).await;
    ContentionStats { acquisitions, elapsed: started_at.elapsed(), ..stats.into_inner() }
}

impl CriticalSection {
    fn enter(&self, client: &Client, requested_at: Instant, stats: &mut ContentionStats) {
        let (has_readers, has_writers) = (self.readers.get() > 0, self.writers.get() > 0);
        stats.violations += u64::from(has_writers || has_readers && !client.is_reader);
        stats.shared_reads += u64::from(has_readers && client.is_reader);
        stats.max_wait = stats.max_wait.max(requested_at.elapsed());
        self.occupancy_counter(client).update(|count| count + 1);
    }

    fn occupancy_counter(&self, client: &Client) -> &Cell<u32> {
        if client.is_reader { &self.readers } else { &self.writers }
    }
}
