//! Soak test: memory usage over ten minutes of mixed load, with orders expiring throughout.

use std::time::Duration;

use anyhow::Result;
use flashmart_domain::Strategy;

use super::{
    BenchContext, PRODUCT_COUNT,
    checkout::cart_json,
    orders::{LARGE_STOCK, purchases_path},
    permute_index,
    results::{Threshold, format_value},
    runner::ResourceUsage,
    select_token,
};
use crate::load::{Load, Request};

const MINUTES: usize = 10;
/// Enough to fill every cache within the first minute.
const REQUEST_RATE: f64 = 5000.0;

pub async fn run(bench: &BenchContext) -> Result<()> {
    let instance = bench
        .environment
        .instance_builder()
        .env("FLASHMART_ORDER_TIMEOUT_SECS", 20)
        .start()
        .await?;
    let sale = instance.api.open_sale(LARGE_STOCK, 1000, Strategy::Batch).await?;
    let (mut rows, mut memory) = (Vec::new(), Vec::new());
    for minute in 1..=MINUTES {
        let (tokens, admin) = (bench.buyer_tokens.clone(), bench.environment.admin_token.clone());
        let build_request = move |index, request: &mut Request| {
            // The modulus is coprime to 200, so every request type is sent for every id.
            let product = 1 + permute_index(index, PRODUCT_COUNT - 1);
            let token = select_token(&tokens[1..], index);
            let path = format!("/api/v1/products/{product}");
            match index % 200 {
                0 => request.send("PATCH", path, &admin, r#"{"price_cents":999}"#),
                1..=4 => request.send("POST", "/api/v1/orders", token, &cart_json(product)),
                5..=14 => request.send("POST", purchases_path(sale), token, ""),
                15..=16 => request.send("GET", "/api/v1/orders", token, ""),
                17..=56 => request.send("GET", "/api/v1/me", token, ""),
                57..=66 => request.get(format_args!("{path}/stock")),
                67..=68 => request.get(format_args!("/api/v1/products?after={product}")),
                _ => request.get(path),
            }
        };
        let load =
            Load::new(&[instance.address], 128, Duration::from_secs(60)).with_rate(REQUEST_RATE);
        let stats = load.run(build_request, |_, response| response.status < 300).await?;
        let memory_mb = ResourceUsage::measure(instance.process.pid())?.memory_mb;
        eprintln!("Minute {minute}: {memory_mb:.0} MB");
        let error_count = (stats.invalid + stats.failed) as f64;
        rows.push(
            [minute as f64, stats.throughput(), error_count, memory_mb].map(format_value).into(),
        );
        memory.push(memory_mb);
    }
    bench.results.add_table(&["Minute", "Per second", "Errors", "MB"], rows);
    let growth = memory.iter().copied().fold(0.0, f64::max) / memory[0];
    bench.results.add_goal(
        "Highest memory ÷ memory after one minute",
        growth,
        Threshold::AtMost(1.1),
    );
    Ok(())
}
