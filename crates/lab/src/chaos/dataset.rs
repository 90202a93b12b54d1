//! The products, sales and accounts that exist when a run starts.

use std::{ops::RangeInclusive, time::Duration};

use anyhow::{Context, Result, anyhow};
use chrono::{TimeDelta, Utc};
use flashmart::cli::{create_user, generate_secret};
use flashmart_domain::{NewProduct, ProductId, Role, Sale, SaleTerms, Strategy, Time};
use flashmart_repository::{
    product::ProductRepository, sale::SaleRepository, user::UserRepository,
};
use sqlx::{MySql, mysql::MySqlArguments, query::Query};

use super::history::{StockRow, StockRowId};
use crate::harness::TestEnvironment;

/// Products that are constantly read and edited. They are the first page of the list.
pub const HOT_PRODUCT_IDS: RangeInclusive<u64> = 1..=8;
/// The hot products that have stock. Each of the first four has the sales of one strategy.
pub const STOCKED_PRODUCT_IDS: RangeInclusive<u64> = 1..=5;
/// The products whose stock is adjusted. They have too much to sell out.
pub const ADJUSTED_PRODUCT_IDS: RangeInclusive<u64> = 1..=4;
/// Checkouts sell this product out.
const LOW_STOCK_PRODUCT_ID: u64 = 5;
/// Never sold, only restocked, so its stock never has the same value twice.
pub const RESTOCKED_PRODUCT_ID: u64 = 6;
/// The product of the isolation faults' dedicated sales.
pub const ISOLATION_PRODUCT_ID: u64 = 9;
/// Products with descriptions of 30 kB.
pub const LARGE_PRODUCT_IDS: RangeInclusive<u64> = 10..=109;
/// The first id of the stampedes' products. No other number in a query resembles these ids.
const FIRST_COLD_PRODUCT_ID: u64 = 7_000_000_001;
/// The name of the products that are never edited, which the observer skips.
pub const STATIC_PRODUCT_NAME: &str = "Static";

/// Few, so that they reach `PER_USER_LIMIT`.
const BUYER_COUNT: usize = 10;
pub const PER_USER_LIMIT: u64 = 2;
/// Short, so that most orders expire during the run.
pub const PAYMENT_TIMEOUT: Duration = Duration::from_secs(3);
/// Small, so that each sale sells out and then resells its expired units.
pub const SALE_STOCK: u64 = 10;
const SALE_DURATION: TimeDelta = TimeDelta::seconds(15);
/// The sales and cold ids cover 1.5 times the estimated duration of the run, plus this margin.
const OVERRUN_MARGIN: Duration = Duration::from_secs(120);

pub const FLOODED_USERNAME: &str = "flooded";
pub const BYSTANDER_USERNAME: &str = "bystander";

/// A table that the service does not use, for measuring MySQL's commit latency.
const CREATE_COMMIT_PROBE: &str = "CREATE TABLE commit_probe (id INT PRIMARY KEY, counter INT); \
                                   INSERT INTO commit_probe VALUES (1, 0)";

pub struct User {
    pub id: u64,
    pub token: String,
}

pub struct Dataset {
    /// Sorted by start time.
    sales: Vec<Sale>,
    /// The ids of the products that are inserted during the run, one for each stampede.
    pub cold_product_ids: RangeInclusive<u64>,
    pub stock_rows: Vec<StockRow>,
    pub buyers: Vec<User>,
    /// Sends the isolation faults' requests. Only the service's audit checks this user's orders.
    pub misbehaving_user: User,
    /// The password of [`FLOODED_USERNAME`] and [`BYSTANDER_USERNAME`].
    pub password: String,
}

impl Dataset {
    pub async fn create(environment: &TestEnvironment, run_duration: Duration) -> Result<Self> {
        let seconds = (run_duration * 3 / 2 + OVERRUN_MARGIN).as_secs();
        environment.execute_sql(CREATE_COMMIT_PROBE).await?;
        let mut stock_rows = create_products(environment).await?;
        let sales = create_sales(environment, seconds).await?;
        stock_rows.extend(sales.iter().map(|sale| StockRow {
            id: StockRowId::Sale(sale.id.0),
            product_id: sale.terms.product_id.0,
            initial: SALE_STOCK,
            remaining: 0,
        }));

        let cold_product_ids = FIRST_COLD_PRODUCT_ID..=FIRST_COLD_PRODUCT_ID + 3 * seconds;
        // AUTO_INCREMENT continues after the highest id, which reserves the lower ones.
        let insert_last = build_cold_product_insert(*cold_product_ids.end());
        insert_last.execute(&mut environment.connect_sql().await?).await?;

        let mut buyers = create_buyers(environment, BUYER_COUNT + 1).await?;
        let misbehaving_user = buyers.pop().context("no load-test user was created")?;
        let password = generate_secret(16);
        for username in [FLOODED_USERNAME, BYSTANDER_USERNAME] {
            create_user(&environment.pool, username, &password, Role::Buyer).await?;
        }
        Ok(Self { sales, cold_product_ids, stock_rows, buyers, misbehaving_user, password })
    }

