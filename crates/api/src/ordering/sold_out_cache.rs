//! The in-memory sold-out flag: once MySQL reports a sale as sold out or not open, further
//! purchases are rejected without a transaction.
//!
//! The cache only ever rejects, and an entry expires after half a second, so restored units are
//! soon for sale again. An entry never outlasts the opening, which is timed by MySQL's clock.
//!
//! An edit of the sale invalidates its entry on every instance. Each entry has the sale's change
//! token from before its transaction, and is valid only while the token is unchanged:
//!
//! ```text
//! With a delete after the edit, instead of the token:
//!   batch  reads remaining = 0, and commits
//!   edit   adds stock, commits, deletes the entry, and is acknowledged
//!   batch  inserts the entry, which rejects buyers although units remain
//! ```

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use flashmart_cache::read_through::ChangeToken;
use flashmart_domain::{RejectionReason, SaleId, StockRowId};
use flashmart_repository::order_batch::{OrderCommand, SaleUnavailable};
use parking_lot::RwLock;

use crate::{cache_registry::EntityCache, sales::cache::SaleEntity};

const SOLD_OUT_TTL: Duration = Duration::from_millis(500);

/// The change token of each sale in a batch.
pub type ChangeTokens = HashMap<SaleId, ChangeToken>;

#[derive(Clone, Copy)]
struct CachedRejection {
    reason: RejectionReason,
    change_token: ChangeToken,
    inserted_at: Instant,
    expires_at: Instant,
}

pub struct SoldOutCache {
    entries: RwLock<HashMap<SaleId, CachedRejection>>,
    sales: EntityCache<SaleEntity>,
    is_enabled: bool,
}

impl SoldOutCache {
    pub fn new(sales: EntityCache<SaleEntity>, is_enabled: bool) -> Self {
        Self { entries: RwLock::default(), sales, is_enabled }
    }

    /// It performs no I/O and no allocation.
    pub fn get(&self, sale_id: SaleId) -> Option<RejectionReason> {
        let mut entry = *self.entries.read().get(&sale_id)?;
        let now = Instant::now();
        if now >= entry.expires_at || entry.change_token != self.sales.get_change_token(&sale_id) {
            return None;
        }
        if let RejectionReason::SaleNotStarted { opens_in, .. } = &mut entry.reason {
            *opens_in = opens_in.saturating_sub(now - entry.inserted_at);
        }
        Some(entry.reason)
    }

    /// Call this before the transaction of `commands` begins.
    pub fn collect_change_tokens(&self, commands: &[OrderCommand]) -> ChangeTokens {
        let mut tokens = ChangeTokens::new();
        for command in commands {
            if let Some(StockRowId::Sale(sale_id)) = command.find_first_stock_row() {
                tokens.entry(sale_id).or_insert_with(|| self.sales.get_change_token(&sale_id));
            }
        }
        tokens
    }

    /// Records what a transaction that started at `started_at` found.
    pub fn insert(&self, started_at: Instant, tokens: &ChangeTokens, sales: &[SaleUnavailable]) {
        if sales.is_empty() || !self.is_enabled {
            return;
        }
        let inserted_at = Instant::now();
        let mut entries = self.entries.write();
        entries.retain(|_, entry| started_at < entry.expires_at);
        for &SaleUnavailable { sale_id, reason, valid_for } in sales {
            let Some(&change_token) = tokens.get(&sale_id) else { continue };
            let expires_at = started_at + valid_for.min(SOLD_OUT_TTL);
            entries
                .insert(sale_id, CachedRejection { reason, change_token, inserted_at, expires_at });
        }
    }

    pub fn remove(&self, sale_id: SaleId) {
        self.entries.write().remove(&sale_id);
    }
}
