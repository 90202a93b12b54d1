//! Cache consistency: each invalidation strategy under its worst-case interleaving.

mod pausable_source;
mod races;
mod scenario;

use std::time::Duration;

use anyhow::Result;
use flashmart_cache::invalidation::{InvalidationMode, SharedDatabaseId};

use self::scenario::{RaceResult, Scenario};
use super::cache_node::CacheNode;
use super::{Experiment, ExperimentResult, Metric, Parameters, unit};
use crate::{
    harness::{EnvironmentOptions, TestEnvironment},
    text::Text,
};

pub static EXPERIMENT: Experiment = Experiment {
    name: "consistency",
    title: Text::new("Consistency of cache and database", "缓存与数据库的一致性"),
    question: Text::new(
        "After a write, how many reads return a stale value, and for how long?",
        "写入之后，有多少读请求读到旧值？持续多久？",
    ),
    method: Text::new(
        "Two product caches without a local cache (L1) share one Redis and one MySQL. For each \
         strategy a price is updated, and barriers force that strategy's worst-case interleaving, \
         so the result shows what can happen, not how often. After the write is acknowledged and \
         the race has ended, each client reads the price every 50 ms for --seconds, and at least \
         1 s. The TTL is the service's 30 minutes, and the second delete is delayed by 500 ms.",
        "两个商品缓存实例不启用本地缓存，共用一个 Redis 和一个 MySQL。对每种策略更新一次价格，\
         并用屏障强制出该策略最坏的执行顺序，因此实验说明的是可能发生什么，而不是发生的频率。\
         写入得到确认且竞态结束后，每个客户端每 50 毫秒读取一次价格，持续 --seconds 秒，至少 1 \
         秒。TTL 为默认的 30 分钟；第二次删除延迟 500 毫秒。",
    ),
    run: |parameters| Box::pin(run(parameters)),
};

/// The service's default.
const SECOND_DELETE_DELAY: Duration = Duration::from_millis(500);

const STALE_READ_PERCENT: Metric =
    Metric::charted(Text::new("Stale reads", "读到旧值的请求"), unit::PERCENT);
const STALE_WINDOW: Metric = Metric::charted(
    Text::new("Time of the last stale read", "最后一次读到旧值的时刻"),
    unit::MILLISECONDS,
);
const STALE_TTL: Metric = Metric::charted(
    Text::new("Remaining TTL of the stale entry", "旧值的剩余 TTL"),
    Text::new("minutes", "分钟"),
);
const STALE_READ_COUNT: Metric =
    Metric::table_only(Text::new("Stale reads", "读到旧值的请求"), unit::COUNT);

async fn run(parameters: Parameters) -> Result<ExperimentResult> {
    let environment = TestEnvironment::start(EnvironmentOptions::default()).await?;
    let nodes = [CacheNode::start(&environment).await?, CacheNode::start(&environment).await?];
    let database_id = SharedDatabaseId::new(nodes[0].cdc_invalidation().database_id());
    let delete = |_: &CacheNode| InvalidationMode::Delete { database_id: database_id.clone() };
    let double = |_: &CacheNode| InvalidationMode::DoubleDelete {
        database_id: database_id.clone(),
        delay: SECOND_DELETE_DELAY,
    };
    let scenario = |invalidation| Scenario::prepare(&environment, &nodes, parameters, invalidation);

    // Each scenario has its own product and key prefix, so they can run concurrently.
    let race_results = tokio::try_join!(
        async { races::update_cache(scenario(&delete).await?).await },
        async { races::delete_before_commit(scenario(&delete).await?).await },
        async { races::delete_after_commit(scenario(&delete).await?).await },
        async { races::double_delete(scenario(&double).await?).await },
        async { races::double_delete_with_slower_reader(scenario(&double).await?).await },
        async { races::version_check(scenario(&CacheNode::cdc_invalidation).await?).await },
    )?;
    let (update, delete_before, delete_after, double_delete, slower_reader, versioned) =
        race_results;

    let mut result = ExperimentResult::default();
    let stays_stale = |it: &RaceResult| it.stale_reads == it.reads && it.stale_ttl.is_some();
    result.expect(
        Text::new(
            "Updating the cache on write leaves the older of two concurrent writes cached.",
            "更新缓存会把两次写入中较旧的值留在缓存里。",
        ),
        stays_stale(&update),
    );
    result.expect(
        Text::new(
            "Deleting before the commit lets any concurrent reader cache the stale value.",
            "先删缓存再提交，任何并发读请求都可能回填旧值。",
        ),
        stays_stale(&delete_before),
    );
    result.expect(
        Text::new(
            "Deleting after the commit (cache-aside) lets a slow reader cache the stale value.",
            "先提交再删缓存（旁路缓存），较慢的读请求仍会回填旧值。",
        ),
        stays_stale(&delete_after),
    );
    result.expect(
        Text::new(
            "With delayed double delete, reads are stale until the second delete.",
            "延迟双删时，第二次删除之前读到的都是旧值。",
        ),
        double_delete.stale_reads > 0 && double_delete.stale_ttl.is_none(),
    );
    result.expect(
        Text::new(
            "A reader slower than the delay caches the stale value after both deletes.",
            "耗时超过延迟的读请求会在两次删除之后回填旧值。",
        ),
        stays_stale(&slower_reader),
    );
    result.expect(
        Text::new(
            "With version checks, the same slow reader causes no stale read.",
            "使用版本号校验时，同样的慢读请求不会导致读到旧值。",
        ),
        versioned.stale_reads == 0 && versioned.stale_ttl.is_none(),
    );

    for it in [update, delete_before, delete_after, double_delete, slower_reader, versioned] {
        let variant = &it.race.title;
        let minutes = it.stale_ttl.unwrap_or_default().as_secs_f64() / 60.0;
        result.record(
            variant,
            &STALE_READ_PERCENT,
            100.0 * it.stale_reads as f64 / it.reads as f64,
        );
        result.record(variant, &STALE_READ_COUNT, it.stale_reads as f64);
        result.record(variant, &STALE_WINDOW, unit::to_milliseconds(it.last_stale_read));
        result.record(variant, &STALE_TTL, minutes);
        result.add_race(it.race);
    }
    Ok(result)
}
