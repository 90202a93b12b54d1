//! Cache invalidation by change data capture (CDC): two instances stay consistent under SQL edits
//! and binlog faults, with only the privileges of `sql/grants.sql`.

mod fixture;

use std::cell::Cell;

use flashmart_stack::{ConnectionGroup, MySql, wait_until};
use futures_util::future::join_all;
use serde_json::json;
use sqlx::Executor;
use tokio::time::sleep;

use self::fixture::{
    CdcFixture, assert_no_full_invalidation_since_startup, assert_price_if_current,
    build_product_insert, count_full_invalidations, get_price, start_instance,
    wait_for_bloom_filter,
};
use crate::harness::{
    MAX_STALENESS, Method, TestEnvironment,
    database_faults::{ServiceAccount, build_semi_sync_statements},
};

#[tokio::test]
async fn documented_grants_suffice_to_migrate_and_sell() {
    let mut env = TestEnvironment::with_empty_database(MySql::shared().await).await;
    env.database_url = ServiceAccount::create(&env).await.database_url;
    env.admin_token = env.create_admin_tokens(1).await.remove(0);
    let a = start_instance(&env, &env.database_url).await;
    let (_, token) = a.create_user("ada", "a long enough password").await;

    let sale_id = a.create_sale(1, json!({})).await;
    a.purchase(sale_id, &token).await.assert_status(201);

    let audit = a.request_as_admin(Method::GET, "admin/audit").await.assert_status(200);
    assert_eq!(audit.body["balanced"], true);
}

#[tokio::test]
async fn sql_edits_reach_every_instance_without_a_full_invalidation() {
    let fixture = CdcFixture::new().await;
    fixture.assert_prices_converge(&[(3, None), (4, None)]).await;

    let edits = format!(
        "UPDATE products SET price_cents = 120 WHERE id = 1;
         UPDATE products SET id = 3 WHERE id = 2; {}",
        build_product_insert(4, 400)
    );
    fixture.env.execute_sql(&edits).await;
    let expected_prices = [(1, Some(120)), (2, None), (3, Some(100)), (4, Some(400))];
    fixture.assert_prices_converge(&expected_prices).await;

    fixture.env.execute_sql("DELETE FROM products WHERE id = 1").await;
    fixture.assert_prices_converge(&[(1, None)]).await;
    assert_no_full_invalidation_since_startup(&fixture.b).await;
}

#[tokio::test]
async fn edit_with_binary_logging_disabled_is_not_detected() {
    let fixture = CdcFixture::new().await;

    fixture.env.execute_sql("SET sql_log_bin = 0; UPDATE products SET price_cents = 120").await;

    fixture.assert_prices_converge(&[(1, Some(100))]).await;
}

#[tokio::test]
async fn sql_edits_of_sales_users_orders_and_switches_are_detected() {
    let CdcFixture { env, a, b, proxy: _proxy } = CdcFixture::new().await;
    let (sale_id, token) = (a.create_sale(5, json!({})).await, env.create_buyer_token().await);
    let order_id = a.purchase(sale_id, &token).await.assert_status(201).get_string("id");
    let read_cached_state = async || {
        let sale = b.get(&format!("sales/{sale_id}")).await.assert_status(200);
        let user = b.get("me").token(&token).await.assert_status(200);
        let order = b.get(&format!("orders/{order_id}")).token(&token).await.assert_status(200);
        let checkout = b.check_out(&[(1, 1)], &token).await;
        [
            sale.get_u64("price_cents").to_string(),
            user.get_string("username"),
            order.get_string("status"),
            checkout.outcome(),
        ]
    };
    assert_eq!(read_cached_state().await[2..], ["pending", "sold_out"]);

    env.execute_sql(
        "UPDATE sales SET price_cents = 7; UPDATE users SET username = 'ada';
         UPDATE orders SET status = 'paid'; UPDATE switches SET read_only = TRUE",
    )
    .await;
    sleep(MAX_STALENESS).await;

    assert_eq!(read_cached_state().await, ["7", "ada", "paid", "read_only"]);
}

