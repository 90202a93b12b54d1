//! Loads the pages of the catalogue, and caches them.

use std::sync::Arc;

use bytes::Bytes;
use flashmart_cache::{
    bulkhead::{Bulkhead, BulkheadConfig},
    read_through::Tiers,
};
use flashmart_domain::ProductId;
use flashmart_repository::catalogue::{CatalogueRepository, PageQuery};

use super::search::ProductSearch;
use crate::{
    database::Database,
    error::Result,
    http::page::{MAX_PAGE_BYTES, PageCache, serialize_page},
};

/// Searches in progress. They take turns on one connection, so they have a bulkhead of their own,
/// and cannot fill that of the other lists.
const SEARCH_CONCURRENCY: usize = 16;

/// Which products a page lists, and where it starts.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ProductSelection {
    pub category: Option<String>,
    /// A part of the name.
    pub substring: Option<String>,
    pub after: ProductId,
}

pub struct CatalogueService {
    pub product_pages: PageCache<ProductSelection>,
    pub search_pages: PageCache<ProductSelection>,
    pub category_pages: PageCache<String>,
    search: Arc<ProductSearch>,
    repository: CatalogueRepository,
    database: Database,
}

impl CatalogueService {
    pub fn new(list_tiers: &Tiers, database: &Database) -> Self {
        let config =
            BulkheadConfig { concurrency: SEARCH_CONCURRENCY, ..BulkheadConfig::default() };
        let search_tiers = list_tiers.with_bulkhead(Bulkhead::new("search", config));
        Self {
            product_pages: PageCache::new("product_page", list_tiers),
            search_pages: PageCache::new("search_page", &search_tiers),
            category_pages: PageCache::new("category_page", list_tiers),
            search: Arc::new(ProductSearch::new(database)),
            repository: CatalogueRepository::new(database.pool.clone()),
            database: database.clone(),
        }
    }

    /// Loads a page of products from MySQL, as JSON.
    pub fn load_product_page(
        &self,
        ProductSelection { category, substring, after }: ProductSelection,
        limit: u32,
    ) -> impl Future<Output = Result<Bytes>> + use<> {
        let (database, repository) = (self.database.clone(), self.repository.clone());
        let search = self.search.clone();
        async move {
            let query = PageQuery { category, after, limit, max_bytes: MAX_PAGE_BYTES };
            let page = match substring {
                Some(substring) => search.find_products(query, &substring).await?,
                None => database.call(repository.list_products(&query)).await?,
            };
            serialize_page(page, |product| product.id)
        }
    }

    /// Loads a page of category names from MySQL, as JSON.
    pub fn load_category_page(
        &self,
        after: String,
        limit: u32,
    ) -> impl Future<Output = Result<Bytes>> + use<> {
        let (database, repository) = (self.database.clone(), self.repository.clone());
        async move {
            serialize_page(
                database.call(repository.list_categories(after, limit)).await?,
                String::clone,
            )
        }
    }
}
