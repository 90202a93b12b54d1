//! 100,000 orders expire at once, while their sale is under full load.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use flashmart_domain::Strategy;
use tokio::time::{sleep, sleep_until};

use super::{
    BenchContext, CONNECTIONS,
    orders::{LARGE_STOCK, PLACED, post_purchases, purchases_path},
    results::Threshold,
};
use crate::load::Load;

const ORDER_COUNT: u64 = 100_000;
const TIME_LIMIT: Duration = Duration::from_secs(10);
/// Long enough for the UPDATE of `expires_at` to commit before the orders expire.
const EXPIRY_DELAY: Duration = Duration::from_secs(5);

pub async fn run(bench: &BenchContext) -> Result<()> {
    let instance = bench.environment.instance_builder().start().await?;
    let sale = instance.api.open_sale(LARGE_STOCK, 1000, Strategy::Batch).await?;
    let buy = |load| post_purchases(load, purchases_path(sale), &bench.buyer_tokens, PLACED);
    let build_load = |duration| Load::new(&[instance.address], CONNECTIONS, duration);
    let placed =
        buy(build_load(Duration::from_secs(120)).with_max_requests(ORDER_COUNT)).await?.valid;
    ensure!(placed == ORDER_COUNT, "only {placed} of {ORDER_COUNT} orders were placed");

    let expires_at = Instant::now() + EXPIRY_DELAY;
    sqlx::query(
        "UPDATE orders SET expires_at = UTC_TIMESTAMP(3) + INTERVAL ? SECOND WHERE sale_id = ?",
    )
    .bind(EXPIRY_DELAY.as_secs())
    .bind(sale)
    .execute(&mut bench.environment.connect_sql().await?)
    .await?;
    sleep_until(expires_at.into()).await;
    let restocked = async {
        while instance.api.get_metric("flashmart_orders_expired_total").await? < ORDER_COUNT as f64
        {
            ensure!(
                expires_at.elapsed() < 10 * TIME_LIMIT,
                "the orders did not expire within {:?}",
                10 * TIME_LIMIT
            );
            sleep(Duration::from_millis(100)).await;
        }
        Ok(expires_at.elapsed())
    };
    let (sale_stats, elapsed) = tokio::try_join!(buy(build_load(TIME_LIMIT)), restocked)?;
    let description = format!(
        "Expiry of 100,000 orders during {:.0} orders per second, s",
        sale_stats.throughput()
    );
    bench.results.add_goal(
        &description,
        elapsed.as_secs_f64(),
        Threshold::AtMost(TIME_LIMIT.as_secs_f64()),
    );
    Ok(())
}
