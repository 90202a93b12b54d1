//! Finds orders by status, sale and buyer, newest first, at a bounded cost per page.
//!
//! Every index on `orders` slows down every purchase, so these filters have none of their own:
//!
//! 1. Scan the ids downwards, in `by_user` or the primary key. For a sale, scan only between its
//!    first and last order. If matches are frequent, this fills the page at once.
//! 2. If they are rare, look for a small set of candidates: the entries of the status in
//!    `by_expiry`, or the orders of the sale's buyers. Filter and sort that set.
//! 3. If no set is small, return the short page. Its `next` is where the scan stopped.

use std::collections::HashMap;

use flashmart_domain::{Order, OrderId, OrderStatus, SaleId, UserId};
use sqlx::{MySql, MySqlConnection, QueryBuilder};
use uuid::Uuid;

use crate::{Page, Pool, Result, order::select_orders, pool::PoolKind, rows::push_in_list};

/// The maximum number of index entries in one scan or candidate set.
pub const MAX_SCANNED_ORDERS: u32 = 20_000;
/// The first scan covers this many orders per item of the page.
const FIRST_SCAN_FACTOR: u32 = 4;

/// The conditions that listed orders meet. `None` matches every order.
#[derive(Debug, Clone, Copy, Default)]
pub struct OrderFilter {
    pub status: Option<OrderStatus>,
    pub sale_id: Option<SaleId>,
    pub user_id: Option<UserId>,
}

/// An order that matches a filter.
#[derive(Debug, Clone)]
pub struct OrderMatch {
    pub id: OrderId,
    /// `None` if it is a bad row.
    pub order: Option<Order>,
    /// `None` if the buyer's row was deleted.
    pub username: Option<String>,
}

/// A set of orders that contains every match, and that an index can enumerate.
#[derive(Clone, Copy)]
enum CandidateSet {
    WithStatus(OrderStatus),
    OfSaleBuyers(SaleId),
}

/// The ids from `start` up to, but not including, `end`.
#[derive(Clone, Copy)]
struct IdRange {
    start: Uuid,
    end: Uuid,
}

/// Reads the orders of all buyers.
#[derive(Clone)]
pub struct OrderSearchRepository {
    pool: Pool,
}

impl OrderSearchRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Lists up to `limit` matches after `after`. A page that has a `next` may be short or empty.
    pub async fn search(
        &self,
        filter: OrderFilter,
        after: Option<OrderId>,
        limit: u32,
    ) -> Result<Page<OrderId, OrderMatch>> {
        let search = self.pool.run(PoolKind::List, move |connection| {
            Box::pin(async move {
                let ids = find_ids(connection, filter, after, limit).await?;
                let mut items = load_matches(connection, &ids.items).await?;
                // An order's status may have changed between the two queries.
                items.retain(|item| {
                    let statuses = item.order.as_ref().map(|order| order.status).zip(filter.status);
                    statuses.is_none_or(|(actual, expected)| actual == expected)
                });
                Ok(Page { items, next: ids.next })
            })
        });
        search.await
    }

    /// Loads one order with its buyer's name.
    pub async fn find_by_id(&self, id: OrderId) -> Result<Option<OrderMatch>> {
        let load = self.pool.run(PoolKind::Read, move |connection| {
            Box::pin(async move { load_matches(connection, &[id]).await })
        });
        Ok(load.await?.pop())
    }
}

async fn find_ids(
    connection: &mut MySqlConnection,
    filter: OrderFilter,
    after: Option<OrderId>,
    limit: u32,
) -> Result<Page<OrderId, OrderId>> {
    let mut page = Page { items: Vec::new(), next: None };
    let range = find_id_range(connection, filter.sale_id, after).await?;

    for scan_size in [FIRST_SCAN_FACTOR * (limit + 1), MAX_SCANNED_ORDERS] {
        let scan_end = find_scan_end(connection, filter.user_id, range, scan_size).await?;
        let scanned = IdRange { start: scan_end.unwrap_or(range.start), ..range };
        let select = start_scan(filter.user_id, scanned);
        page = fetch_page(connection, select, filter, limit).await?;
        if page.next.is_some() || scan_end.is_none() {
            return Ok(page);
        }
        page.next = scan_end.map(OrderId);
    }

    let candidate_sets = [
        filter.status.map(CandidateSet::WithStatus),
        filter.sale_id.map(CandidateSet::OfSaleBuyers),
    ];
    for candidates in candidate_sets.into_iter().flatten() {
        let mut probe = candidates.start_select();
        probe.push(" LIMIT 1 OFFSET ").push_bind(MAX_SCANNED_ORDERS);
        if probe.build().fetch_optional(&mut *connection).await?.is_none() {
            let mut select = candidates.start_select();
            select.push(" AND orders.id < ").push_bind(range.end);
            return fetch_page(connection, select, filter, limit).await;
        }
    }
    Ok(page)
}

