//! No query reads more rows as the tables grow, measured by the server's `Handler_read` counters.

use std::time::Duration;

use chrono::Utc;
use flashmart_domain::{
    NewStockAdjustment, OrderId, OrderStatus, PaymentStatus, ProductChange, ProductId, Quantity,
    Role, SaleChange, SaleId, SaleStatus, StatusTransition, UserChange, UserId, Username,
};
use flashmart_repository::{
    catalogue::{CatalogueRepository, PageQuery},
    order_search::{MAX_SCANNED_ORDERS, OrderFilter, OrderSearchRepository},
    payment::{PaymentFilter, PaymentRepository},
    stock_adjustment::StockAdjustmentRepository,
    switches::SwitchesRepository,
};
use flashmart_stack::MySql;
use sqlx::{Executor, MySqlConnection, Row, mysql::MySqlRow};

use crate::{
    fixture::{BUYER, DatabaseFixture, build_checkout, build_purchase},
    payments::build_payment,
};

/// The largest batch that the service sends.
const BATCH_SIZE: u64 = 1000;
/// The rows added to each table between measurements. A table scan reads this many more.
const ADDED_ROW_COUNT: u64 = 5000;
const SALE_STATUSES: [SaleStatus; 4] =
    [SaleStatus::Scheduled, SaleStatus::Open, SaleStatus::SoldOut, SaleStatus::Ended];

/// Adds [`ADDED_ROW_COUNT`] rows to every table, with ids from `first_id`. Half of the orders
/// belong to [`BUYER`], and every user has a counter in sale 1.
async fn add_rows(fixture: &DatabaseFixture, first_id: u64) {
    let order_id = "UNHEX(LPAD(HEX(n), 32, '0'))";
    let build_digit_table = |alias| {
        format!("JSON_TABLE('[0,1,2,3,4,5,6,7,8,9]', '$[*]' COLUMNS (d INT PATH '$')) {alias}")
    };
    let digit_tables = ["a", "b", "c", "d"].map(build_digit_table).join(", ");
    let statements = format!(
        "CREATE TEMPORARY TABLE numbers AS
             SELECT {first_id} + a.d + 10 * b.d + 100 * c.d + 1000 * d.d AS n FROM {digit_tables}
             WHERE 1000 * d.d < {ADDED_ROW_COUNT};
         BEGIN;
         INSERT INTO users (id, username, login, skeleton, password_hash) SELECT n, n, n, n, '' FROM numbers;
         INSERT INTO products (id, name, price_cents, category) SELECT n, n, 1, IF(n % 4, 'common', NULL) FROM numbers;
         INSERT INTO product_stock (product_id, received, available) SELECT n, n, 100 FROM numbers;
         INSERT INTO sales (id, product_id, price_cents, stock, starts_at, ends_at, per_user_limit, strategy)
             SELECT n, n, 1, 1, '2020-01-01', '2020-01-02', 1, 'batch' FROM numbers;
         INSERT INTO sale_stock (sale_id, remaining, settled) SELECT n, 0, TRUE FROM numbers;
         INSERT INTO sale_buyers (sale_id, user_id, units) SELECT 1, n, 0 FROM numbers;
         INSERT INTO stock_adjustments (product_id, product_generation, delta, reason, user_id, created_at)
             SELECT products.id, generation, 1, n, n, '2020-01-01'
             FROM numbers JOIN products ON products.id = IF(n % 2, n, 1);
         INSERT INTO orders (id, user_id, status, total_cents, expires_at)
             SELECT {order_id}, IF(n % 2, n, {BUYER}), IF(n % 3, 'paid', 'pending'), 1, '2999-01-01' FROM numbers;
         INSERT INTO order_lines (order_id, product_id, quantity, price_cents) SELECT {order_id}, n, 1, 1 FROM numbers;
         INSERT INTO idempotency_keys SELECT IF(n % 2, n, {BUYER}), n, {order_id} FROM numbers;
         INSERT INTO unpaid_checkouts SELECT n, 1000, {order_id} FROM numbers;
         INSERT INTO payments (id, payment_id, order_id, amount_cents, status, received_at)
             SELECT n, n, {order_id}, 1, 'applied', '2020-01-01' FROM numbers;
         COMMIT"
    );
    fixture.execute_sql(&statements).await;
}

