//! Rows that an operator deletes, truncates or edits with a SQL client. New rows inherit nothing
//! from deleted ones, and an invalid row fails only the requests that touch it.

use chrono::{DateTime, Utc};
use flashmart_stack::wait_until;
use futures_util::future::join_all;
use serde_json::json;
use sqlx::mysql::MySqlDatabaseError;

use crate::harness::{
    AssertProblem, Instance, Method, Request, TestEnvironment, build_sale_body,
    database_faults::{
        build_overdue_statement, expire_orders, find_warnings, format_order_id, wait_for_expiry,
    },
};

const PASSWORD: &str = "a long enough password";
/// MySQL's and MariaDB's error numbers for a violated CHECK constraint, an out-of-range value and
/// an out-of-range expression.
const CONSTRAINT_ERRORS: [u16; 4] = [3819, 4025, 1264, 1690];

/// One product with a row in every table that refers to it.
struct Fixture {
    token: String,
    product_id: u64,
    sale_ids: Vec<u64>,
    /// Pending, for 1 unit of the first sale.
    sale_order_id: String,
    /// Pending, for 2 units, with an idempotency key.
    checkout_order_id: String,
}

impl Fixture {
    /// Creates a product with 1,000 units, 100 of them in each of `sale_count` open sales.
    async fn create(instance: &Instance, token: &str, sale_count: usize) -> Self {
        let product_id = instance.create_product(1000).await;
        let mut sale_ids = Vec::new();
        for _ in 0..sale_count {
            let body = build_sale_body(product_id, 100, json!({"per_user_limit": 100}));
            let response = instance.request_as_admin(Method::POST, "sales").json(body).await;
            sale_ids.push(response.assert_status(201).get_u64("id"));
        }
        let purchase = instance.purchase(sale_ids[0], token).await.assert_status(201);
        let key = rand::random::<u64>().to_string();
        let checkout = instance.check_out(&[(product_id, 2)], token).idempotency_key(&key).await;
        Self {
            token: token.to_owned(),
            product_id,
            sale_ids,
            sale_order_id: purchase.get_string("id"),
            checkout_order_id: checkout.assert_status(201).get_string("id"),
        }
    }

    fn get_order_ids(&self) -> [&str; 2] {
        [&self.sale_order_id, &self.checkout_order_id]
    }

    /// Builds a checkout, followed by a purchase in each sale.
    fn build_orders(&self, instance: &Instance) -> Vec<Request> {
        let purchases = self.sale_ids.iter().map(|&id| instance.purchase(id, &self.token));
        let checkout = instance.check_out(&[(self.product_id, 1)], &self.token);
        [checkout].into_iter().chain(purchases).collect()
    }
}

async fn get_available_stock(environment: &TestEnvironment, product_id: u64) -> i64 {
    let select = format!("SELECT available FROM product_stock WHERE product_id = {product_id}");
    environment.query_i64(&select).await
}

async fn assert_purchase_rejected(instance: &Instance, fixture: &Fixture) {
    let response = instance.purchase(fixture.sale_ids[0], &fixture.token).await;
    assert!(matches!(response.status, 404 | 409), "{response:?}");
}

/// Asserts that `product_id`, which replaces `deleted` and has 3 units, gets none of its units.
async fn assert_product_inherits_nothing(
    environment: &TestEnvironment,
    instance: &Instance,
    deleted: &Fixture,
    product_id: u64,
) {
    assert_eq!(get_available_stock(environment, product_id).await, 3);
    assert_purchase_rejected(instance, deleted).await;

    instance.cancel_order(&deleted.checkout_order_id, &deleted.token).await.assert_status(200);
    expire_orders(environment, &[&deleted.sale_order_id]).await;
    let count_unsettled = "SELECT COUNT(*) FROM sale_stock WHERE NOT settled";
    wait_until("the sale is settled", async || environment.query_i64(count_unsettled).await == 0)
        .await;
    assert_eq!(get_available_stock(environment, product_id).await, 3);
    instance.check_out(&[(product_id, 4)], &deleted.token).await.assert_problem(409, "sold_out");
    environment.assert_audit_balanced().await;
}

#[tokio::test]
async fn a_product_created_after_truncate_inherits_no_stock_sale_or_order() {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let deleted = Fixture::create(&instance, &environment.admin_token, 1).await;

    environment.execute_sql("TRUNCATE products").await;
    let product_id = instance.create_product(3).await;

    assert_product_inherits_nothing(&environment, &instance, &deleted, product_id).await;
}

