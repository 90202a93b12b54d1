//! Creating, reading, editing, buying in and settling flash sales.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use flashmart_cache::{
    micro_cache::MicroCache,
    read_through::{Tier, Tiers},
};
use flashmart_domain::{
    OrderRequest, Outcome, ProductId, Quantity, RejectionReason, SaleChange, SaleDetails, SaleId,
    SaleState, SaleStatus, SaleTerms, Time,
};
use flashmart_repository::{AdminKey, sale::SaleRepository};
use futures_util::{StreamExt, future::join_all, stream};

use super::cache::SaleEntity;
use crate::{
    cache_registry::EntityCache,
    config::MIB,
    database::Database,
    error::{Error, Result},
    http::{
        page::{PageCache, serialize_page},
        response::combine_tiers,
    },
    ordering::OrderDispatcher,
    products::cache::ProductEntity,
    write_path::WritePath,
};

/// Buyers start reloading a sale's page well before it opens.
const WARM_UP_LEAD_TIME: Duration = Duration::from_secs(60);
/// The next sales to open. Once warm, each costs two L1 hits a second.
const MAX_WARMED_SALES: u32 = 1000;
/// One sale's locked row must not delay the others.
const CONCURRENT_SETTLEMENTS: usize = 2;

/// A sale's id, `stock` and `ends_at`. A change of either term is a miss, so the state of a sale is
/// never older than an acknowledged edit.
type StateKey = (SaleId, Quantity, Time);

pub struct SaleService {
    pub pages: PageCache<(Option<SaleStatus>, SaleId)>,
    cache: EntityCache<SaleEntity>,
    products: EntityCache<ProductEntity>,
    /// With the instant at which each was read.
    states: MicroCache<StateKey, Option<(SaleState, Instant)>>,
    dispatcher: Arc<OrderDispatcher>,
    repository: SaleRepository,
    database: Database,
    writes: WritePath,
}

impl SaleService {
    pub fn new(
        cache: EntityCache<SaleEntity>,
        products: EntityCache<ProductEntity>,
        tiers: &Tiers,
        list_tiers: &Tiers,
        dispatcher: &Arc<OrderDispatcher>,
        database: &Database,
        writes: &WritePath,
    ) -> Self {
        Self {
            pages: PageCache::new("sale_page", list_tiers),
            cache,
            products,
            states: MicroCache::new("remaining", 4 * MIB, tiers),
            dispatcher: dispatcher.clone(),
            repository: SaleRepository::new(database.pool.clone()),
            database: database.clone(),
            writes: writes.clone(),
        }
    }

    /// The sold-out fast path: why the sale recently rejected every buyer, if it did.
    pub fn find_cached_rejection(&self, id: SaleId) -> Option<RejectionReason> {
        self.dispatcher.find_cached_rejection(id)
    }

    pub async fn purchase(&self, id: SaleId, request: OrderRequest) -> Result<Outcome> {
        self.writes.ensure_writable().await?;
        let result = self.cache.get(&id).await?;
        let sale = result.value()?.ok_or_else(|| Error::not_found("sale", id))?;
        self.dispatcher.purchase(&sale.terms, request).await
    }

    pub async fn get_sale(&self, id: SaleId) -> Result<(Option<SaleDetails>, Tier)> {
        let result = self.cache.get(&id).await?;
        let Some(sale) = result.value()? else {
            return Ok((None, result.tier));
        };
        let load = || {
            let (database, repository) = (self.database.clone(), self.repository.clone());
            async move {
                let state = database.call(repository.get_state(id)).await?;
                Ok(state.map(|state| (state, Instant::now())))
            }
        };
        let key = (id, sale.terms.stock, sale.terms.ends_at);
        let (state, state_tier) = self.states.get(key, load).await?;
        let Some((state, read_at)) = *state else {
            return Ok((None, state_tier));
        };
        // MySQL's clock, extrapolated with the monotonic clock.
        let state = SaleState { now: state.now + read_at.elapsed(), ..state };
        let product = self.products.get(&sale.terms.product_id).await?;
        let product_name = product.value()?.map(|product| product.name.clone());
        let tier = combine_tiers(combine_tiers(result.tier, state_tier), product.tier);
        Ok((Some(SaleDetails::new(sale.clone(), state, product_name)), tier))
    }

