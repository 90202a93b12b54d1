//! Simulates a slow reader: a source whose next load blocks after its SELECT until it is resumed.

use std::sync::Arc;

use flashmart_cache::read_through::{BoxError, Loaded, Source};
use flashmart_domain::{Product, ProductId};
use flashmart_repository::product::ProductRepository;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::experiments::cache_node::ProductSource;

/// The price that the load read, and a sender that resumes the load when dropped.
type PausedLoad = (u64, oneshot::Sender<()>);

#[derive(Clone)]
pub struct PausableSource {
    products: Arc<ProductSource>,
    pause_request: Arc<Mutex<Option<oneshot::Sender<PausedLoad>>>>,
}

impl PausableSource {
    pub fn new(products: ProductRepository) -> Self {
        Self { products: Arc::new(ProductSource(products)), pause_request: Arc::default() }
    }

    pub fn pause_next_load(&self) -> oneshot::Receiver<PausedLoad> {
        let (sender, receiver) = oneshot::channel();
        *self.pause_request.lock() = Some(sender);
        receiver
    }
}

impl Source for PausableSource {
    type Key = ProductId;
    type Value = Product;

    async fn load(&self, ids: &[ProductId]) -> Result<Loaded<ProductId, Product>, BoxError> {
        let loaded = self.products.load(ids).await?;
        let pause_request = self.pause_request.lock().take();
        if let (Some(sender), Some((_, product))) = (pause_request, loaded.rows.first()) {
            let (resume, resumed) = oneshot::channel();
            _ = sender.send((product.price_cents.get(), resume));
            _ = resumed.await;
        }
        Ok(loaded)
    }
}
