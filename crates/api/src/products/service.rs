//! Reading and managing products and their regular stock.

use flashmart_cache::{
    micro_cache::MicroCache,
    read_through::{CacheResult, Tier, Tiers},
};
use flashmart_domain::{NewProduct, Outcome, Product, ProductChange, ProductId, Quantity};
use flashmart_repository::{
    AdminKey,
    product::{ConditionalWrite, ProductRepository},
};

use super::cache::ProductEntity;
use crate::{
    cache_registry::EntityCache,
    config::MIB,
    database::Database,
    error::{Error, Result},
    write_path::WritePath,
};

pub struct ProductService {
    cache: EntityCache<ProductEntity>,
    stock: MicroCache<ProductId, Option<u64>>,
    repository: ProductRepository,
    database: Database,
    writes: WritePath,
}

impl ProductService {
    pub fn new(
        cache: EntityCache<ProductEntity>,
        tiers: &Tiers,
        database: &Database,
        writes: &WritePath,
    ) -> Self {
        Self {
            cache,
            stock: MicroCache::new("stock", 8 * MIB, tiers),
            repository: ProductRepository::new(database.pool.clone()),
            database: database.clone(),
            writes: writes.clone(),
        }
    }

    pub async fn get_product(&self, id: ProductId) -> Result<CacheResult<Product>> {
        Ok(self.cache.get(&id).await?)
    }

    /// The units available for checkout, or `None` if the product does not exist.
    pub async fn get_available_stock(&self, id: ProductId) -> Result<(Option<u64>, Tier)> {
        // The product comes first, so that the Bloom filter rejects a nonexistent id.
        let product = self.get_product(id).await?;
        if product.entry.is_none() {
            return Ok((None, product.tier));
        }
        let load = || {
            let (database, repository) = (self.database.clone(), self.repository.clone());
            async move { Ok(database.call(repository.get_available_stock(id)).await?) }
        };
        let (available, tier) = self.stock.get(id, load).await?;
        Ok((*available, tier))
    }

    pub async fn create_product(
        &self,
        product: NewProduct,
        key: Option<AdminKey>,
    ) -> Result<Outcome<Product>> {
        self.writes.ensure_writable().await?;
        let repository = self.repository.clone();
        let create = async move { repository.create(product, key).await };
        let get_key = |outcome: &Outcome<Product>| Some(outcome.value()?.id);
        self.writes.write_and_invalidate(&self.cache, None, create, get_key).await
    }

    pub async fn update_product(
        &self,
        id: ProductId,
        change: ProductChange,
        precondition: impl FnOnce(&Product) -> bool + Send + 'static,
    ) -> Result<Product> {
        let repository = self.repository.clone();
        self.write_row(id, async move { repository.update(id, change, precondition).await }).await
    }

    pub async fn delete_product(
        &self,
        id: ProductId,
        precondition: impl FnOnce(&Product) -> bool + Send + 'static,
    ) -> Result<()> {
        let repository = self.repository.clone();
        self.write_row(id, async move { repository.delete(id, precondition).await }).await
    }

    /// Adds units, and returns how many are then available.
    pub async fn restock(
        &self,
        id: ProductId,
        quantity: Quantity,
        key: Option<AdminKey>,
    ) -> Result<Outcome<u64>> {
        self.writes.ensure_writable().await?;
        let _permit = self.writes.queue_for_row(("product_stock", id.0)).await?;
        self.database.call(self.repository.restock(id, quantity, key)).await
    }

    async fn write_row<T: Send + 'static>(
        &self,
        id: ProductId,
        write: impl Future<Output = flashmart_repository::Result<ConditionalWrite<T>>> + Send + 'static,
    ) -> Result<T> {
        self.writes.ensure_writable().await?;
        let row = Some(("products", id.0));
        match self.writes.write_and_invalidate(&self.cache, row, write, move |_| Some(id)).await? {
            ConditionalWrite::Committed(result) => Ok(result),
            ConditionalWrite::NotFound => Err(Error::not_found("product", id)),
            ConditionalWrite::PreconditionFailed => Err(Error::PreconditionFailed),
        }
    }
}
