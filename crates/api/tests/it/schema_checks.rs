//! What each command does with a database that is empty, outdated, newer, or another application's.

use flashmart_stack::MySql;

use crate::{harness::TestEnvironment, migration::load_v0_1_0_database};

const POPULATING_COMMANDS: [&str; 3] = ["seed --products 1", "tokens --count 1", "create-admin"];

async fn create_empty_environment() -> TestEnvironment {
    TestEnvironment::with_empty_database(MySql::shared().await).await
}

/// Asserts that `command` fails with one line that contains `expected_text`, and changes no table.
async fn assert_rejected(env: &TestEnvironment, command: &str, expected_text: &str) {
    let initial_checksums = env.get_table_checksums().await;
    let error = env.build_command(command).expect_error_line().await;
    assert!(error.contains(expected_text), "{command}: {error}");
    assert_eq!(env.get_table_checksums().await, initial_checksums, "{command}");
}

#[tokio::test]
async fn audit_does_not_migrate_an_empty_database() {
    let env = create_empty_environment().await;

    let error = env.build_command("audit").expect_error_line().await;

    assert!(error.contains("flashmart migrate"), "{error}");
    assert_eq!(env.query_strings("SHOW TABLES").await, [""; 0]);
}

#[tokio::test]
async fn audit_needs_only_the_select_privilege() {
    let env = TestEnvironment::new().await;
    env.execute_sql("CREATE USER auditor IDENTIFIED BY 'secret'; GRANT SELECT ON * TO auditor")
        .await;
    let (_, address_and_database) = env.database_url.split_once('@').unwrap();

    let url = format!("mysql://auditor:secret@{address_and_database}");
    env.build_command("audit").env("DATABASE_URL", url).expect_success().await;
}

#[tokio::test]
async fn populating_commands_migrate_an_empty_database() {
    for command in POPULATING_COMMANDS {
        let env = create_empty_environment().await;
        env.build_command(command).expect_success().await;
        env.assert_audit_balanced().await;
    }
}

#[tokio::test]
async fn audit_and_populating_commands_do_not_upgrade_an_outdated_database() {
    let env = load_v0_1_0_database(MySql::shared().await).await;

    for command in POPULATING_COMMANDS.into_iter().chain(["audit"]) {
        assert_rejected(&env, command, "flashmart migrate").await;
    }
}

#[tokio::test]
async fn every_command_rejects_a_database_of_a_newer_version() {
    let env = TestEnvironment::new().await;
    env.execute_sql(
        "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time)
         VALUES (9999, 'future', TRUE, '', 0)",
    )
    .await;

    for command in POPULATING_COMMANDS.into_iter().chain(["audit", "migrate", "serve"]) {
        assert_rejected(&env, command, "9999").await;
    }
}

#[tokio::test]
async fn conflicting_table_is_reported_before_any_change() {
    let env = create_empty_environment().await;
    env.execute_sql("CREATE TABLE orders (id INT); INSERT INTO orders VALUES (1)").await;

    for command in ["migrate", "serve", "seed --products 1"] {
        assert_rejected(&env, command, "orders").await;
        assert_eq!(env.query_strings("SHOW TABLES").await, ["orders"]);
    }

    env.execute_sql("RENAME TABLE orders TO stock_adjustments").await;
    assert_rejected(&env, "migrate", "stock_adjustments").await;

    env.execute_sql("RENAME TABLE stock_adjustments TO unrelated").await;
    env.build_command("migrate").expect_success().await;
    assert_eq!(env.query_i64("SELECT COUNT(*) FROM unrelated").await, 1);
}
