//! Substring search with a bounded cost, for each request and for the instance.
//!
//! A request scans windows of names until its page is full or it reaches a limit, and its `next`
//! says where to continue. An instance scans one window at a time, in FIFO order, and pauses between
//! windows under sustained load. Any number of searches therefore occupy one MySQL thread for at
//! most a tenth of the time, and leave the rest of the server to purchases.

use std::time::Duration;

use flashmart_domain::{Product, ProductId};
use flashmart_repository::{
    Page,
    catalogue::{CatalogueRepository, PageQuery},
};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use crate::{database::Database, error::Result};

/// Small, so that a common word costs about as much as an unfiltered page.
const FIRST_WINDOW_ROWS: u32 = 1000;
/// 10 to 20 ms of MySQL's time.
const WINDOW_ROWS: u32 = 10_000;
/// The windows of one request, after the first: 1,000,000 products take four requests.
const MAX_WINDOWS: usize = 25;
/// A request starts no further window after this long.
const SCAN_TIMEOUT: Duration = Duration::from_millis(500);
/// Under sustained load, a window that took 1 ms is followed by the next one 10 ms after its start.
const DUTY_CYCLE_DIVISOR: u32 = 10;
/// The query time that an idle instance spends without pausing: enough for 1,000,000 names.
const BURST: Duration = Duration::from_secs(2);
/// A window that takes longer was waiting, not computing. This also bounds each pause.
const MAX_WINDOW_COST: Duration = Duration::from_millis(100);

pub struct ProductSearch {
    repository: CatalogueRepository,
    database: Database,
    /// The time at which the budget is full again: the theoretical arrival time of GCRA.
    /// Holding the lock is the permit to scan a window.
    budget_full_at: Mutex<Instant>,
}

impl ProductSearch {
    pub fn new(database: &Database) -> Self {
        Self {
            repository: CatalogueRepository::new(database.pool.clone()),
            database: database.clone(),
            budget_full_at: Mutex::new(Instant::now()),
        }
    }

    /// Finds products whose name contains `substring`. The page may be short, or even empty, and
    /// still have a `next`.
    pub async fn find_products(
        &self,
        mut query: PageQuery,
        substring: &str,
    ) -> Result<Page<ProductId, Product>> {
        let deadline = Instant::now() + SCAN_TIMEOUT;
        let mut page = self.scan_window(&query, substring, FIRST_WINDOW_ROWS).await?;
        let (limit, max_bytes) = (query.limit, query.max_bytes);
        for _ in 0..MAX_WINDOWS {
            let text_bytes = page.items.iter().map(|product| product.description.len()).sum();
            query.limit = limit - page.items.len() as u32;
            query.max_bytes = max_bytes.saturating_sub(text_bytes);
            let has_capacity = query.limit > 0 && query.max_bytes > 0;
            match page.next {
                Some(next) if has_capacity && Instant::now() < deadline => query.after = next,
                _ => break,
            }
            let window = self.scan_window(&query, substring, WINDOW_ROWS).await?;
            page.items.extend(window.items);
            page.next = window.next;
        }
        Ok(page)
    }

    async fn scan_window(
        &self,
        query: &PageQuery,
        substring: &str,
        window_rows: u32,
    ) -> Result<Page<ProductId, Product>> {
        let mut budget_full_at = self.budget_full_at.lock().await;
        let deficit = budget_full_at.saturating_duration_since(Instant::now());
        if let Some(pause) = deficit.checked_sub(BURST * DUTY_CYCLE_DIVISOR) {
            sleep_until(Instant::now() + pause).await;
        }
        let started_at = Instant::now();
        let page =
            self.database.call(self.repository.search_window(query, substring, window_rows)).await;
        let cost = started_at.elapsed().min(MAX_WINDOW_COST);
        *budget_full_at = started_at.max(*budget_full_at) + cost * DUTY_CYCLE_DIVISOR;
        page
    }
}