#[tokio::test]
async fn creating_a_product_invalidates_its_cached_404_on_the_other_instance() {
    let fixture = CdcFixture::new().await;
    let mut asserted_count = 0;

    for id in 3..20 {
        assert_eq!(get_price(&fixture.b, id).await, None);
        assert_eq!(fixture.a.create_product(0).await, id);
        asserted_count += u32::from(assert_price_if_current(&fixture.b, id, Some(1000)).await);
    }
    assert!(asserted_count > 0);
}

#[tokio::test]
async fn acknowledged_write_is_visible_despite_feed_latency_and_a_redis_rollback() {
    let fixture = CdcFixture::new().await;
    // Without the write barrier, B would receive each change 100 ms after its acknowledgement.
    fixture.select_binlog_connection_of_b().delay(MAX_STALENESS / 20);
    let mut asserted_count = 0;

    for cents in 100..110 {
        let (key, stale_value) = fixture.fill_redis(cents).await;
        get_price(&fixture.b, 1).await;
        fixture.set_price(1, 2 * cents).await;
        for instance in [&fixture.b, &fixture.a] {
            fixture.env.redis.command::<()>(&["SET", &key, &stale_value]).await.unwrap();
            asserted_count +=
                u32::from(assert_price_if_current(instance, 1, Some(2 * cents)).await);
        }
    }
    assert!(asserted_count > 0);
}

#[tokio::test]
async fn binlog_event_that_precedes_commit_visibility_leaves_no_stale_value() {
    let mysql = MySql::start().await;
    let fixture = CdcFixture::with_mysql(&mysql).await;
    let CdcFixture { env, b, .. } = &fixture;
    env.execute_sql(&build_product_insert(3, 100)).await;
    // The Bloom filter counts an id as soon as its binlog event arrives.
    let count_bloom_keys = async || b.get_metric("flashmart_feed_bloom_keys").await;
    sleep(MAX_STALENESS).await;
    b.wait_for_health("feed", "current").await;
    let initial_key_count = count_bloom_keys().await;
    let (start_stall, end_stall) = build_semi_sync_statements(&mysql);
    env.execute_sql(&start_stall).await;

    let transaction = format!(
        "BEGIN; UPDATE products SET price_cents = 120 WHERE id = 3; {}; COMMIT",
        build_product_insert(4, 400)
    );
    let read_before_commit = async {
        wait_until("B has the event", async || count_bloom_keys().await > initial_key_count).await;
        assert_eq!((get_price(b, 3).await, get_price(b, 4).await), (Some(100), None));
        env.execute_sql(&end_stall).await;
    };
    tokio::join!(env.execute_sql(&transaction), read_before_commit);

    fixture.assert_prices_converge(&[(3, Some(120)), (4, Some(400))]).await;
}

#[tokio::test]
async fn closed_or_frozen_binlog_connection_shows_in_health_and_catches_up() {
    let fixture = CdcFixture::new().await;
    let count_failures = async || fixture.b.get_metric("flashmart_feed_failures_total").await;
    let faults = [(ConnectionGroup::cut as fn(&_), 110), (ConnectionGroup::freeze, 120)];

    for (inject_fault, cents) in faults {
        let initial_failure_count = count_failures().await;
        inject_fault(&fixture.select_binlog_connection_of_b());
        fixture.set_price(1, cents).await;
        fixture.b.wait_for_health("feed", "behind").await;
        wait_until("B reconnects", async || count_failures().await > initial_failure_count).await;
        fixture.proxy.restore();

        fixture.assert_prices_converge(&[(1, Some(cents))]).await;
        fixture.set_price(1, cents + 1).await;
        fixture.assert_prices_converge(&[(1, Some(cents + 1))]).await;
    }
    assert_no_full_invalidation_since_startup(&fixture.b).await;
}

#[tokio::test]
async fn instance_without_its_feed_micro_caches_and_bypasses_redis_and_the_bloom_filter() {
    let fixture = CdcFixture::new().await;
    let CdcFixture { env, b, .. } = &fixture;
    fixture.fill_redis(100).await;
    fixture.select_binlog_connection_of_b().cut();
    b.wait_for_health("feed", "behind").await;
    fixture.assert_cached_locally(1, 100).await;

    env.execute_sql("UPDATE products SET price_cents = 120").await;
    env.execute_sql(&build_product_insert(3, 300)).await;
    sleep(MAX_STALENESS).await;

    assert_eq!((get_price(b, 1).await, get_price(b, 3).await), (Some(120), Some(300)));
    fixture.assert_cached_locally(1, 120).await;
    assert_eq!(b.get_health("feed").await, "behind");
}

