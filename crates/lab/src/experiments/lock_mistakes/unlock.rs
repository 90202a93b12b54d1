//! A unlocks after its lease has expired and B holds the lock. The scenario is a violation if C can
//! then acquire it.

use std::time::Duration;

use anyhow::{Context, Result};
use flashmart_cache::{
    Redis,
    lock::{Guard, Lease, LockError, Locks, UnlockResult},
};
use flashmart_stack::wait_until;

use super::{A, B, REDIS, Round};
use crate::{
    antipatterns::{blind_unlock, check_then_unlock, set_nx_lock::SetNxLock},
    experiments::connections,
    text::Text,
};

static C: Text = Text::untranslated("C");

/// Long enough for A's GET to precede the expiry on a busy machine.
const SHORT_LEASE: Duration = Duration::from_secs(3);
/// Longer than the round.
const LONG_LEASE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnlockMethod {
    Unconditional,
    CheckThenDelete,
    /// The atomic compare-and-delete of `flashmart-cache`.
    LuaScript,
}

enum HeldLock {
    SetNx(SetNxLock),
    Library(Guard),
}

enum LockClient {
    SetNx(Redis),
    Library(Locks),
}

impl LockClient {
    async fn new(round: &Round<'_>, method: UnlockMethod) -> Result<Self> {
        Ok(match method {
            UnlockMethod::LuaScript => {
                Self::Library(connections::connect_locks(&round.redis_url).await?)
            }
            _ => Self::SetNx(connections::connect_lock_redis(&round.redis_url).await?),
        })
    }

    async fn try_lock(&self, name: &str, lease: Duration) -> Result<Option<HeldLock>> {
        match self {
            Self::SetNx(redis) => {
                Ok(SetNxLock::try_lock(redis, name, lease).await?.map(HeldLock::SetNx))
            }
            Self::Library(locks) => {
                match locks.mutex(name).try_lock(Duration::ZERO, Lease::Fixed(lease)).await {
                    Ok(guard) => Ok(Some(HeldLock::Library(guard))),
                    Err(LockError::TimedOut) => Ok(None),
                    Err(error) => Err(error.into()),
                }
            }
        }
    }
}

pub async fn run_late_unlock(round: &Round<'_>, method: UnlockMethod) -> Result<bool> {
    let Round { lock_name, recorder, .. } = round;
    let client = || LockClient::new(round, method);
    let (a, b, c) = tokio::try_join!(client(), client(), client())?;
    let guard_a = a.try_lock(lock_name, SHORT_LEASE).await?;
    round.record_lock_attempt(&A, guard_a.is_some());

    let mut guard_b = None;
    let delay = async {
        if method == UnlockMethod::CheckThenDelete {
            recorder.record_message(
                &A,
                &REDIS,
                Text::new("GET: the owner is A", "GET：持有者是 A"),
            );
        }
        recorder
            .record_note(&A, Text::new("delayed until its lease expires", "阻塞，直到租约到期"));
        wait_until("B has the lock", async || {
            guard_b = b.try_lock(lock_name, LONG_LEASE).await.ok().flatten();
            guard_b.is_some()
        })
        .await;
        round.record_lock_attempt(&B, true);
    };
    let (command, deleted) = match guard_a.context("client A could not acquire a new lock")? {
        HeldLock::SetNx(held_lock) if method == UnlockMethod::CheckThenDelete => {
            ("DEL", check_then_unlock::unlock(held_lock, delay).await?)
        }
        HeldLock::SetNx(held_lock) => {
            delay.await;
            ("DEL", blind_unlock::unlock(held_lock).await?)
        }
        HeldLock::Library(guard) => {
            delay.await;
            ("EVALSHA", guard.unlock().await == UnlockResult::Released)
        }
    };
    let (en, zh) = if deleted {
        ("deleted", "已删除")
    } else {
        ("not the owner, not deleted", "非持有者，未删除")
    };
    let unlocked = Text::owned(format!("{command}: {en}"), format!("{command}：{zh}"));
    recorder.record_message(&A, &REDIS, unlocked);

    let c_acquired = c.try_lock(lock_name, LONG_LEASE).await?.is_some();
    round.record_lock_attempt(&C, c_acquired);
    Ok(c_acquired && guard_b.is_some())
}
