//! The binlog reader and the heartbeat, against a real server.

use std::error::Error;

use flashmart_repository::{
    Pool,
    binlog::{
        BinlogEvent::{self, FullInvalidation, Skipped},
        BinlogReader, InvalidationReason, Position, RowKey, TrackedTable,
    },
    clock::ClockRepository,
};
use flashmart_stack::{MySql, Proxy, wait_until};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection};

/// The reader needs only the key column, so `products` has a column of each kind of type.
const CREATE_TABLES: &str = "
    CREATE TABLE products (id BIGINT UNSIGNED PRIMARY KEY, price BIGINT, name TEXT CHARSET utf8mb4,
        attributes JSON, created_at DATETIME(6), viewed_at TIMESTAMP(3) NULL, rate DECIMAL(10, 2),
        kind ENUM('a', 'b'), weight FLOAT);
    CREATE TABLE switches (id TINYINT UNSIGNED PRIMARY KEY);
    CREATE TABLE orders (id BINARY(16) PRIMARY KEY, status VARCHAR(10));
    CREATE TABLE coupons (id INT PRIMARY KEY, code VARCHAR(20) CHARSET utf8mb4 NOT NULL UNIQUE);
    CREATE TABLE untracked (id BIGINT PRIMARY KEY);";
const TRACKED_TABLES: [TrackedTable; 4] = [
    TrackedTable::new("products", "id"),
    TrackedTable::new("switches", "id"),
    TrackedTable::new("orders", "id").without_inserts(),
    TrackedTable::new("coupons", "code"),
];

/// A decoded [`BinlogEvent::Heartbeat`].
#[derive(Debug, Clone)]
struct Heartbeat {
    tick: u64,
    previous: u64,
    database_id: u64,
    payload: [u64; 5],
    position: Position,
}

impl Heartbeat {
    fn from_event(event: &BinlogEvent) -> Option<Self> {
        let BinlogEvent::Heartbeat { columns, position } = event.clone() else { return None };
        let [tick, previous, database_id, payload @ ..] = columns;
        Some(Self { tick, previous, database_id, payload, position })
    }
}

struct BinlogFixture {
    url: String,
    connection: MySqlConnection,
    clock: ClockRepository,
    reader: BinlogReader,
}

impl BinlogFixture {
    async fn new(mysql: &MySql) -> Self {
        let url = mysql.create_database().await;
        Self::with_urls(&url, &url).await
    }

    async fn with_urls(url: &str, reader_url: &str) -> Self {
        let mut connection = MySqlConnection::connect(url).await.unwrap();
        connection.execute(include_str!("../../../../migrations/0001_clock.sql")).await.unwrap();
        connection.execute(CREATE_TABLES).await.unwrap();
        Self {
            url: url.into(),
            connection,
            clock: ClockRepository::new(Pool::connect(url).await.unwrap()),
            reader: open_reader(reader_url, None).await.unwrap(),
        }
    }

    async fn execute_sql(&mut self, sql: &str) {
        self.connection.execute(AssertSqlSafe(sql)).await.unwrap();
    }

    async fn reopen_reader(&mut self, start: Position) {
        self.reader = open_reader(&self.url, Some(start)).await.unwrap();
    }

    /// Writes a heartbeat and reads up to it. Returns it, and the other events before it with
    /// consecutive duplicates removed. It reconnects after an error, as the CDC worker does.
    async fn read_to_heartbeat(&mut self) -> (Heartbeat, Vec<BinlogEvent>) {
        let payload = [rand::random(), 0, 0, 0, 0];
        let (mut own_heartbeat, mut events) = (None, Vec::new());
        wait_until("the heartbeat is read from the binlog", async || {
            if self.clock.write_heartbeat(payload, None).await.is_err() {
                return false;
            }
            while own_heartbeat.is_none()
                && let Ok(event) = self.reader.read_event().await
            {
                match Heartbeat::from_event(&event) {
                    Some(heartbeat) if heartbeat.payload == payload => {
                        own_heartbeat = Some(heartbeat)
                    }
                    Some(_) => {}
                    None => events.push(event),
                }
            }
            own_heartbeat.is_some()
        })
        .await;
        events.dedup();
        (own_heartbeat.unwrap(), events)
    }

