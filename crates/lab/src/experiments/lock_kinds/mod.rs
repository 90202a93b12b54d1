//! Lock types: throughput, fairness, and Redlock's fault tolerance.

mod contention;

use std::time::Duration;

use anyhow::{Context, Result};
use flashmart_cache::{
    Redis,
    lock::{Lock, Locks, Owner, Redlock},
};
use flashmart_stack as stack;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use self::contention::{Client, ContentionStats, run_contention};
use super::{Experiment, ExperimentResult, Metric, Parameters, connections, unit};
use crate::text::Text;

pub static EXPERIMENT: Experiment = Experiment {
    name: "lock-kinds",
    title: Text::new("Lock types", "各种锁的比较"),
    question: Text::new(
        "What throughput and fairness does each lock type have, and how many server failures does \
         Redlock tolerate?",
        "各类锁的吞吐量和公平性如何？Redlock 能容忍几台服务器宕机？",
    ),
    method: Text::new(
        "All clients contend for one lock. One client has its own simulated process and the rest \
         share another (two sets of connections and wait queues in one program). A short hold is \
         one Redis round trip. A long hold is 2 ms, with one writer per eight clients. Fairness \
         is the lowest per-client acquisition count as a percentage of the highest. Redlock uses \
         five servers, of which two and then three are killed.",
        "所有客户端竞争同一把锁。一个客户端独占一个模拟进程，\
         其余共用另一个（同一程序中两套独立的连接和等待队列）。短持有为一次 Redis 往返；长持有为 \
         2 毫秒，每八个客户端中有一个写者。公平性为各客户端加锁次数的最小值与最大值之比。Redlock \
         使用五台服务器，先终止两台，再终止第三台。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

const LOCK_NAME: &str = "contested";
const LONG_HOLD: Duration = Duration::from_millis(2);
const CLIENTS_PER_WRITER: usize = 8;
const REDLOCK_SERVERS: usize = 5;

const THROUGHPUT: Metric = Metric::charted(Text::new("Short holds", "短持有"), unit::PER_SECOND);
const FAIRNESS: Metric = Metric::charted(Text::new("Fairness", "公平性"), unit::PERCENT);
const LONG_HOLD_THROUGHPUT: Metric =
    Metric::charted(Text::new("Long holds, mostly reads", "长持有，读多写少"), unit::PER_SECOND);
const MAX_WAIT: Metric =
    Metric::table_only(Text::new("Maximum wait", "最长等待"), unit::MILLISECONDS);
const FAILURES: Metric =
    Metric::table_only(Text::new("Failed acquisitions", "加锁失败"), unit::COUNT);
const VIOLATIONS: Metric =
    Metric::table_only(Text::new("Mutual exclusion violations", "违反互斥"), unit::COUNT);

const MUTEX: Text = Text::new("Mutex", "互斥锁");
const READ_WRITE: Text = Text::new("Read-write", "读写锁");

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let servers = (0..REDLOCK_SERVERS).map(|_| stack::Redis::builder().start());
    let servers = try_join_all(servers).await?;
    let url = servers[0].url();
    let mut runner = Runner {
        parameters,
        redis: connections::connect_lock_redis(&url).await?,
        result: ExperimentResult::default(),
    };
    let processes =
        [connections::connect_locks(&url).await?, connections::connect_locks(&url).await?];
    runner.run_single_server_locks(&processes).await;
    runner.run_redlock(&servers).await?;
    runner.run_long_holds(&processes).await;
    Ok(runner.result)
}

struct Runner {
    parameters: Parameters,
    /// The connection used inside the critical section.
    redis: Redis,
    result: ExperimentResult,
}

impl Runner {
    async fn run_single_server_locks(&mut self, processes: &[Locks; 2]) {
        let mutex = self.measure_short_holds(MUTEX, processes, |it| it.mutex(LOCK_NAME)).await;
        let name = Text::new("Fair", "公平锁");
        let fair = self.measure_short_holds(name, processes, |it| it.fair(LOCK_NAME)).await;
        let name = Text::new("Reentrant", "可重入锁");
        let reentrant = |it: &Locks| it.reentrant(LOCK_NAME, &Owner::unique());
        let reentrant = self.measure_short_holds(name, processes, reentrant).await;
        let write = |it: &Locks| it.read_write(LOCK_NAME).write().clone();
        let write = self.measure_short_holds(READ_WRITE, processes, write).await;
        let name = Text::new("Multi-lock (3 locks)", "联锁（三把）");
        let multi = self.measure_short_holds(name, processes, |it| it.multi(["x", "y", "z"])).await;

        let unlocked = self.run_short_holds(processes, |_| None).await;
        let name = Text::new("No lock", "不加锁");
        self.result.record(&name, &VIOLATIONS, unlocked.violations as f64);
        self.result.expect(
            Text::new(
                "Without a lock, mutual exclusion is violated. With every lock type, it is not.",
                "不加锁时客户端会同时进入临界区，用任何一种锁都不会。",
            ),
            unlocked.violations > 0
                && [&mutex, &fair, &reentrant, &write, &multi].into_iter().all(is_correct),
        );
        self.result.expect(
            Text::new(
                "The mutex alternates between processes; the fair lock serves clients in FIFO \
                 order.",
                "互斥锁在进程之间交替，公平锁按先来先得的顺序服务各客户端。",
            ),
            fair.fairness() > 50.0 && fair.fairness() > mutex.fairness(),
        );
    }

    async fn run_redlock(&mut self, servers: &[stack::Redis]) -> Result<()> {
        let connect = async || {
            let urls: Vec<_> = servers.iter().map(stack::Redis::url).collect();
            let servers =
                try_join_all(urls.iter().map(|url| connections::connect_lock_redis(url))).await?;
            Redlock::new(servers, connections::LOCK_KEY_PREFIX)
                .context("Redlock requires at least one server")
        };
        let processes = [connect().await?, connect().await?];
        let mut measure_with_servers_down = async |down_count: usize| {
            for server in servers.iter().rev().take(down_count) {
                server.process().kill();
            }
            let name = Text::owned(
                format!("Redlock, {down_count} of {REDLOCK_SERVERS} down"),
                format!("Redlock，{REDLOCK_SERVERS} 台宕机 {down_count} 台"),
            );
            self.measure_short_holds(name, &processes, |it| it.mutex(LOCK_NAME)).await
        };
        let (all_up, majority_up, minority_up) = (
            measure_with_servers_down(0).await,
            measure_with_servers_down(2).await,
            measure_with_servers_down(3).await,
        );
        self.result.expect(
            Text::new(
                "Redlock works with two of five servers down, and grants nothing with three.",
                "五台宕机两台时 Redlock 照常工作，宕机三台时不再授予任何锁。",
            ),
            is_correct(&all_up)
                && is_correct(&majority_up)
                && minority_up.throughput() == 0.0
                && minority_up.failures > 0,
        );
        Ok(())
    }

    async fn run_long_holds(&mut self, processes: &[Locks; 2]) {
        let mut measure_long_holds = async |name: Text, lock: fn(&Locks, bool) -> Lock| {
            let client = |(index, locks)| {
                let is_reader = index % CLIENTS_PER_WRITER != 0;
                let lock = Some(lock(locks, is_reader));
                Client { lock, is_reader }
            };
            let clients: Vec<_> =
                self.assign_processes(processes).enumerate().map(client).collect();
            let work = async || sleep(LONG_HOLD).await;
            let stats = run_contention(&clients, self.parameters.duration(), work).await;
            self.result.record(&name, &LONG_HOLD_THROUGHPUT, stats.throughput());
            stats
        };
        let mutex = measure_long_holds(MUTEX, |locks, _| locks.mutex(LOCK_NAME)).await;
        let read_write = measure_long_holds(READ_WRITE, |locks, is_reader| {
            let lock = locks.read_write(LOCK_NAME);
            if is_reader { lock.read() } else { lock.write() }.clone()
        });
        let read_write = read_write.await;
        self.result.expect(
            Text::new(
                "Readers share the read-write lock, never with a writer, and no writer starves.",
                "读者可以共享读写锁，但从不与写者同时持有，写者也不会饿死。",
            ),
            mutex.shared_reads == 0
                && read_write.shared_reads > 0
                && is_correct(&read_write)
                && read_write.fairness() > 25.0,
        );
    }

    async fn measure_short_holds<P>(
        &mut self,
        name: Text,
        processes: &[P; 2],
        lock: impl Fn(&P) -> Lock,
    ) -> ContentionStats {
        let stats = self.run_short_holds(processes, |process| Some(lock(process))).await;
        for (metric, value) in [
            (THROUGHPUT, stats.throughput()),
            (FAIRNESS, stats.fairness()),
            (MAX_WAIT, unit::to_milliseconds(stats.max_wait)),
            (FAILURES, stats.failures as f64),
            (VIOLATIONS, stats.violations as f64),
        ] {
            self.result.record(&name, &metric, value);
        }
        stats
    }

    async fn run_short_holds<P>(
        &self,
        processes: &[P; 2],
        lock: impl Fn(&P) -> Option<Lock>,
    ) -> ContentionStats {
        let client = |process| Client { lock: lock(process), is_reader: false };
        let clients: Vec<_> = self.assign_processes(processes).map(client).collect();
        let work = async || drop(self.redis.query::<()>(&redis::cmd("PING")).await);
        run_contention(&clients, self.parameters.duration(), work).await
    }

    /// Yields the simulated process of each client.
    fn assign_processes<'a, P>(
        &self,
        [single_client_process, shared_process]: &'a [P; 2],
    ) -> impl Iterator<Item = &'a P> + use<'a, P> {
        std::iter::once(single_client_process)
            .chain(std::iter::repeat_n(shared_process, self.parameters.clients - 1))
    }
}

/// Whether every acquisition succeeded without violating mutual exclusion.
fn is_correct(stats: &ContentionStats) -> bool {
    stats.violations == 0 && stats.failures == 0
}
