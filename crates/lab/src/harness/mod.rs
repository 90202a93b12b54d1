//! A private MySQL and Redis with the shop's schema, on which to start instances.

mod api;
mod demo;
mod instance;
mod topology;

use anyhow::{Result, ensure};
use flashmart::{JwtService, cli::generate_secret};
use flashmart_domain::Role;
use flashmart_repository::{
    Pool, audit::AuditRepository, migrations::migrate, user::UserRepository,
};
use flashmart_stack::{MySql, MySqlBuilder, Redis, RedisBuilder};
use futures_util::future::OptionFuture;
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row};

pub use self::{
    api::ApiClient,
    demo::{DemoEnvironment, DemoState, SaleOptions, open_sale_of_first_product},
    instance::{Instance, InstanceBuilder, InstanceCommand},
    topology::{RedisServers, Topology},
};

pub const DATABASE_NAME: &str = "flashmart";

/// Which servers to start.
#[derive(Default)]
pub struct EnvironmentOptions {
    pub mysql: MySqlBuilder,
    pub redis: RedisBuilder,
    pub topology: Topology,
    /// A separate standalone server for locks. By default they use the cache's Redis.
    pub lock_redis: Option<RedisBuilder>,
}

/// Dropping it kills the servers and removes their directories.
pub struct TestEnvironment {
    pub mysql: MySql,
    pub redis: RedisServers,
    lock_redis: Option<Redis>,
    pub database_url: String,
    pub pool: Pool,
    pub token_secret: String,
    pub admin_token: String,
}

impl TestEnvironment {
    pub async fn start(options: EnvironmentOptions) -> Result<Self> {
        Self::start_with_secret(options, generate_secret(48)).await
    }

    pub async fn start_with_secret(
        options: EnvironmentOptions,
        token_secret: String,
    ) -> Result<Self> {
        let redis = RedisServers::start(options.topology, options.redis);
        let (mysql, redis) = tokio::try_join!(options.mysql.start(), redis)?;
        let lock_redis = OptionFuture::from(options.lock_redis.map(RedisBuilder::start));
        let lock_redis = lock_redis.await.transpose()?;
        let database_url = mysql.ensure_database(DATABASE_NAME).await?;
        let pool = Pool::connect(&database_url).await?;
        migrate(&pool).await?;
        let admin_token = issue_tokens(&pool, &token_secret, 1, Role::Admin).await?.concat();
        Ok(Self { mysql, redis, lock_redis, database_url, pool, token_secret, admin_token })
    }

    /// Returns a builder for an instance that is configured for these servers.
    pub fn instance_builder(&self) -> InstanceBuilder {
        let builder = InstanceBuilder::new(&self.admin_token);
        self.list_settings().fold(builder, |builder, (name, value)| builder.env(name, value))
    }

    /// The environment variables that connect `flashmart` to these servers.
    pub fn list_settings(&self) -> impl Iterator<Item = (&'static str, String)> {
        let settings = [
            ("DATABASE_URL", Some(self.database_url.clone())),
            ("REDIS_URL", Some(self.redis.url())),
            ("FLASHMART_REDIS_CA", self.redis.ca_path().map(|path| path.display().to_string())),
            ("FLASHMART_LOCK_REDIS_URL", self.lock_redis.as_ref().map(Redis::url)),
            ("FLASHMART_TOKEN_SECRET", Some(self.token_secret.clone())),
        ];
        settings.into_iter().filter_map(|(name, value)| Some((name, value?)))
    }

    /// Returns tokens for the first `count` load-test buyers, creating those that do not exist.
    pub async fn issue_buyer_tokens(&self, count: usize) -> Result<Vec<String>> {
        issue_tokens(&self.pool, &self.token_secret, count, Role::Buyer).await
    }

    /// Opens a plain connection, outside the service's pools.
    pub async fn connect_sql(&self) -> Result<MySqlConnection> {
        Ok(MySqlConnection::connect(&self.database_url).await?)
    }

    /// Executes `statements` unescaped: they must not contain user input.
    pub async fn execute_sql(&self, statements: &str) -> Result<()> {
        self.connect_sql().await?.execute(AssertSqlSafe(statements)).await?;
        Ok(())
    }

    /// Returns the value of the scalar query `select`, which must not contain user input.
    pub async fn query_i64(&self, select: &str) -> Result<i64> {
        let cast = format!("SELECT CAST(({select}) AS SIGNED)");
        Ok(self.connect_sql().await?.fetch_one(AssertSqlSafe(cast)).await?.try_get(0)?)
    }

    /// Runs the inventory reconciliation, and returns its discrepancies.
    pub async fn run_audit(&self) -> Result<Vec<String>> {
        Ok(AuditRepository::new(self.pool.clone()).find_discrepancies().await?)
    }

    pub async fn ensure_reconciled(&self) -> Result<()> {
        let discrepancies = self.run_audit().await?;
        ensure!(
            discrepancies.is_empty(),
            "inventory reconciliation failed: {}",
            discrepancies.join("; ")
        );
        Ok(())
    }
}

async fn issue_tokens(pool: &Pool, secret: &str, count: usize, role: Role) -> Result<Vec<String>> {
    let accounts = UserRepository::new(pool.clone()).ensure_load_test_users(count, role).await?;
    JwtService::new(secret)?.issue_all(&accounts)
}
