//! The `sales` and `sale_stock` tables. Creating a sale moves stock from its product into it, and
//! settling it moves the unsold stock back.

mod row;
mod write;

use std::time::Duration;

use flashmart_domain::{
    Outcome, ProductId, Sale, SaleChange, SaleChangeError, SaleDetails, SaleId, SaleState,
    SaleStatus, SaleTerms, Time,
};
use futures_util::FutureExt;
use sqlx::{MySql, QueryBuilder};

pub(crate) use self::row::decode_sale;
use self::row::{
    FROM_ALL_SALES, JOIN_PRODUCT, SELECT_DETAILS, SaleRow, decode_details, decode_state,
    select_details_row,
};
use crate::{
    AdminKey, Page, Pool, Result, Versioned, idempotency::run_idempotently, pool::PoolKind,
    rows::decode_all, transaction::run_transaction, versioned::CachedTable,
};

const TABLE: CachedTable = CachedTable {
    name: "sales",
    key_column: "id",
    columns: "id, product_id, price_cents, stock, starts_at, ends_at, per_user_limit, strategy",
};

/// The maximum number of unsettled sales that one page of a filtered list examines.
const MAX_EXAMINED_SALES: u32 = 2000;

/// Only an unsettled sale can have a status other than `ended`, so this reads no past sale.
const FROM_UNSETTLED_SALES: &str = "
    FROM sale_stock FORCE INDEX (by_settled) STRAIGHT_JOIN sales ON sales.id = sale_stock.sale_id";
/// The rule of [`SaleDetails::new`], for filtering.
const STATUS_EXPRESSION: &str = "
    CASE WHEN sale_stock.settled OR products.id IS NULL OR sales.ends_at <= UTC_TIMESTAMP(3) THEN 'ended'
         WHEN sales.starts_at > UTC_TIMESTAMP(3) THEN 'scheduled'
         WHEN sale_stock.remaining > 0 THEN 'open'
         ELSE 'sold_out' END";

/// Flash sales and their stock.
#[derive(Clone)]
pub struct SaleRepository {
    pool: Pool,
}