/// The ids that a match can have. A sale without a recorded range does not narrow them.
async fn find_id_range(
    connection: &mut MySqlConnection,
    sale_id: Option<SaleId>,
    after: Option<OrderId>,
) -> Result<IdRange> {
    let mut range = IdRange { start: Uuid::nil(), end: after.map_or(Uuid::max(), |id| id.0) };
    let Some(sale_id) = sale_id else { return Ok(range) };
    let select = sqlx::query_as::<_, (Option<Uuid>, Option<Uuid>)>(
        "SELECT first_order_id, last_order_id FROM sale_stock WHERE sale_id = ?",
    );
    if let Some((Some(first), Some(last))) =
        select.bind(sale_id.0).fetch_optional(connection).await?
    {
        range.start = first;
        range.end = range.end.min(Uuid::from_u128(last.as_u128().saturating_add(1)));
    }
    Ok(range)
}

/// The lowest id that a scan of `scan_size` orders reaches. `None` if `range` has fewer orders.
async fn find_scan_end(
    connection: &mut MySqlConnection,
    user_id: Option<UserId>,
    range: IdRange,
    scan_size: u32,
) -> Result<Option<Uuid>> {
    let mut select = start_scan(user_id, range);
    select.push(" ORDER BY orders.id DESC LIMIT 1 OFFSET ").push_bind(scan_size - 1);
    Ok(select.build_query_scalar().fetch_optional(connection).await?)
}

/// Selects the ids in `range`, from an index that is sorted by id.
fn start_scan(user_id: Option<UserId>, range: IdRange) -> QueryBuilder<MySql> {
    let mut select = QueryBuilder::new("SELECT orders.id FROM orders FORCE INDEX ");
    match user_id {
        Some(user_id) => select.push("(by_user) WHERE user_id = ").push_bind(user_id.0),
        None => select.push("(PRIMARY) WHERE TRUE"),
    };
    select.push(" AND id >= ").push_bind(range.start).push(" AND id < ").push_bind(range.end);
    select
}

impl CandidateSet {
    fn start_select(self) -> QueryBuilder<MySql> {
        let mut select = QueryBuilder::new("SELECT orders.id FROM ");
        match self {
            Self::WithStatus(status) => select
                .push("orders FORCE INDEX (by_expiry) WHERE status = ")
                .push_bind(status.as_str()),
            Self::OfSaleBuyers(sale_id) => select
                .push(
                    "sale_buyers STRAIGHT_JOIN orders FORCE INDEX (by_user)
                     ON orders.user_id = sale_buyers.user_id WHERE sale_buyers.sale_id = ",
                )
                .push_bind(sale_id.0),
        };
        select
    }
}

/// Adds the filter's conditions to `select`, and fetches the highest ids.
async fn fetch_page(
    connection: &mut MySqlConnection,
    mut select: QueryBuilder<MySql>,
    filter: OrderFilter,
    limit: u32,
) -> Result<Page<OrderId, OrderId>> {
    if let Some(status) = filter.status {
        select.push(" AND orders.status = ").push_bind(status.as_str());
    }
    if let Some(sale_id) = filter.sale_id {
        select.push(" AND orders.sale_id = ").push_bind(sale_id.0);
    }
    if let Some(user_id) = filter.user_id {
        select.push(" AND orders.user_id = ").push_bind(user_id.0);
    }
    select.push(" ORDER BY orders.id DESC LIMIT ").push_bind(limit + 1);
    let ids: Vec<Uuid> = select.build_query_scalar().fetch_all(connection).await?;
    Ok(Page::from_rows(ids.into_iter().map(|id| (OrderId(id), Some(OrderId(id)))).collect(), limit))
}

/// Loads the orders that exist among `ids`, newest first.
async fn load_matches(
    connection: &mut MySqlConnection,
    ids: &[OrderId],
) -> Result<Vec<OrderMatch>> {
    let loaded = select_orders(connection, ids).await?;
    let user_ids: Vec<_> = loaded.rows.iter().map(|(_, order)| order.user_id.0).collect();
    let mut usernames = HashMap::<u64, String>::new();
    if !user_ids.is_empty() {
        let mut select =
            QueryBuilder::new("SELECT id, username FROM users FORCE INDEX (PRIMARY) WHERE id IN ");
        push_in_list(&mut select, &user_ids);
        usernames.extend(select.build_query_as::<(u64, String)>().fetch_all(connection).await?);
    }
    let orders = loaded.rows.into_iter().map(|(id, order)| {
        let username = usernames.get(&order.user_id.0).cloned();
        OrderMatch { id, order: Some(order), username }
    });
    let bad_rows =
        loaded.bad_rows.into_iter().map(|(id, _)| OrderMatch { id, order: None, username: None });
    let mut matches: Vec<_> = orders.chain(bad_rows).collect();
    matches.sort_unstable_by_key(|item| std::cmp::Reverse(item.id));
    Ok(matches)
}