    /// Returns the events, other than heartbeats, that have not been read yet.
    async fn read_events(&mut self) -> Vec<BinlogEvent> {
        self.read_to_heartbeat().await.1
    }

    async fn read_events_after(&mut self, sql: &str) -> Vec<BinlogEvent> {
        self.execute_sql(sql).await;
        self.read_events().await
    }

    /// Writes and reads a heartbeat, and asserts that no other event precedes it.
    async fn exchange_heartbeat(&mut self) -> Heartbeat {
        let (heartbeat, events) = self.read_to_heartbeat().await;
        assert_eq!(events, []);
        heartbeat
    }
}

async fn open_reader(url: &str, start: Option<Position>) -> Result<BinlogReader, Box<dyn Error>> {
    Ok(BinlogReader::open(&Pool::connect(url).await?, TRACKED_TABLES.into(), start).await?)
}

async fn get_open_error(url: &str) -> String {
    open_reader(url, None).await.err().expect("the reader was opened").to_string()
}

fn build_change(table: &str, key: RowKey) -> BinlogEvent {
    let table_index = TRACKED_TABLES.iter().position(|tracked| tracked.name == table).unwrap();
    BinlogEvent::RowChanged { table_index, key }
}

fn build_product_change(id: u64) -> BinlogEvent {
    build_change("products", RowKey::Integer(id))
}

fn build_product_insert(id: u64) -> String {
    format!("INSERT INTO products (id) VALUES ({id})")
}

#[tokio::test]
async fn heartbeat_carries_its_payload_and_the_previous_version() {
    let mut fixture = BinlogFixture::new(MySql::shared().await).await;
    let first = fixture.exchange_heartbeat().await;
    let read_up_to = first.tick * 2;
    let payload = [u64::MAX, 2, read_up_to, 1, 1];

    fixture.clock.write_heartbeat(payload, None).await.unwrap();

    let second = Heartbeat::from_event(&fixture.reader.read_event().await.unwrap()).unwrap();
    assert_eq!((second.tick, second.previous), (read_up_to + 1, first.tick));
    assert_eq!((second.payload, second.database_id), (payload, first.database_id));
    assert_eq!(fixture.clock.find_database_id().await.unwrap(), Some(first.database_id));
}

#[tokio::test]
async fn retired_database_id_is_replaced_once() {
    let mut fixture = BinlogFixture::new(MySql::shared().await).await;
    let retired_id = fixture.clock.find_database_id().await.unwrap();

    fixture.clock.write_heartbeat([0; 5], retired_id).await.unwrap();
    let new_id = fixture.clock.find_database_id().await.unwrap();
    fixture.clock.write_heartbeat([0; 5], retired_id).await.unwrap();

    assert_ne!(new_id, retired_id);
    assert_eq!(Some(fixture.exchange_heartbeat().await.database_id), new_id);
}

#[tokio::test]
async fn every_changed_key_is_emitted_with_any_row_image() {
    for row_image in ["FULL", "NOBLOB", "MINIMAL"] {
        let mut fixture = BinlogFixture::new(MySql::shared().await).await;
        let statements = format!(
            "SET binlog_row_image = {row_image};
             INSERT INTO products VALUES (1, -5, '茶', '{{\"a\": 1}}', NOW(6), NOW(3), 1.5, 'b', 2);
             INSERT INTO products (id) VALUES (2), (18446744073709551615);
             UPDATE products SET price = 9 WHERE id = 1;
             UPDATE products SET id = 3 WHERE id = 2;
             DELETE FROM products WHERE id = 1;
             INSERT INTO switches VALUES (200);
             INSERT INTO coupons VALUES (1, '茶-10')"
        );

        let mut expected = Vec::from([1, 2, u64::MAX, 1, 2, 3, 1].map(build_product_change));
        expected.push(build_change("switches", RowKey::Integer(200)));
        expected.push(build_change("coupons", RowKey::Bytes("茶-10".into())));
        assert_eq!(fixture.read_events_after(&statements).await, expected, "{row_image}");
    }
}