#[tokio::test]
async fn a_product_inserted_with_a_deleted_id_inherits_no_stock_sale_or_order() {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let deleted = Fixture::create(&instance, &environment.admin_token, 1).await;

    let replace = "DELETE FROM products WHERE id = 1;
        INSERT INTO products (id, name, description, price_cents) VALUES (1, 'Piano', '', 900000)";
    environment.execute_sql(replace).await;
    instance.restock_product(1, 3).await.assert_status(200);

    assert_product_inherits_nothing(&environment, &instance, &deleted, 1).await;
}

#[tokio::test]
async fn deleting_a_product_ends_its_sale() {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let deleted_by_api = Fixture::create(&instance, &environment.admin_token, 1).await;
    let deleted_by_sql = Fixture::create(&instance, &environment.admin_token, 1).await;

    instance.request_as_admin(Method::DELETE, "products/1").await.assert_status(204);
    environment.execute_sql("DELETE FROM products WHERE id = 2").await;

    for fixture in [&deleted_by_api, &deleted_by_sql] {
        assert_purchase_rejected(&instance, fixture).await;
        wait_until("the sale has ended with 0 remaining", async || {
            let path = format!("sales/{}", fixture.sale_ids[0]);
            let sale = instance.get(&path).await.assert_status(200);
            let ends_at: DateTime<Utc> = sale.get_string("ends_at").parse().unwrap();
            sale.get_u64("remaining") == 0 && ends_at <= Utc::now()
        })
        .await;
        instance.pay_order(&fixture.sale_order_id, &fixture.token).await.assert_status(200);
    }
    let page = instance.get("sales").await.assert_status(200).body;
    assert!(page["items"].as_array().unwrap().iter().all(|sale| sale["remaining"] == 0), "{page}");
    environment.assert_audit_balanced().await;
}

#[tokio::test]
async fn an_order_keeps_its_price_when_the_price_of_its_sale_is_edited() {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let token = &environment.admin_token;
    let sale_id = instance.create_sale(10, json!({"per_user_limit": 10})).await;
    let order = instance.purchase(sale_id, token).await.assert_status(201);

    environment.execute_sql("UPDATE sales SET price_cents = 700").await;

    let orders = instance.get("orders").token(token).await.assert_status(200).body;
    assert_eq!(orders["items"], json!([order.body]));
    let next_order = instance.purchase(sale_id, token).await.assert_status(201);
    assert_eq!(next_order.get_u64("total_cents"), 700);
    environment.assert_audit_balanced().await;
}

#[tokio::test]
async fn a_deleted_sale_with_an_unpaid_order_is_logged_and_audited_while_other_orders_expire() {
    const SALE_ID: &str = "987654321";
    let environment = TestEnvironment::new().await;
    environment.execute_sql(&format!("ALTER TABLE sales AUTO_INCREMENT = {SALE_ID}")).await;
    let instance = environment.start_instance().await;
    let orphaned = Fixture::create(&instance, &environment.admin_token, 1).await;
    let unrelated = Fixture::create(&instance, &environment.admin_token, 1).await;

    environment.execute_sql(&format!("DELETE FROM sales WHERE id = {SALE_ID}")).await;
    instance.get("orders").token(&orphaned.token).await.assert_status(200);
    environment.execute_sql(&build_overdue_statement(&[&orphaned.sale_order_id])).await;
    expire_orders(&environment, &unrelated.get_order_ids()).await;

    let row_ids = [SALE_ID, &orphaned.sale_order_id, &orphaned.sale_order_id.replace('-', "")];
    wait_until("a warning names the sale or its order", async || {
        row_ids.iter().any(|row_id| !find_warnings(&instance, row_id).is_empty())
    })
    .await;
    let audit = instance.request_as_admin(Method::GET, "admin/audit").await.assert_status(200);
    let differences = audit.body["differences"].to_string();
    assert!(row_ids.iter().any(|row_id| differences.contains(row_id)), "{differences}");
}

#[tokio::test]
async fn a_user_created_after_truncate_inherits_no_order_limit_or_idempotency_key() {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let sale_id = instance.create_sale(10, json!({"per_user_limit": 1})).await;
    let purchase = |token| instance.purchase(sale_id, token).idempotency_key("first purchase");
    let old_order_id = purchase(&environment.admin_token).await.assert_status(201).get_string("id");

    environment.execute_sql("TRUNCATE users").await;
    let (_, token) = instance.create_user("bob", PASSWORD).await;

    assert_eq!(instance.get("orders").token(&token).await.body["items"], json!([]));
    instance.get(&format!("orders/{old_order_id}")).token(&token).await.assert_status(404);
    instance.cancel_order(&old_order_id, &token).await.assert_status(404);
    let new_order_id = purchase(&token).await.assert_status(201).get_string("id");
    assert_ne!(new_order_id, old_order_id);
    expire_orders(&environment, &[&old_order_id, &new_order_id]).await;
}

