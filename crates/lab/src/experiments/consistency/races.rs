//! The forced interleavings. Each starts with an empty cache and a price of 100.
//!
//! The service does not implement the first two strategies; they are composed here from its parts.

use anyhow::Result;

use super::scenario::{RaceResult, Scenario, WRITER};
use crate::text::Text;

const WRITER_1: Text = Text::new("Writer 1", "写请求 1");
const WRITER_2: Text = Text::new("Writer 2", "写请求 2");

/// Two writers commit in one order and update the cache in the opposite order.
pub async fn update_cache(scenario: Scenario<'_>) -> Result<RaceResult> {
    scenario.commit_price(&WRITER_1, 110).await?;
    let delayed_update = scenario.begin_cache_update(&WRITER_1).await?;
    scenario.commit_price(&WRITER_2, 120).await?;
    scenario.begin_cache_update(&WRITER_2).await?.finish().await?;
    delayed_update.finish().await?;
    scenario.observe_reads(Text::new("Update the cache", "更新缓存"), None).await
}

pub async fn delete_before_commit(scenario: Scenario<'_>) -> Result<RaceResult> {
    scenario.invalidate().await;
    scenario.begin_read().await?.finish().await?;
    scenario.commit_price(&WRITER, 120).await?;
    scenario.observe_reads(Text::new("Delete before the commit", "先删缓存，再提交"), None).await
}

pub async fn delete_after_commit(scenario: Scenario<'_>) -> Result<RaceResult> {
    write_during_load(&scenario).await?;
    scenario.observe_reads(Text::new("Delete after the commit", "先提交，再删缓存"), None).await
}

pub async fn double_delete(scenario: Scenario<'_>) -> Result<RaceResult> {
    let deletes = scenario.subscribe_to_deletes().await?;
    write_during_load(&scenario).await?;
    scenario.observe_reads(Text::new("Delayed double delete", "延迟双删"), Some(deletes)).await
}

pub async fn double_delete_with_slower_reader(scenario: Scenario<'_>) -> Result<RaceResult> {
    let deletes = scenario.subscribe_to_deletes().await?;
    let slow_read = scenario.begin_read().await?;
    scenario.commit_price(&WRITER, 120).await?;
    scenario.invalidate().await;
    scenario.wait_for_second_delete(deletes).await?;
    slow_read.finish().await?;
    scenario
        .observe_reads(
            Text::new("Delayed double delete, slower reader", "延迟双删，读请求更慢"),
            None,
        )
        .await
}

pub async fn version_check(scenario: Scenario<'_>) -> Result<RaceResult> {
    write_during_load(&scenario).await?;
    scenario
        .observe_reads(Text::new("Version check (service default)", "版本号校验（默认配置）"), None)
        .await
}

/// A complete write runs between a reader's SELECT and its cache fill.
async fn write_during_load(scenario: &Scenario<'_>) -> Result<()> {
    let slow_read = scenario.begin_read().await?;
    scenario.commit_price(&WRITER, 120).await?;
    scenario.invalidate().await;
    slow_read.finish().await
}
