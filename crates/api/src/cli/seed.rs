//! `flashmart seed`: a sample catalogue of any size, and an open sale.

use anyhow::Context;
use chrono::{SubsecRound, TimeDelta, Utc};
use clap::Args;
use flashmart_domain::{Quantity, Sale, SaleTerms, Strategy};
use flashmart_repository::{Pool, product::ProductRepository, sale::SaleRepository};

use super::database::{MigrationPolicy, open_database};
use crate::{config::DatabaseUrl, samples::products::build_sample_product};

/// Products per transaction.
const CHUNK_SIZE: usize = 2000;
const SALE_STOCK: u64 = 100;

#[derive(Args)]
pub(super) struct SeedCommand {
    /// The number of products, up to 10,000,000
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    products: u32,
    #[command(flatten)]
    database: DatabaseUrl,
}

impl SeedCommand {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        let pool = open_database(&self.database, MigrationPolicy::IfEmpty).await?;
        let sale = seed_catalogue(&pool, self.products as usize).await?;
        println!(
            "Added {} products. Sale {} offers {SALE_STOCK} units of product {} until {}.",
            self.products, sale.id, sale.terms.product_id, sale.terms.ends_at
        );
        Ok(())
    }
}

/// Inserts `product_count` products, and opens a one-day sale of the first at half price.
pub async fn seed_catalogue(pool: &Pool, product_count: usize) -> anyhow::Result<Sale> {
    let mut first_product = None;
    for start in (0..product_count).step_by(CHUNK_SIZE) {
        let chunk = (start..product_count)
            .take(CHUNK_SIZE)
            .map(build_sample_product)
            .collect::<Result<_, _>>()?;
        let created = ProductRepository::new(pool.clone()).create_many(chunk).await?;
        first_product = first_product.or(created.into_iter().next());
    }
    let product = first_product.context("a sale needs a product")?;
    let now = Utc::now().trunc_subsecs(0);
    let terms = SaleTerms {
        product_id: product.id,
        price_cents: (product.price_cents.get() / 2).try_into()?,
        stock: SALE_STOCK.try_into()?,
        starts_at: now,
        ends_at: now + TimeDelta::days(1),
        per_user_limit: Quantity::ONE,
        strategy: Strategy::default(),
    };
    Ok(SaleRepository::new(pool.clone()).create(terms, None).await?.into_result()?)
}
