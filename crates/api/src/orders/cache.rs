//! The cache of orders.

use std::time::Duration;

use flashmart_cache::read_through::Policy;
use flashmart_domain::{Order, OrderId};
use flashmart_repository::{Pool, Result, Versioned, binlog::TrackedTable, order::OrderRepository};

use crate::{cache_registry::CachedEntity, config::Settings};

/// An order is read a few times, soon after it is placed.
const MAX_TTL: Duration = Duration::from_mins(5);

pub struct OrderEntity;

impl CachedEntity for OrderEntity {
    type Key = OrderId;
    type Value = Order;

    const NAME: &str = "order";
    const SCHEMA_VERSION: u32 = 2;
    /// Nobody can have read an order before it got its id, and a sale inserts so many that decoding
    /// them would make the change feed lag.
    const TABLES: &[TrackedTable] = &[
        TrackedTable::new("orders", "id").without_inserts(),
        TrackedTable::new("order_lines", "order_id").without_inserts(),
    ];

    fn build_policy(settings: &Settings) -> Policy {
        let policy = settings.cache.build_policy(16);
        Policy { ttl: policy.ttl.min(MAX_TTL), ..policy }
    }

    async fn load(pool: Pool, ids: &[OrderId]) -> Result<Versioned<OrderId, Order>> {
        OrderRepository::new(pool).load_orders(ids).await
    }
}