async fn count_rows_read(connection: &mut MySqlConnection) -> u64 {
    let counters = connection.fetch_all("SHOW GLOBAL STATUS LIKE 'Handler_read%'").await.unwrap();
    let parse_value = |row: &MySqlRow| row.get::<String, _>(1).parse::<u64>().unwrap();
    counters.iter().map(parse_value).sum()
}

/// Makes each kind of call with ids from `first_id`. Returns its source text and the rows it read.
async fn measure_calls(fixture: &DatabaseFixture, first_id: u64) -> Vec<(&'static str, u64)> {
    let mut connection = fixture.connect_sql().await;
    let mut measurements = Vec::new();
    macro_rules! measure {
        ($call:expr) => {{
            let initial_count = count_rows_read(&mut connection).await;
            let result = $call.await;
            let row_count = count_rows_read(&mut connection).await - initial_count;
            measurements.push((stringify!($call), row_count));
            result
        }};
    }
    let DatabaseFixture { users, products, sales, orders, .. } = fixture;
    let switches = SwitchesRepository::new(fixture.pool.clone());
    let (sale_id, product_id, user_id) = (SaleId(1), ProductId(first_id), UserId(first_id));
    let batch_ids = || first_id..first_id + BATCH_SIZE;
    let username: Username = first_id.to_string().try_into().unwrap();
    let new_username: Username = format!("new {first_id}").try_into().unwrap();

    for ids in [first_id..first_id + 1, first_id..first_id + 2, batch_ids()] {
        measure!(products.load_products(&ids.clone().map(ProductId).collect::<Vec<_>>())).unwrap();
        measure!(sales.load_sales(&ids.clone().map(SaleId).collect::<Vec<_>>())).unwrap();
        measure!(users.load_accounts(&ids.map(UserId).collect::<Vec<_>>())).unwrap();
    }
    measure!(switches.load_read_only()).unwrap();
    measure!(users.find_credentials(&username)).unwrap().unwrap();
    measure!(users.list(None, user_id, 100)).unwrap();
    measure!(users.list(Some(username.as_str()), UserId(0), 100)).unwrap();
    measure!(users.create(&new_username, String::new(), Role::Buyer)).unwrap().unwrap();
    measure!(users.update(user_id, UserChange::default())).unwrap().unwrap();
    measure!(users.revoke_tokens(user_id)).unwrap();
    measure!(users.ensure_load_test_users(10, Role::Buyer)).unwrap();
    let catalogue = CatalogueRepository::new(fixture.pool.clone());
    for category in [None, Some("common"), Some("absent")] {
        let category = category.map(str::to_owned);
        let query = PageQuery { category, after: ProductId(0), limit: 100, max_bytes: 1 << 20 };
        measure!(catalogue.list_products(&query)).unwrap();
        measure!(catalogue.search_window(&query, "1", 1000)).unwrap();
        measure!(catalogue.search_window(&query, "no match", 1000)).unwrap();
    }
    measure!(catalogue.list_categories(String::new(), 100)).unwrap();
    measure!(products.list_ids(product_id, 100)).unwrap();
    measure!(sales.list(SaleId(first_id), 100)).unwrap();
    measure!(sales.list_opening(Duration::from_secs(60), 100)).unwrap();
    measure!(products.get_available_stock(product_id)).unwrap();
    measure!(sales.get_remaining_stock(sale_id)).unwrap();
    measure!(products.list_best_sellers(20)).unwrap();
    measure!(products.restock(product_id, Quantity::ONE, None)).unwrap();
    measure!(products.update(product_id, ProductChange::default(), |_| true)).unwrap();
    let new_sale_id = measure!(fixture.create_sale(2));
    let change = SaleChange { stock: Some(Quantity::ONE), ..SaleChange::default() };
    measure!(sales.update(new_sale_id, change)).unwrap().unwrap().unwrap();
    measure!(sales.get_state(new_sale_id)).unwrap().unwrap();
    measure!(sales.end(fixture.create_sale(1).await)).unwrap().unwrap();
    for status in SALE_STATUSES {
        measure!(sales.list_by_status(status, SaleId(0), 100)).unwrap();
    }
    let adjustments = StockAdjustmentRepository::new(fixture.pool.clone());
    let adjustment =
        NewStockAdjustment { product_id, delta: -1, reason: "Lost".into(), admin: BUYER };
    measure!(adjustments.create(adjustment, None)).unwrap().into_result().unwrap();
    measure!(adjustments.list(product_id, None, 100)).unwrap().unwrap();
    let first_page = measure!(adjustments.list(ProductId(1), None, 100)).unwrap().unwrap();
    measure!(adjustments.list(ProductId(1), first_page.next, 100)).unwrap().unwrap();

    let first_page = measure!(orders.list_by_buyer(BUYER, None, 100)).unwrap();
    measure!(orders.list_by_buyer(BUYER, first_page.next, 100)).unwrap();
    let order = measure!(fixture.create_order(build_checkout(BUYER, product_id)));
    measure!(fixture.apply_transition(&order, StatusTransition::Pay));
    measure!(fixture.apply_transition(&order, StatusTransition::Refund));
    let build_payments =
        || (0..100).map(|index| build_payment(&format!("{first_id}-{index}"), order.id));
    measure!(fixture.execute_batch(build_payments()));
    let payments = PaymentRepository::new(fixture.pool.clone());
    for (status, order_id, after) in [
        (None, None, Some(100_200)),
        (Some(PaymentStatus::Applied), None, Some(100_200)),
        (Some(PaymentStatus::RefundDue), None, None),
        (Some(PaymentStatus::Applied), Some(order.id), None),
    ] {
        measure!(payments.list(PaymentFilter { status, order_id }, after, 100)).unwrap();
    }
    let search = OrderSearchRepository::new(fixture.pool.clone());
    measure!(search.find_by_id(order.id)).unwrap().unwrap();
    for user_id in [None, Some(BUYER)] {
        let after = Some(OrderId(uuid::Uuid::from_u128(101_000)));
        let filter = OrderFilter { status: Some(OrderStatus::Paid), sale_id: None, user_id };
        measure!(search.search(filter, after, 100)).unwrap();
    }
    let key = format!("key {first_id}");
    let order = measure!(fixture.create_order(build_purchase(BUYER, sale_id, Some(&key))));
    measure!(fixture.apply_transition(&order, StatusTransition::Cancel));

    let build_purchases = || batch_ids().map(|id| build_purchase(UserId(id), sale_id, Some("key")));
    measure!(fixture.place_orders(build_purchases()));
    measure!(fixture.place_orders(build_purchases()));
    measure!(fixture.place_orders(batch_ids().map(|id| build_checkout(UserId(id), ProductId(id)))));
    let make_overdue =
        "UPDATE orders SET expires_at = '2020-01-01' WHERE expires_at < '2999-01-01'";
    fixture.execute_sql(make_overdue).await;
    for _ in 0..2 {
        assert_eq!(measure!(fixture.expire_orders(BATCH_SIZE as u32)) as u64, BATCH_SIZE);
    }
    fixture.execute_sql("UPDATE sales SET ends_at = '2020-01-01' WHERE id > 1").await;
    assert_eq!(measure!(sales.list_unsettled_ended(Some(Utc::now()))).unwrap().len(), 1);
    measure!(sales.settle(new_sale_id)).unwrap();
    measure!(products.delete(product_id, |_| true)).unwrap();
    measurements
}

