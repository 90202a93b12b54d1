//! Slow commands: Redis executes commands on one thread, so a slow command blocks all other
//! clients.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use flashmart_cache::{Redis, Script, read_through::Policy};
use redis::{FromRedisValue, Value, cmd};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Experiment, ExperimentResult, Metric, Parameters, unit};
use super::{connections::connect_redis, fixtures::OPERATION_TIMEOUT};
use crate::text::Text;

pub static EXPERIMENT: Experiment = Experiment {
    name: "slow-commands",
    title: Text::new("Slow commands and big keys", "慢命令与大 Key"),
    question: Text::new(
        "How long does one client's slow command block other clients?",
        "一个客户端的慢命令会阻塞其他客户端多久？",
    ),
    method: Text::new(
        "Redis holds 300,000 × --seconds small keys, up to 3 million. One client runs three jobs, \
         each in two ways: it finds 10% of the keys, with KEYS and with SCAN; it reads 32 MiB, as \
         one value and in chunks of 128 KiB (the service's maximum cached value size); and it \
         deletes a hash with one field per key, with DEL and with UNLINK. Meanwhile a second \
         client sends a PING every millisecond. Command execution times come from SLOWLOG, which \
         excludes the time to send the reply.",
        "Redis 中小键的个数为 --seconds 乘以 300,000，最多 300 万。一个客户端完成三项任务，每项各用\
         两种方式：用 KEYS 和 SCAN 找出十分之一的键；把 32 MiB 数据作为一个值读取，以及按 \
         128 KiB（单个缓存值的上限）分块读取；用 DEL 和 UNLINK 删除一个字段数与键数相同的哈希。\
         与此同时，另一个客户端每毫秒发送一次 PING。命令占用 Redis 的时间取自 SLOWLOG，\
         不含发送响应的时间。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

static FILL: Script = Script::new(include_str!("fill.lua"));

const KEYS_PER_SECOND: f64 = 300_000.0;
/// About 600 MB of memory, with the hashes.
const MAX_KEYS: usize = 3_000_000;
const BIG_VALUE_BYTES: usize = 32 << 20;
const PING_INTERVAL: Duration = Duration::from_millis(1);

const MAX_COMMAND_TIME: Metric = Metric::charted(
    Text::new("Maximum command execution time", "最慢命令占用 Redis 的时间"),
    unit::MILLISECONDS,
);
const MAX_PING_LATENCY: Metric = Metric::charted(
    Text::new("Maximum PING latency of another client", "其他客户端的最大 PING 延迟"),
    unit::MILLISECONDS,
);
const TOTAL_TIME: Metric =
    Metric::charted(Text::new("Total job time", "任务总耗时"), unit::MILLISECONDS);
const COMMANDS: Metric = Metric::table_only(Text::new("Commands", "命令条数"), unit::COUNT);

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let server = flashmart_stack::Redis::builder()
        // Valkey's DEL is an UNLINK by default.
        .config("lazyfree-lazy-user-del", "no")
        .config("slowlog-max-len", "100000")
        .start()
        .await?;
    let mut runner = Runner {
        worker: connect_redis(&server.url(), OPERATION_TIMEOUT).await?,
        probe: connect_redis(&server.url(), OPERATION_TIMEOUT).await?,
        result: ExperimentResult::default(),
    };
    let key_count = ((KEYS_PER_SECOND * parameters.seconds) as usize).min(MAX_KEYS);
    let fill = FILL.keys(("DEL", "UNLINK")).arg(key_count);
    runner.worker.eval::<()>(&fill).await?;

    let log_every_command = ["CONFIG", "SET", "slowlog-log-slower-than", "0"];
    server.command::<()>(&log_every_command).await?;

    runner.compare_keys_and_scan(key_count / 10).await?;
    runner.compare_big_value_and_chunks().await?;
    runner.compare_del_and_unlink().await?;
    Ok(runner.result)
}

struct Runner {
    worker: Redis,
    probe: Redis,
    result: ExperimentResult,
}

/// The number of keys or bytes that a job processed, and its command count.
struct JobResult {
    amount: usize,
    commands: usize,
}

impl Runner {
    async fn compare_keys_and_scan(&mut self, expected_count: usize) -> Result<()> {
        let with_keys = self.measure(Text::untranslated("KEYS"), "sale:", async |redis| {
            Ok(redis.query::<Vec<String>>(cmd("KEYS").arg("sale:*")).await?.len())
        });
        let with_keys = with_keys.await?;
        let with_scan = self.measure(Text::untranslated("SCAN"), "sale:", async |redis| {
            let (mut scan, mut found) = (redis.scan("sale:*"), HashSet::new());
            while let Some(batch) = scan.next_batch().await? {
                found.extend(batch);
            }
            Ok(found.len())
        });
        let with_scan = with_scan.await?;
        self.result.expect(
            Text::new(
                "KEYS iterates over all keys in one command; SCAN finds the same keys in dozens \
                 of commands or more.",
                "KEYS 用一条命令遍历所有键；SCAN 分成数十步以上，找到同样多的键。",
            ),
            [with_keys.amount, with_scan.amount] == [expected_count; 2]
                && with_keys.commands == 1
                && with_scan.commands >= 24,
        );
        Ok(())
    }

    async fn compare_big_value_and_chunks(&mut self) -> Result<()> {
        let chunk_bytes = Policy::default().max_value_bytes;
        let mut read = async |variant, bytes: usize| {
            let names: Vec<_> =
                (0..BIG_VALUE_BYTES / bytes).map(|n| format!("value:{bytes}:{n}")).collect();
            let pad = |name| cmd("SETRANGE").arg(name).arg(bytes - 1).arg("x").clone();
            self.worker.pipeline::<()>(names.iter().map(pad).collect()).await?;
            let job = async |redis: &Redis| {
                let mut total = 0;
                for name in &names {
                    total += redis.query::<Vec<u8>>(cmd("GET").arg(name)).await?.len();
                }
                Ok(total)
            };
            self.measure(variant, "value:", job).await
        };
        let whole = read(Text::new("GET one big value", "GET 一个大值"), BIG_VALUE_BYTES).await?;
        let chunked = read(Text::new("GET in chunks", "分块 GET"), chunk_bytes).await?;
        self.result.expect(
            Text::new(
                "The big value is one reply; in chunks, the same bytes take 256 short commands.",
                "大值是一条响应；分块后，同样多的字节由 256 条短命令返回。",
            ),
            [whole.amount, chunked.amount] == [BIG_VALUE_BYTES; 2]
                && (whole.commands, chunked.commands) == (1, 256),
        );
        Ok(())
    }

    /// Each command deletes the hash whose key is the command's name.
    async fn compare_del_and_unlink(&mut self) -> Result<()> {
        let mut freed_in_background = async |variant, command: &str| {
            let job = async |redis: &Redis| Ok(redis.query(cmd(command).arg(command)).await?);
            self.measure(variant, command, job).await?;
            let info: String = self.worker.query(cmd("INFO").arg("memory")).await?;
            anyhow::Ok(
                parse_info_field(&info, "lazyfree_pending_objects:")?
                    + parse_info_field(&info, "lazyfreed_objects:")?,
            )
        };
        let del = freed_in_background(Text::new("DEL a big hash", "DEL 一个大哈希"), "DEL").await?;
        let unlink =
            freed_in_background(Text::new("UNLINK a big hash", "改用 UNLINK"), "UNLINK").await?;
        self.result.expect(
            Text::new(
                "DEL frees the hash on the main thread; UNLINK frees it on a background thread.",
                "DEL 在主线程上释放哈希；UNLINK 在后台线程上释放。",
            ),
            del == 0.0 && unlink > 0.0,
        );
        Ok(())
    }

    /// Attributes to the job every SLOWLOG entry with an argument that starts with
    /// `argument_prefix`.
    async fn measure(
        &mut self,
        variant: Text,
        argument_prefix: &str,
        job: impl AsyncFnOnce(&Redis) -> Result<usize>,
    ) -> Result<JobResult> {
        self.worker.query::<()>(cmd("SLOWLOG").arg("RESET")).await?;
        let stop = CancellationToken::new();
        let probe = tokio::spawn(measure_max_ping_latency(self.probe.clone(), stop.clone()));
        let stop = stop.drop_guard();
        let started_at = Instant::now();
        let amount = job(&self.worker).await?;
        let total_time = started_at.elapsed();
        drop(stop);
        let max_ping_latency = probe.await??;

        let times = read_slowlog_durations(&self.worker, argument_prefix).await?;
        let (commands, max) = (times.len(), times.into_iter().max().unwrap_or_default());
        self.result.record(&variant, &MAX_COMMAND_TIME, unit::to_milliseconds(max));
        self.result.record(&variant, &MAX_PING_LATENCY, unit::to_milliseconds(max_ping_latency));
        self.result.record(&variant, &TOTAL_TIME, unit::to_milliseconds(total_time));
        self.result.record(&variant, &COMMANDS, commands as f64);
        Ok(JobResult { amount, commands })
    }
}

async fn read_slowlog_durations(redis: &Redis, argument_prefix: &str) -> Result<Vec<Duration>> {
    let log: Vec<Value> = redis.query(cmd("SLOWLOG").arg("GET").arg(-1)).await?;
    let mut times = Vec::new();
    for entry in log {
        if let Some([_id, _timestamp, micros, arguments, ..]) = entry.as_sequence() {
            let arguments = Vec::<String>::from_redis_value_ref(arguments)?;
            if arguments.iter().any(|argument| argument.starts_with(argument_prefix)) {
                times.push(Duration::from_micros(u64::from_redis_value_ref(micros)?));
            }
        }
    }
    Ok(times)
}

async fn measure_max_ping_latency(redis: Redis, stop: CancellationToken) -> Result<Duration> {
    let mut max = Duration::ZERO;
    loop {
        let started_at = Instant::now();
        redis.query::<()>(&cmd("PING")).await?;
        max = max.max(started_at.elapsed());
        if stop.is_cancelled() {
            return Ok(max);
        }
        sleep(PING_INTERVAL).await;
    }
}

/// Parses the number after the first `label` in an INFO reply.
fn parse_info_field(info: &str, label: &str) -> Result<f64> {
    let after = info.split_once(label).map(|(_, after)| after);
    let number = after.and_then(|it| it.lines().next()?.parse().ok());
    number.with_context(|| format!("INFO has no numeric field {label}"))
}
