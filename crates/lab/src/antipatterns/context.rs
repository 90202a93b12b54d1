//! Connections and helpers that the purchase antipatterns share. This file contains no antipattern.

use std::{collections::HashMap, time::Duration};

use anyhow::{Context, Result, bail};
use chrono::{TimeDelta, Utc};
use flashmart::Settings;
use flashmart_cache::{Redis, RedisOptions};
use flashmart_domain::{
    OrderKind, OrderRequest, OrderRules, Outcome, Quantity, Sale, SaleId, SaleStock,
    StockAllocator, UserId,
};
use flashmart_repository::{
    Pool,
    order_batch::{
        BatchOptions, BatchResult, CommandResult, FencingTokens, OrderBatchRepository, OrderCommand,
    },
    sale::SaleRepository,
};
use parking_lot::Mutex;
use sqlx::MySqlPool;

const ORDER_RULES: OrderRules =
    OrderRules { payment_timeout: TimeDelta::minutes(15), max_unpaid_units: None };
const ROW_LOCK_TIMEOUT: Duration = Duration::from_secs(5);
/// Long, because the antipatterns have no fallback and a busy machine must not cause errors.
const REDIS_COMMAND_TIMEOUT: Duration = Duration::from_secs(10);

pub struct OrderContext {
    pub mysql: MySqlPool,
    pub redis: Redis,
    pool: Pool,
    sales: Mutex<HashMap<SaleId, Sale>>,
}

/// One user's request for one unit of a sale.
pub struct PurchaseAttempt {
    pub sale: Sale,
    pub request: OrderRequest,
}

impl OrderContext {
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let url = &settings.database.database_url;
        let redis = Redis::open(&settings.redis_url, RedisOptions::default()).await?;
        Ok(Self {
            mysql: MySqlPool::connect(url).await?,
            redis: redis.with_timeout(REDIS_COMMAND_TIMEOUT),
            pool: Pool::connect(url).await?,
            sales: Mutex::default(),
        })
    }

    pub async fn prepare_purchase(&self, id: SaleId, buyer: UserId) -> Result<PurchaseAttempt> {
        let cached = self.sales.lock().get(&id).cloned();
        let sale = match cached {
            Some(sale) => sale,
            None => {
                let repository = SaleRepository::new(self.pool.clone());
                let mut found = repository.load_sales(&[id]).await?.rows;
                let (_, sale) = found.pop().with_context(|| format!("sale {id} does not exist"))?;
                self.sales.lock().insert(id, sale.clone());
                sale
            }
        };
        let request = OrderRequest::new(buyer, OrderKind::Sale(id, Quantity::ONE), None);
        Ok(PurchaseAttempt { sale, request })
    }

    /// Persists an order whose stock was deducted in Redis. Fails if MySQL rejects it.
    pub async fn persist_order(&self, request: OrderRequest) -> Result<()> {
        let options = BatchOptions {
            rules: ORDER_RULES,
            fencing_tokens: FencingTokens::new(),
            lock_timeout: ROW_LOCK_TIMEOUT,
            is_group_commit: false,
        };
        let batches = OrderBatchRepository::new(self.pool.clone());
        let is_stored = |result: &CommandResult| matches!(result, CommandResult::Placed(outcome) if outcome.value().is_some());
        match batches.execute([OrderCommand::Place(request)].into(), &options).await? {
            BatchResult::Committed(batch) if batch.results.iter().all(is_stored) => Ok(()),
            rejected => bail!("MySQL rejected an order that Redis accepted: {rejected:?}"),
        }
    }
}

impl PurchaseAttempt {
    /// Runs the service's stock allocation. The result is correct only if `remaining` is current.
    pub fn allocate(&self, remaining: u64) -> Outcome {
        let terms = self.sale.terms.clone();
        let mut allocator = StockAllocator {
            now: Utc::now(),
            rules: ORDER_RULES,
            sales: [(self.sale.id, SaleStock { terms, remaining })].into(),
            ..StockAllocator::default()
        };
        allocator.allocate(&self.request)
    }

    /// The Redis key of the sale's stock. It does not exist before the first deduction.
    pub fn stock_key(&self) -> String {
        format!("antipattern:stock:{}", self.sale.id)
    }
}