    /// Loads a page from MySQL, as JSON, for [`Self::pages`].
    pub fn load_page(
        &self,
        status: Option<SaleStatus>,
        after: SaleId,
        limit: u32,
    ) -> impl Future<Output = Result<Bytes>> + use<> {
        let (database, repository) = (self.database.clone(), self.repository.clone());
        async move {
            let page = match status {
                Some(status) => {
                    database.call(repository.list_by_status(status, after, limit)).await?
                }
                None => database.call(repository.list(after, limit)).await?,
            };
            serialize_page(page, |details| details.sale.id)
        }
    }

    pub async fn create_sale(
        &self,
        terms: SaleTerms,
        key: Option<AdminKey>,
    ) -> Result<Outcome<SaleDetails>> {
        let SaleTerms { starts_at, ends_at, product_id, .. } = terms;
        if ends_at <= starts_at {
            let reason = format!("must be after starts_at {starts_at}, got {ends_at}");
            return Err(Error::invalid("ends_at", reason));
        }
        self.writes.ensure_writable().await?;
        let repository = self.repository.clone();
        let create = async move { repository.create_with_details(terms, key).await };
        let get_key = |outcome: &Outcome<SaleDetails>| Some(outcome.value()?.sale.id);
        let row = Some(("product_stock", product_id.0));
        match self.writes.write_and_invalidate(&self.cache, row, create, get_key).await? {
            Outcome::Rejected(reason @ RejectionReason::UnknownProduct(_)) => {
                Err(Error::invalid("product_id", reason))
            }
            outcome => Ok(outcome),
        }
    }

    pub async fn update_sale(&self, id: SaleId, change: SaleChange) -> Result<SaleDetails> {
        let repository = self.repository.clone();
        let details =
            self.write_sale(id, async move { repository.update(id, change).await }).await??;
        if change.stock.is_some() {
            self.dispatcher.invalidate_sale_stock(id).await;
        }
        Ok(details)
    }

    pub async fn end_sale(&self, id: SaleId) -> Result<SaleDetails> {
        let repository = self.repository.clone();
        self.write_sale(id, async move { repository.end(id).await }).await
    }

    /// Ends the sales of a product that was just deleted.
    pub async fn end_sales_of_product(&self, product_id: ProductId) -> Result<()> {
        let mut sales = self.database.call(self.repository.list_unsettled_ended(None)).await?;
        sales.retain(|(_, sale_product_id)| *sale_product_id == product_id);
        self.settle_sales(sales).await
    }

    /// Returns the unsold stock of each sale whose product is deleted, or that ended by `now`.
    pub async fn settle_ended_sales(&self, now: Option<Time>) -> Result<()> {
        self.settle_sales(self.database.call(self.repository.list_unsettled_ended(now)).await?)
            .await
    }

    /// Reads the sales that open soon, and their products. Every instance does, to fill its L1, and
    /// the rebuild lock makes that one load.
    pub async fn warm_up_opening_sales(&self) -> Result<()> {
        let list = self.repository.list_opening(WARM_UP_LEAD_TIME, MAX_WARMED_SALES);
        let warm_up = async |(id, product_id)| {
            _ = tokio::join!(self.cache.get(&id), self.products.get(&product_id))
        };
        join_all(self.database.call(list).await?.into_iter().map(warm_up)).await;
        Ok(())
    }

    /// The invalidation also applies to each instance's sold-out cache, through the change token.
    async fn write_sale<T: Send + 'static>(
        &self,
        id: SaleId,
        write: impl Future<Output = flashmart_repository::Result<Option<T>>> + Send + 'static,
    ) -> Result<T> {
        self.writes.ensure_writable().await?;
        let get_key = move |result: &Option<T>| result.as_ref().map(|_| id);
        let row = Some(("sale_stock", id.0));
        let result = self.writes.write_and_invalidate(&self.cache, row, write, get_key).await?;
        result.ok_or_else(|| Error::not_found("sale", id))
    }

    /// Tries every sale, and returns the first error.
    async fn settle_sales(&self, sales: Vec<(SaleId, ProductId)>) -> Result<()> {
        let settle = |(id, _)| async move {
            self.database.call(self.repository.settle(id)).await.map(|()| id)
        };
        let results: Vec<_> = stream::iter(sales)
            .map(settle)
            .buffer_unordered(CONCURRENT_SETTLEMENTS)
            .collect()
            .await;
        join_all(results.iter().flatten().map(|id| self.cache.invalidate(id))).await;
        results.into_iter().try_for_each(|result| result.map(drop))
    }
}
