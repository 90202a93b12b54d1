//! Checkout under the Redis lock: one hot product, and 10,000 products.

use anyhow::Result;
use flashmart::Variant;

use super::{
    BenchContext,
    orders::{LARGE_STOCK, run_spring_sale, verify_persisted},
    permute_index,
    runner::{BenchmarkTarget, compare_p99, compare_throughput},
    select_token,
    spring::select_fastest_jvm,
};
use crate::load::{Load, LoadStats};

const DISTINCT_PRODUCTS: u64 = 10_000;

/// The request body for a cart with one unit of `product`.
pub fn cart_json(product: u64) -> String {
    format!(r#"{{"items":[{{"product_id":{product},"quantity":1}}]}}"#)
}

pub async fn run(bench: &BenchContext) -> Result<()> {
    // The buyers never pay, and would otherwise reach the limit on unpaid units.
    let builder = || bench.environment.instance_builder().env("FLASHMART_MAX_UNPAID_UNITS", 0);
    let instance = builder().start().await?;
    let variant = Variant { lock_per_order: true, ..Variant::default() };
    let unbatched = builder().variant(variant).start().await?;
    let build_targets = |first_id, product_count| {
        [("Flashmart", &instance), ("lock and transaction per order", &unbatched)].map(
            |(name, instance)| {
                BenchmarkTarget::new(name, instance, move |load| {
                    run_checkouts(bench, load, first_id, product_count)
                })
            },
        )
    };

    let [flashmart, per_order] = build_targets(instance.api.create_product(LARGE_STOCK).await?, 1);
    let spring =
        select_fastest_jvm(&bench.spring, |jvm, load| run_spring_sale(bench, jvm, "lock", load))
            .await?;
    let comparison = compare_throughput(
        bench,
        "Checkout of one product",
        [Some(&flashmart), Some(&per_order), spring.as_ref()],
    );
    let [row, per_order, spring_row] = comparison.await?;
    bench.results.add_ratio_goal(&row, &per_order, 10.0);
    bench.results.add_ratio_goal(&row, &spring_row, 20.0);
    compare_p99(bench, &flashmart, spring.as_ref(), &spring_row).await?;

    let [flashmart, per_order] = build_targets(1, DISTINCT_PRODUCTS);
    let [row, per_order] = compare_throughput(
        bench,
        "Checkout over 10,000 products",
        [Some(&flashmart), Some(&per_order)],
    )
    .await?;
    bench.results.add_ratio_goal(&row, &per_order, 1.0);
    Ok(())
}

async fn run_checkouts(
    bench: &BenchContext,
    load: Load,
    first_id: u64,
    product_count: u64,
) -> Result<LoadStats> {
    let tokens = bench.buyer_tokens.clone();
    verify_persisted(
        bench,
        load.run(
            move |index, request| {
                let cart = cart_json(first_id + permute_index(index, product_count));
                request.send("POST", "/api/v1/orders", select_token(&tokens, index), &cart);
            },
            |_, response| response.status == 201,
        ),
    )
    .await
}
