//! An order's life cycle: checkout, then payment, cancellation or expiry, and possibly a refund.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use flashmart_cache::{
    batcher::{Batcher, BatcherConfig},
    read_through::CacheResult,
};
use flashmart_domain::{
    Order, OrderId, OrderRequest, OrderStatus, Outcome, StatusTransition, Time, UserId,
};
use flashmart_repository::{
    Page,
    order::OrderRepository,
    order_search::{OrderFilter, OrderMatch, OrderSearchRepository},
};
use futures_util::future::join_all;
use serde::Serialize;
use tokio::runtime::Handle;
use utoipa::ToSchema;

use super::cache::OrderEntity;
use crate::{
    cache_registry::EntityCache,
    database::Database,
    error::{Error, Result},
    http::page::{PageThrottle, serialize_page},
    ordering::OrderDispatcher,
    write_path::WritePath,
};

/// Orders that are expired together. Their transaction delays buyers of the same stock.
const EXPIRY_PAGE_SIZE: u32 = 1000;
/// Concurrent payments and cancellations share the queries that load their orders.
const LOADER_CONFIG: BatcherConfig =
    BatcherConfig { concurrency: 2, max_batch_size: 256, queue_capacity: 8192 };

/// An order as an admin sees it.
#[derive(Serialize, ToSchema)]
pub struct OrderWithUsername {
    #[serde(flatten)]
    order: Order,
    /// `null` if the buyer's row was deleted.
    #[schema(required = true)]
    username: Option<String>,
}

impl OrderWithUsername {
    /// Returns `None` for a bad row.
    fn from_match(item: OrderMatch) -> Option<Self> {
        Some(Self { order: item.order?, username: item.username })
    }
}

pub struct OrderService {
    /// False if a payment provider is configured.
    can_buyers_mark_paid: bool,
    cache: EntityCache<OrderEntity>,
    /// Reads from MySQL, because a transition must not act on stale lines.
    loader: Batcher<OrderId, Result<Option<Order>>>,
    page_throttle: PageThrottle<UserId>,
    dispatcher: Arc<OrderDispatcher>,
    repository: OrderRepository,
    search: OrderSearchRepository,
    database: Database,
    writes: WritePath,
}

impl OrderService {
    pub fn new(
        can_buyers_mark_paid: bool,
        cache: EntityCache<OrderEntity>,
        dispatcher: &Arc<OrderDispatcher>,
        database: &Database,
        writes: &WritePath,
    ) -> Self {
        let loader_database = database.clone();
        let load_batch = move |ids| load_each_order(loader_database.clone(), ids);
        Self {
            can_buyers_mark_paid,
            cache,
            loader: Batcher::spawn(&Handle::current(), LOADER_CONFIG, load_batch),
            page_throttle: PageThrottle::new(),
            dispatcher: dispatcher.clone(),
            repository: OrderRepository::new(database.pool.clone()),
            search: OrderSearchRepository::new(database.pool.clone()),
            database: database.clone(),
            writes: writes.clone(),
        }
    }

    pub async fn check_out(&self, request: OrderRequest) -> Result<Outcome> {
        self.writes.ensure_writable().await?;
        self.dispatcher.check_out(request).await
    }

    /// Another user's order is indistinguishable from one that does not exist.
    pub async fn get_order(&self, buyer: UserId, id: OrderId) -> Result<CacheResult<Order>> {
        let mut result = self.cache.get(&id).await?;
        result.entry.take_if(|entry| !entry.value().is_ok_and(|order| order.user_id == buyer));
        Ok(result)
    }

    /// A page of the buyer's orders, as JSON. It is not cached: it has one reader, who expects to
    /// see the order that they just placed.
    pub async fn list_orders(
        &self,
        buyer: UserId,
        after: Option<OrderId>,
        limit: u32,
    ) -> Result<Bytes> {
        let load_page = async || {
            let page =
                self.database.call(self.repository.list_by_buyer(buyer, after, limit)).await?;
            Ok((serialize_page(page, |order| order.id)?, ()))
        };
        Ok(self.page_throttle.load(buyer, load_page).await?.0)
    }