    /// Returns the id of a random sale that is open now.
    pub fn pick_open_sale(&self) -> Option<u64> {
        let now = Utc::now();
        let first_open = self.sales.partition_point(|sale| sale.terms.ends_at < now);
        let sale = self.sales.get(first_open + rand::random_range(..Strategy::ALL.len()))?;
        Some(sale.id.0)
    }

    /// Returns the id of a random sale in the last group that ends by `time`.
    pub fn pick_sale_ending_by(&self, time: Time) -> Option<u64> {
        let count = self.sales.partition_point(|sale| sale.terms.ends_at <= time);
        let index = count.checked_sub(rand::random_range(1..=Strategy::ALL.len()))?;
        Some(self.sales[index].id.0)
    }
}

pub fn build_cold_product_insert(id: u64) -> Query<'static, MySql, MySqlArguments> {
    let insert = sqlx::query("INSERT INTO products (id, name, price_cents) VALUES (?, ?, 0)");
    insert.bind(id).bind(STATIC_PRODUCT_NAME)
}

async fn create_buyers(environment: &TestEnvironment, count: usize) -> Result<Vec<User>> {
    let accounts = UserRepository::new(environment.pool.clone())
        .ensure_load_test_users(count, Role::Buyer)
        .await?;
    let tokens = environment.issue_buyer_tokens(count).await?;
    Ok(accounts
        .iter()
        .zip(tokens)
        .map(|(account, token)| User { id: account.user.id.0, token })
        .collect())
}

async fn create_products(environment: &TestEnvironment) -> Result<Vec<StockRow>> {
    let initial_stock = |id| match id {
        LOW_STOCK_PRODUCT_ID => 12,
        ISOLATION_PRODUCT_ID => 100_000_000,
        _ if STOCKED_PRODUCT_IDS.contains(&id) => 100_000,
        _ => 0,
    };
    let build_product = |id| {
        let is_hot = HOT_PRODUCT_IDS.contains(&id);
        let description_length = if LARGE_PRODUCT_IDS.contains(&id) { 10_000 } else { 0 };
        Ok(NewProduct {
            name: if is_hot { format!("Hot {id}") } else { STATIC_PRODUCT_NAME.into() },
            description: "长".repeat(description_length),
            price_cents: 1.try_into()?,
            stock: initial_stock(id),
            category: None,
            image_url: None,
        })
    };
    let products = (1..=*LARGE_PRODUCT_IDS.end()).map(build_product).collect::<Result<_>>()?;
    ProductRepository::new(environment.pool.clone()).create_many(products).await?;
    let build_row = |id| StockRow {
        id: StockRowId::Product(id),
        product_id: id,
        initial: initial_stock(id),
        remaining: 0,
    };
    Ok(STOCKED_PRODUCT_IDS.map(build_row).collect())
}

/// Creates consecutive groups of sales that cover `seconds`, with one sale per strategy in each.
async fn create_sales(environment: &TestEnvironment, seconds: u64) -> Result<Vec<Sale>> {
    let repository = SaleRepository::new(environment.pool.clone());
    let mut sales = Vec::new();
    let mut starts_at = Utc::now();
    for _ in 0..seconds.div_ceil(SALE_DURATION.num_seconds().unsigned_abs()) {
        for (product_id, strategy) in STOCKED_PRODUCT_IDS.zip(Strategy::ALL) {
            let terms = SaleTerms {
                product_id: ProductId(product_id),
                price_cents: 1.try_into()?,
                stock: SALE_STOCK.try_into()?,
                starts_at,
                ends_at: starts_at + SALE_DURATION,
                per_user_limit: PER_USER_LIMIT.try_into()?,
                strategy,
            };
            let sale = repository.create(terms, None).await?.into_result();
            sales.push(sale.map_err(|reason| anyhow!("cannot create a sale: {reason:?}"))?);
        }
        starts_at += SALE_DURATION;
    }
    Ok(sales)
}
