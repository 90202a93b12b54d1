//! The steps that the races consist of. Each executes, then records its observed result.

use std::time::Duration;

use anyhow::{Context, Result};
use flashmart_cache::{
    invalidation::InvalidationMode,
    read_through::{Cache, Policy},
    redis::{Subscription, SubscriptionEvent},
};
use flashmart_domain::{ProductChange, ProductId};
use futures_util::future::try_join_all;
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};

use super::pausable_source::PausableSource;
use crate::{
    experiments::{
        Parameters, RaceRecorder, RaceTrace,
        cache_node::CacheNode,
        fixtures::{OPERATION_TIMEOUT, create_products},
    },
    harness::TestEnvironment,
    text::Text,
};

pub const WRITER: Text = Text::new("Writer", "写请求");
const READER: Text = Text::new("Reader", "读请求");
const LATER_READER: Text = Text::new("Later readers", "之后的读请求");
const MYSQL: Text = Text::untranslated("MySQL");
const REDIS: Text = Text::untranslated("Redis");

const READ_INTERVAL: Duration = Duration::from_millis(50);
/// Longer than the delay of the second delete.
const MIN_OBSERVATION: Duration = Duration::from_secs(1);

/// One product, with one cache on the writing instance and one on the reading instance.
pub struct Scenario<'a> {
    node: &'a CacheNode,
    parameters: Parameters,
    id: ProductId,
    source: PausableSource,
    writer_cache: Cache<PausableSource>,
    reader_cache: Cache<PausableSource>,
    is_versioned: bool,
    recorder: RaceRecorder,
}

/// The reads observed after a race.
pub struct RaceResult {
    pub race: RaceTrace,
    pub reads: usize,
    pub stale_reads: usize,
    pub last_stale_read: Duration,
    /// The remaining TTL of the stale entry, if it is still served at the end.
    pub stale_ttl: Option<Duration>,
}

/// A task that has read a row from MySQL and is paused before it writes the row to Redis.
pub struct PausedFill<'a> {
    scenario: &'a Scenario<'a>,
    actor: Text,
    resume: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

impl PausedFill<'_> {
    pub async fn finish(self) -> Result<()> {
        let Self { scenario, actor, resume, task } = self;
        drop(resume);
        task.await??;
        let entry = scenario.node.read_redis_entry(&scenario.redis_key()).await?;
        let command = format!("SET {}", entry.value.price_cents.get());
        let label = match scenario.is_versioned {
            true => Text::owned(
                format!("{command}, with the old version"),
                format!("{command}，携带旧版本号"),
            ),
            false => command.into(),
        };
        scenario.recorder.record_message(&actor, &REDIS, label);
        Ok(())
    }
}

impl<'a> Scenario<'a> {
    pub async fn prepare(
        environment: &TestEnvironment,
        nodes: &'a [CacheNode; 2],
        parameters: Parameters,
        invalidation: &dyn Fn(&CacheNode) -> InvalidationMode,
    ) -> Result<Self> {
        let id = create_products(environment, 1).await?[0];
        let source = PausableSource::new(nodes[0].products.clone());
        let policy = Policy { local_bytes: 0, ..Policy::default() };
        let cache = |node: &CacheNode| {
            node.build_cache_with(
                source.clone(),
                &key_prefix(id),
                policy.clone(),
                invalidation(node),
            )
        };
        let [writer_cache, reader_cache] = nodes.each_ref().map(cache);
        let is_versioned = matches!(invalidation(&nodes[0]), InvalidationMode::Cdc(_));
        if is_versioned {
            // The first write barrier waits for a full lease, which would time out a paused reader.
            writer_cache.invalidate(&id).await;
        }
        let recorder = RaceRecorder::default();
        Ok(Self {
            node: &nodes[0],
            parameters,
            id,
            source,
            writer_cache,
            reader_cache,
            is_versioned,
            recorder,
        })
    }

    pub async fn commit_price(&self, actor: &Text, price: u64) -> Result<()> {
        let change =
            ProductChange { price_cents: Some(price.try_into()?), ..ProductChange::default() };
        self.node.products.update(self.id, change, |_| true).await?;
        self.recorder.record_message(actor, &MYSQL, format!("UPDATE {price}, COMMIT"));
        Ok(())
    }

    /// Runs the service's post-commit invalidation.
    pub async fn invalidate(&self) {
        self.writer_cache.invalidate(&self.id).await;
        if self.is_versioned {
            let label = Text::new(
                "heartbeat; each instance raises the key's watermark",
                "写入心跳，各实例提升该键的失效水位线",
            );
            self.recorder.record_message(&WRITER, &MYSQL, label);
        } else {
            self.recorder.record_message(&WRITER, &REDIS, Text::new("delete", "删除"));
        }
    }

