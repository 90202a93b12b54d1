//! Upgrading a database that Flashmart 0.1.0 wrote.
//!
//! The fixture has checkouts and sale orders in every status, quoted and unquoted idempotency keys,
//! a deleted product with an open sale, a settled sale, and three look-alike usernames.

use std::{collections::BTreeMap, fs};

use flashmart_stack::{MySql, Proxy, wait_until};
use serde::Deserialize;
use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Executor, Row};

use crate::harness::{AssertProblem, Instance, TestEnvironment};

const DATABASE_DUMP: &str = include_str!("fixtures/v0_1_0_database.sql");
const RECORDED_RESPONSES: &str = include_str!("fixtures/v0_1_0_responses.json");
const MIGRATIONS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../migrations");
/// The number of migrations that 0.1.0 has.
const V0_1_0_MIGRATION_COUNT: usize = 2;

/// The responses of 0.1.0 for the data in [`DATABASE_DUMP`].
#[derive(Deserialize)]
struct Recording {
    users: Vec<RecordedUser>,
    keyed_requests: Vec<KeyedRequest>,
    public_reads: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct RecordedUser {
    id: u64,
    username: String,
    password: String,
    orders: Vec<Value>,
}

#[derive(Deserialize)]
struct KeyedRequest {
    username: String,
    path: String,
    body: Value,
    key: String,
    order_id: String,
}

pub async fn load_v0_1_0_database(mysql: &MySql) -> TestEnvironment {
    let env = TestEnvironment::with_empty_database(mysql).await;
    env.execute_sql(DATABASE_DUMP).await;
    env
}

/// An instance on the upgraded fixture, with every recorded user logged in.
struct UpgradedDatabase {
    env: TestEnvironment,
    instance: Instance,
    recording: Recording,
    tokens_by_username: BTreeMap<String, String>,
}

impl UpgradedDatabase {
    async fn new() -> Self {
        let env = load_v0_1_0_database(MySql::shared().await).await;
        env.build_command("migrate").expect_success().await;
        env.assert_audit_balanced().await;
        let instance = env.build_instance().env("FLASHMART_MAX_UNPAID_UNITS", 5).start().await;
        let recording: Recording = serde_json::from_str(RECORDED_RESPONSES).unwrap();
        let mut tokens_by_username = BTreeMap::new();
        for RecordedUser { username, password, .. } in &recording.users {
            let login = instance.log_in(username, password).await.assert_status(201);
            tokens_by_username.insert(username.clone(), login.get_string("token"));
        }
        Self { env, instance, recording, tokens_by_username }
    }
}

/// Removes from `actual` the object fields that `recorded` lacks, which later versions may add.
fn remove_new_fields(actual: &mut Value, recorded: &Value) {
    match actual {
        Value::Object(fields) => fields.retain(|name, value| {
            recorded.get(name).inspect(|recorded| remove_new_fields(value, recorded)).is_some()
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                remove_new_fields(item, &recorded[index]);
            }
        }
        _ => {}
    }
}

#[track_caller]
fn assert_matches_recording(mut actual: Value, recorded: &Value) {
    remove_new_fields(&mut actual, recorded);
    assert_eq!(&actual, recorded);
}

#[tokio::test]
async fn users_products_sales_and_orders_read_the_same_after_the_upgrade() {
    let UpgradedDatabase { env: _env, instance, recording, tokens_by_username } =
        UpgradedDatabase::new().await;

    for (path, recorded) in &recording.public_reads {
        assert_matches_recording(instance.get(path).await.assert_status(200).body, recorded);
    }
    for user in &recording.users {
        let get_body = async |path: &str| {
            instance
                .get(path)
                .token(&tokens_by_username[&user.username])
                .await
                .assert_status(200)
                .body
        };
        let role = if user.username == "admin" { "admin" } else { "buyer" };
        let profile = json!({"id": user.id, "username": user.username, "role": role});
        assert_matches_recording(get_body("me").await, &profile);
        assert_matches_recording(get_body("orders").await, &json!({"items": user.orders}));
        for order in &user.orders {
            let path = format!("orders/{}", order["id"].as_str().unwrap());
            assert_matches_recording(get_body(&path).await, order);
        }
    }
}

#[tokio::test]
async fn idempotency_keys_replay_after_the_upgrade() {
    let UpgradedDatabase { env, instance, recording, tokens_by_username } =
        UpgradedDatabase::new().await;
    let initial_order_count = env.count_orders().await;

    for KeyedRequest { username, path, body, key, .. } in &recording.keyed_requests {
        let request = instance.post(path).token(&tokens_by_username[username]).idempotency_key(key);
        let replay = request.json(body.clone()).await.assert_status(201);
        assert_eq!(replay.header("Idempotent-Replayed"), "true", "{key}");
        // 0.1.0 stored two orders for `both` and `"both"`. They are one key now, for the first order.
        let mut requests = recording.keyed_requests.iter();
        let original = requests.find(|each| each.key.trim_matches('"') == key.trim_matches('"'));
        assert_eq!(replay.get_string("id"), original.unwrap().order_id, "{key}");
    }
    assert_eq!(env.count_orders().await, initial_order_count);
}

#[tokio::test]
async fn pending_orders_can_be_cancelled_after_the_upgrade() {
    let UpgradedDatabase { env, instance, recording, tokens_by_username } =
        UpgradedDatabase::new().await;

    for user in &recording.users {
        for order in user.orders.iter().filter(|order| order["status"] == "pending") {
            let token = &tokens_by_username[&user.username];
            instance.cancel_order(order["id"].as_str().unwrap(), token).await.assert_status(200);
        }
    }

    env.assert_audit_balanced().await;
    let select_stock = "SELECT available FROM product_stock WHERE product_id = 4";
    assert_eq!(env.query_i64(select_stock).await, 93 + 1 + 3, "a checkout and the settled sale");
    assert_eq!(env.query_i64("SELECT remaining FROM sale_stock WHERE sale_id = 1").await, 16 + 2);
}

#[tokio::test]
async fn limits_and_uniqueness_apply_to_existing_rows_after_the_upgrade() {
    let UpgradedDatabase { env, instance, tokens_by_username, .. } = UpgradedDatabase::new().await;
    let token = &tokens_by_username["alice"];
    let purchase = |quantity| instance.purchase(1, token).json(json!({"quantity": quantity}));

    // alice holds 4 units of sale 1, whose limit is 6, and 3 units in an unpaid checkout.
    purchase(3).await.assert_problem(409, "limit_reached");
    purchase(2).await.assert_status(201);
    instance.check_out(&[(2, 3)], token).await.assert_problem(409, "unpaid_limit");
    instance.check_out(&[(2, 2)], token).await.assert_status(201);
    for look_alike in ["alic\u{435}", "\u{430}dmin", "张\u{200b}伟"] {
        instance.sign_up(look_alike, "correct horse").await.assert_problem(409, "username_taken");
    }
    let load_test_token = env.create_buyer_token().await;
    assert_eq!(instance.get("me").token(&load_test_token).await.get_u64("id"), 6);
    let select_settled = "SELECT settled FROM sale_stock WHERE sale_id = 3";
    wait_until("the deleted product's sale ends", async || {
        env.query_i64(select_settled).await == 1
    })
    .await;
    env.assert_audit_balanced().await;
}

/// Returns the statements of the migrations after the first `skipped_count`, in execution order.
fn read_migration_statements(skipped_count: usize) -> Vec<String> {
    let entries = fs::read_dir(MIGRATIONS_DIRECTORY).unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let scripts = paths[skipped_count..].iter().map(|path| fs::read_to_string(path).unwrap());
    let statements = scripts.collect::<String>();
    statements.split_terminator(";\n").map(|statement| statement.trim().to_owned()).collect()
}

/// Runs `flashmart migrate` once for each of `patterns`. Each run loses its connection after the
/// server has executed the statement that contains the pattern, so the next run must resume.
async fn interrupt_migration_after_each(env: &TestEnvironment, patterns: Vec<String>) {
    let proxy = Proxy::start(MySql::shared().await.port()).await;
    for pattern in patterns {
        let lost_reply = proxy.lose_reply_to(&pattern);
        let migrate =
            env.build_command("migrate").env("DATABASE_URL", proxy.url(&env.database_url));
        let output = migrate.run().await;
        assert!(lost_reply.has_fired() && output.exit_code == 1, "{pattern}: {output:?}");
    }
}

/// Returns every table's definition, and its content apart from random values and timestamps.
async fn describe_database(env: &TestEnvironment) -> Vec<String> {
    let select_users = "SELECT CONCAT_WS(' ', id, HEX(skeleton), token_nonce > 0) FROM users";
    let mut description = env.query_strings(&format!("{select_users} ORDER BY id")).await;
    let mut connection = env.connect_sql().await;
    for (table, checksum) in env.get_table_checksums().await {
        let definition = connection.fetch_one(AssertSqlSafe(format!("SHOW CREATE TABLE {table}")));
        description.push(definition.await.unwrap().get_unchecked(1));
        if !["users", "_sqlx_migrations"].contains(&&*table) {
            description.push(format!("{table}: checksum {checksum}"));
        }
    }
    description
}

async fn assert_same_after_migration(interrupted: &TestEnvironment, reference: &TestEnvironment) {
    for env in [interrupted, reference] {
        env.build_command("migrate").expect_success().await;
        env.assert_audit_balanced().await;
    }
    assert_eq!(describe_database(interrupted).await, describe_database(reference).await);
}

#[tokio::test]
async fn upgrade_resumes_after_an_interruption_at_each_statement() {
    let mysql = MySql::shared().await;
    let (env, reference) = tokio::join!(load_v0_1_0_database(mysql), load_v0_1_0_database(mysql));
    let mut patterns = vec!["REPLACE INTO _sqlx_migrations".to_owned()];
    patterns.extend(read_migration_statements(V0_1_0_MIGRATION_COUNT));
    // The program computes the skeletons after the last statement of migration 3.
    let later_statement_count = read_migration_statements(3).len();
    patterns.insert(patterns.len() - later_statement_count, "SET skeleton = ?".to_owned());
    patterns.push("SET success = TRUE".to_owned());

    interrupt_migration_after_each(&env, patterns).await;

    assert!(env.build_command("audit").expect_error_line().await.contains("flashmart migrate"));
    assert_same_after_migration(&env, &reference).await;
}

#[tokio::test]
async fn first_migration_resumes_after_an_interruption_at_each_statement() {
    let create_environment =
        async || TestEnvironment::with_empty_database(MySql::shared().await).await;
    let (env, reference) = tokio::join!(create_environment(), create_environment());
    let mut patterns = vec!["CREATE TABLE IF NOT EXISTS _sqlx_migrations".to_owned()];
    patterns.extend(read_migration_statements(0));

    interrupt_migration_after_each(&env, patterns).await;

    assert_same_after_migration(&env, &reference).await;
}
