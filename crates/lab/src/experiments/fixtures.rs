//! Fixtures for the cache experiments: products, and instances with a given cache policy.

use std::time::Duration;

use anyhow::Result;
use flashmart::Variant;
use flashmart_cache::read_through::Policy;
use flashmart_domain::{NewProduct, ProductId};
use flashmart_repository::product::ProductRepository;

use crate::harness::{Instance, TestEnvironment};

/// Upper bound for operations that normally end on a request count or an event.
pub const OPERATION_TIMEOUT: Duration = Duration::from_mins(5);
const PRICE_CENTS: u64 = 100;
/// Rows per INSERT, below MySQL's limit of 65,535 placeholders.
const INSERT_BATCH_SIZE: usize = 2000;

pub async fn create_products(
    environment: &TestEnvironment,
    count: usize,
) -> Result<Vec<ProductId>> {
    let product = NewProduct {
        name: "Teapot".into(),
        description: "Glazed stoneware, with a steel strainer. It holds one litre.".into(),
        price_cents: PRICE_CENTS.try_into()?,
        stock: 0,
        category: None,
        image_url: None,
    };
    let products = ProductRepository::new(environment.pool.clone());
    let mut ids = Vec::new();
    while ids.len() < count {
        let batch = vec![product.clone(); INSERT_BATCH_SIZE.min(count - ids.len())];
        ids.extend(products.create_many(batch).await?.iter().map(|it| it.id));
    }
    Ok(ids)
}

/// Starts an instance with `policy` for products. Warm-up is disabled, because its loads would be
/// counted.
pub async fn start_instance_with_policy(
    environment: &TestEnvironment,
    policy: Policy,
) -> Result<Instance> {
    let variant = Variant { product_policy: Some(policy), ..Variant::default() };
    let builder = environment.instance_builder().env("FLASHMART_WARM_UP_PRODUCTS", 0);
    builder.variant(variant).start().await
}

/// The number of product keys that `instance` has loaded from MySQL.
pub async fn get_load_count(instance: &Instance) -> Result<f64> {
    let series = r#"flashmart_cache_loads_total{entity="product"}"#;
    instance.api.get_metric(series).await
}
