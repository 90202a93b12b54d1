//! The range of ids that contains a sale's orders. It stands in for an index on `orders.sale_id`,
//! which every purchase would pay for. `order_search.rs` reads it.

use flashmart_domain::OrderId;
use uuid::Uuid;

/// The 80 bits below a UUIDv7's timestamp, and the timestamp's lowest 6.
const ROUND_UP_MASK: u128 = (1 << 86) - 1;

/// `sale_stock.first_order_id` and `last_order_id`, both inclusive.
#[derive(Clone, Copy)]
pub(super) struct OrderRange {
    pub first: OrderId,
    pub last: OrderId,
}

impl OrderRange {
    /// The range that also contains `id`, or `None` if `current` already does. The upper bound is
    /// rounded up to a multiple of 64 ms, so that most transactions of a busy sale need not write it.
    pub fn extend(current: Option<Self>, id: OrderId) -> Option<Self> {
        let last = OrderId(Uuid::from_u128(id.0.as_u128() | ROUND_UP_MASK));
        match current {
            Some(range) if (range.first..=range.last).contains(&id) => None,
            Some(range) => Some(Self { first: id.min(range.first), last: last.max(range.last) }),
            None => Some(Self { first: id, last }),
        }
    }
}
