//! The audit detects each kind of data corruption.

use flashmart_domain::{StatusTransition, UserId};

use crate::{
    fixture::{BUYER, DatabaseFixture, build_checkout, build_purchase},
    payments::build_payment,
};

const STOCK_COLUMNS: &str = "product_id, product_generation, received, available, fence";

/// A table, a statement that corrupts it, and text that the audit must report.
const CORRUPTIONS: [(&str, &str, &str); 25] = [
    (
        "product_stock",
        "UPDATE product_stock SET available = 8 WHERE product_id = 1",
        "product 1: received 10, but 8 are available",
    ),
    (
        "product_stock",
        "UPDATE product_stock SET available = 10 WHERE product_id = 1",
        "product 1: received 10, but 10 are available",
    ),
    (
        "sale_stock",
        "UPDATE sale_stock SET remaining = 5",
        "sale 1: began with 5, but 5 remain and 2 are in live orders",
    ),
    ("sale_stock", "UPDATE sale_stock SET settled = TRUE", "sale 1 (settled)"),
    ("sale_stock", "DELETE FROM sale_stock", "sale 1: began with 5, but 0 remain"),
    (
        "sale_buyers",
        "DELETE FROM sale_buyers WHERE user_id = 1",
        "user 1: has 1 in live orders, is counted with 0",
    ),
    ("sales", "UPDATE sales SET per_user_limit = 0", "and the limit is 0"),
    ("orders", "UPDATE orders SET user_id = 1", "user 1: has 2 in live orders"),
    (
        "orders",
        "UPDATE orders SET status = 'cancelled' WHERE sale_id IS NULL",
        "product 1: received 10, but 9 are available, 0 in sales and 0 in",
    ),
    ("orders", "UPDATE orders SET total_cents = 1", "costs 1, its lines add up to 500"),
    ("orders", "DELETE FROM orders WHERE sale_id IS NULL", "is missing, but has a line"),
    ("orders", "DELETE FROM orders WHERE sale_id = 1", "is missing, but has an idempotency key"),
    (
        "sale_stock",
        "UPDATE sale_stock SET first_order_id = last_order_id",
        "is not between first_order_id",
    ),
    (
        "payments",
        "UPDATE payments SET amount_cents = 1",
        "1 applied payment(s) of 1 cents, and is refunded",
    ),
    (
        "payments",
        "UPDATE payments SET status = 'applied', reason = NULL",
        "has 2 applied payment(s)",
    ),
    ("payments", "UPDATE payments SET order_id = NULL", "of 1000 cents, and is missing"),
    ("payments", "UPDATE payments SET reason = NULL", "payment 2: has an invalid value"),
    ("orders", "UPDATE orders SET paid_at = expires_at", "is pending, but has paid_at"),
    (
        "orders",
        "UPDATE orders SET status = 'paid' WHERE status = 'refunded'",
        "9 are available, 0 in sales and 2 in",
    ),
    ("order_lines", "DELETE FROM order_lines", "its lines add up to nothing"),
    ("orders", "UPDATE orders SET user_id = 99 WHERE sale_id IS NULL", "its user 99 is missing"),
    ("sales", "DELETE FROM sales", "its sale 1 is missing"),
    ("sales", "UPDATE sales SET per_user_limit = 0", "sale 1: has an invalid value"),
    ("order_lines", "UPDATE order_lines SET quantity = 0", "has an invalid line with quantity 0"),
    (
        "users",
        "UPDATE users SET password_hash = 'plain' WHERE id = 3",
        "user 3: has a password_hash",
    ),
];

#[tokio::test]
async fn audit_reports_each_kind_of_corruption() {
    let fixture = DatabaseFixture::new().await;
    let (product_id, sale_id) = (fixture.create_product(10).await, fixture.create_sale(5).await);
    fixture.create_order(build_checkout(BUYER, product_id)).await;
    fixture.create_order(build_purchase(BUYER, sale_id, Some("key"))).await;
    fixture.create_order(build_purchase(UserId(2), sale_id, None)).await;
    let order = fixture.create_order(build_checkout(BUYER, product_id)).await;
    fixture.execute_batch(["a", "b"].map(|payment_id| build_payment(payment_id, order.id))).await;
    fixture.apply_transition(&order, StatusTransition::Refund).await;

    for (table, statement, expected_text) in CORRUPTIONS {
        fixture.assert_audit_balanced().await;
        // `product_stock` has a generated column, which cannot be inserted.
        let (select_list, column_list) = match table {
            "product_stock" => (STOCK_COLUMNS, format!("({STOCK_COLUMNS})")),
            _ => ("*", String::new()),
        };
        let back_up = format!("CREATE TABLE backup AS SELECT {select_list} FROM {table}");
        fixture.execute_sql(&format!("{back_up}; {statement}")).await;

        let report = fixture.run_audit().await.join("\n");
        assert!(report.contains(expected_text), "after {statement}, the audit reported:\n{report}");

        let restore = format!("INSERT INTO {table} {column_list} SELECT * FROM backup");
        fixture.execute_sql(&format!("DELETE FROM {table}; {restore}; DROP TABLE backup")).await;
    }
}
