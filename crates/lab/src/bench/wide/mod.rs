//! Every route and command, on a small and a large data set. The cost of a request must not grow
//! with table size; only the audit scans whole tables.

mod routes;

use std::time::{Duration, Instant};

use anyhow::Result;
use chrono::{TimeDelta, Utc};
use flashmart_domain::{ProductId, Quantity, SaleTerms, Strategy};
use flashmart_repository::{migrations, product::ProductRepository, sale::SaleRepository};
use sqlx::{Connection, MySqlConnection};

use self::routes::{Dataset, ROUTES};
use super::{BenchContext, orders::LARGE_STOCK, results::format_value, start_seeded_environment};
use crate::harness::TestEnvironment;

const CONNECTIONS: [usize; 3] = [1, 64, 2048];
const RUN_DURATION: Duration = Duration::from_secs(1);
const BUYER_COUNT: usize = 100_000;

#[derive(Clone, Copy)]
struct DatasetSize {
    products: u64,
    orders: u64,
    sales: u64,
}

const SMALL: DatasetSize = DatasetSize { products: 1000, orders: 10_000, sales: 1 };
const LARGE: DatasetSize = DatasetSize { products: 1_000_000, orders: 5_000_000, sales: 1000 };

pub async fn run(bench: &BenchContext) -> Result<()> {
    let mut routes: Vec<_> = ROUTES.iter().map(|route| vec![route.name.to_owned()]).collect();
    let mut commands =
        ["seed", "tokens --count 100000", "migrate", "audit"].map(|name| vec![format!("`{name}`")]);
    for size in [SMALL, LARGE] {
        let (environment, seed) = measure_seconds(start_seeded_environment(size.products)).await?;
        let (buyers, tokens) = measure_seconds(environment.issue_buyer_tokens(BUYER_COUNT)).await?;
        let first_sale = populate(&environment, size).await?;
        let migration = async { Ok(migrations::migrate(&environment.pool).await?) };
        let (_, migrate) = measure_seconds(migration).await?;
        let (_, audit) = measure_seconds(environment.ensure_reconciled()).await?;
        for (row, seconds) in commands.iter_mut().zip([seed, tokens, migrate, audit]) {
            row.push(format_value(seconds));
        }

        // Limits are disabled: one admin and one address send all requests, and buyers do not pay.
        let instance = environment
            .instance_builder()
            .env("FLASHMART_USER_REQUESTS_PER_SEC", 0)
            .env("FLASHMART_SIGN_UPS_PER_MIN", 0)
            .env("FLASHMART_MAX_UNPAID_UNITS", 0)
            .start()
            .await?;
        let dataset = Dataset::new(&environment, size, first_sale, buyers).await?;
        // Warm-up runs, not recorded: the instance is still filling its caches.
        for connections in CONNECTIONS {
            ROUTES[0].run(&environment, &dataset, instance.address, connections).await?;
        }
        for (route, row) in ROUTES.iter().zip(&mut routes) {
            for connections in CONNECTIONS {
                let stats =
                    route.run(&environment, &dataset, instance.address, connections).await?;
                let error_marker = if stats.invalid + stats.failed > 0 { "*" } else { "" };
                row.push(format!("{:.0}{error_marker}", stats.throughput()));
            }
            eprintln!("{}", row.join(" | "));
        }
    }
    let header =
        ["Per second (* with errors)", "Small, 1", "64", "2,048", "Large, 1", "64", "2,048"];
    bench.results.add_table(&header, routes);
    bench.results.add_table(&["Command duration, s", "Small", "Large"], commands.into());
    Ok(())
}

async fn measure_seconds<T>(workload: impl Future<Output = Result<T>>) -> Result<(T, f64)> {
    let started_at = Instant::now();
    Ok((workload.await?, started_at.elapsed().as_secs_f64()))
}

/// Creates the sales and the historical orders. Returns the id of the first sale.
async fn populate(environment: &TestEnvironment, size: DatasetSize) -> Result<u64> {
    let large_stock = Quantity::try_from(LARGE_STOCK)?;
    let product_repository = ProductRepository::new(environment.pool.clone());
    let sale_repository = SaleRepository::new(environment.pool.clone());
    let mut sales = Vec::new();
    for product_id in (1..=size.sales).map(ProductId) {
        product_repository.restock(product_id, large_stock, None).await?.into_result()?;
        let terms = SaleTerms {
            product_id,
            price_cents: 500.try_into()?,
            stock: large_stock,
            starts_at: Utc::now() - TimeDelta::minutes(1),
            ends_at: Utc::now() + TimeDelta::days(1),
            per_user_limit: large_stock,
            strategy: Strategy::Batch,
        };
        sales.push(sale_repository.create(terms, None).await?.into_result()?.id.0);
    }
    let first_buyer = environment.query_i64("SELECT MIN(id) FROM users WHERE NOT is_admin").await?;
    let mut connection = environment.connect_sql().await?;
    for chunk in 0..size.orders / 10_000 {
        let first_user = first_buyer as u64 + chunk * 1000 % BUYER_COUNT as u64;
        insert_paid_orders(&mut connection, sales[0], chunk * 10_000, first_user).await?;
    }
    Ok(sales[0])
}

/// Inserts 10,000 paid one-unit orders with ids above `id_offset`: ten for each of the 1,000 users
/// from `first_user`. Stock and per-user counts are updated too, so the inventory reconciles.
async fn insert_paid_orders(
    connection: &mut MySqlConnection,
    sale: u64,
    id_offset: u64,
    first_user: u64,
) -> Result<()> {
    let mut transaction = connection.begin().await?;
    sqlx::query(
        "INSERT INTO orders (id, user_id, status, sale_id, sale_quantity, product_id,
                             product_generation, price_cents, total_cents, expires_at)
         SELECT UNHEX(LPAD(HEX(CAST(? AS UNSIGNED) + ROW_NUMBER() OVER ()), 32, '0')),
                buyers.id, 'paid', sale.id, 1, sale.product_id,
                sale.product_generation, sale.price_cents, sale.price_cents, '2020-01-01'
         FROM (SELECT * FROM sales WHERE id = ?) AS sale,
              (SELECT id FROM users WHERE id >= ? ORDER BY id LIMIT 1000) AS buyers,
              (SELECT id FROM users LIMIT 10) AS ten_times",
    )
    .bind(id_offset)
    .bind(sale)
    .bind(first_user)
    .execute(&mut *transaction)
    .await?;
    sqlx::query(
        "INSERT INTO sale_buyers (sale_id, user_id, units)
         SELECT ?, id, 10 FROM users WHERE id >= ? ORDER BY id LIMIT 1000
         ON DUPLICATE KEY UPDATE units = units + 10",
    )
    .bind(sale)
    .bind(first_user)
    .execute(&mut *transaction)
    .await?;
    sqlx::query("UPDATE sale_stock SET remaining = remaining - 10000 WHERE sale_id = ?")
        .bind(sale)
        .execute(&mut *transaction)
        .await?;
    Ok(transaction.commit().await?)
}