#[tokio::test]
async fn changed_string_key_is_emitted_or_causes_a_full_invalidation() {
    let mut fixture = BinlogFixture::new(MySql::shared().await).await;
    fixture.read_events_after("INSERT INTO coupons VALUES (1, 'a')").await;

    let expected = ["a", "b"].map(|code| build_change("coupons", RowKey::Bytes(code.into())));
    assert_eq!(fixture.read_events_after("UPDATE coupons SET code = 'b'").await, expected);

    // A minimal before image has only the primary key, which is not the tracked column here.
    let update = "SET binlog_row_image = MINIMAL; UPDATE coupons SET code = 'c'";
    let events = fixture.read_events_after(update).await;
    assert!(events.contains(&FullInvalidation(InvalidationReason::Unreadable)), "{events:?}");
}

#[tokio::test]
async fn binary_key_with_trailing_zeros_is_emitted_on_update_but_not_on_insert() {
    let mut fixture = BinlogFixture::new(MySql::shared().await).await;
    let insert = format!("INSERT INTO orders VALUES (x'abcd{}', 'pending')", "00".repeat(14));

    assert_eq!(fixture.read_events_after(&insert).await, []);
    let events = fixture.read_events_after("UPDATE orders SET status = 'paid'").await;
    assert_eq!(events, [build_change("orders", RowKey::Bytes(vec![0xab, 0xcd]))]);
}

#[tokio::test]
async fn untracked_tables_other_databases_and_rollbacks_emit_nothing() {
    let mysql = MySql::shared().await;
    let (mut fixture, mut other) =
        (BinlogFixture::new(mysql).await, BinlogFixture::new(mysql).await);
    other.execute_sql("INSERT INTO products (id) VALUES (1); TRUNCATE products").await;

    let statements = "INSERT INTO untracked VALUES (1); CREATE TABLE report (id INT);
                      BEGIN; INSERT INTO products (id) VALUES (1); ROLLBACK";
    assert_eq!(fixture.read_events_after(statements).await, []);
}

#[tokio::test]
async fn key_column_is_located_again_after_an_alter_table() {
    let mut fixture = BinlogFixture::new(MySql::shared().await).await;

    let events = fixture.read_events_after("ALTER TABLE products MODIFY price BIGINT FIRST").await;
    assert_eq!(events, [FullInvalidation(InvalidationReason::Ddl)]);

    fixture.exchange_heartbeat().await;
    let events =
        fixture.read_events_after("INSERT INTO products (id, price) VALUES (7, 100)").await;
    assert_eq!(events, [build_product_change(7)]);
}

#[tokio::test]
async fn row_event_between_two_alters_is_a_full_invalidation_and_not_a_wrong_key() {
    use InvalidationReason::{Ddl, Unreadable};
    let mut fixture = BinlogFixture::new(MySql::shared().await).await;
    let statements = "ALTER TABLE products ADD height INT;
                      INSERT INTO products (id, price) VALUES (7, 100);
                      ALTER TABLE products MODIFY price BIGINT FIRST";

    let events = fixture.read_events_after(statements).await;

    assert_eq!(events, [Ddl, Unreadable, Ddl].map(FullInvalidation));
}

#[tokio::test]
async fn change_without_row_events_is_a_full_invalidation() {
    use InvalidationReason::{Ddl, Statement, Xa};
    // A private server, because an XA COMMIT invalidates every database on it.
    let mysql = MySql::start().await;
    let mut fixture = BinlogFixture::new(&mysql).await;

    assert_eq!(fixture.read_events_after("TRUNCATE products").await, [FullInvalidation(Ddl)]);
    fixture.exchange_heartbeat().await;

    let prepare = "XA START 'a'; INSERT INTO products (id) VALUES (1); XA END 'a'; XA PREPARE 'a'";
    assert_eq!(fixture.read_events_after(prepare).await, [build_product_change(1)]);
    assert_eq!(fixture.read_events_after("XA COMMIT 'a'").await, [FullInvalidation(Xa)]);

    let update = "SET binlog_format = STATEMENT; UPDATE products SET price = 1";
    assert_eq!(fixture.read_events_after(update).await, [FullInvalidation(Statement)]);
}

