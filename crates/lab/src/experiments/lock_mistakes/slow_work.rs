//! A's work takes two lease periods. The scenario is a violation if B acquires the lock meanwhile.

use std::time::{Duration, Instant};

use anyhow::Result;
use flashmart_cache::lock::{Lease, UnlockResult};
use tokio::time::sleep;

use super::{A, B, REDIS, Round};
use crate::{experiments::connections, text::Text};

/// Long enough that CPU contention does not delay a renewal past the expiry.
const LEASE: Duration = Duration::from_secs(3);
const WORK_DURATION: Duration = LEASE.saturating_mul(2);

pub async fn run_slow_work(round: &Round<'_>, watchdog: bool) -> Result<bool> {
    let Round { lock_name, recorder, redis_url, .. } = round;
    let (locks_a, locks_b) = tokio::try_join!(
        connections::connect_locks(redis_url),
        connections::connect_locks(redis_url)
    )?;
    let lease = if watchdog { Lease::Watchdog } else { Lease::Fixed };
    let guard_a = locks_a.mutex(lock_name).try_lock(Duration::ZERO, lease(LEASE)).await?;
    let started_at = Instant::now();
    let timestamped = |en: &str, zh: &str| {
        let second = started_at.elapsed().as_secs_f64();
        Text::owned(format!("{en} (at {second:.1} s)"), format!("{zh}（第 {second:.1} 秒）"))
    };
    let seconds = LEASE.as_secs();
    let acquired = timestamped(
        &format!("lock acquired, lease {seconds} s"),
        &format!("加锁成功，租约 {seconds} 秒"),
    );
    recorder.record_message(&A, &REDIS, acquired);

    let task_a = async {
        sleep(WORK_DURATION).await;
        let finished_at = Instant::now();
        recorder.record_note(&A, timestamped("work finished", "任务完成"));
        let unlocked = match guard_a.unlock().await {
            UnlockResult::Lost => timestamped("unlock: lease already expired", "解锁：租约已到期"),
            _ => timestamped("unlock", "解锁"),
        };
        recorder.record_message(&A, &REDIS, unlocked);
        finished_at
    };
    let task_b = async {
        recorder.record_message(&B, &REDIS, timestamped("waits for the lock", "等待加锁"));
        let guard = locks_b.mutex(lock_name).lock().await?;
        recorder.record_message(&REDIS, &B, timestamped("lock acquired", "加锁成功"));
        anyhow::Ok((Instant::now(), guard))
    };
    let (a_finished_at, b_acquired) = tokio::join!(task_a, task_b);
    Ok(b_acquired?.0 < a_finished_at)
}
