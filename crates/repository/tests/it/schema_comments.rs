//! Every table and column has a comment, and adding the comments kept the constraints.

use sqlx::Executor;

use crate::fixture::DatabaseFixture;

#[tokio::test]
async fn every_table_and_column_has_a_comment() {
    let fixture = DatabaseFixture::new().await;
    let select = sqlx::query_scalar(
        "SELECT CAST(CONCAT(table_name, '.', column_name) AS CHAR)
         FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
         WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE'
           AND table_name <> '_sqlx_migrations' AND (table_comment = '' OR column_comment = '')",
    );
    let uncommented: Vec<String> =
        select.fetch_all(&mut fixture.connect_sql().await).await.unwrap();
    assert!(uncommented.is_empty(), "{uncommented:?}");
}

#[tokio::test]
async fn inline_check_constraints_are_enforced() {
    let fixture = DatabaseFixture::new().await;
    let mut connection = fixture.connect_sql().await;
    for statement in [
        "INSERT INTO clock (id, tick, database_id) VALUES (2, 1, 1)",
        "INSERT INTO switches (id, read_only) VALUES (2, FALSE)",
        "INSERT INTO products (name, price_cents) VALUES ('a', 9007199254740992)",
        "INSERT INTO product_stock (product_id, received, available) VALUES (99, 0, -1)",
        "INSERT INTO sale_stock (sale_id, remaining) VALUES (99, -1)",
    ] {
        let error = connection.execute(statement).await.unwrap_err().to_string();
        assert!(error.to_lowercase().contains("constraint"), "{statement}: {error}");
    }
}
