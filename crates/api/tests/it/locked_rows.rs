//! Isolation under contention: a locked row, a metadata lock or one client with many connections
//! delays only the requests that need the same row or table.

use std::time::Duration;

use flashmart_stack::wait_until;
use futures_util::future::join_all;
use serde_json::json;
use sqlx::{AssertSqlSafe, Executor};
use tokio::time::{interval, sleep};

use crate::harness::{
    Instance, Method, Request, STRATEGIES, TestEnvironment,
    database_faults::{ServiceAccount, build_overdue_statement, format_order_id, wait_for_expiry},
};

/// The connection count of one instance in `docs/operations.md`.
const MAX_CONNECTIONS: i64 = 29;
/// More than the write pool has connections.
const WAITER_COUNT: usize = 20;
/// Lets the waiting requests reach the lock first. If they do not, the test is weaker but passes.
const WAITER_HEAD_START: Duration = Duration::from_millis(200);
const STOCK: u64 = 1000;

#[tokio::test]
async fn abandoned_queries_do_not_accumulate_behind_a_blocked_alter_table() {
    let environment = TestEnvironment::new().await;
    let account = ServiceAccount::create(&environment).await;
    let instance = account.start_instance(&environment).await;
    let product_id = instance.create_product(STOCK).await;
    let count_threads = async |condition: &str| {
        let select =
            format!("SELECT COUNT(*) FROM information_schema.processlist WHERE {condition}");
        environment.query_i64(&select).await
    };

    let mut open_transaction = environment.connect_sql().await;
    open_transaction.execute("BEGIN; SELECT * FROM products").await.unwrap();
    let alter_table = environment.execute_sql("ALTER TABLE products COMMENT = 'edited'");
    let send_requests = async {
        let is_alter = "db = DATABASE() AND info LIKE 'ALTER%' AND state LIKE '%metadata lock'";
        wait_until("the ALTER waits", async || count_threads(is_alter).await == 1).await;
        // 10 s covers several timeouts of both the read pool and the write pool.
        let mut ticker = interval(Duration::from_millis(100));
        let mut requests = Vec::new();
        for index in 0..100 {
            ticker.tick().await;
            requests.push(instance.get(&format!("products?after={index}")).spawn());
            requests.push(instance.update_price(product_id, index).spawn());
            let thread_count = count_threads(&format!("user = '{}'", account.name)).await;
            assert!(thread_count <= MAX_CONNECTIONS, "{thread_count} server threads");
        }
        open_transaction.execute("ROLLBACK").await.unwrap();
        join_all(requests).await
    };
    let ((), responses) = tokio::join!(alter_table, send_requests);

    for response in responses {
        let response = response.unwrap().unwrap();
        assert!(matches!(response.status, 200 | 429 | 503), "{response:?}");
    }
    wait_until("checkouts resume", async || {
        instance.check_out(&[(product_id, 1)], &environment.admin_token).await.status == 201
    })
    .await;
}

/// An instance with rows that no test locks, and the users who send requests for them.
struct LockFixture {
    environment: TestEnvironment,
    instance: Instance,
    /// Four consecutive ids for each strategy, which cover every partition of its queue.
    unlocked_sale_ids: Vec<u64>,
    unlocked_product_id: u64,
    unrelated_token: String,
    waiter_tokens: Vec<String>,
}

impl LockFixture {
    async fn new() -> Self {
        let environment = TestEnvironment::new().await;
        let instance = environment.start_instance().await;
        let mut waiter_tokens = environment.create_buyer_tokens(WAITER_COUNT + 1).await;
        let mut unlocked_sale_ids = Vec::new();
        for strategy in STRATEGIES {
            for _ in 0..4 {
                unlocked_sale_ids.push(create_sale(&instance, strategy).await);
            }
        }
        Self {
            unlocked_product_id: instance.create_product(STOCK).await,
            unrelated_token: waiter_tokens.pop().unwrap(),
            environment,
            instance,
            unlocked_sale_ids,
            waiter_tokens,
        }
    }