#[tokio::test]
async fn a_sale_created_after_truncate_inherits_no_stock_order_or_limit() {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let deleted = Fixture::create(&instance, &environment.admin_token, 1).await;

    environment.execute_sql("TRUNCATE sales").await;
    let sale_id = instance.create_sale(3, json!({"per_user_limit": 1})).await;

    instance.purchase(sale_id, &deleted.token).await.assert_status(201);
    instance.cancel_order(&deleted.sale_order_id, &deleted.token).await.assert_status(200);
    instance.purchase(sale_id, &deleted.token).await.assert_problem(409, "limit_reached");
    let select_remaining = format!("SELECT remaining FROM sale_stock WHERE sale_id = {sale_id}");
    assert_eq!(environment.query_i64(&select_remaining).await, 2);
}

/// Executes `statement` without strict mode, as some SQL clients do. A constraint may reject it.
async fn apply_edit(environment: &TestEnvironment, statement: &str) {
    println!("{statement}");
    let statements = format!("SET sql_mode = ''; {statement}");
    if let Err(error) = environment.try_execute_sql(&statements).await {
        let number =
            error.as_database_error().unwrap().downcast_ref::<MySqlDatabaseError>().number();
        assert!(CONSTRAINT_ERRORS.contains(&number), "{error}");
    }
}

/// Asserts that the requests of `unrelated` succeed, concurrently with requests for the rows of
/// `edited`, whose results are unspecified. Returns the id of a new pending order, made overdue
/// together with the orders of `edited`.
async fn assert_unrelated_requests_succeed(
    environment: &TestEnvironment,
    instance: &Instance,
    edited: &Fixture,
    unrelated: &Fixture,
) -> String {
    let send_all =
        |requests: Vec<Request>| join_all(requests.into_iter().map(Request::into_future));
    let (_, orders) = tokio::join!(
        send_all(edited.build_orders(instance)),
        send_all(unrelated.build_orders(instance))
    );
    let order_ids: Vec<_> =
        orders.into_iter().map(|order| order.assert_status(201).get_string("id")).collect();
    let requests = vec![
        instance.pay_order(&order_ids[0], &unrelated.token),
        instance.cancel_order(&order_ids[1], &unrelated.token),
        instance.restock_product(unrelated.product_id, 1),
        instance.update_price(unrelated.product_id, 1100),
        instance.get(&format!("products/{}", unrelated.product_id)),
        instance.get(&format!("products/{}/stock", unrelated.product_id)),
        instance.get(&format!("sales/{}", unrelated.sale_ids[0])),
        instance.get("orders").token(&unrelated.token),
        // These pages start at the edited rows, and so are not cached yet.
        instance.get(&format!("products?after={}", edited.product_id - 1)),
        instance.get(&format!("sales?after={}", edited.sale_ids[0] - 1)),
        instance.get("best-sellers"),
        instance.request_as_admin(Method::GET, "admin/audit"),
    ];
    for (index, response) in send_all(requests).await.into_iter().enumerate() {
        assert_eq!(response.status, 200, "request {index}: {response:?}");
    }
    let select_last_ids = "SELECT CAST(id AS CHAR) FROM products ORDER BY id DESC LIMIT 3";
    for product_id in environment.query_strings(select_last_ids).await {
        assert_ne!(instance.get(&format!("products/{product_id}")).await.status, 404);
    }

    let overdue_ids = [&*edited.sale_order_id, &edited.checkout_order_id, &order_ids[2]];
    environment.execute_sql(&build_overdue_statement(&overdue_ids)).await;
    order_ids[2].clone()
}

/// Applies each of `templates` to the rows of a new fixture, which fills its placeholders.
async fn assert_edits_isolated(templates: &[&str]) {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    // Four consecutive sale ids cover every partition of the group commit queue.
    let unrelated = Fixture::create(&instance, &environment.admin_token, 4).await;
    let tokens = environment.create_buyer_tokens(templates.len()).await;

    let mut overdue_ids = Vec::new();
    for (template, token) in templates.iter().zip(&tokens) {
        let user_id = instance.get("me").token(token).await.assert_status(200).get_u64("id");
        let edited = Fixture::create(&instance, token, 1).await;
        let statement = template
            .replace("{user}", &user_id.to_string())
            .replace("{product}", &edited.product_id.to_string())
            .replace("{sale}", &edited.sale_ids[0].to_string())
            .replace("{sale_order}", &format_order_id(&edited.sale_order_id))
            .replace("{checkout}", &format_order_id(&edited.checkout_order_id));
        apply_edit(&environment, &statement).await;
        let checked =
            assert_unrelated_requests_succeed(&environment, &instance, &edited, &unrelated);
        overdue_ids.push(checked.await);
    }
    wait_for_expiry(&environment, &overdue_ids.iter().map(String::as_str).collect::<Vec<_>>())
        .await;
}

