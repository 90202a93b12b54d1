//! Helpers for tests that edit, lock or reconfigure the database under a running instance.

use flashmart_stack::{MySql, wait_until};
use reqwest::Url;

use super::{environment::TestEnvironment, instance::Instance};

/// A MySQL account with only the privileges of `sql/grants.sql`. Unlike `root`, it is subject to
/// `init_connect`, `read_only` and resource limits.
pub struct ServiceAccount {
    pub name: String,
    pub database_url: String,
}

impl ServiceAccount {
    /// Creates an account that is named after the environment's database.
    pub async fn create(environment: &TestEnvironment) -> Self {
        let mut url = Url::parse(&environment.database_url).unwrap();
        let name = url.path()[1..].to_owned();
        let grants = include_str!("../../../../../sql/grants.sql").replace("flashmart", &name);
        let statements = format!("CREATE USER {name} IDENTIFIED BY 'secret';\n{grants}");
        environment.execute_sql(&statements).await;
        url.set_username(&name).unwrap();
        url.set_password(Some("secret")).unwrap();
        Self { name, database_url: url.into() }
    }

    pub async fn start_instance(&self, environment: &TestEnvironment) -> Instance {
        environment.build_instance().env("DATABASE_URL", &self.database_url).start().await
    }
}

/// Formats an order id from the API as a SQL literal.
pub fn format_order_id(order_id: &str) -> String {
    format!("x'{}'", order_id.replace('-', ""))
}

/// Builds an `UPDATE` that moves the payment deadline of `order_ids` into the past.
pub fn build_overdue_statement(order_ids: &[&str]) -> String {
    let literals: Vec<_> = order_ids.iter().map(|order_id| format_order_id(order_id)).collect();
    format!("UPDATE orders SET expires_at = UTC_TIMESTAMP(3) WHERE id IN ({})", literals.join(", "))
}

/// Waits until each of `order_ids` has the status `expired` in MySQL.
pub async fn wait_for_expiry(environment: &TestEnvironment, order_ids: &[&str]) {
    wait_until(&format!("orders {order_ids:?} expire"), async || {
        let statuses = environment.get_order_statuses().await;
        order_ids.iter().all(|order_id| statuses[*order_id] == "expired")
    })
    .await;
}

/// Makes `order_ids` overdue, and waits until the expiry job has processed them.
pub async fn expire_orders(environment: &TestEnvironment, order_ids: &[&str]) {
    environment.execute_sql(&build_overdue_statement(order_ids)).await;
    wait_for_expiry(environment, order_ids).await;
}

/// Returns the instance's WARN and ERROR log records that contain `text`, as JSON.
pub fn find_warnings(instance: &Instance, text: &str) -> Vec<String> {
    let records = instance.read_log_records().into_iter();
    records
        .filter(|record| record["level"] == "WARN" || record["level"] == "ERROR")
        .map(|record| record.to_string())
        .filter(|record| record.contains(text))
        .collect()
}

/// Builds the statements that enable and disable semi-synchronous replication. With no replica,
/// each commit is then written to the binlog and blocks before it becomes visible.
pub fn build_semi_sync_statements(mysql: &MySql) -> (String, String) {
    let extension = if cfg!(windows) { "dll" } else { "so" };
    let (prepare, prefix) = match mysql.is_mariadb() {
        true => (
            "SET GLOBAL rpl_semi_sync_master_wait_point = AFTER_SYNC".to_owned(),
            "rpl_semi_sync_master",
        ),
        false => (
            format!("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.{extension}'"),
            "rpl_semi_sync_source",
        ),
    };
    (
        format!("{prepare}; SET GLOBAL {prefix}_timeout = 300000, GLOBAL {prefix}_enabled = ON"),
        format!("SET GLOBAL {prefix}_enabled = OFF"),
    )
}
