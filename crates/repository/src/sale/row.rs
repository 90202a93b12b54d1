//! Decodes the rows of sales, alone or joined with their stock and their product.

use flashmart_domain::{
    Cents, ProductId, Quantity, Sale, SaleDetails, SaleId, SaleState, SaleTerms, Strategy, Time,
};
use sqlx::{Executor, MySqlConnection, Row, mysql::MySqlRow};

use crate::{BadRow, Result, rows::decode_row};

/// The select list for [`decode_details`], over `sales`, `sale_stock` and [`JOIN_PRODUCT`].
pub(super) const SELECT_DETAILS: &str = "
    SELECT sales.*, products.name AS product_name, UTC_TIMESTAMP(3) AS database_time,
           CAST(COALESCE(sale_stock.remaining, 0) AS UNSIGNED) AS remaining,
           sale_stock.settled IS TRUE AS is_settled";
/// With stale statistics the server would choose a hash join, and sort every sale for one page.
pub(super) const FROM_ALL_SALES: &str = "
    FROM sales FORCE INDEX (PRIMARY)
    LEFT JOIN sale_stock FORCE INDEX (PRIMARY) ON sale_stock.sale_id = sales.id";
/// Matches no row if the sale's product was deleted, even if its id has been reused.
pub(super) const JOIN_PRODUCT: &str = "
    LEFT JOIN products FORCE INDEX (PRIMARY) ON products.id = sales.product_id
        AND (sales.product_generation <> products.generation) IS NOT TRUE ";

#[derive(sqlx::FromRow)]
pub(super) struct SaleRow {
    id: u64,
    product_id: u64,
    #[sqlx(try_from = "u64")]
    price_cents: Cents,
    #[sqlx(try_from = "u64")]
    stock: Quantity,
    starts_at: Time,
    ends_at: Time,
    #[sqlx(try_from = "u64")]
    per_user_limit: Quantity,
    #[sqlx(try_from = "String")]
    strategy: Strategy,
}

impl From<SaleRow> for Sale {
    fn from(row: SaleRow) -> Self {
        let terms = SaleTerms {
            product_id: ProductId(row.product_id),
            price_cents: row.price_cents,
            stock: row.stock,
            starts_at: row.starts_at,
            ends_at: row.ends_at,
            per_user_limit: row.per_user_limit,
            strategy: row.strategy,
        };
        Self { id: SaleId(row.id), terms }
    }
}

/// Decodes a row that has the columns of `sales`.
pub(crate) fn decode_sale(row: &MySqlRow) -> Result<(SaleId, std::result::Result<Sale, BadRow>)> {
    let id = SaleId(row.try_get("id")?);
    Ok((id, decode_row::<SaleRow>("sales", id, row).map(Sale::from)))
}

/// Decodes the state in a row of [`SELECT_DETAILS`].
pub(super) fn decode_state(row: &MySqlRow) -> Result<SaleState> {
    Ok(SaleState {
        now: row.try_get("database_time")?,
        remaining: row.try_get("remaining")?,
        is_settled: row.try_get("is_settled")?,
        has_product: row.try_get::<Option<&str>, _>("product_name")?.is_some(),
    })
}

/// Decodes a row of [`SELECT_DETAILS`].
pub(super) fn decode_details(
    row: &MySqlRow,
) -> Result<(SaleId, std::result::Result<SaleDetails, BadRow>)> {
    let ((id, sale), state) = (decode_sale(row)?, decode_state(row)?);
    let product_name = row.try_get("product_name")?;
    Ok((id, sale.map(|sale| SaleDetails::new(sale, state, product_name))))
}

/// Selects one sale's row of [`SELECT_DETAILS`]. It takes no lock.
pub(super) async fn select_details_row(
    connection: &mut MySqlConnection,
    id: SaleId,
) -> Result<Option<MySqlRow>> {
    let mut select = sqlx::QueryBuilder::new(SELECT_DETAILS);
    select.push(FROM_ALL_SALES).push(JOIN_PRODUCT).push("WHERE sales.id = ").push_bind(id.0);
    Ok(connection.fetch_optional(select.build()).await?)
}

/// Reads a sale that exists, and the database's time. A bad row is an error.
pub(super) async fn read_details(
    connection: &mut MySqlConnection,
    id: SaleId,
) -> Result<(SaleDetails, Time)> {
    let row = select_details_row(connection, id).await?.ok_or(sqlx::Error::RowNotFound)?;
    let details = decode_details(&row)?.1.map_err(|bad_row| sqlx::Error::Decode(bad_row.into()))?;
    Ok((details, decode_state(&row)?.now))
}