#[tokio::test]
async fn rows_read_do_not_grow_with_the_tables_even_with_stale_statistics() {
    // The counters are global, so this test needs its own server.
    let mysql = MySql::builder().arg("--innodb-stats-auto-recalc=OFF").start().await.unwrap();
    let fixture = DatabaseFixture::with_mysql(&mysql).await;
    fixture.create_sale(1_000_000).await;
    add_rows(&fixture, 100_000).await;
    let small_tables = measure_calls(&fixture, 100_000).await;
    add_rows(&fixture, 200_000).await;
    let large_tables = measure_calls(&fixture, 200_000).await;
    let analyze = "ANALYZE TABLE users, products, product_stock, sales, sale_stock, sale_buyers, \
                   orders, order_lines, idempotency_keys, unpaid_checkouts, payments, \
                   stock_adjustments";
    fixture.execute_sql(analyze).await;
    let analyzed_tables = measure_calls(&fixture, 200_000 + BATCH_SIZE).await;

    let mut scanning_calls = Vec::new();
    for (index, (call, small)) in small_tables.into_iter().enumerate() {
        let (large, analyzed) = (large_tables[index].1, analyzed_tables[index].1);
        if small.abs_diff(large).max(small.abs_diff(analyzed)) > ADDED_ROW_COUNT / 2 {
            scanning_calls.push(format!("{call}: {small}, {large}, {analyzed} rows"));
        }
    }
    assert!(scanning_calls.is_empty(), "{scanning_calls:#?}");
}