#[tokio::test]
async fn compressed_change_is_decoded_on_mysql_and_is_a_full_invalidation_on_mariadb() {
    let mysql = MySql::start().await;
    let mut fixture = BinlogFixture::new(&mysql).await;
    let (enable_compression, expected) = match mysql.is_mariadb() {
        true => {
            ("SET GLOBAL log_bin_compress = ON", FullInvalidation(InvalidationReason::Unreadable))
        }
        false => (
            "SET GLOBAL binlog_transaction_compression = ON; SET binlog_transaction_compression = ON",
            build_product_change(1),
        ),
    };
    fixture.execute_sql(enable_compression).await;

    let insert = "INSERT INTO products (id, name) VALUES (1, REPEAT('a', 5000))";
    assert_eq!(fixture.read_events_after(insert).await, [expected]);

    if mysql.is_mariadb() {
        fixture.execute_sql("SET GLOBAL log_bin_compress = OFF").await;
    }
    let position = fixture.exchange_heartbeat().await.position;
    fixture.reopen_reader(position).await;
    assert_eq!(
        fixture.read_events_after(&build_product_insert(2)).await,
        [build_product_change(2)]
    );
}

#[tokio::test]
async fn closed_or_frozen_connection_is_an_error_and_loses_no_event() {
    let mysql = MySql::shared().await;
    let (url, proxy) = (mysql.create_database().await, Proxy::start(mysql.port()).await);
    let mut fixture = BinlogFixture::with_urls(&url, &proxy.url(&url)).await;

    for (id, inject_fault) in [(1, Proxy::cut as fn(&Proxy)), (2, Proxy::freeze)] {
        fixture.exchange_heartbeat().await;
        inject_fault(&proxy);
        fixture.execute_sql(&build_product_insert(id)).await;
        assert!(fixture.reader.read_event().await.is_err());
        proxy.restore();
        assert_eq!(fixture.read_events().await, [build_product_change(id)]);
    }
}

#[tokio::test]
async fn reading_resumes_after_log_rotation_and_a_server_restart() {
    let mysql = MySql::builder().arg("--binlog-row-image=MINIMAL").start().await.unwrap();
    let mut fixture = BinlogFixture::new(&mysql).await;
    let start_position = fixture.exchange_heartbeat().await.position;
    fixture.execute_sql("FLUSH BINARY LOGS").await;
    assert_eq!(
        fixture.read_events_after(&build_product_insert(1)).await,
        [build_product_change(1)]
    );

    mysql.process().restart().await;
    fixture.connection = MySqlConnection::connect(&fixture.url).await.unwrap();
    assert_eq!(
        fixture.read_events_after(&build_product_insert(2)).await,
        [build_product_change(2)]
    );

    let end_position = fixture.exchange_heartbeat().await.position;
    fixture.reopen_reader(start_position).await;
    assert_eq!(fixture.read_events().await, [1, 2].map(build_product_change));
    fixture.reopen_reader(end_position).await;
    assert_eq!(fixture.read_events().await, []);
}

