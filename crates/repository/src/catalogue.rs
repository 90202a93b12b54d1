//! Lists of products: pages, the category filter, search, and the names of the categories.
//!
//! Every statement reads a bounded range of one index. A B-tree cannot find a substring, so a
//! search scans the names in windows of a fixed number of index entries.

use flashmart_domain::{Product, ProductId};
use sqlx::{MySql, QueryBuilder, Row};

use crate::{
    Page, Pool, Result,
    pool::PoolKind,
    product::{ProductRow, TABLE},
    rows::decode_row,
};

/// The rows in the first query of a page: a default page of 20, and one to detect a next page.
const FIRST_CHUNK_ROWS: usize = 21;

/// The products that a list selects from, and the size of its page.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PageQuery {
    pub category: Option<String>,
    pub after: ProductId,
    pub limit: u32,
    /// The page ends early once its text exceeds this, so that long descriptions are not read only
    /// to be discarded.
    pub max_bytes: usize,
}

/// The part of the catalogue that one step of a search scans.
#[derive(Clone, Copy)]
struct SearchWindow<'a> {
    substring: &'a str,
    last_id: ProductId,
}

/// The public, read-only views of the `products` table.
#[derive(Clone)]
pub struct CatalogueRepository {
    pool: Pool,
}

impl CatalogueRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Lists products in id order.
    pub async fn list_products(&self, query: &PageQuery) -> Result<Page<ProductId, Product>> {
        self.load_page(query, None).await
    }

    /// Lists the products whose name contains `substring`, ignoring case, among the next
    /// `window_rows` products. The page may be empty and still have a `next`.
    pub async fn search_window(
        &self,
        query: &PageQuery,
        substring: &str,
        window_rows: u32,
    ) -> Result<Page<ProductId, Product>> {
        let window_end = self.find_window_end(query, window_rows).await?;
        let last_id = window_end.unwrap_or(ProductId(u64::MAX));
        let page = self.load_page(query, Some(SearchWindow { substring, last_id })).await?;
        Ok(Page { items: page.items, next: page.next.or(window_end) })
    }

    /// Lists up to `limit` categories after `after`, in code point order.
    ///
    /// It seeks once per category (a skip scan). With `SELECT DISTINCT`, the optimizer may choose to
    /// read the index entry of every product.
    pub async fn list_categories(&self, after: String, limit: u32) -> Result<Page<String, String>> {
        let mut names = self
            .pool
            .run(PoolKind::List, move |connection| {
                Box::pin(async move {
                    let mut names: Vec<String> = Vec::new();
                    while names.len() <= limit as usize {
                        let select = sqlx::query_scalar(
                            "SELECT category FROM products FORCE INDEX (by_category)
                             WHERE category > ? ORDER BY category LIMIT 1",
                        );
                        let select = select.bind(names.last().unwrap_or(&after));
                        match select.fetch_optional(&mut *connection).await? {
                            Some(name) => names.push(name),
                            None => break,
                        }
                    }
                    Ok(names)
                })
            })
            .await?;
        let has_more = names.len() > limit as usize;
        names.truncate(limit as usize);
        Ok(Page { next: names.last().filter(|_| has_more).cloned(), items: names })
    }

    /// The id of the window's last product, or `None` if fewer than `window_rows` products remain.
    async fn find_window_end(
        &self,
        query: &PageQuery,
        window_rows: u32,
    ) -> Result<Option<ProductId>> {
        let mut select = QueryBuilder::new("SELECT id");
        push_index_range(&mut select, query.category.as_deref(), query.after);
        select.push(" ORDER BY id LIMIT 1 OFFSET ").push_bind(window_rows.saturating_sub(1));
        self.pool
            .run(PoolKind::List, |connection| {
                Box::pin(async move {
                    let id = select.build_query_scalar().fetch_optional(connection).await?;
                    Ok(id.map(ProductId))
                })
            })
            .await
    }

    /// Loads a page in chunks, each sized by the average description so far.
    async fn load_page(
        &self,
        query: &PageQuery,
        window: Option<SearchWindow<'_>>,
    ) -> Result<Page<ProductId, Product>> {
        let PageQuery { ref category, after, limit, max_bytes } = *query;
        let max_rows = limit as usize + 1;
        let (mut products, mut text_bytes) = (Vec::new(), 0);
        let mut chunk_rows = max_rows.min(FIRST_CHUNK_ROWS);
        loop {
            let last_id = products.last().map_or(after, |(id, _)| *id);
            let mut select = build_select(category.as_deref(), window, last_id, chunk_rows);
            let rows = self
                .pool
                .run(PoolKind::List, |connection| {
                    Box::pin(async move { Ok(select.build().fetch_all(connection).await?) })
                })
                .await?;
            for row in &rows {
                let id = ProductId(row.try_get("id")?);
                let product = decode_row::<ProductRow>(TABLE.name, id, row).ok().map(Product::from);
                text_bytes += product.as_ref().map_or(0, |product| product.description.len());
                products.push((id, product));
            }
            // A search's join has no ORDER BY, which would make MySQL sort the descriptions too.
            products.sort_by_key(|(id, _)| *id);
            if rows.len() < chunk_rows || products.len() == max_rows {
                return Ok(Page::from_rows(products, limit));
            }
            if text_bytes > max_bytes {
                let row_count = products.len() as u32;
                return Ok(Page::from_rows(products, row_count - 1));
            }
            let bytes_per_row = text_bytes / products.len() + 1;
            chunk_rows =
                (max_rows - products.len()).min((max_bytes - text_bytes) / bytes_per_row + 2);
        }
    }
}

/// Selects the first `row_count` matching products after `after`.
fn build_select(
    category: Option<&str>,
    window: Option<SearchWindow>,
    after: ProductId,
    row_count: usize,
) -> QueryBuilder<MySql> {
    let mut select = QueryBuilder::new("SELECT ");
    select.push(TABLE.columns);
    match (window, category) {
        // A deferred join: the covering index finds the ids, and only their rows are read.
        (Some(SearchWindow { substring, last_id }), _) => {
            select.push(" FROM (SELECT id AS match_id");
            push_index_range(&mut select, category, after);
            select.push(" AND id <= ").push_bind(last_id.0);
            // INSTR has no wildcards, unlike LIKE. It compares bytes, because the column's collation
            // treats all emoji as equal. UPPER comes first so that both Greek sigmas fold to one.
            select.push(" AND INSTR(CAST(LOWER(UPPER(name)) AS BINARY), CAST(LOWER(UPPER(");
            select.push_bind(substring).push(")) AS BINARY)) > 0");
            select.push(" ORDER BY id LIMIT ").push_bind(row_count as u64);
            select.push(") AS matches STRAIGHT_JOIN products ON id = match_id");
            return select;
        }
        (None, Some(_)) => push_index_range(&mut select, category, after),
        (None, None) => {
            select.push(" FROM products WHERE id > ").push_bind(after.0);
        }
    }
    select.push(" ORDER BY id LIMIT ").push_bind(row_count as u64);
    select
}

/// Appends FROM and WHERE for a range of an index that holds the names in id order.
fn push_index_range(select: &mut QueryBuilder<MySql>, category: Option<&str>, after: ProductId) {
    match category {
        Some(category) => select
            .push(" FROM products FORCE INDEX (by_category) WHERE category = ")
            .push_bind(category)
            .push(" AND id > "),
        None => select.push(" FROM products FORCE INDEX (by_id_with_name) WHERE id > "),
    };
    select.push_bind(after.0);
}