#[tokio::test]
async fn page_of_sales_has_a_bounded_cost_with_100_000_past_and_10_000_scheduled_sales() {
    let mysql = MySql::builder().arg("--innodb-stats-auto-recalc=OFF").start().await.unwrap();
    let fixture = DatabaseFixture::with_mysql(&mysql).await;
    fixture.create_product(0).await;
    let build_numbers = |count: u64, alias| {
        let numbers: Vec<_> = (0..count).collect();
        format!("JSON_TABLE('{numbers:?}', '$[*]' COLUMNS (n INT PATH '$')) {alias}")
    };
    let statements = format!(
        "INSERT INTO sales (id, product_id, price_cents, stock, starts_at, ends_at, per_user_limit, strategy)
             SELECT 1 + 1000 * a.n + b.n, 1, 1, 1, IF(a.n < 100, '2020-01-01', '2998-01-01'),
                    IF(a.n < 100, '2020-01-02', '2999-01-01'), 1, 'batch'
             FROM {}, {};
         INSERT INTO sale_stock (sale_id, remaining, settled) SELECT id, id > 100000, id <= 100000 FROM sales",
        build_numbers(110, "a"),
        build_numbers(1000, "b"),
    );
    fixture.execute_sql(&statements).await;

    let mut connection = fixture.connect_sql().await;
    // The first pass has the statistics of empty tables.
    for statistics in ["stale", "current"] {
        for status in SALE_STATUSES {
            for after in [0, 50_000, 100_000].map(SaleId) {
                let initial_count = count_rows_read(&mut connection).await;
                fixture.sales.list_by_status(status, after, 100).await.unwrap();
                let row_count = count_rows_read(&mut connection).await - initial_count;
                // At most 10 reads for each of 2,000 examined sales, however they are joined.
                assert!(
                    row_count < 20_000,
                    "{status:?} after {after}, {statistics}: {row_count} rows"
                );
            }
        }
        fixture.execute_sql("ANALYZE TABLE sales, sale_stock, products").await;
    }
}

/// Returns the ids of all pages, the number of pages, and the most rows that one page read.
async fn measure_search(
    fixture: &DatabaseFixture,
    filter: OrderFilter,
    limit: u32,
) -> (Vec<u128>, usize, u64) {
    let repository = OrderSearchRepository::new(fixture.pool.clone());
    let mut connection = fixture.connect_sql().await;
    let (mut ids, mut after, mut page_count, mut max_row_count) = (Vec::new(), None, 0, 0);
    loop {
        let initial_count = count_rows_read(&mut connection).await;
        let page = repository.search(filter, after, limit).await.unwrap();
        max_row_count = max_row_count.max(count_rows_read(&mut connection).await - initial_count);
        ids.extend(page.items.iter().map(|item| item.id.0.as_u128()));
        (after, page_count) = (page.next, page_count + 1);
        if after.is_none() {
            return (ids, page_count, max_row_count);
        }
    }
}

