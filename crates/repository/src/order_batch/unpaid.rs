//! Counts each buyer's units in unpaid checkouts, for `OrderRules::max_unpaid_units`.
//!
//! Summing a buyer's orders on every checkout would get slower with each order. So checkouts add to
//! a counter, and nothing subtracts from it: it is an upper bound. Only when it would reject a
//! checkout are the orders counted, starting at the oldest one that was last seen pending.

use std::collections::HashMap;

use flashmart_domain::{OrderId, OrderKind, OrderRequest, UserId};
use sqlx::{MySqlConnection, mysql::MySqlRow};
use uuid::Uuid;

use crate::{Result, rows::decode_all};

/// A row of `unpaid_checkouts`.
pub(super) struct UnpaidCounter {
    pub units: u64,
    pub oldest_order_id: OrderId,
}

/// Decodes the locked counters, and makes those exact that could reject one of `requests`.
pub(super) async fn read_counters(
    connection: &mut MySqlConnection,
    rows: &[MySqlRow],
    requests: impl Iterator<Item = &OrderRequest>,
    limit: u64,
) -> Result<HashMap<UserId, UnpaidCounter>> {
    let mut requested_by_user = HashMap::<UserId, u64>::new();
    for request in requests {
        if let OrderKind::Cart(cart) = &request.kind {
            *requested_by_user.entry(request.buyer).or_default() += cart.count_units();
        }
    }
    let mut counters = HashMap::with_capacity(rows.len());
    for (user_id, units, oldest_order_id) in decode_all::<(u64, u64, Uuid)>(rows)? {
        let requested = requested_by_user.get(&UserId(user_id)).copied().unwrap_or(0);
        let counter = if units.saturating_add(requested) <= limit {
            Some(UnpaidCounter { units, oldest_order_id: OrderId(oldest_order_id) })
        } else {
            count_pending_units(connection, user_id, oldest_order_id).await?
        };
        counters.extend(counter.map(|counter| (UserId(user_id), counter)));
    }
    Ok(counters)
}

async fn count_pending_units(
    connection: &mut MySqlConnection,
    user_id: u64,
    first_order_id: Uuid,
) -> Result<Option<UnpaidCounter>> {
    let select = sqlx::query_as(
        "SELECT CAST(SUM(quantity) AS UNSIGNED), MIN(id)
         FROM orders FORCE INDEX (by_user) STRAIGHT_JOIN order_lines ON order_id = id
         WHERE user_id = ? AND id >= ? AND status = 'pending'",
    );
    let (units, oldest_order_id): (Option<u64>, Option<Uuid>) =
        select.bind(user_id).bind(first_order_id).fetch_one(connection).await?;
    let counter = units.zip(oldest_order_id.map(OrderId));
    Ok(counter.map(|(units, oldest_order_id)| UnpaidCounter { units, oldest_order_id }))
}
