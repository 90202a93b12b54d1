//! The ER diagram in docs/architecture.md matches the schema.

use std::collections::BTreeSet;

use crate::fixture::DatabaseFixture;

/// Returns each column of the diagram as `table: type name key`.
fn parse_diagram_columns() -> BTreeSet<String> {
    let page = include_str!("../../../../docs/architecture.md");
    let diagram = page.split_once("erDiagram").unwrap().1.split_once("```").unwrap().0;
    let (mut columns, mut current_table) = (BTreeSet::new(), None);
    for line in diagram.lines().map(str::trim) {
        match (line.strip_suffix(" {"), current_table) {
            (Some(table), _) => current_table = Some(table),
            _ if line == "}" => current_table = None,
            (None, Some(table)) => drop(columns.insert(format!("{table}: {line}"))),
            (None, None) => {}
        }
    }
    columns
}

#[tokio::test]
async fn er_diagram_has_every_column_with_its_type_and_key() {
    let fixture = DatabaseFixture::new().await;
    let select_columns = sqlx::query_scalar(
        "SELECT CAST(CONCAT(table_name, ': ', data_type, ' ', column_name,
                CASE column_key WHEN 'PRI' THEN ' PK' WHEN 'UNI' THEN ' UK' ELSE '' END) AS CHAR)
         FROM information_schema.columns JOIN information_schema.tables USING (table_schema, table_name)
         WHERE table_schema = DATABASE() AND table_type = 'BASE TABLE' AND table_name <> '_sqlx_migrations'",
    );
    let mut connection = fixture.connect_sql().await;
    let schema_columns: Vec<String> = select_columns.fetch_all(&mut connection).await.unwrap();

    let (schema, diagram) = (BTreeSet::from_iter(schema_columns), parse_diagram_columns());
    let (missing, extra) = (&schema - &diagram, &diagram - &schema);
    assert!(diagram == schema, "the diagram lacks {missing:#?} and should not have {extra:#?}");
}