    /// Locks `locked_rows` (`table WHERE condition`) and sends `waiters`. Asserts that `unrelated`
    /// and requests for the unlocked rows succeed and that an order expires, all while the lock is
    /// held, and that `waiters` succeed after it is released. `blocked_order_id` is an order that
    /// becomes overdue meanwhile and whose expiry needs a locked row.
    async fn assert_only_waiters_block(
        &self,
        locked_rows: &str,
        blocked_order_id: Option<&str>,
        waiters: Vec<Request>,
        mut unrelated: Vec<Request>,
    ) {
        println!("locked: {locked_rows}");
        let (instance, token) = (&self.instance, &self.unrelated_token);
        let check_out = || instance.check_out(&[(self.unlocked_product_id, 1)], token);
        unrelated.extend(self.unlocked_sale_ids.iter().map(|&id| instance.purchase(id, token)));
        unrelated.extend([
            check_out(),
            instance.pay_order(&place_order(check_out()).await, token),
            instance.cancel_order(&place_order(check_out()).await, token),
            instance.restock_product(self.unlocked_product_id, 1),
            instance.update_price(self.unlocked_product_id, 1100),
            instance.get("orders").token(token),
        ]);
        let unrelated_order_id = place_order(check_out()).await;
        let overdue_ids: Vec<_> =
            blocked_order_id.into_iter().chain([&*unrelated_order_id]).collect();

        let mut lock_holder = self.environment.connect_sql().await;
        let make_overdue = build_overdue_statement(&overdue_ids);
        let statements = format!(
            "{make_overdue}; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
             BEGIN; SELECT 1 FROM {locked_rows} FOR UPDATE"
        );
        lock_holder.execute(AssertSqlSafe(statements)).await.unwrap();
        let waiters: Vec<_> = waiters.into_iter().map(Request::spawn).collect();
        sleep(WAITER_HEAD_START).await;

        let responses = join_all(unrelated.into_iter().map(Request::into_future)).await;
        for (index, response) in responses.iter().enumerate() {
            assert!(matches!(response.status, 200 | 201), "unrelated {index}: {response:?}");
        }
        wait_for_expiry(&self.environment, &[&unrelated_order_id]).await;
        lock_holder.execute("ROLLBACK").await.unwrap();

        // Had the unrelated requests waited for the lock wait timeout, these would have failed.
        for (index, response) in join_all(waiters).await.into_iter().enumerate() {
            let response = response.unwrap().unwrap();
            assert!(matches!(response.status, 200 | 201), "waiter {index}: {response:?}");
        }
        wait_for_expiry(&self.environment, &overdue_ids).await;
        self.environment.assert_audit_balanced().await;
    }

    /// Builds one request for each waiting user.
    fn build_waiters(&self, build_request: impl Fn(&str) -> Request) -> Vec<Request> {
        self.waiter_tokens.iter().map(|token| build_request(token)).collect()
    }
}

async fn create_sale(instance: &Instance, strategy: &str) -> u64 {
    instance.create_sale(STOCK, json!({"strategy": strategy, "per_user_limit": STOCK})).await
}

/// Returns the new order's id.
async fn place_order(request: Request) -> String {
    request.await.assert_status(201).get_string("id")
}

#[tokio::test]
async fn a_locked_sale_stock_row_blocks_only_that_sale() {
    let fixture = LockFixture::new().await;
    let (instance, token) = (&fixture.instance, &fixture.waiter_tokens[0]);

    let sale_id = create_sale(instance, "batch").await;
    let mut cancels = Vec::new();
    for _ in 0..WAITER_COUNT {
        let order_id = place_order(instance.purchase(sale_id, token)).await;
        cancels.push(instance.cancel_order(&order_id, token));
    }
    let row = format!("sale_stock WHERE sale_id = {sale_id}");
    fixture.assert_only_waiters_block(&row, None, cancels, vec![]).await;

    for strategy in STRATEGIES {
        let sale_id = create_sale(instance, strategy).await;
        let order_id = place_order(instance.purchase(sale_id, token)).await;
        let purchases = fixture.build_waiters(|token| instance.purchase(sale_id, token));
        let reads = vec![instance.get(&format!("sales/{sale_id}")), instance.get("sales")];
        let row = format!("sale_stock WHERE sale_id = {sale_id}");
        fixture.assert_only_waiters_block(&row, Some(&order_id), purchases, reads).await;
    }
}