#[tokio::test]
async fn purged_binlog_position_causes_a_full_invalidation() {
    let mysql = MySql::start().await;
    let fixture = CdcFixture::with_mysql(&mysql).await;
    fixture.select_binlog_connection_of_b().cut();
    let insert = build_product_insert(3, 300);
    let edits = format!("UPDATE products SET price_cents = 120; {insert}; FLUSH BINARY LOGS");
    fixture.env.execute_sql(&edits).await;
    let mut connection = fixture.env.connect_sql().await;
    wait_until("the first binlog file is purged", async || {
        connection.execute("PURGE BINARY LOGS BEFORE NOW() + INTERVAL 1 DAY").await.unwrap();
        connection.fetch_all("SHOW BINARY LOGS").await.unwrap().len() == 1
    })
    .await;

    fixture.proxy.restore();

    fixture.assert_prices_converge(&[(1, Some(120)), (3, Some(300))]).await;
    assert_eq!(count_full_invalidations(&fixture.b, "purged").await, 1.0);
    fixture.set_price(1, 130).await;
    fixture.assert_prices_converge(&[(1, Some(130))]).await;
}

#[tokio::test]
async fn change_without_row_events_causes_a_full_invalidation() {
    let mysql = MySql::start().await;
    let fixture = CdcFixture::with_mysql(&mysql).await;
    let mut connection = fixture.env.connect_sql().await;
    let swap_tables = "CREATE TABLE copy LIKE products;
        INSERT INTO copy (id, name, price_cents) VALUES (1, 'Tea', 120), (7, 'Pot', 120);
        RENAME TABLE products TO original, copy TO products";
    let xa_prepare =
        "XA START 'x'; UPDATE products SET price_cents = 130; XA END 'x'; XA PREPARE 'x'";
    let statement_format = "SET binlog_format = STATEMENT; UPDATE products SET price_cents = 140";

    for (sql, expected_reason, cents) in [
        (swap_tables, Some("ddl"), Some(120)),
        (xa_prepare, None, Some(120)),
        ("XA COMMIT 'x'", Some("xa"), Some(130)),
        (statement_format, Some("statement"), Some(140)),
        ("TRUNCATE products", Some("ddl"), None),
    ] {
        connection.execute(sql).await.unwrap();
        fixture.assert_prices_converge(&[(1, cents), (7, cents)]).await;
        if let Some(reason) = expected_reason {
            assert!(count_full_invalidations(&fixture.b, reason).await > 0.0, "{sql}");
        }
    }
    wait_for_bloom_filter(&fixture.b).await;
}

#[tokio::test]
async fn compressed_transaction_is_detected() {
    let mysql = MySql::start().await;
    let fixture = CdcFixture::with_mysql(&mysql).await;
    let enable_compression = match mysql.is_mariadb() {
        true => "SET GLOBAL log_bin_compress = ON",
        false => "SET binlog_transaction_compression = ON",
    };

    let update = "UPDATE products SET price_cents = 120, description = REPEAT('a', 5000)";
    fixture.env.execute_sql(&format!("{enable_compression}; {update}")).await;

    fixture.assert_prices_converge(&[(1, Some(120))]).await;
}

#[tokio::test]
async fn restore_replaces_the_database_id_and_invalidates_every_entry() {
    let fixture = CdcFixture::new().await;
    let get_database_id =
        async || fixture.env.query_i64("SELECT database_id >> 1 FROM clock").await;
    let initial_database_id = get_database_id().await;

    let restore = format!(
        "SET sql_log_bin = 0; BEGIN; UPDATE clock SET tick = 5;
         UPDATE products SET price_cents = 80; {}; COMMIT",
        build_product_insert(3, 300)
    );
    fixture.env.execute_sql(&restore).await;

    fixture.assert_prices_converge(&[(1, Some(80)), (3, Some(300))]).await;
    assert_ne!(get_database_id().await, initial_database_id);
    assert_eq!(count_full_invalidations(&fixture.b, "restore").await, 1.0);
}

