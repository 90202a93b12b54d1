//! Faults in which Redis or MySQL still responds to a ping. Health, metrics and the log report
//! each with the server's own error, and the instance recovers when it ends.

use flashmart_stack::{MySql, wait_until};
use futures_util::future::join_all;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Executor};

use crate::harness::{
    Instance, Request, TestEnvironment,
    database_faults::{ServiceAccount, build_semi_sync_statements, find_warnings},
};

const STOCK: u64 = 1_000_000;

/// Returns the body of `/health/ready`, which has `errors` for a loopback caller.
async fn get_readiness(instance: &Instance) -> Value {
    instance.get("/health/ready").await.assert_status(200).body
}

async fn assert_redis_fault_reported(inject: &[&str], revert: &[&str], error_text: &str) {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let product_id = instance.create_product(STOCK).await;
    let place_order = async || {
        let token = &environment.admin_token;
        let order = instance.check_out(&[(product_id, 1)], token).await.assert_status(201);
        instance.pay_order(&order.get_string("id"), token).await.assert_status(200);
    };

    environment.redis.command::<()>(inject).await.unwrap();
    wait_until(&format!("health and metrics report {inject:?}"), async || {
        place_order().await;
        let readiness = get_readiness(&instance).await;
        readiness["redis"] == "degraded"
            && readiness["errors"]["redis"].to_string().contains(error_text)
            && instance.get_metric("flashmart_redis_degraded").await == 1.0
    })
    .await;
    for _ in 0..20 {
        place_order().await;
    }
    let warnings = find_warnings(&instance, error_text);
    assert_eq!(warnings.len(), 1, "{inject:?}: {warnings:#?}");
    let forwarded = instance.get("/health/ready").header("X-Forwarded-For", "203.0.113.7").await;
    assert_eq!(forwarded.assert_status(200).body.get("errors"), None);

    environment.redis.command::<()>(revert).await.unwrap();
    wait_until(&format!("health and metrics recover after {revert:?}"), async || {
        place_order().await;
        instance.get_health("redis").await == "up"
            && instance.get_metric("flashmart_redis_degraded").await == 0.0
    })
    .await;
}

#[tokio::test]
async fn redis_out_of_memory_and_acl_errors_are_reported_once_while_checkouts_succeed() {
    let set_max_memory = |bytes| ["CONFIG", "SET", "maxmemory", bytes];
    let set_acl = |rule| ["ACL", "SETUSER", "default", rule];
    let faults = [
        (set_max_memory("1"), set_max_memory("0"), "maxmemory"),
        (set_acl("resetchannels"), set_acl("allchannels"), "channel"),
        (set_acl("-@scripting"), set_acl("+@all"), "no permissions"),
    ];
    join_all(faults.iter().map(|(inject, revert, error_text)| {
        assert_redis_fault_reported(inject, revert, error_text)
    }))
    .await;
}

/// An instance that connects as a [`ServiceAccount`], with an open sale.
struct MySqlFixture {
    environment: TestEnvironment,
    account: ServiceAccount,
    instance: Instance,
    sale_id: u64,
}

impl MySqlFixture {
    async fn new(mysql: &MySql) -> Self {
        let environment = TestEnvironment::with_mysql(mysql).await;
        let account = ServiceAccount::create(&environment).await;
        // MySQL counts only the connections that were opened under a limit.
        let set_limit = format!("ALTER USER {} WITH MAX_USER_CONNECTIONS 100", account.name);
        environment.execute_sql(&set_limit).await;
        let instance = account.start_instance(&environment).await;
        let sale_id = instance.create_sale(STOCK, json!({"per_user_limit": STOCK})).await;
        Self { environment, account, instance, sale_id }
    }

    /// Sends more concurrent reads and writes than the pools have open connections. Asserts that
    /// each succeeds or gets 503, and returns whether all succeeded.
    async fn send_burst(&self) -> bool {
        let (instance, token) = (&self.instance, &self.environment.admin_token);
        let requests = (0..8).flat_map(|_| {
            let list_orders = instance.get("orders").token(token);
            [instance.purchase(self.sale_id, token), instance.restock_product(1, 1), list_orders]
        });
        let responses = join_all(requests.map(Request::into_future)).await;
        for response in &responses {
            assert!(matches!(response.status, 200 | 201 | 503), "{response:?}");
        }
        responses.iter().all(|response| response.status != 503)
    }

    /// Executes `inject` and `revert` on one connection. `error_text` is part of MySQL's message,
    /// or empty if the server sends none.
    async fn assert_fault_reported(&self, inject: &str, revert: &str, error_text: &str) {
        let instance = &self.instance;
        let initial_warning_count = find_warnings(instance, error_text).len();
        let mut sql_client = self.environment.connect_sql().await;

        sql_client.execute(AssertSqlSafe(inject)).await.unwrap();
        wait_until(&format!("health, metrics and the log report {inject}"), async || {
            self.send_burst().await;
            let readiness = get_readiness(instance).await;
            (readiness["mysql"] == "degraded" || readiness["mysql"] == "down")
                && readiness["errors"]["mysql"]
                    .as_str()
                    .is_some_and(|error| error.contains(error_text))
                && instance.get_metric("flashmart_mysql_degraded").await == 1.0
                && find_warnings(instance, error_text).len() > initial_warning_count
        })
        .await;

        sql_client.execute(AssertSqlSafe(revert)).await.unwrap();
        wait_until(&format!("the instance recovers after {revert}"), async || {
            self.send_burst().await
                && instance.get_health("mysql").await == "up"
                && instance.get_metric("flashmart_mysql_degraded").await == 0.0
        })
        .await;
        self.environment.assert_audit_balanced().await;
    }
}

#[tokio::test]
async fn max_user_connections_is_reported_with_the_error_of_mysql() {
    let fixture = MySqlFixture::new(MySql::shared().await).await;
    let set_limit =
        |limit| format!("ALTER USER {} WITH MAX_USER_CONNECTIONS {limit}", fixture.account.name);
    fixture.assert_fault_reported(&set_limit(2), &set_limit(100), "max_user_connections").await;
}

#[tokio::test]
async fn a_changed_password_is_reported_with_the_error_of_mysql() {
    let fixture = MySqlFixture::new(MySql::shared().await).await;
    let set_password =
        |password| format!("ALTER USER {} IDENTIFIED BY '{password}'", fixture.account.name);
    let (inject, revert) = (set_password("changed"), set_password("secret"));
    fixture.assert_fault_reported(&inject, &revert, "Access denied").await;
}

#[tokio::test]
async fn rejected_writes_and_hanging_commits_are_reported() {
    let mysql = MySql::start().await;
    let fixture = MySqlFixture::new(&mysql).await;

    let (inject, revert) = ("SET GLOBAL read_only = ON", "SET GLOBAL read_only = OFF");
    fixture.assert_fault_reported(inject, revert, "--read-only").await;

    // As on a full disk, a commit neither completes nor fails.
    let (inject, revert) = build_semi_sync_statements(&mysql);
    fixture.assert_fault_reported(&inject, &revert, "").await;
}