#[tokio::test]
async fn a_deleted_row_in_any_table_fails_no_unrelated_request() {
    assert_edits_isolated(&[
        "DELETE FROM users WHERE id = {user}",
        "DELETE FROM products WHERE id = {product}",
        "DELETE FROM product_stock WHERE product_id = {product}",
        "DELETE FROM sales WHERE id = {sale}",
        "DELETE FROM sale_stock WHERE sale_id = {sale}",
        "DELETE FROM sale_buyers WHERE sale_id = {sale}",
        "DELETE FROM orders WHERE user_id = {user}",
        "DELETE FROM order_lines WHERE order_id = {checkout}",
        "DELETE FROM idempotency_keys WHERE user_id = {user}",
        "DELETE FROM unpaid_checkouts WHERE user_id = {user}",
        "DELETE FROM aa_restore_marker",
        "DELETE FROM zz_restore_marker",
        "DELETE FROM switches",
        "DELETE FROM clock",
    ])
    .await;
}

#[tokio::test]
async fn an_invalid_value_in_any_table_is_rejected_or_fails_no_unrelated_request() {
    assert_edits_isolated(&[
        "UPDATE sales SET per_user_limit = 0 WHERE id = {sale}",
        "UPDATE sales SET stock = 0 WHERE id = {sale}",
        "UPDATE sales SET strategy = 'unknown' WHERE id = {sale}",
        "UPDATE sales SET price_cents = 18446744073709551615 WHERE id = {sale}",
        "UPDATE sales SET starts_at = '0000-00-00' WHERE id = {sale}",
        "UPDATE sales SET ends_at = '2020-00-00' WHERE id = {sale}",
        "UPDATE sales SET product_id = 0 WHERE id = {sale}",
        "UPDATE sale_stock SET remaining = 9223372036854775807 WHERE sale_id = {sale}",
        "UPDATE sale_stock SET settled = 7, fence = 18446744073709551615 WHERE sale_id = {sale}",
        "UPDATE sale_buyers SET units = -9223372036854775808 WHERE sale_id = {sale}",
        "UPDATE products SET name = '', price_cents = 0 WHERE id = {product}",
        "UPDATE product_stock SET available = 9223372036854775807 WHERE product_id = {product}",
        "UPDATE product_stock SET received = -5 WHERE product_id = {product}",
        "UPDATE product_stock SET fence = 18446744073709551615 WHERE product_id = {product}",
        "UPDATE orders SET status = 'unknown' WHERE id = {sale_order}",
        "UPDATE orders SET sale_quantity = 0 WHERE id = {sale_order}",
        "UPDATE orders SET sale_quantity = NULL WHERE id = {sale_order}",
        "UPDATE orders SET total_cents = 18446744073709551615 WHERE id = {checkout}",
        "UPDATE order_lines SET quantity = 0 WHERE order_id = {checkout}",
        "UPDATE order_lines SET price_cents = 18446744073709551615 WHERE order_id = {checkout}",
        "UPDATE idempotency_keys SET order_id = '' WHERE user_id = {user}",
        "UPDATE users SET username = '', password_hash = 'x', is_admin = 7 WHERE id = {user}",
        "UPDATE orders SET product_id = 0, price_cents = NULL WHERE id = {sale_order}",
        "UPDATE unpaid_checkouts SET units = 18446744073709551615 WHERE user_id = {user}",
        "UPDATE switches SET id = 2",
        "UPDATE clock SET tick = 0, database_id = 0",
        "UPDATE clock SET tick = 18446744073709551615",
    ])
    .await;
}

/// `TRUNCATE users` also revokes the admin token, so it has its own test above.
#[tokio::test]
async fn truncating_any_table_fails_no_request_for_new_rows() {
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;
    let mut tables = environment.list_tables().await;
    tables.retain(|table| table != "users" && table != "_sqlx_migrations");
    let tokens = environment.create_buyer_tokens(tables.len()).await;

    let mut edited = Fixture::create(&instance, &environment.admin_token, 1).await;
    for (table, token) in tables.iter().zip(&tokens) {
        apply_edit(&environment, &format!("TRUNCATE {table}")).await;
        let created = Fixture::create(&instance, token, 2).await;
        let checked = assert_unrelated_requests_succeed(&environment, &instance, &edited, &created);
        wait_for_expiry(&environment, &[&checked.await]).await;
        edited = created;
    }
}