#[tokio::test]
async fn redis_flush_and_bloom_filter_rebuild_cause_no_false_404() {
    let fixture = CdcFixture::new().await;
    let CdcFixture { env, a, b, .. } = &fixture;
    let is_finished = Cell::new(false);
    let count_rebuilds = async || b.get_metric("flashmart_feed_bloom_rebuilds_total").await;
    let flush_and_rebuild = async {
        for round in 0..4 {
            let initial_count = count_rebuilds().await;
            env.redis.command::<()>(&["FLUSHALL"]).await.unwrap();
            env.execute_sql(&format!("ALTER TABLE products COMMENT '{round}'")).await;
            wait_until("the filter is rebuilt", async || count_rebuilds().await > initial_count)
                .await;
        }
        is_finished.set(true);
    };
    let read_new_products = async {
        let mut ids = Vec::new();
        while !is_finished.get() {
            ids.push(a.create_product(0).await);
            for &id in ids.iter().rev().take(5) {
                assert_eq!(get_price(b, id).await, Some(1000));
            }
        }
        ids
    };
    let read_existing_product = async {
        while !is_finished.get() {
            assert_eq!(get_price(b, 1).await, Some(100));
        }
    };
    let ((), ids, ()) = tokio::join!(flush_and_rebuild, read_new_products, read_existing_product);

    let expected_prices: Vec<_> = ids.into_iter().map(|id| (id, Some(1000))).collect();
    fixture.assert_prices_converge(&expected_prices).await;
}

#[tokio::test]
async fn bloom_filter_false_positive_rate_is_at_most_one_percent() {
    let fixture = CdcFixture::new().await;
    let (mut not_found_count, mut false_positive_count) = (0, 0);

    for batch in 1..=500 {
        fixture.b.wait_for_health("feed", "current").await;
        let read =
            async |offset| fixture.b.get(&format!("products/{}", batch * 1000 + offset)).await;
        for response in join_all((0..20).map(read)).await {
            not_found_count += u32::from(response.status == 404);
            false_positive_count += u32::from(response.header("X-Cache") != "bloom");
        }
    }

    assert_eq!(not_found_count, 10_000);
    assert!(false_positive_count <= 100, "{false_positive_count} false positives");
}

#[tokio::test]
async fn restarted_instance_reuses_redis_except_for_rows_changed_while_it_was_down() {
    let fixture = CdcFixture::new().await;
    fixture.fill_redis(110).await;
    for instance in fixture.instances() {
        instance.process.terminate();
        instance.process.wait().await;
    }
    fixture.env.execute_sql("UPDATE products SET price_cents = 120 WHERE id = 2").await;

    let builder = fixture.env.build_instance().with_long_redis_timeout();
    let restarted = builder.without_warm_up().start().await;

    assert_eq!(restarted.get("products/1").await.header("X-Cache"), "redis");
    assert_eq!(restarted.get("products/3").await.header("X-Cache"), "bloom");
    assert_eq!(get_price(&restarted, 2).await, Some(120));
    assert_eq!(count_full_invalidations(&restarted, "start").await, 0.0);
}

#[tokio::test]
async fn serve_rejects_a_mixed_format_binlog_and_names_the_remedy() {
    let mysql = MySql::builder().arg("--binlog-format=MIXED").start().await.unwrap();
    let env = TestEnvironment::with_mysql(&mysql).await;

    let output = env.build_command("serve").run().await;

    assert_ne!(output.exit_code, 0);
    let last_line = output.stderr.lines().last().unwrap();
    assert!(last_line.contains("set binlog_format=ROW"), "{last_line}");
    assert!(last_line.contains("FLASHMART_FRESHNESS=delete"), "{last_line}");
    assert!(!output.stderr.contains(mysql.password()));
    let without_cdc = env.build_instance().env("FLASHMART_FRESHNESS", "delete").start().await;
    assert_eq!(without_cdc.get_health("feed").await, "off");
}
