//! A private MySQL or MariaDB server with a row-format binlog, flushed and synced on every commit.

mod builder;
mod flavor;

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};

pub use builder::MySqlBuilder;
use sqlx::{AssertSqlSafe, Connection, MySqlConnection};
use tokio::sync::OnceCell;

use self::flavor::Flavor;
use crate::error::{Error, unwrap_or_panic};
use crate::tls::Certificates;
use crate::url_parts::{format_credentials, percent_encode};
use crate::{Port, Process, TempDirectory};

/// A running server, whose `root` account has a random password unless the builder sets one.
///
/// It is MySQL where that is installed, and MariaDB otherwise or when the environment has
/// `FLASHMART_STACK_MYSQL=mariadb`.
pub struct MySql {
    process: Process,
    port: Port,
    flavor: Flavor,
    password: String,
    tls: Option<Certificates>,
    database_count: AtomicU32,
    _directory: TempDirectory,
}

impl MySql {
    /// Returns a builder for a server with custom settings.
    pub fn builder() -> MySqlBuilder {
        MySqlBuilder::default()
    }

    /// Starts a server for a test that injects faults into it or changes its global state.
    ///
    /// # Panics
    /// If it does not start.
    pub async fn start() -> Self {
        unwrap_or_panic(Self::builder().start().await)
    }

    /// The server shared by this test binary. Each test uses its own database for isolation.
    ///
    /// # Panics
    /// If it does not start.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<MySql> = OnceCell::const_new();
        SHARED.get_or_init(Self::start).await
    }

    /// [`try_create_database`](Self::try_create_database), for tests.
    ///
    /// # Panics
    /// If the server is down.
    pub async fn create_database(&self) -> String {
        unwrap_or_panic(self.try_create_database().await)
    }

    /// Creates an empty database and returns its URL.
    pub async fn try_create_database(&self) -> Result<String, Error> {
        let name = format!("shop_{}", self.database_count.fetch_add(1, Ordering::Relaxed) + 1);
        self.ensure_database(&name).await
    }

    /// Creates the database `name`, a plain identifier, unless it exists. Returns its URL.
    pub async fn ensure_database(&self, name: &str) -> Result<String, Error> {
        let mut connection = MySqlConnection::connect(&self.url("mysql")).await?;
        sqlx::raw_sql(AssertSqlSafe(format!("CREATE DATABASE IF NOT EXISTS {name}")))
            .execute(&mut connection)
            .await?;
        connection.close().await?;
        Ok(self.url(name))
    }

    /// The URL of `database` for `root`. Without TLS it has `ssl-mode=disabled`, which lets a
    /// [`Proxy`](crate::Proxy) read the statements.
    pub fn url(&self, database: &str) -> String {
        let tls = match self.ca_path() {
            Some(ca) => format!("verify_identity&ssl-ca={}", percent_encode(&ca.to_string_lossy())),
            None => "disabled".to_owned(),
        };
        let root = format_credentials("root", Some(&self.password));
        format!("mysql://{root}127.0.0.1:{}/{database}?ssl-mode={tls}", self.port())
    }

    /// Its port on 127.0.0.1, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The password of `root`.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// The certificate that clients must trust, if it was started with TLS.
    pub fn ca_path(&self) -> Option<&Path> {
        self.tls.as_ref().map(|tls| tls.authority.as_path())
    }

    /// Whether it is MariaDB.
    pub fn is_mariadb(&self) -> bool {
        self.flavor == Flavor::MariaDb
    }

    /// The server's process, to kill, pause or restart. A restart keeps the data.
    pub fn process(&self) -> &Process {
        &self.process
    }
}
