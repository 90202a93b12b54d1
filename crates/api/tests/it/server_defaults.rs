//! No global variable and no `init_connect` statement of the MySQL server changes a result.

use chrono::{DateTime, TimeDelta, Utc};
use flashmart_stack::{MySql, wait_until};
use serde_json::json;
use sqlx::{AssertSqlSafe, Executor, MySqlConnection};

use crate::harness::{
    Instance, Method, TestEnvironment,
    database_faults::{ServiceAccount, build_overdue_statement},
};

/// Altered by a wrong character set, by `NO_BACKSLASH_ESCAPES` and by `ANSI_QUOTES`.
const PRODUCT_NAME: &str = r#"茶壶 🫖 \n 'a' "b""#;
const PASSWORD: &str = "a long enough password";

/// Each is a value of `init_connect`. Settings that could mask each other are in different entries.
const INIT_CONNECT_VALUES: [&str; 5] = [
    "SET autocommit = 0, sql_mode = '', time_zone = '+13:00', auto_increment_increment = 7",
    "SET sql_select_limit = 1, sql_safe_updates = 1, max_join_size = 1, group_concat_max_len = 4,
         sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH', completion_type = CHAIN;
     SET NAMES latin1",
    "SET timestamp = 2000000000, completion_type = 'RELEASE', sql_auto_is_null = 1
         /*!80000 , max_execution_time = 1 */",
    "SET SESSION TRANSACTION ISOLATION LEVEL SERIALIZABLE, READ ONLY; SET sql_select_limit = 0",
    "START TRANSACTION WITH CONSISTENT SNAPSHOT",
];

const GLOBAL_VARIABLES: [(&str, &str); 8] = [
    ("autocommit", "0"),
    ("sql_select_limit", "1"),
    ("sql_safe_updates", "1"),
    ("max_join_size", "1"),
    ("sql_mode", "'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH'"),
    ("time_zone", "'-11:00'"),
    ("completion_type", "CHAIN"),
    ("character_set_server", "latin1"),
];

/// Sends every kind of write, and checks the responses. `sql_client` has default session variables.
async fn run_workload(instance: &Instance, sql_client: &mut MySqlConnection) {
    let (_, token) = instance.create_user("爱丽丝", PASSWORD).await;
    let sale_ids = instance.create_sale_per_strategy(10).await;
    let body = json!({"name": PRODUCT_NAME, "price_cents": 1000, "stock": 4});
    let response = instance.request_as_admin(Method::POST, "products").json(body).await;
    let product_id = response.assert_status(201).get_u64("id");
    let other_product_id = instance.create_product(10).await;
    let response = instance.restock_product(product_id, 6).await.assert_status(200);
    assert_eq!(response.get_u64("available"), 10);
    instance.update_price(product_id, 1200).await.assert_status(200);

    let mut order_ids = Vec::new();
    for sale_id in sale_ids {
        let order = instance.purchase(sale_id, &token).await.assert_status(201);
        let expires_at: DateTime<Utc> = order.get_string("expires_at").parse().unwrap();
        let time_left = expires_at - Utc::now();
        assert!((TimeDelta::minutes(10)..TimeDelta::minutes(16)).contains(&time_left), "{order:?}");
        order_ids.push(order.get_string("id"));
    }
    let cart = [(product_id, 2), (other_product_id, 3)];
    let check_out = async || instance.check_out(&cart, &token).idempotency_key("cart").await;
    let order = check_out().await.assert_status(201);
    assert_eq!(order.get_u64("total_cents"), 5400);
    assert_eq!(check_out().await.assert_status(201).body, order.body);
    instance.pay_order(&order.get_string("id"), &token).await.assert_status(200);
    instance.cancel_order(&order_ids[0], &token).await.assert_status(200);

    let edits = format!(
        "{}; UPDATE products SET price_cents = 1300 WHERE id = {product_id}",
        build_overdue_statement(&[&order_ids[1], &order_ids[2]])
    );
    sql_client.execute(AssertSqlSafe(edits)).await.unwrap();
    wait_until("the overdue orders expire and the SQL edit is served", async || {
        let orders = instance.get("orders").token(&token).await.assert_status(200).body;
        let orders = orders["items"].as_array().unwrap();
        assert_eq!(orders.len(), 5);
        let product = instance.get(&format!("products/{product_id}")).await.assert_status(200);
        assert_eq!(product.get_string("name"), PRODUCT_NAME);
        orders.iter().filter(|order| order["status"] == "expired").count() == 2
            && product.get_u64("price_cents") == 1300
    })
    .await;
    instance.wait_for_health("feed", "current").await;
    for (path, expected_count) in [("products", 6), ("sales", 4)] {
        let page = instance.get(path).await.assert_status(200).body;
        assert_eq!(page["items"].as_array().unwrap().len(), expected_count, "{path}");
    }
}

