//! The database and the Redis server of one test, and direct SQL access to that database.

use std::{collections::BTreeMap, time::Duration};

use flashmart_stack::{MySql, Proxy, Redis};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection, Row, mysql::MySqlRow};
use uuid::Uuid;

use super::{
    command::FlashmartCommand,
    instance::{Instance, InstanceBuilder},
};

pub const TOKEN_SECRET: &str = "a secret that only these tests use";
/// The Bounded guarantee: a write by any client is visible on every instance after this long.
pub const MAX_STALENESS: Duration = Duration::from_secs(2);

/// A new database and a private Redis server, on which a test starts instances.
pub struct TestEnvironment {
    pub database_url: String,
    pub redis: Redis,
    /// The token of a load-test admin, user 1. Empty if the database is not migrated.
    pub admin_token: String,
}

impl TestEnvironment {
    /// Creates a migrated database on the MySQL server that all tests share.
    pub async fn new() -> Self {
        Self::with_mysql(MySql::shared().await).await
    }

    /// Creates a migrated database on `mysql`, for a test that stops or reconfigures its server.
    pub async fn with_mysql(mysql: &MySql) -> Self {
        let mut environment = Self::with_empty_database(mysql).await;
        environment.admin_token = environment.create_admin_tokens(1).await.remove(0);
        environment
    }

    /// Creates a database with no tables on `mysql`.
    pub async fn with_empty_database(mysql: &MySql) -> Self {
        let (database_url, redis) = tokio::join!(mysql.create_database(), Redis::start());
        Self { database_url, redis, admin_token: String::new() }
    }

    /// Returns a command with every required setting. `arguments` is split at spaces.
    pub fn build_command(&self, arguments: &str) -> FlashmartCommand {
        FlashmartCommand::new(arguments)
            .env("DATABASE_URL", &self.database_url)
            .env("REDIS_URL", self.redis.url())
            .env("FLASHMART_TOKEN_SECRET", TOKEN_SECRET)
            .env("FLASHMART_BIND", "127.0.0.1:0")
    }

    /// Returns a builder with every required setting; `env` overrides any of them.
    pub fn build_instance(&self) -> InstanceBuilder {
        InstanceBuilder::new(&self.admin_token)
            .env("DATABASE_URL", &self.database_url)
            .env("REDIS_URL", self.redis.url())
            .env("FLASHMART_TOKEN_SECRET", TOKEN_SECRET)
    }

    /// Like [`Self::build_instance`], connecting to MySQL through `proxy`.
    pub fn build_proxied_instance(&self, proxy: &Proxy) -> InstanceBuilder {
        self.build_instance().env("DATABASE_URL", proxy.url(&self.database_url))
    }

    pub async fn start_instance(&self) -> Instance {
        self.build_instance().start().await
    }

    pub async fn start_two_instances(&self) -> [Instance; 2] {
        tokio::join!(self.start_instance(), self.start_instance()).into()
    }

    /// Starts an instance that connects to the shared MySQL server through a fault proxy.
    pub async fn start_proxied_instance(&self) -> (Instance, Proxy) {
        let proxy = Proxy::start(MySql::shared().await.port()).await;
        (self.build_proxied_instance(&proxy).start().await, proxy)
    }

    /// Returns tokens for load-test buyers 1 to `count`. Every call names the same users.
    pub async fn create_buyer_tokens(&self, count: usize) -> Vec<String> {
        self.create_tokens(&format!("tokens --count {count}")).await
    }

    /// Returns a token for load-test buyer 1.
    pub async fn create_buyer_token(&self) -> String {
        self.create_buyer_tokens(1).await.remove(0)
    }

    /// Returns tokens for load-test admins 1 to `count`; the first is the user of `admin_token`.
    pub async fn create_admin_tokens(&self, count: usize) -> Vec<String> {
        self.create_tokens(&format!("tokens --count {count} --admin")).await
    }

    async fn create_tokens(&self, arguments: &str) -> Vec<String> {
        let stdout = self.build_command(arguments).expect_success().await;
        stdout.lines().map(str::to_owned).collect()
    }

    /// Opens a connection as `root`, like an operator's SQL client.
    pub async fn connect_sql(&self) -> MySqlConnection {
        MySqlConnection::connect(&self.database_url).await.unwrap()
    }

    /// Executes `statements`, separated by semicolons, on a new connection.
    pub async fn execute_sql(&self, statements: &str) {
        self.try_execute_sql(statements).await.unwrap();
    }

    pub async fn try_execute_sql(&self, statements: &str) -> sqlx::Result<()> {
        self.connect_sql().await.execute(AssertSqlSafe(statements)).await.map(drop)
    }

    /// Makes every insert into `orders` fail with a SQL error whose text is `message`.
    pub async fn fail_order_inserts(&self, message: &str) {
        let trigger = "CREATE TRIGGER fail_inserts BEFORE INSERT ON orders FOR EACH ROW";
        let signal = format!("SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = '{message}'");
        self.execute_sql(&format!("{trigger} {signal}")).await;
    }

    /// Returns the value of the scalar query `select`.
    pub async fn query_i64(&self, select: &str) -> i64 {
        let cast = format!("SELECT CAST(({select}) AS SIGNED)");
        self.connect_sql().await.fetch_one(AssertSqlSafe(cast)).await.unwrap().get(0)
    }

    /// Returns the first column of each row of `select`, as text.
    pub async fn query_strings(&self, select: &str) -> Vec<String> {
        let rows = self.connect_sql().await.fetch_all(AssertSqlSafe(select)).await.unwrap();
        rows.iter().map(|row| row.get_unchecked(0)).collect()
    }

    pub async fn count_orders(&self) -> i64 {
        self.query_i64("SELECT COUNT(*) FROM orders").await
    }

    /// Returns the status of each order, keyed by its id in the API's format.
    pub async fn get_order_statuses(&self) -> BTreeMap<String, String> {
        let rows = self.connect_sql().await.fetch_all("SELECT id, status FROM orders").await;
        let to_entry = |row: &MySqlRow| (row.get::<Uuid, _>(0).to_string(), row.get(1));
        rows.unwrap().iter().map(to_entry).collect()
    }

    /// Returns the names of the tables, without the views.
    pub async fn list_tables(&self) -> Vec<String> {
        self.query_strings("SHOW FULL TABLES WHERE table_type = 'BASE TABLE'").await
    }

    /// Returns a checksum of each table, except those that an idle instance updates.
    pub async fn get_table_checksums(&self) -> BTreeMap<String, i64> {
        let mut tables = self.list_tables().await;
        tables.retain(|table| table != "clock" && !table.ends_with("_restore_marker"));
        let statement = AssertSqlSafe(format!("CHECKSUM TABLE {}", tables.join(", ")));
        let rows = self.connect_sql().await.fetch_all(statement).await.unwrap();
        tables.into_iter().zip(rows.iter().map(|row| row.get_unchecked(1))).collect()
    }

    /// Asserts that `flashmart audit` finds no discrepancy.
    pub async fn assert_audit_balanced(&self) {
        self.build_command("audit").expect_success().await;
    }
}
