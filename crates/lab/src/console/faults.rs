//! Kills (SIGKILL), pauses (SIGSTOP) and restores the demo's processes.
//!
//! Under Sentinel or in a Cluster the Redis target is a primary, so the fault causes a failover.

use std::{collections::BTreeMap, slice, sync::Arc, time::Duration};

use flashmart_stack::{Process, Redis};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::{
    ConsoleState,
    error::{ConsoleError, Result},
};
use crate::harness::{DemoEnvironment, RedisServers};

/// After this a fault is restored automatically, in case the user has forgotten it.
const MAX_FAULT_DURATION: Duration = Duration::from_mins(5);
/// Reached only while a failover is in progress.
const FIND_PRIMARY_TIMEOUT: Duration = Duration::from_secs(10);

/// Declared in restore order: an instance needs MySQL to start.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Mysql,
    Redis,
    #[serde(rename = "a")]
    InstanceA,
    #[serde(rename = "b")]
    InstanceB,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Kill,
    #[serde(rename = "hang")]
    Pause,
    Restore,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Running,
    Killed,
    #[serde(rename = "hung")]
    Paused,
    Restoring,
}

/// Each target's status and the time of its last transition.
#[derive(Default)]
pub struct FaultRegistry(Mutex<BTreeMap<Target, (Status, Instant)>>);

impl FaultRegistry {
    pub fn get_statuses(&self, demo: &DemoEnvironment) -> BTreeMap<Target, Status> {
        let targets = [Target::Mysql, Target::Redis, Target::InstanceA, Target::InstanceB];
        targets.map(|target| (target, self.get_status(demo, target))).into()
    }

    /// The indexes of the instances that are neither killed nor paused.
    pub fn list_running_instances(&self, demo: &DemoEnvironment) -> Vec<usize> {
        let instances = [Target::InstanceA, Target::InstanceB].into_iter().enumerate();
        let running = instances.filter(|&(_, it)| self.get_status(demo, it) == Status::Running);
        running.map(|(index, _)| index).collect()
    }

    /// A process that exited for any other reason counts as killed, so it can be restored too.
    fn get_status(&self, demo: &DemoEnvironment, target: Target) -> Status {
        let has_exited = |process: &&Process| process.exit_status().is_some();
        match self.0.lock().get(&target) {
            Some(&(status, _)) if status != Status::Running => status,
            _ if target.list_processes(demo).iter().any(has_exited) => Status::Killed,
            _ => Status::Running,
        }
    }

    /// Fails unless the current status of `target` is in `from`.
    fn transition(&self, target: Target, from: &[Status], to: Status) -> Result<()> {
        let mut statuses = self.0.lock();
        let current = statuses.get(&target).map_or(Status::Running, |&(status, _)| status);
        if !from.contains(&current) {
            return Err(ConsoleError::Busy);
        }
        statuses.insert(target, (to, Instant::now()));
        Ok(())
    }

    fn list_expired(&self) -> Vec<Target> {
        let statuses = self.0.lock();
        let expired = statuses.iter().filter(|(_, (status, changed_at))| {
            *status != Status::Running && changed_at.elapsed() > MAX_FAULT_DURATION
        });
        expired.map(|(target, _)| *target).collect()
    }
}

impl Target {
    fn list_processes(self, demo: &DemoEnvironment) -> Vec<&Process> {
        let redis_servers = match &demo.environment.redis {
            RedisServers::Standalone(redis) => slice::from_ref(redis.as_ref()),
            RedisServers::Sentinel(sentinel) => sentinel.servers(),
            RedisServers::Cluster(cluster) => cluster.nodes(),
        };
        match self {
            Self::Mysql => vec![demo.environment.mysql.process()],
            Self::Redis => redis_servers.iter().map(Redis::process).collect(),
            Self::InstanceA => vec![&demo.instances[0].process],
            Self::InstanceB => vec![&demo.instances[1].process],
        }
    }

    async fn find_process_to_signal(self, demo: &DemoEnvironment) -> Result<&Process> {
        if self != Self::Redis {
            return Ok(self.list_processes(demo)[0]);
        }
        let primary = timeout(FIND_PRIMARY_TIMEOUT, demo.environment.redis.find_primary()).await;
        primary.map(Redis::process).map_err(|_| ConsoleError::Busy)
    }
}

pub async fn apply_action(state: Arc<ConsoleState>, target: Target, action: Action) -> Result<()> {
    let (status, send_signal): (_, fn(&Process)) = match action {
        Action::Kill => (Status::Killed, Process::kill),
        Action::Pause => (Status::Paused, Process::pause),
        // Spawned, so that a client disconnect does not cancel the restore midway.
        Action::Restore => {
            let task = tokio::spawn(async move { restore_target(&state, target).await });
            return task.await.unwrap_or(Err(ConsoleError::Busy));
        }
    };
    let process = target.find_process_to_signal(&state.demo).await?;
    state.faults.transition(target, &[Status::Running], status)?;
    send_signal(process);
    Ok(())
}

async fn restore_target(state: &ConsoleState, target: Target) -> Result<()> {
    use Status::{Killed, Paused, Restoring, Running};
    state.faults.transition(target, &[Running, Killed, Paused], Restoring)?;
    let mut result = Ok(());
    for process in target.list_processes(&state.demo) {
        process.resume();
        if process.exit_status().is_some() {
            result = result.and(process.try_restart().await);
        }
    }
    let status = if result.is_ok() { Running } else { Killed };
    state.faults.transition(target, &[Restoring], status)?;
    result.map_err(|error| ConsoleError::RestartFailed(error.to_string()))
}

pub async fn restore_expired_faults(state: Arc<ConsoleState>) {
    loop {
        sleep(Duration::from_secs(1)).await;
        for target in state.faults.list_expired() {
            // A target that fails to restart is reported as killed, and retried when it expires again.
            restore_target(&state, target).await.ok();
        }
    }
}
