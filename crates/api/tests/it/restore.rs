//! Backup and restore with the real `mysqldump` and `mysql` clients, under running instances.

use std::{collections::BTreeSet, process::Stdio, time::Duration};

use flashmart_stack::{MySql, find_program, wait_until};
use futures_util::future::join_all;
use reqwest::Url;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::sleep,
};

use crate::harness::{
    Instance, Method, Request, TestEnvironment, build_sale_body, database_faults::wait_for_expiry,
};

/// Covers two runs of each job that is scheduled every second.
const TWO_JOB_INTERVALS: Duration = Duration::from_millis(2200);
const UNPAID_ORDER_COUNT: u64 = 20;
const PASSWORD: &str = "a long enough password";

/// Builds a command that runs `program` as `root` on the environment's database.
async fn build_client_command(program: &str, environment: &TestEnvironment) -> Command {
    let mysql = MySql::shared().await;
    let mut command = Command::new(find_program(program).unwrap());
    command.args(["--no-defaults", "--user=root", "--host=127.0.0.1"]);
    command.arg(format!("--port={}", mysql.port())).env("MYSQL_PWD", mysql.password());
    command.arg(&Url::parse(&environment.database_url).unwrap().path()[1..]).kill_on_drop(true);
    command
}

/// Runs the backup command of `docs/operations.md`.
async fn dump_database(environment: &TestEnvironment) -> String {
    let (program, options): (_, &[&str]) = match MySql::shared().await.is_mariadb() {
        true => ("mariadb-dump", &[]),
        false => ("mysqldump", &["--set-gtid-purged=OFF"]),
    };
    let mut command = build_client_command(program, environment).await;
    // `--hex-blob` keeps the dump valid UTF-8.
    command.args(["--single-transaction", "--hex-blob"]).args(options);
    let output = command.output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A `mysql` client that receives a dump in parts. Dropping it interrupts the restore.
struct Restore<'a> {
    client: Child,
    output_lines: Lines<BufReader<ChildStdout>>,
    remaining_dump: &'a str,
}

impl<'a> Restore<'a> {
    async fn start(environment: &TestEnvironment, dump: &'a str) -> Self {
        let program = if MySql::shared().await.is_mariadb() { "mariadb" } else { "mysql" };
        let mut command = build_client_command(program, environment).await;
        command.args(["--unbuffered", "--skip-column-names"]);
        let mut client = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let output_lines = BufReader::new(client.stdout.take().unwrap()).lines();
        Self { client, output_lines, remaining_dump: dump }
    }

    /// Executes the dump up to and including the rows of `table`.
    async fn run_through_table(&mut self, table: &str) {
        const TABLE_END: &str = "UNLOCK TABLES;\n";
        let start = self.remaining_dump.find(&format!("LOCK TABLES `{table}`")).unwrap();
        let end = start + self.remaining_dump[start..].find(TABLE_END).unwrap() + TABLE_END.len();
        self.run_prefix(end).await;
    }

    async fn finish(mut self) {
        self.run_prefix(self.remaining_dump.len()).await;
    }

    async fn run_prefix(&mut self, length: usize) {
        let part;
        (part, self.remaining_dump) = self.remaining_dump.split_at(length);
        let input = format!("{part}\nSELECT 'executed';\n");
        self.client.stdin.as_mut().unwrap().write_all(input.as_bytes()).await.unwrap();
        let line = self.output_lines.next_line().await.unwrap();
        assert_eq!(line.as_deref(), Some("executed"), "the mysql client failed");
    }
}

fn set_read_only(instance: &Instance, enabled: bool) -> Request {
    instance.request_as_admin(Method::PUT, "admin/read-only").json(json!({"enabled": enabled}))
}

/// Asserts that each kind of write gets 503, and that no job changes a table.
async fn assert_no_writes(environment: &TestEnvironment, instance: &Instance, order_id: &str) {
    let checksums = environment.get_table_checksums().await;
    let token = &environment.admin_token;
    let writes = [
        instance.purchase(1, token),
        instance.check_out(&[(1, 1)], token),
        instance.pay_order(order_id, token),
        instance.cancel_order(order_id, token),
        instance.sign_up("alice", PASSWORD),
        instance.update_price(1, 1),
        instance.restock_product(1, 1),
        instance.request_as_admin(Method::DELETE, "products/1"),
        instance.request_as_admin(Method::POST, "sales").json(build_sale_body(1, 1, json!({}))),
    ];
    let responses = join_all(writes.map(Request::into_future)).await;
    let statuses: Vec<_> = responses.iter().map(|response| response.status).collect();
    assert_eq!(statuses, [503; 9], "{responses:?}");
    sleep(TWO_JOB_INTERVALS).await;
    assert_eq!(environment.get_table_checksums().await, checksums, "a table changed");
}

/// Creates product 1, sale 1 and unpaid orders, and dumps them as pending but overdue. Returns once
/// they have expired in the live database, with the dump and the orders' ids.
async fn dump_overdue_orders(
    environment: &TestEnvironment,
    instance: &Instance,
) -> (String, Vec<String>) {
    let sale_id = instance.create_sale(100, json!({"per_user_limit": 100})).await;
    instance.restock_product(1, 10).await.assert_status(200);
    let mut order_ids = Vec::new();
    for _ in 0..UNPAID_ORDER_COUNT {
        let response = instance.purchase(sale_id, &environment.admin_token).await;
        order_ids.push(response.assert_status(201).get_string("id"));
    }
    instance.process.kill();
    environment.execute_sql("UPDATE orders SET expires_at = UTC_TIMESTAMP(3)").await;
    let dump = dump_database(environment).await;
    instance.process.restart().await;
    wait_for_expiry(environment, &order_ids.iter().map(String::as_str).collect::<Vec<_>>()).await;
    (dump, order_ids)
}

