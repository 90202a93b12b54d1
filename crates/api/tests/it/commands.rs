//! The subcommands of `flashmart`.

use flashmart_stack::{MySql, wait_until};
use futures_util::future::join_all;

use crate::harness::TestEnvironment;

#[tokio::test]
async fn instances_migrate_an_empty_database_concurrently_and_commands_populate_it() {
    let env = TestEnvironment::with_empty_database(MySql::shared().await).await;
    let instances = join_all((0..4).map(|_| env.start_instance())).await;
    let a = &instances[0];
    let run_command = |arguments| env.build_command(arguments).expect_success();

    assert_eq!(run_command("migrate").await, "");
    assert!(run_command("seed --products 2001").await.starts_with("Added 2001 products. Sale 1 "));
    let count_products = "SELECT COUNT(*) FROM products JOIN product_stock ON id = product_id";
    assert_eq!(env.query_i64(count_products).await, 2001);

    let (lines_output, json_output, csv_output) = tokio::join!(
        run_command("tokens --count 3"),
        run_command("tokens --count 2 --format JSON"),
        run_command("tokens --count 1 --admin --format csv")
    );
    let json_tokens: Vec<String> = serde_json::from_str(&json_output).unwrap();
    assert_eq!((lines_output.lines().count(), json_tokens.len()), (3, 2));
    assert_eq!(env.query_i64("SELECT COUNT(*) FROM users").await, 4);
    wait_until("sale 1 is visible", async || a.get("sales/1").await.status == 200).await;
    a.purchase(1, lines_output.lines().next().unwrap()).await.assert_status(201);
    let same_user = a.purchase(1, &json_tokens[0]).await;
    assert_eq!(same_user.outcome(), "limit_reached", "both commands must name the same user");
    let csv_row = csv_output.strip_prefix("user_id,token\n").unwrap();
    let (admin_id, admin_token) = csv_row.trim().split_once(',').unwrap();
    assert_eq!(a.get("me").token(admin_token).await.get_u64("id").to_string(), admin_id);

    let create_admin = || env.build_command("create-admin");
    let stdout = create_admin().env("FLASHMART_ADMIN_PASSWORD", "").expect_success().await;
    let password = stdout.split("Password: ").nth(1).unwrap().trim();
    let login_token = a.log_in("admin", password).await.assert_status(201).get_string("token");
    for token in [admin_token, &login_token] {
        a.get("admin/audit").token(token).await.assert_status(200);
    }
    assert!(create_admin().expect_error_line().await.contains("admin is taken"));

    assert_eq!(run_command("audit").await, "The audit balances.\n");
    env.execute_sql("UPDATE sale_stock SET remaining = 100").await;
    let audit = env.build_command("audit").run().await;
    assert!(audit.exit_code == 1 && audit.stdout.contains("sale 1: began with 100"), "{audit:?}");
    assert_eq!(a.get("admin/audit").token(admin_token).await.body["balanced"], false);

    env.execute_sql("DROP TABLE order_lines").await;
    let error = env.build_command("audit").expect_error_line().await;
    assert_eq!(error.matches("order_lines").count(), 1, "{error}");
}