    /// Starts a read that misses, and pauses it after its SELECT.
    pub async fn begin_read(&self) -> Result<PausedFill<'_>> {
        let (cache, id) = (self.reader_cache.clone(), self.id);
        self.begin_paused(&READER, async move { Ok(cache.get(&id).await.map(drop)?) }).await
    }

    /// Starts a writer's cache update, and pauses it after its SELECT.
    pub async fn begin_cache_update(&self, actor: &Text) -> Result<PausedFill<'_>> {
        let (cache, id) = (self.writer_cache.clone(), self.id);
        self.begin_paused(actor, async move { Ok(cache.warm_up([id]).await.map(drop)?) }).await
    }

    async fn begin_paused(
        &self,
        actor: &Text,
        operation: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Result<PausedFill<'_>> {
        let paused = self.source.pause_next_load();
        let task = tokio::spawn(operation);
        let (price, resume) = timeout(OPERATION_TIMEOUT, paused).await??;
        let label = Text::owned(format!("SELECT returns {price}"), format!("SELECT 返回 {price}"));
        self.recorder.record_message(actor, &MYSQL, label);
        Ok(PausedFill { scenario: self, actor: actor.clone(), resume, task })
    }

    /// The cache publishes each delete after it completes.
    pub async fn subscribe_to_deletes(&self) -> Result<Subscription> {
        let channel = format!("{}:evict:product", key_prefix(self.id));
        let mut deletes = self.node.redis.subscribe(&channel);
        timeout(OPERATION_TIMEOUT, deletes.next()).await?;
        Ok(deletes)
    }

    pub async fn wait_for_second_delete(&self, mut deletes: Subscription) -> Result<()> {
        for _ in 0..2 {
            while timeout(OPERATION_TIMEOUT, deletes.next()).await? == SubscriptionEvent::Resync {}
        }
        self.recorder.record_message(
            &WRITER,
            &REDIS,
            Text::new("delete again, after the delay", "延迟后再次删除"),
        );
        Ok(())
    }

    /// Runs the concurrent readers. `deletes` is `Some` if a second delete is pending.
    pub async fn observe_reads(
        self,
        title: Text,
        deletes: Option<Subscription>,
    ) -> Result<RaceResult> {
        let rows = self.node.products.load_products(&[self.id]).await?.rows;
        let committed_price =
            rows.first().context("the product is not in MySQL")?.1.price_cents.get();
        let (started_at, duration) =
            (Instant::now(), self.parameters.duration().max(MIN_OBSERVATION));
        self.read_and_record(committed_price).await?;
        let client = async |_| {
            let mut reads = Vec::new();
            while started_at.elapsed() < duration {
                reads.push((started_at.elapsed(), self.read_price().await? != committed_price));
                sleep(READ_INTERVAL).await;
            }
            anyhow::Ok(reads)
        };
        let pending_delete = async {
            match deletes {
                Some(deletes) => self.wait_for_second_delete(deletes).await,
                None => Ok(()),
            }
        };
        let clients = try_join_all((0..self.parameters.clients).map(client));
        let reads = tokio::try_join!(clients, pending_delete)?.0.concat();

        let mut stale_ttl = None;
        if self.read_and_record(committed_price).await? != committed_price {
            let ttl_ms = self.node.redis.query(redis::cmd("PTTL").arg(self.redis_key())).await?;
            stale_ttl = Some(Duration::from_millis(ttl_ms));
        }
        let stale_times =
            || reads.iter().filter(|(_, is_stale)| *is_stale).map(|(elapsed, _)| *elapsed);
        Ok(RaceResult {
            race: self.recorder.finish(title),
            reads: reads.len(),
            stale_reads: stale_times().count(),
            last_stale_read: stale_times().max().unwrap_or_default(),
            stale_ttl,
        })
    }

    async fn read_and_record(&self, committed_price: u64) -> Result<u64> {
        let loads_before = self.reader_cache.stats().loads;
        let price = self.read_price().await?;
        let (origin, label) = if price != committed_price {
            (REDIS, Text::owned(format!("price {price}: STALE"), format!("价格 {price}：旧值")))
        } else if self.reader_cache.stats().loads > loads_before {
            (
                MYSQL,
                Text::owned(
                    format!("price {price}: current, reloaded"),
                    format!("价格 {price}：最新值，重新回源"),
                ),
            )
        } else {
            (REDIS, Text::owned(format!("price {price}: current"), format!("价格 {price}：最新值")))
        };
        self.recorder.record_message(&origin, &LATER_READER, label);
        Ok(price)
    }

    async fn read_price(&self) -> Result<u64> {
        let entry = self.reader_cache.get(&self.id).await?.entry;
        Ok(entry
            .with_context(|| format!("product {} not found", self.id))?
            .value()?
            .price_cents
            .get())
    }

    fn redis_key(&self) -> String {
        self.reader_cache.redis_key(&self.id)
    }
}

fn key_prefix(id: ProductId) -> String {
    format!("race-{id}")
}