impl SaleRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Loads sales for the cache.
    pub async fn load_sales(&self, ids: &[SaleId]) -> Result<Versioned<SaleId, Sale>> {
        let ids: Vec<_> = ids.iter().map(|id| id.0).collect();
        Ok(TABLE.load::<_, SaleRow>(&self.pool, &ids).await?.into_domain(SaleId))
    }

    /// Lists up to `limit` sales in id order after `after`.
    pub async fn list(&self, after: SaleId, limit: u32) -> Result<Page<SaleId, SaleDetails>> {
        let mut select = QueryBuilder::new(SELECT_DETAILS);
        select.push(FROM_ALL_SALES).push(JOIN_PRODUCT);
        select.push("WHERE sales.id > ").push_bind(after.0).push(" ORDER BY sales.id");
        self.fetch_page(select, limit).await
    }

    /// Like [`Self::list`], for the sales that have `status`. To bound its cost, a page ends after
    /// `MAX_EXAMINED_SALES` unsettled sales, so it can be short or empty and still have a `next`.
    pub async fn list_by_status(
        &self,
        status: SaleStatus,
        after: SaleId,
        limit: u32,
    ) -> Result<Page<SaleId, SaleDetails>> {
        let select_last_id = sqlx::query(
            "SELECT sale_id FROM sale_stock FORCE INDEX (by_settled)
             WHERE settled = FALSE AND sale_id > ? ORDER BY sale_id LIMIT 1 OFFSET ?",
        );
        let select_last_id = select_last_id.bind(after.0).bind(MAX_EXAMINED_SALES - 1);
        let rows = self.pool.fetch_rows(PoolKind::List, select_last_id).await?;
        let last_id = decode_all::<(u64,)>(&rows)?.pop().map(|(id,)| id);

        let (tables, condition, id_column) = match status {
            SaleStatus::Ended => (FROM_ALL_SALES, "WHERE ", "sales.id"),
            _ => (
                FROM_UNSETTLED_SALES,
                "WHERE sale_stock.settled = FALSE AND ",
                "sale_stock.sale_id",
            ),
        };
        let mut select = QueryBuilder::new(SELECT_DETAILS);
        select.push(tables).push(JOIN_PRODUCT).push(condition);
        select.push(id_column).push(" > ").push_bind(after.0);
        select.push(" AND ").push(id_column).push(" <= ").push_bind(last_id.unwrap_or(u64::MAX));
        select.push(" AND ").push(STATUS_EXPRESSION).push(" = ").push_bind(<&str>::from(status));
        select.push(" ORDER BY ").push(id_column);
        let page = self.fetch_page(select, limit).await?;
        Ok(Page { next: page.next.or(last_id.map(SaleId)), ..page })
    }

    /// Lists up to `limit` sales that open within `lead_time`, with their products.
    pub async fn list_opening(
        &self,
        lead_time: Duration,
        limit: u32,
    ) -> Result<Vec<(SaleId, ProductId)>> {
        let select = sqlx::query(
            "SELECT id, product_id FROM sales
             WHERE starts_at BETWEEN UTC_TIMESTAMP(3) AND UTC_TIMESTAMP(3) + INTERVAL ? SECOND
             ORDER BY starts_at LIMIT ?",
        );
        let select = select.bind(lead_time.as_secs()).bind(limit);
        let rows = decode_all(&self.pool.fetch_rows(PoolKind::Read, select).await?)?.into_iter();
        Ok(rows.map(|(sale_id, product_id)| (SaleId(sale_id), ProductId(product_id))).collect())
    }

    /// The units that remain in a sale.
    pub async fn get_remaining_stock(&self, id: SaleId) -> Result<u64> {
        let select =
            sqlx::query("SELECT CAST(remaining AS UNSIGNED) FROM sale_stock WHERE sale_id = ?");
        let rows = self.pool.fetch_rows(PoolKind::Read, select.bind(id.0)).await?;
        Ok(decode_all(&rows)?.pop().map_or(0, |(units,)| units))
    }

    /// The sale's current state, or `None` if it does not exist.
    pub async fn get_state(&self, id: SaleId) -> Result<Option<SaleState>> {
        let select = self
            .pool
            .run(PoolKind::Read, move |connection| select_details_row(connection, id).boxed());
        select.await?.as_ref().map(decode_state).transpose()
    }

    /// Inserts a sale. It is rejected if `ends_at` has passed, or if the product does not exist or
    /// has too little stock.
    pub async fn create_with_details(
        &self,
        terms: SaleTerms,
        admin_key: Option<AdminKey>,
    ) -> Result<Outcome<SaleDetails>> {
        run_idempotently(&self.pool, admin_key, ("create_sale", terms.clone()), |connection| {
            write::insert_sale(connection, terms).boxed()
        })
        .await
    }

    /// Like [`Self::create_with_details`], returning only the sale.
    pub async fn create(
        &self,
        terms: SaleTerms,
        admin_key: Option<AdminKey>,
    ) -> Result<Outcome<Sale>> {
        Ok(self.create_with_details(terms, admin_key).await?.map(|details| details.sale))
    }

    /// Applies `change`, and moves the difference in stock between the sale and its product.
    /// Returns `None` if the sale does not exist.
    pub async fn update(
        &self,
        id: SaleId,
        change: SaleChange,
    ) -> Result<Option<std::result::Result<SaleDetails, SaleChangeError>>> {
        self.wait_until_unlocked(id, change.stock.is_some()).await?;
        run_transaction(&self.pool, PoolKind::Write, move |connection| {
            write::update_sale(connection, id, change).boxed()
        })
        .await
    }

    /// Ends a sale now, and returns its unsold stock to its product. Idempotent. Returns `None` if
    /// the sale does not exist.
    pub async fn end(&self, id: SaleId) -> Result<Option<SaleDetails>> {
        self.wait_until_unlocked(id, true).await?;
        run_transaction(&self.pool, PoolKind::Write, move |connection| {
            write::end_sale(connection, id).boxed()
        })
        .await
    }

    /// Lists the unsettled sales whose product is deleted, or that ended by `ended_by` if given.
    pub async fn list_unsettled_ended(
        &self,
        ended_by: Option<Time>,
    ) -> Result<Vec<(SaleId, ProductId)>> {
        let select = sqlx::query(
            "SELECT sales.id, sales.product_id
             FROM sale_stock FORCE INDEX (by_settled)
             STRAIGHT_JOIN sales ON sales.id = sale_stock.sale_id
             LEFT JOIN products
                 ON products.id = sales.product_id AND (product_generation <> generation) IS NOT TRUE
             WHERE sale_stock.settled = FALSE AND (sales.ends_at <= ? OR products.id IS NULL)",
        );
        let rows = self.pool.fetch_rows(PoolKind::Read, select.bind(ended_by)).await?;
        let rows = decode_all(&rows)?.into_iter();
        Ok(rows.map(|(sale_id, product_id)| (SaleId(sale_id), ProductId(product_id))).collect())
    }

    /// Returns a sale's unsold stock to its product, if it has ended or its product is deleted.
    /// Idempotent.
    pub async fn settle(&self, id: SaleId) -> Result<()> {
        run_transaction(&self.pool, PoolKind::LockWait, move |connection| {
            write::settle_if_ended(connection, id).boxed()
        })
        .await
    }

    async fn wait_until_unlocked(&self, id: SaleId, moves_stock: bool) -> Result<()> {
        let wait = self.pool.run(PoolKind::Write, move |connection| {
            write::wait_until_unlocked(connection, id, moves_stock).boxed()
        });
        wait.await
    }

    async fn fetch_page(
        &self,
        mut select: QueryBuilder<MySql>,
        limit: u32,
    ) -> Result<Page<SaleId, SaleDetails>> {
        select.push(" LIMIT ").push_bind(limit + 1);
        let fetch = self.pool.run(PoolKind::List, |connection| {
            Box::pin(async move { Ok(select.build().fetch_all(connection).await?) })
        });
        let mut sales = Vec::new();
        for row in fetch.await? {
            let (id, details) = decode_details(&row)?;
            sales.push((id, details.ok()));
        }
        Ok(Page::from_rows(sales, limit))
    }
}