#[tokio::test]
async fn purged_position_or_position_of_another_server_is_skipped() {
    let mysql = MySql::start().await;
    let mut fixture = BinlogFixture::new(&mysql).await;
    let purged_position = fixture.exchange_heartbeat().await.position;
    fixture.read_events_after("FLUSH BINARY LOGS").await;
    wait_until("the first binlog file is purged", async || {
        fixture.execute_sql("PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY").await;
        fixture.connection.fetch_all("SHOW BINARY LOGS").await.unwrap().len() == 1
    })
    .await;

    fixture.reopen_reader(purged_position).await;
    assert_eq!(fixture.read_events().await, [Skipped(InvalidationReason::Purged)]);
    assert_eq!(
        fixture.read_events_after(&build_product_insert(1)).await,
        [build_product_change(1)]
    );

    let foreign_position = fixture.exchange_heartbeat().await.position;
    fixture.execute_sql("SET GLOBAL server_id = 77").await;
    fixture.reopen_reader(foreign_position).await;
    assert_eq!(fixture.read_events().await, [Skipped(InvalidationReason::Failover)]);
}

#[tokio::test]
async fn misconfigured_server_is_rejected_with_the_setting_to_change() {
    let mysql = MySql::builder().arg("--binlog-ignore-db=shop_1").start().await.unwrap();
    let url = mysql.create_database().await;
    let mut connection = MySqlConnection::connect(&url).await.unwrap();
    assert!(get_open_error(&url).await.contains("binlog_ignore_db"));

    let flavor_specific_case = match mysql.is_mariadb() {
        true => ("log_bin_compress = ON", "set log_bin_compress=OFF"),
        false => ("binlog_order_commits = OFF", "set binlog_order_commits=ON"),
    };
    for (assignment, remedy) in
        [flavor_specific_case, ("binlog_format = MIXED", "set binlog_format=ROW")]
    {
        connection.execute(AssertSqlSafe(format!("SET GLOBAL {assignment}"))).await.unwrap();
        assert!(get_open_error(&url).await.contains(remedy), "{assignment}");
    }

    let mysql = MySql::builder().arg("--skip-log-bin").start().await.unwrap();
    assert!(get_open_error(&mysql.create_database().await).await.contains("log_bin=OFF"));
}

#[tokio::test]
async fn missing_privilege_is_named() {
    let mut url = url::Url::parse(&MySql::shared().await.create_database().await).unwrap();
    let mut root = MySqlConnection::connect(url.as_str()).await.unwrap();
    let create_user = "CREATE USER reader IDENTIFIED BY 'secret'; GRANT SELECT ON * TO reader";
    root.execute(create_user).await.unwrap();
    url.set_username("reader").unwrap();
    url.set_password(Some("secret")).unwrap();

    for privilege in ["REPLICATION CLIENT", "REPLICATION SLAVE"] {
        let error = get_open_error(url.as_str()).await;
        assert!(error.contains(&format!("GRANT {privilege}")), "{error}");
        root.execute(AssertSqlSafe(format!("GRANT {privilege} ON *.* TO reader"))).await.unwrap();
    }
    assert!(open_reader(url.as_str(), None).await.is_ok());
}

#[tokio::test]
async fn reader_accepts_the_same_tls_options_and_passwords_as_the_pool() {
    let mysql = MySql::builder().tls().password("p@ss/wörd:%#").start().await.unwrap();
    let mut fixture = BinlogFixture::new(&mysql).await;
    assert_eq!(
        fixture.read_events_after(&build_product_insert(1)).await,
        [build_product_change(1)]
    );

    let (base_url, _) = fixture.url.split_once('?').unwrap();
    for (url, should_connect) in [
        (base_url.to_owned(), true),
        (format!("{base_url}?sslmode=REQUIRED&charset=utf8mb4"), true),
        (fixture.url.replace("verify_identity", "verify_ca"), true),
        (format!("{base_url}?ssl-mode=verify_ca"), false),
        (format!("{base_url}?ssl-mode=disabled"), false),
    ] {
        assert_eq!(open_reader(&url, None).await.is_ok(), should_connect, "{url}");
    }
}

#[tokio::test]
async fn server_without_tls_is_accepted_unless_tls_is_required() {
    let url = MySql::shared().await.create_database().await;

    assert!(open_reader(&url.replace("disabled", "preferred"), None).await.is_ok());
    assert!(open_reader(&url.replace("disabled", "required"), None).await.is_err());
}