    /// A page of all buyers' orders, as JSON.
    pub async fn search_orders(
        &self,
        filter: OrderFilter,
        after: Option<OrderId>,
        limit: u32,
    ) -> Result<Bytes> {
        let Page { items, next } =
            self.database.call(self.search.search(filter, after, limit)).await?;
        let items = items.into_iter().filter_map(OrderWithUsername::from_match).collect();
        serialize_page(Page { items, next }, |item: &OrderWithUsername| item.order.id)
    }

    /// Reads any buyer's order from MySQL.
    pub async fn get_order_with_username(&self, id: OrderId) -> Result<OrderWithUsername> {
        let item = self.database.call(self.search.find_by_id(id)).await?;
        OrderWithUsername::from_match(item.ok_or_else(|| Error::not_found("order", id))?)
            .ok_or_else(|| Error::internal(format!("order {id} is a bad row")))
    }

    /// Marks the buyer's order as paid, if no payment provider is configured.
    pub async fn pay_without_provider(&self, buyer: UserId, id: OrderId) -> Result<Order> {
        if !self.can_buyers_mark_paid {
            return Err(Error::PaymentByWebhookOnly);
        }
        self.change_status(Some(buyer), id, StatusTransition::Pay).await
    }

    /// Pays, cancels or refunds an order. Repeating it returns the same result. With `owner`, the
    /// order must be that user's.
    pub async fn change_status(
        &self,
        owner: Option<UserId>,
        id: OrderId,
        transition: StatusTransition,
    ) -> Result<Order> {
        self.writes.ensure_writable().await?;
        let order = self
            .loader
            .submit(id)
            .await??
            .filter(|order| owner.is_none_or(|owner| order.user_id == owner));
        let mut order = order.ok_or_else(|| Error::not_found("order", id))?;
        let (dispatcher, cache) = (self.dispatcher.clone(), self.cache.clone());
        let order = self.writes.run_to_completion(async move {
            if order.status == transition.source_status() {
                order = dispatcher.apply_transition(order, transition).await?.order;
            }
            // Also on a repeat, which may have overtaken the first request's invalidation.
            cache.invalidate(&id).await;
            Ok(order)
        });
        match order.await? {
            order if order.status == transition.target_status() => Ok(order),
            Order { status: OrderStatus::Pending, expires_at, .. }
                if transition == StatusTransition::Pay =>
            {
                Err(Error::PaymentOverdue(expires_at))
            }
            order => Err(Error::WrongOrderStatus(order.status)),
        }
    }

    /// Expires every order whose deadline is not after `now`. An order that fails does not stop
    /// the others, and its error is returned at the end.
    pub async fn expire_orders(&self, now: Time, needs_invalidation: bool) -> Result<()> {
        let (mut cursor, mut result) = (None, Ok(()));
        loop {
            let page = self
                .database
                .call(self.repository.list_overdue(now, cursor, EXPIRY_PAGE_SIZE))
                .await?;
            let expire = |order| self.dispatcher.apply_transition(order, StatusTransition::Expire);
            let mut expired_ids = Vec::new();
            for transition in join_all(page.items.into_iter().map(expire)).await {
                match transition {
                    Ok(transition) => {
                        expired_ids.extend(transition.is_changed.then_some(transition.order.id))
                    }
                    Err(error) => result = Err(error),
                }
            }
            metrics::counter!("flashmart_orders_expired_total").increment(expired_ids.len() as u64);
            if needs_invalidation {
                join_all(expired_ids.iter().map(|id| self.cache.invalidate(id))).await;
            }
            cursor = page.next;
            if cursor.is_none() {
                return result;
            }
        }
    }
}

/// One result for each of `ids`, from one query.
async fn load_each_order(database: Database, ids: Vec<OrderId>) -> Vec<Result<Option<Order>>> {
    let repository = OrderRepository::new(database.pool.clone());
    let loaded = match database.call(repository.load_orders(&ids)).await {
        Ok(loaded) => loaded,
        Err(error) => return vec![Err(error); ids.len()],
    };
    let orders = loaded.rows.into_iter().map(|(id, order)| (id, Ok(order)));
    let failures =
        loaded.bad_rows.into_iter().map(|(id, bad_row)| (id, Err(Error::internal(bad_row))));
    let results: HashMap<_, _> = orders.chain(failures).collect();
    ids.iter().map(|id| results.get(id).cloned().transpose()).collect()
}