async fn assert_restore_loses_no_stock(is_read_only: bool) {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let (dump, order_ids) = dump_overdue_orders(&environment, &instance).await;
    if is_read_only {
        set_read_only(&instance, true).await.assert_status(200);
    }

    let mut restore = Restore::start(&environment, &dump).await;
    // After `orders`, the restored pending orders stand beside stock that already has their units.
    // After `switches`, the dump has turned read-only mode off.
    for table in ["orders", "switches"] {
        restore.run_through_table(table).await;
        assert_no_writes(&environment, &instance, &order_ids[0]).await;
    }
    restore.finish().await;

    wait_for_expiry(&environment, &order_ids.iter().map(String::as_str).collect::<Vec<_>>()).await;
    assert_eq!(environment.query_i64("SELECT remaining FROM sale_stock").await, 100);
    wait_until("purchases resume", async || {
        instance.purchase(1, &environment.admin_token).await.status == 201
    })
    .await;
    environment.assert_audit_balanced().await;
}

#[tokio::test]
async fn no_job_or_request_writes_during_a_restore_in_read_only_mode() {
    assert_restore_loses_no_stock(true).await;
}

#[tokio::test]
async fn no_job_or_request_writes_during_a_restore_without_read_only_mode() {
    assert_restore_loses_no_stock(false).await;
}

#[tokio::test]
async fn an_interrupted_restore_blocks_writes_until_an_admin_enables_them() {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let (dump, order_ids) = dump_overdue_orders(&environment, &instance).await;

    Restore::start(&environment, &dump).await.run_through_table("orders").await;
    instance.process.restart().await;
    assert_no_writes(&environment, &instance, &order_ids[0]).await;

    set_read_only(&instance, false).await.assert_status(200);
    instance.check_out(&[(1, 1)], &environment.admin_token).await.assert_status(201);
}

/// Returns the key prefixes of the fencing token counters in Redis after a checkout on `instance`.
async fn find_lock_prefixes(
    environment: &TestEnvironment,
    instance: &Instance,
) -> BTreeSet<String> {
    let list_keys = async || {
        environment.redis.command::<BTreeSet<String>>(&["KEYS", "*:token:*"]).await.unwrap()
    };
    environment.redis.command::<()>(&["FLUSHALL"]).await.unwrap();
    let mut keys = BTreeSet::new();
    // A checkout proceeds without its lock if a Redis command times out.
    wait_until("a checkout acquires its lock", async || {
        instance.check_out(&[(1, 1)], &environment.admin_token).await.assert_status(201);
        keys = list_keys().await;
        !keys.is_empty()
    })
    .await;
    keys.into_iter().map(|key| key.split(":token:").next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn an_instance_restarted_after_a_restore_uses_the_same_lock_names() {
    let environment = TestEnvironment::new().await;
    let [a, b] = environment.start_two_instances().await;
    a.create_product(1000).await;
    let dump = dump_database(&environment).await;
    a.update_price(1, 2000).await.assert_status(200);

    Restore::start(&environment, &dump).await.finish().await;
    for instance in [&a, &b] {
        wait_until("the restored price is served and writes resume", async || {
            instance.get("products/1").await.body["price_cents"] == 1000
                && instance.restock_product(1, 1).await.status == 200
        })
        .await;
    }
    a.update_price(1, 3000).await.assert_status(200);
    b.process.restart().await;

    let prefixes_of_a = find_lock_prefixes(&environment, &a).await;
    assert_eq!(prefixes_of_a.len(), 1, "{prefixes_of_a:?}");
    assert_eq!(find_lock_prefixes(&environment, &b).await, prefixes_of_a);
}

#[tokio::test]
async fn a_copy_of_the_database_shares_no_redis_key_with_the_original() {
    let original = TestEnvironment::new().await;
    original.execute_sql("INSERT INTO products (name, price_cents) VALUES ('Teapot', 1000)").await;
    let dump = dump_database(&original).await;

    for freshness in ["binlog", "delete", "double-delete"] {
        let copy = TestEnvironment::with_empty_database(MySql::shared().await).await;
        Restore::start(&copy, &dump).await.finish().await;
        copy.execute_sql("UPDATE users SET username = 'copied admin'").await;
        let start_instance = |environment: &TestEnvironment| {
            let builder = original.build_instance().env("FLASHMART_FRESHNESS", freshness);
            builder.env("DATABASE_URL", &environment.database_url).start()
        };
        let read_values = async |instance: &Instance| {
            let product = instance.get("products/1").await.assert_status(200);
            let user = instance.request_as_admin(Method::GET, "me").await.assert_status(200);
            let is_copied_user = user.get_string("username") == "copied admin";
            let write_status = instance.restock_product(1, 1).await.status;
            (product.get_u64("price_cents"), is_copied_user, write_status)
        };
        let (on_original, on_copy) = tokio::join!(start_instance(&original), start_instance(&copy));

        on_copy.update_price(1, 1).await.assert_status(200);
        set_read_only(&on_copy, true).await.assert_status(200);
        assert_eq!(read_values(&on_copy).await, (1, true, 503), "{freshness}");
        assert_eq!(read_values(&on_original).await, (1000, false, 200), "{freshness}");

        // A new instance has an empty L1, so it reads what the others stored in Redis.
        let on_original = start_instance(&original).await;
        assert_eq!(read_values(&on_original).await, (1000, false, 200), "{freshness}");
        assert_eq!(read_values(&on_copy).await, (1, true, 503), "{freshness}");
    }
}