/// Asserts that [`run_workload`]'s writes are committed. No instance may be running.
async fn assert_workload_stored(environment: &TestEnvironment) {
    let mut statuses: Vec<_> = environment.get_order_statuses().await.into_values().collect();
    statuses.sort();
    assert_eq!(statuses, ["cancelled", "expired", "expired", "paid", "pending"]);
    let select_name = "SELECT name FROM products WHERE price_cents = 1300";
    assert_eq!(environment.query_strings(select_name).await, [PRODUCT_NAME]);
    let count_users = "SELECT COUNT(*) FROM users WHERE username = '爱丽丝'";
    assert_eq!(environment.query_i64(count_users).await, 1);
    assert_eq!(environment.query_i64("SELECT SUM(available) FROM product_stock").await, 15);
    assert_eq!(environment.query_i64("SELECT SUM(remaining) FROM sale_stock").await, 39);
    environment.assert_audit_balanced().await;
}

/// Executes `apply`, migrates a new database and runs the workload on it, then executes `revert`.
async fn assert_results_unchanged(mysql: &MySql, apply: &str, revert: &str) {
    println!("{apply}");
    let mut environment = TestEnvironment::with_empty_database(mysql).await;
    let account = ServiceAccount::create(&environment).await;
    let mut sql_client = environment.connect_sql().await;
    sql_client.execute(AssertSqlSafe(apply)).await.unwrap();

    for arguments in ["migrate", "tokens --count 1 --admin"] {
        let command = environment.build_command(arguments);
        let stdout = command.env("DATABASE_URL", &account.database_url).expect_success().await;
        environment.admin_token = stdout.trim().to_owned();
    }
    let instance = account.start_instance(&environment).await;
    run_workload(&instance, &mut sql_client).await;
    instance.process.kill();

    // The audit must report every discrepancy under these settings too.
    sql_client.execute("UPDATE product_stock SET received = received + 1").await.unwrap();
    let audit = environment.build_command("audit").env("DATABASE_URL", &account.database_url);
    let output = audit.run().await;
    let report = output.stdout + &output.stderr;
    assert_eq!(report.lines().filter(|line| line.contains("received")).count(), 6, "{report}");
    sql_client.execute("UPDATE product_stock SET received = received - 1").await.unwrap();

    sql_client.execute(AssertSqlSafe(revert)).await.unwrap();
    assert_workload_stored(&environment).await;
}

#[tokio::test]
async fn global_variables_change_no_result() {
    let mysql = MySql::start().await;
    let apply = GLOBAL_VARIABLES.map(|(name, value)| format!("SET GLOBAL {name} = {value}"));
    let revert = GLOBAL_VARIABLES.map(|(name, _)| format!("SET GLOBAL {name} = DEFAULT"));
    assert_results_unchanged(&mysql, &apply.join("; "), &revert.join("; ")).await;
}

#[tokio::test]
async fn init_connect_changes_no_result() {
    let mysql = MySql::start().await;
    for statements in INIT_CONNECT_VALUES {
        let apply = format!("SET GLOBAL init_connect = \"{statements}\"");
        assert_results_unchanged(&mysql, &apply, "SET GLOBAL init_connect = ''").await;
    }
}
