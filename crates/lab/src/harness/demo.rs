//! The demo's processes and sample data: two instances, products, two accounts and an open sale.

use anyhow::Result;
use chrono::{SubsecRound, TimeDelta, Utc};
use flashmart::cli::{create_user, generate_secret, seed::seed_catalogue};
use flashmart_domain::{ProductId, Quantity, Role, Sale, SaleId, SaleTerms, Strategy, Time};
use flashmart_repository::{Pool, product::ProductRepository, sale::SaleRepository};
use serde::{Deserialize, Serialize};
use sqlx::Row;

use super::{EnvironmentOptions, Instance, TestEnvironment};

/// Lets a front end's development server on this machine call the API.
const LOOPBACK_ORIGINS: &str = "http://localhost:*,http://127.0.0.1:*,http://[::1]:*";
const SALE_STOCK: u64 = 100;
const SALE_DURATION: TimeDelta = TimeDelta::days(1);

/// What the demo keeps between runs, besides its database.
#[derive(Clone, Serialize, Deserialize)]
pub struct DemoState {
    /// The number of sample products. They have the ids from 1 up to it.
    pub product_count: u32,
    /// Whether the accounts and the sample products have been created.
    pub is_seeded: bool,
    pub ports: DemoPorts,
    pub mysql_password: String,
    pub redis_password: String,
    pub token_secret: String,
    pub console_token: String,
    pub admin: Credentials,
    pub buyer: Credentials,
}

/// Each is used if it is free.
#[derive(Clone, Serialize, Deserialize)]
pub struct DemoPorts {
    pub instances: [u16; 2],
    pub console: u16,
    pub mysql: Option<u16>,
    pub redis: Option<u16>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

impl DemoState {
    /// A new state with random secrets.
    pub fn generate(product_count: u32) -> Self {
        let create_credentials = |username: &str| Credentials {
            username: username.into(),
            password: generate_secret(16),
        };
        Self {
            product_count,
            is_seeded: false,
            ports: DemoPorts { instances: [8080, 8081], console: 8000, mysql: None, redis: None },
            mysql_password: generate_secret(24),
            redis_password: generate_secret(24),
            token_secret: generate_secret(48),
            console_token: generate_secret(32),
            admin: create_credentials("admin"),
            buyer: create_credentials("buyer"),
        }
    }
}

/// Dropping it kills the instances, then MySQL and Redis.
pub struct DemoEnvironment {
    pub instances: [Instance; 2],
    pub environment: TestEnvironment,
    pub state: DemoState,
    /// A sale that was open at the start. `None` only if there is no sample data.
    pub sale: Option<Sale>,
}

impl DemoEnvironment {
    /// Migrates the database, and seeds it unless `state` says that it is.
    pub async fn start(options: EnvironmentOptions, mut state: DemoState) -> Result<Self> {
        let environment =
            TestEnvironment::start_with_secret(options, state.token_secret.clone()).await?;
        if !state.is_seeded {
            seed_database(&environment.pool, &state).await?;
            state.is_seeded = true;
        }
        let sale = find_or_open_sale(&environment, state.product_count).await?;
        let [a, b] = state.ports.instances.map(|port| {
            let builder =
                environment.instance_builder().env("FLASHMART_CORS_ORIGINS", LOOPBACK_ORIGINS);
            builder.prefer_port(port).start()
        });
        Ok(Self { instances: tokio::try_join!(a, b)?.into(), environment, state, sale })
    }

    pub fn instance_urls(&self) -> [String; 2] {
        self.instances.each_ref().map(|instance| format!("http://{}", instance.address))
    }
}

/// The parameters of [`open_sale_of_first_product`].
pub struct SaleOptions {
    pub stock: Quantity,
    pub strategy: Strategy,
    pub starts_at: Time,
    pub duration: TimeDelta,
}

/// Restocks the product with the lowest id, and opens a sale of those units at half price. Returns
/// `None` if no product has an id up to `max_id`.
pub async fn open_sale_of_first_product(
    pool: &Pool,
    max_id: ProductId,
    options: SaleOptions,
) -> Result<Option<Sale>> {
    let products = ProductRepository::new(pool.clone());
    let first_id = products.list_ids(ProductId(0), 1).await?.pop();
    let Some(id) = first_id.filter(|id| *id <= max_id) else {
        return Ok(None);
    };
    let Some((_, product)) = products.load_products(&[id]).await?.rows.pop() else {
        return Ok(None);
    };
    let SaleOptions { stock, strategy, starts_at, duration } = options;
    products.restock(id, stock, None).await?;
    let terms = SaleTerms {
        product_id: id,
        price_cents: (product.price_cents.get() / 2).try_into()?,
        stock,
        starts_at,
        ends_at: starts_at + duration,
        per_user_limit: Quantity::ONE,
        strategy,
    };
    Ok(SaleRepository::new(pool.clone()).create(terms, None).await?.into_result().ok())
}

async fn seed_database(pool: &Pool, state: &DemoState) -> Result<()> {
    for (Credentials { username, password }, role) in
        [(&state.admin, Role::Admin), (&state.buyer, Role::Buyer)]
    {
        create_user(pool, username, password, role).await?;
    }
    if state.product_count > 0 {
        seed_catalogue(pool, state.product_count as usize).await?;
    }
    Ok(())
}

/// The newest open sale, or else a new sale of a sample product.
async fn find_or_open_sale(
    environment: &TestEnvironment,
    product_count: u32,
) -> Result<Option<Sale>> {
    let select_open = sqlx::query(
        "SELECT sales.id FROM sales JOIN sale_stock ON sale_id = sales.id JOIN products ON products.id = product_id
         WHERE remaining > 0 AND starts_at <= UTC_TIMESTAMP(3) AND ends_at > UTC_TIMESTAMP(3)
         ORDER BY sales.id DESC LIMIT 1",
    );
    if let Some(row) = select_open.fetch_optional(&mut environment.connect_sql().await?).await? {
        let sales = SaleRepository::new(environment.pool.clone());
        if let Some((_, sale)) = sales.load_sales(&[SaleId(row.try_get(0)?)]).await?.rows.pop() {
            return Ok(Some(sale));
        }
    }
    let options = SaleOptions {
        stock: SALE_STOCK.try_into()?,
        strategy: Strategy::default(),
        starts_at: Utc::now().trunc_subsecs(0),
        duration: SALE_DURATION,
    };
    open_sale_of_first_product(&environment.pool, ProductId(product_count.into()), options).await
}
