//! Scheduled jobs.
//!
//! Every instance runs every job, each in a task that sleeps on the monotonic clock, so a job never
//! overlaps itself and a change of the wall clock does not stop it. A job on shared data first takes
//! a Redis lock. That lock only avoids duplicate work: every job is safe to run concurrently, and
//! runs without the lock when Redis is down.

use std::{sync::Arc, time::Duration};

use flashmart_cache::lock::{Lease, LockError, Locks};
use tokio::{
    sync::Notify,
    task::JoinSet,
    time::{MissedTickBehavior, interval, timeout},
};
use tokio_cron_scheduler::{Job, JobScheduler};

use crate::{
    cdc::CdcHandle,
    clock_monitor::ClockMonitor,
    error::{Error, Result},
    state::AppState,
    telemetry,
};

/// Another instance takes over a job this long after its holder crashes.
const LEASE: Lease = Lease::Watchdog(Duration::from_secs(2));
const EVERY_SECOND: Duration = Duration::from_secs(1);
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(15);
/// Hourly, away from the full hour, when sales tend to open.
const BLOOM_REBUILD_CRON: &str = "0 17 * * * *";
/// The cron scheduler compares wall-clock times, so it stalls if that clock is set back.
const MAX_BLOOM_REBUILD_INTERVAL: Duration = Duration::from_mins(65);

/// Where a job runs.
#[derive(Clone, Copy)]
enum Scope {
    EveryInstance,
    OneInstanceAtATime,
}

/// The running jobs.
pub struct Jobs {
    tasks: JoinSet<()>,
    cron: JobScheduler,
    state: AppState,
}

impl Jobs {
    pub async fn start(state: &AppState) -> anyhow::Result<Self> {
        use Scope::{EveryInstance, OneInstanceAtATime};
        let mut jobs =
            Self { tasks: JoinSet::new(), cron: JobScheduler::new().await?, state: state.clone() };
        let clock = Arc::new(ClockMonitor::new(state.database.clone()));

        jobs.add(
            "expire_orders",
            EVERY_SECOND,
            OneInstanceAtATime,
            &clock,
            |state, clock| async move {
                match clock.read_trusted_time().await? {
                    // CDC sees these changes by itself. Cache-aside must delete the keys.
                    Some(now) => state.orders.expire_orders(now, state.cdc.is_none()).await,
                    None => Ok(()),
                }
            },
        );
        jobs.add(
            "settle_sales",
            EVERY_SECOND,
            OneInstanceAtATime,
            &clock,
            |state, clock| async move {
                state.sales.settle_ended_sales(clock.read_trusted_time().await?).await
            },
        );
        jobs.add(
            "advance_restore_markers",
            EVERY_SECOND,
            OneInstanceAtATime,
            &(),
            |state, ()| async move { state.admin.advance_restore_markers().await },
        );
        jobs.add("check_clock", EVERY_SECOND, EveryInstance, &clock, |state, clock| async move {
            clock.read_trusted_time().await?;
            state.admin.check_clock_row().await
        });
        jobs.add("prune_memory", EVERY_SECOND, EveryInstance, &(), |state, ()| async move {
            state.users.limiters.prune();
            telemetry::get_recorder().run_upkeep();
            Ok(())
        });
        jobs.add("warm_opening_sales", EVERY_SECOND, EveryInstance, &(), |state, ()| async move {
            state.sales.warm_up_opening_sales().await
        });
        jobs.add("refresh_hot_keys", EVERY_SECOND, EveryInstance, &(), |state, ()| async move {
            state.caches.refresh_hot_keys().await
        });
        if let Some(cdc) = &state.cdc {
            jobs.add(
                "save_snapshot",
                SNAPSHOT_INTERVAL,
                OneInstanceAtATime,
                cdc,
                |_, cdc| async move { cdc.save_snapshot().await.map_err(Error::internal) },
            );
            jobs.add_bloom_filter_rebuild(cdc.clone()).await?;
        }
        jobs.cron.start().await?;
        Ok(jobs)
    }

    pub async fn stop(mut self) {
        self.cron.shutdown().await.ok();
        self.tasks.shutdown().await;
    }

    /// Runs `job` every `period`, with the state and a clone of `argument`.
    fn add<A: Clone + Send + 'static, F: Future<Output = Result<()>> + Send>(
        &mut self,
        name: &'static str,
        period: Duration,
        scope: Scope,
        argument: &A,
        job: impl Fn(AppState, A) -> F + Send + 'static,
    ) {
        let (state, argument) = (self.state.clone(), argument.clone());
        self.tasks.spawn(async move {
            let mut runner = JobRunner::new(name, scope, &state.locks);
            let mut timer = interval(period);
            timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
            timer.reset();
            loop {
                timer.tick().await;
                let run = job(state.clone(), argument.clone());
                runner.run_once(run).await;
            }
        });
    }

    async fn add_bloom_filter_rebuild(&mut self, cdc: CdcHandle) -> anyhow::Result<()> {
        let is_due = Arc::new(Notify::new());
        let trigger = is_due.clone();
        self.cron.add(Job::new(BLOOM_REBUILD_CRON, move |_, _| trigger.notify_one())?).await?;
        let mut runner =
            JobRunner::new("rebuild_bloom_filter", Scope::EveryInstance, &self.state.locks);
        self.tasks.spawn(async move {
            loop {
                _ = timeout(MAX_BLOOM_REBUILD_INTERVAL, is_due.notified()).await;
                runner
                    .run_once(async { cdc.rebuild_bloom_filters().await.map_err(Error::internal) })
                    .await;
            }
        });
        Ok(())
    }
}

/// Runs one job under its lock. It counts every failure, and logs the first of a series.
struct JobRunner {
    name: &'static str,
    scope: Scope,
    locks: Locks,
    is_failing: bool,
}

impl JobRunner {
    fn new(name: &'static str, scope: Scope, locks: &Locks) -> Self {
        Self { name, scope, locks: locks.clone(), is_failing: false }
    }

    async fn run_once(&mut self, job: impl Future<Output = Result<()>>) {
        let name = self.name;
        let _guard = match self.scope {
            Scope::EveryInstance => None,
            Scope::OneInstanceAtATime => {
                match self.locks.mutex(&format!("job:{name}")).try_lock(Duration::ZERO, LEASE).await
                {
                    Ok(guard) => Some(guard),
                    Err(LockError::TimedOut) => return,
                    Err(LockError::Unavailable(_)) => None,
                }
            }
        };
        metrics::counter!("flashmart_job_runs_total", "job" => name).increment(1);
        let result = job.await;
        if let Err(error) = &result {
            metrics::counter!("flashmart_job_failures_total", "job" => name).increment(1);
            if !self.is_failing {
                let error = error.describe_cause();
                tracing::warn!(job = name, error, "a scheduled job failed, and will run again");
            }
        }
        self.is_failing = result.is_err();
    }
}