#[tokio::test]
async fn order_filters_find_every_match_and_read_a_bounded_number_of_rows_per_page() {
    const ORDER_COUNT: u128 = 100_000;
    const SCAN_LIMIT: u64 = MAX_SCANNED_ORDERS as u64;
    let mysql = MySql::builder().arg("--innodb-stats-auto-recalc=OFF").start().await.unwrap();
    let fixture = DatabaseFixture::with_mysql(&mysql).await;
    // Order n is refunded if n % 30,000 = 7, and otherwise cancelled up to 21,000. It is in sale 1
    // from 1,001 to 1,300, in sale 2 if n % 40,000 = 9, and in sale 3 if n % 45,000 = 11. Sale 2's
    // orders are those of user 2. User 1 has all others.
    fixture
        .execute_sql(&format!(
            "INSERT INTO orders (id, user_id, status, sale_id, sale_quantity, product_id, price_cents,
                                 total_cents, expires_at)
             WITH RECURSIVE digits (d) AS (SELECT 0 UNION ALL SELECT d + 1 FROM digits WHERE d < 999),
                  numbers (n) AS (SELECT 1 + 1000 * high.d + low.d FROM digits AS high, digits AS low
                                  WHERE 1000 * high.d < {ORDER_COUNT})
             SELECT UNHEX(LPAD(HEX(n), 32, '0')), IF(n % 40000 = 9, 2, 1),
                    CASE WHEN n % 30000 = 7 THEN 'refunded' WHEN n <= 21000 THEN 'cancelled' ELSE 'paid' END,
                    CASE WHEN n BETWEEN 1001 AND 1300 THEN 1 WHEN n % 40000 = 9 THEN 2
                         WHEN n % 45000 = 11 THEN 3 ELSE 4 END, 1, 1, 1, 1, '2020-01-01'
             FROM numbers ORDER BY n;
             INSERT INTO sale_stock (sale_id, remaining, first_order_id, last_order_id)
                 SELECT sale_id, 0, MIN(id), MAX(id) FROM orders GROUP BY sale_id;
             INSERT INTO sale_buyers (sale_id, user_id, units)
                 SELECT DISTINCT sale_id, user_id, 0 FROM orders"
        ))
        .await;
    let build_filter = |status: Option<OrderStatus>, sale_id: Option<u64>, user_id: Option<u64>| {
        OrderFilter { status, sale_id: sale_id.map(SaleId), user_id: user_id.map(UserId) }
    };
    let refunded = Some(OrderStatus::Refunded);
    let list_ids = |step, first: u128| (first..=ORDER_COUNT).step_by(step).collect::<Vec<_>>();
    let range_of_sale_1 = || (1001..=1300).collect::<Vec<u128>>();
    // The filter, its matches, the number of pages, and the maximum rows read for a page.
    let cases = [
        (build_filter(None, Some(1), None), range_of_sale_1(), 3, 2000),
        (build_filter(None, Some(1), Some(1)), range_of_sale_1(), 3, 2000),
        (build_filter(None, None, Some(2)), list_ids(40_000, 9), 1, 2000),
        // Rare matches, in a small candidate set.
        (build_filter(refunded, None, None), list_ids(30_000, 7), 1, 3 * SCAN_LIMIT),
        (build_filter(refunded, Some(4), Some(1)), list_ids(30_000, 7), 1, 3 * SCAN_LIMIT),
        (build_filter(None, Some(2), None), list_ids(40_000, 9), 1, 3 * SCAN_LIMIT),
        (build_filter(None, Some(99), None), Vec::new(), 1, 3 * SCAN_LIMIT),
        // No candidate set is small, so there are short pages.
        (build_filter(None, Some(3), None), list_ids(45_000, 11), 5, 4 * SCAN_LIMIT),
        (
            build_filter(Some(OrderStatus::Cancelled), Some(3), None),
            vec![11],
            5,
            5 * SCAN_LIMIT - 10_000,
        ),
    ];

    for _ in ["stale statistics", "fresh statistics"] {
        for (filter, matches, expected_page_count, row_limit) in &cases {
            let (ids, page_count, row_count) = measure_search(&fixture, *filter, 100).await;
            assert!(ids.iter().eq(matches.iter().rev()), "{filter:?}: {ids:?}");
            assert_eq!(page_count, *expected_page_count, "{filter:?}");
            assert!(row_count <= *row_limit, "{filter:?} read {row_count} rows for one page");
        }
        fixture.execute_sql("ANALYZE TABLE orders, sale_buyers").await;
    }
}
