//! Distributed lock mistakes: three forced violations of mutual exclusion, each with its fix.

mod pause;
mod slow_work;
mod unlock;

use anyhow::Result;
use futures_util::future::try_join_all;

use self::unlock::UnlockMethod;
use super::{Experiment, ExperimentResult, Metric, RaceRecorder, unit};
use crate::{
    harness::{EnvironmentOptions, TestEnvironment},
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "lock-mistakes",
    title: Text::new("Lock mistakes", "分布式锁的常见错误"),
    question: Text::new(
        "How can a lock have two holders, and what prevents each case?",
        "一把锁为何会同时有两个持有者？每种情况如何防止？",
    ),
    method: Text::new(
        "Each race is forced 5 times, by clients with separate connections. Unlock: A is delayed \
         until its lease expires and B holds the lock, then unlocks; it is a violation if C then \
         acquires the lock. Slow work: A works for two lease periods; it is a violation if B \
         acquires the lock meanwhile. Pause: A's thread and its watchdog are suspended until B \
         has acquired the lock and placed an order, then A runs the order transaction; it is a \
         violation if MySQL accepts it. (The row lock keeps the stock exact even then. A resource \
         without row locks depends on the fencing token alone.)",
        "每种竞态都强制重现 5 次，各客户端使用独立的连接。解锁：A 在租约到期、B 获得锁之后才解锁，\
         若 C 随后加锁成功即违反互斥。慢任务：A 的任务耗时两个租期，若 B \
         在此期间加锁成功即违反互斥。停顿：A 的线程连同看门狗一起被挂起，直到 B 获得锁并完成下单，\
         然后 A 执行下单事务，若 MySQL 接受即违反互斥。（此时行锁仍能保证库存准确；\
         没有行锁的资源只能依靠 fencing token。）",
    ),
    run: |_| Box::pin(run()),
};

const ROUNDS: usize = 5;
const VIOLATIONS: Metric = Metric::charted(
    Text::new("Mutual exclusion violations in 5 races", "5 次竞态中违反互斥的次数"),
    unit::COUNT,
);

static A: Text = Text::untranslated("A");
static B: Text = Text::untranslated("B");
static REDIS: Text = Text::untranslated("Redis");

#[derive(Clone, Copy)]
enum Scenario {
    UnlockMethod(UnlockMethod),
    SlowWork { watchdog: bool },
    Pause { fencing: bool },
}

struct Variant {
    name: Text,
    scenario: Scenario,
    expects_violation: bool,
    description: Text,
}

static VARIANTS: [Variant; 7] = [
    Variant {
        name: Text::new("Unlock with DEL", "直接 DEL 解锁"),
        scenario: Scenario::UnlockMethod(UnlockMethod::Unconditional),
        expects_violation: true,
        description: Text::new(
            "An unconditional DEL releases another client's lock.",
            "直接 DEL 会误删其他客户端的锁。",
        ),
    },
    Variant {
        name: Text::new("Unlock with GET, then DEL", "先 GET 再 DEL 解锁"),
        scenario: Scenario::UnlockMethod(UnlockMethod::CheckThenDelete),
        expects_violation: true,
        description: Text::new(
            "Checking the owner in a separate command still releases another client's lock.",
            "用单独的命令校验持有者，仍会误删。",
        ),
    },
    Variant {
        name: Text::new("Unlock with a Lua script", "用 Lua 脚本解锁"),
        scenario: Scenario::UnlockMethod(UnlockMethod::LuaScript),
        expects_violation: false,
        description: Text::new(
            "An atomic compare-and-delete script preserves the new holder's lock.",
            "用 Lua 脚本原子地校验并删除，不会误删新持有者的锁。",
        ),
    },
    Variant {
        name: Text::new("Slow work, fixed lease", "慢任务，固定租约"),
        scenario: Scenario::SlowWork { watchdog: false },
        expects_violation: true,
        description: Text::new(
            "A fixed lease expires during slow work, and a second client acquires the lock.",
            "固定租约在慢任务执行期间到期，第二个客户端获得锁。",
        ),
    },
    Variant {
        name: Text::new("Slow work, watchdog", "慢任务，看门狗"),
        scenario: Scenario::SlowWork { watchdog: true },
        expects_violation: false,
        description: Text::new(
            "The watchdog renews the lease until the work is done.",
            "看门狗自动续期，直到任务结束。",
        ),
    },
    Variant {
        name: Text::new("Pause, watchdog only", "停顿，只有看门狗"),
        scenario: Scenario::Pause { fencing: false },
        expects_violation: true,
        description: Text::new(
            "A paused holder loses the lock despite its watchdog, and its write is still accepted.",
            "持有者停顿时，看门狗也无法续期；恢复后它的写入仍被接受。",
        ),
    },
    Variant {
        name: Text::new("Pause, fencing token", "停顿，使用 fencing token"),
        scenario: Scenario::Pause { fencing: true },
        expects_violation: false,
        description: Text::new(
            "With a fencing token, MySQL rejects the stale holder's write.",
            "使用 fencing token 后，MySQL 拒绝过期持有者的写入。",
        ),
    },
];

/// One execution of a scenario, on a unique lock name.
struct Round<'a> {
    environment: &'a TestEnvironment,
    redis_url: String,
    lock_name: String,
    recorder: RaceRecorder,
}

impl Round<'_> {
    /// Returns whether mutual exclusion was violated.
    async fn run_scenario(&self, scenario: Scenario) -> Result<bool> {
        match scenario {
            Scenario::UnlockMethod(method) => unlock::run_late_unlock(self, method).await,
            Scenario::SlowWork { watchdog } => slow_work::run_slow_work(self, watchdog).await,
            Scenario::Pause { fencing } => pause::run_paused_holder(self, fencing).await,
        }
    }

    fn record_lock_attempt(&self, client: &Text, is_acquired: bool) {
        let label = if is_acquired {
            Text::new("lock: acquired", "加锁：成功")
        } else {
            Text::new("lock: not acquired", "加锁：失败")
        };
        self.recorder.record_message(client, &REDIS, label);
    }
}

async fn run() -> Result<ExperimentResult> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    // Concurrent, because the rounds mostly wait for leases to expire.
    let variant_results =
        try_join_all(VARIANTS.iter().map(|variant| run_rounds(&environment, variant.scenario)))
            .await?;
    let mut result = ExperimentResult::default();
    for (variant, (violations, recorder)) in VARIANTS.iter().zip(variant_results) {
        let expected = if variant.expects_violation { ROUNDS } else { 0 };
        result.record(&variant.name, &VIOLATIONS, violations as f64);
        result.add_race(recorder.finish(variant.name.clone()));
        result.expect(variant.description.clone(), violations == expected);
    }
    Ok(result)
}

/// Returns the number of violations, and the recorded steps of the first round.
async fn run_rounds(
    environment: &TestEnvironment,
    scenario: Scenario,
) -> Result<(usize, RaceRecorder)> {
    let rounds: [Round; ROUNDS] = std::array::from_fn(|_| Round {
        environment,
        redis_url: environment.redis.url(),
        lock_name: format!("{:x}", rand::random::<u64>()),
        recorder: RaceRecorder::default(),
    });
    let violations = try_join_all(rounds.iter().map(|round| round.run_scenario(scenario))).await?;
    let count = violations.into_iter().filter(|is_violation| *is_violation).count();
    Ok((count, rounds[0].recorder.clone()))
}
