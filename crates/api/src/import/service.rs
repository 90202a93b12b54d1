//! Runs the imports that arrive over HTTP, one at a time on each instance.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use encoding_rs::Encoding;
use flashmart_cache::invalidation::cdc::ChangeFeed;
use flashmart_domain::Outcome;
use flashmart_repository::{AdminKey, product::ProductRepository};
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};
use xxhash_rust::xxh3::xxh3_128;

use super::parser::{ParseError, parse_products};
use crate::{
    cache_registry::EntityCache,
    database::Database,
    error::{Error, Result},
    products::cache::ProductEntity,
    write_path::WritePath,
};

/// The maximum wait for an earlier import.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct ImportService {
    /// Held from before the upload until the commit, so that only one file is in memory.
    import_lock: Arc<Mutex<()>>,
    cache: EntityCache<ProductEntity>,
    /// `None` under cache-aside invalidation.
    feed: Option<ChangeFeed>,
    database: Database,
    writes: WritePath,
}

impl ImportService {
    pub fn new(
        cache: EntityCache<ProductEntity>,
        feed: Option<ChangeFeed>,
        database: &Database,
        writes: &WritePath,
    ) -> Self {
        let (database, writes) = (database.clone(), writes.clone());
        Self { import_lock: Arc::default(), cache, feed, database, writes }
    }

    /// Imports the file that `upload` reads, and returns the number of products.
    pub async fn import_products(
        &self,
        upload: impl Future<Output = Result<Bytes>>,
        encoding: &'static Encoding,
        key: Option<AdminKey>,
    ) -> Result<Outcome<u64>> {
        let guard = timeout(QUEUE_TIMEOUT, self.import_lock.clone().lock_owned()).await;
        let guard = guard.map_err(|_| Error::ImportInProgress)?;
        let file = upload.await?;
        self.writes.ensure_writable().await?;
        let service = self.clone();
        let steps = async move {
            let _guard = guard;
            let parse = move || (xxh3_128(&file), parse_products(&file, encoding));
            let (file_hash, products) = spawn_blocking(parse).await.map_err(Error::internal)?;
            let products = products.map_err(map_parse_error)?;
            let repository = ProductRepository::new(service.database.pool.clone());
            let fingerprint = format!("{file_hash:x} {}", encoding.name());
            let import = repository.import(products, key, &fingerprint);
            let outcome = service.database.call(import).await?;
            service.invalidate_new_ids().await;
            Ok(outcome)
        };
        self.writes.run_to_completion(steps).await
    }

    /// A cached null or the Bloom filter may still say that a new id does not exist.
    async fn invalidate_new_ids(&self) {
        match &self.feed {
            Some(feed) => feed.wait_for_peer_acks().await,
            // One clear, in place of a delete and a broadcast for each product.
            None => {
                if let Err(error) = self.cache.clear().await {
                    tracing::warn!(%error, "cannot clear the product cache after an import");
                }
            }
        }
    }
}

fn map_parse_error(error: ParseError) -> Error {
    match error {
        ParseError::InvalidRows(errors) => Error::InvalidRows(errors),
        ParseError::Undecodable(encoding) => Error::invalid(
            "encoding",
            format!(
                "the file is not valid {encoding}: save it as \"CSV UTF-8\", or name its encoding, \
                 such as ?encoding=gb18030 (--encoding gb18030 on the command line) for a file \
                 from Chinese Excel or WPS"
            ),
        ),
    }
}
