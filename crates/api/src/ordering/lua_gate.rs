//! The `lua` strategy: stock pre-deduction in Redis. One atomic Lua script rejects the requests
//! that cannot succeed. The others continue to group commit, where MySQL decides.
//!
//! The gate is a copy of the stock, and can drift: an instance crashes with units reserved, an
//! order expires, Redis restarts. While a sale has buyers, it is reconciled with MySQL every
//! second. On any Redis error the gate fails open.

use std::time::Duration;

use chrono::Utc;
use flashmart_cache::stock_gate::{Reservation, ReserveResult, StockGate};
use flashmart_domain::{
    OrderKind, OrderRequest, Outcome, RejectionReason, SaleId, SaleTerms, StockRowId, UserId,
};
use flashmart_repository::sale::SaleRepository;
use tokio::runtime::Handle;

use crate::{
    cache_registry::EntityCache, database::Database, error::Result, sales::cache::SaleEntity,
};

const RECONCILE_INTERVAL: Duration = Duration::from_secs(1);

pub struct LuaGate {
    gate: StockGate,
    sales: EntityCache<SaleEntity>,
    database: Database,
    /// The sales that this instance has reconciled within the last [`RECONCILE_INTERVAL`].
    recently_reconciled: moka::sync::Cache<SaleId, ()>,
    runtime: Handle,
}

impl LuaGate {
    pub fn new(gate: StockGate, sales: EntityCache<SaleEntity>, database: Database) -> Self {
        let recently_reconciled =
            moka::sync::Cache::builder().time_to_live(RECONCILE_INTERVAL).build();
        Self { gate, sales, database, recently_reconciled, runtime: Handle::current() }
    }

    /// Reserves the units in Redis, calls `place_order`, and confirms or releases the reservation.
    pub async fn reserve_and_place<F: Future<Output = Result<Outcome>>>(
        &self,
        terms: &SaleTerms,
        request: OrderRequest,
        place_order: impl FnOnce(OrderRequest) -> F,
    ) -> Result<Outcome> {
        // A request with an idempotency key may be the retry of a successful one, and only MySQL's
        // clock decides when a sale is open.
        let is_open = (terms.starts_at..terms.ends_at).contains(&Utc::now());
        let (&OrderKind::Sale(sale_id, quantity), None, true) =
            (&request.kind, &request.idempotency_key, is_open)
        else {
            return place_order(request).await;
        };
        self.reconcile_if_due(sale_id);
        let (sale, quantity, limit) =
            (sale_id.to_string(), quantity.get(), terms.per_user_limit.get());
        let reservation = Reservation {
            id: request.id.to_string(),
            buyer: request.buyer.to_string(),
            quantity: quantity as u32,
        };
        match self.gate.reserve(&sale, &reservation, limit as u32).await {
            Ok(ReserveResult::SoldOut) => {
                Ok(Outcome::Rejected(RejectionReason::SoldOut(StockRowId::Sale(sale_id))))
            }
            Ok(ReserveResult::LimitReached) => {
                Ok(Outcome::Rejected(RejectionReason::LimitReached { quantity, limit }))
            }
            Ok(ReserveResult::Unknown) | Err(_) => place_order(request).await,
            Ok(ReserveResult::Admitted) => {
                let outcome = place_order(request).await;
                // If this step is lost, the reservation expires.
                match outcome {
                    Ok(Outcome::Created(_)) => self.gate.confirm(&sale, &[reservation]).await.ok(),
                    _ => self.gate.release(&sale, &[reservation]).await.ok(),
                };
                outcome
            }
        }
    }

    /// Drops the gate's stock and the buyer's count, after MySQL has restored units.
    pub async fn invalidate(&self, sale_id: SaleId, buyer: UserId) {
        self.gate.invalidate(&sale_id.to_string(), &buyer.to_string()).await.ok();
    }

    /// Drops the gate's stock, so that it fails open until the next reconciliation.
    pub async fn invalidate_stock(&self, sale_id: SaleId) {
        self.gate.invalidate_stock(&sale_id.to_string()).await.ok();
    }

    fn reconcile_if_due(&self, sale_id: SaleId) {
        if !self.recently_reconciled.entry(sale_id).or_insert(()).is_fresh() {
            return;
        }
        let (gate, sales, database) =
            (self.gate.clone(), self.sales.clone(), self.database.clone());
        self.runtime.spawn(async move {
            let repository = SaleRepository::new(database.pool.clone());
            let change_token = sales.get_change_token(&sale_id);
            // A value that was read before an edit would undo the edit's `invalidate_stock`.
            if let Ok(remaining) = database.call(repository.get_remaining_stock(sale_id)).await
                && sales.get_change_token(&sale_id) == change_token
            {
                gate.reconcile(&sale_id.to_string(), remaining).await.ok();
            }
        });
    }
}