#[tokio::test]
async fn a_locked_product_or_product_stock_row_blocks_only_that_product() {
    let fixture = LockFixture::new().await;
    let instance = &fixture.instance;
    let product_id = instance.create_product(STOCK).await;
    let stock_row = format!("product_stock WHERE product_id = {product_id}");
    let read_stock = || vec![instance.get(&format!("products/{product_id}/stock"))];

    // The unlocked product has the lower id, so a transaction that locks in id order holds its row
    // while it waits.
    let cart = [(fixture.unlocked_product_id, 1), (product_id, 1)];
    let order_id = place_order(instance.check_out(&cart, &fixture.waiter_tokens[0])).await;
    let checkouts = fixture.build_waiters(|token| instance.check_out(&cart, token));
    fixture.assert_only_waiters_block(&stock_row, Some(&order_id), checkouts, read_stock()).await;

    let restocks = fixture.build_waiters(|_| instance.restock_product(product_id, 1));
    fixture.assert_only_waiters_block(&stock_row, None, restocks, read_stock()).await;

    let updates = fixture.build_waiters(|_| instance.update_price(product_id, 1200));
    let product_row = format!("products WHERE id = {product_id}");
    fixture.assert_only_waiters_block(&product_row, None, updates, read_stock()).await;
}

#[tokio::test]
async fn a_locked_order_buyer_or_user_row_blocks_only_that_user() {
    let fixture = LockFixture::new().await;
    let (instance, token) = (&fixture.instance, &fixture.waiter_tokens[0]);
    let user_id = instance.get("me").token(token).await.assert_status(200).get_u64("id");
    // Other users keep buying in this sale.
    let sale_id = fixture.unlocked_sale_ids[0];

    for build_request in [Instance::pay_order, Instance::cancel_order] {
        let order_id = place_order(instance.purchase(sale_id, token)).await;
        let overdue_id = place_order(instance.purchase(sale_id, token)).await;
        let requests = fixture.build_waiters(|_| build_request(instance, &order_id, token));
        let literals = [&order_id, &overdue_id].map(|id| format_order_id(id)).join(", ");
        let rows = format!("orders WHERE id IN ({literals})");
        fixture.assert_only_waiters_block(&rows, Some(&overdue_id), requests, vec![]).await;
    }

    let overdue_id = place_order(instance.purchase(sale_id, token)).await;
    let purchases = fixture.build_waiters(|_| instance.purchase(sale_id, token));
    let row = format!("sale_buyers WHERE sale_id = {sale_id} AND user_id = {user_id}");
    fixture.assert_only_waiters_block(&row, Some(&overdue_id), purchases, vec![]).await;

    let updates = fixture.build_waiters(|_| {
        let request = instance.request_as_admin(Method::PATCH, &format!("admin/users/{user_id}"));
        request.json(json!({"disabled": true}))
    });
    let row = format!("users WHERE id = {user_id}");
    fixture.assert_only_waiters_block(&row, None, updates, vec![]).await;
}

#[tokio::test]
async fn one_user_on_64_connections_has_at_most_4_commands_in_a_transaction() {
    const CONNECTION_COUNT: usize = 64;
    const MAX_COMMANDS_PER_USER: usize = 4;
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let (token, other_token) = (environment.create_buyer_token().await, &environment.admin_token);
    let sale_id = create_sale(&instance, "batch").await;
    // `flashmart_selling_transactions_total` leaves out transactions that only cancel orders.
    let count_transactions =
        async || instance.get_metric(r#"flashmart_mysql_calls_total{work="order"}"#).await;
    let send_beside_other_user = async |requests: Vec<Request>| {
        let initial_count = count_transactions().await;
        let (responses, other_response) = tokio::join!(
            join_all(requests.into_iter().map(Request::into_future)),
            instance.purchase(sale_id, other_token).into_future()
        );
        other_response.assert_status(201);
        let transaction_count = (count_transactions().await - initial_count) as usize;
        assert!(
            transaction_count >= CONNECTION_COUNT / MAX_COMMANDS_PER_USER,
            "{CONNECTION_COUNT} commands ran in {transaction_count} transactions"
        );
        responses
    };

    for _ in 0..3 {
        let purchases = (0..CONNECTION_COUNT).map(|_| instance.purchase(sale_id, &token));
        let orders = send_beside_other_user(purchases.collect()).await.into_iter();
        let order_ids = orders.map(|order| order.assert_status(201).get_string("id"));
        let cancels = order_ids.map(|order_id| instance.cancel_order(&order_id, &token));
        for response in send_beside_other_user(cancels.collect()).await {
            response.assert_status(200);
        }
    }
    environment.assert_audit_balanced().await;
}
