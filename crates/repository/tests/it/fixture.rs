//! A migrated database behind a fault proxy, its repositories, and helpers that create rows.

use std::{num::NonZeroU64, time::Duration};

use chrono::{SubsecRound, TimeDelta, Utc};
use flashmart_domain::{
    CartLine, NewProduct, Order, OrderKind, OrderRequest, OrderRules, Outcome, ProductId, Quantity,
    Role, SaleId, SaleTerms, StatusTransition, Strategy, UserId,
};
use flashmart_repository::{
    Pool,
    audit::AuditRepository,
    migrations::migrate,
    order::OrderRepository,
    order_batch::{
        BatchOptions, BatchResult, CommandResult, FencingTokens, OrderBatchRepository, OrderCommand,
    },
    product::ProductRepository,
    sale::SaleRepository,
    user::UserRepository,
};
use flashmart_stack::{MySql, Proxy};
use sqlx::{AssertSqlSafe, Connection, Executor, MySqlConnection};

/// The first of the 10 buyers in every [`DatabaseFixture`].
pub const BUYER: UserId = UserId(1);

pub struct DatabaseFixture {
    pub pool: Pool,
    pub users: UserRepository,
    pub products: ProductRepository,
    pub sales: SaleRepository,
    pub orders: OrderRepository,
    /// Between `pool` and the server.
    pub proxy: Proxy,
    direct_url: String,
}

impl DatabaseFixture {
    pub async fn new() -> Self {
        Self::with_mysql(MySql::shared().await).await
    }

    pub async fn with_mysql(mysql: &MySql) -> Self {
        let (direct_url, proxy) = tokio::join!(mysql.create_database(), Proxy::start(mysql.port()));
        let pool = Pool::connect(&proxy.url(&direct_url)).await.unwrap();
        migrate(&pool).await.unwrap();
        let users = UserRepository::new(pool.clone());
        users.ensure_load_test_users(10, Role::Buyer).await.unwrap();
        Self {
            products: ProductRepository::new(pool.clone()),
            sales: SaleRepository::new(pool.clone()),
            orders: OrderRepository::new(pool.clone()),
            users,
            pool,
            proxy,
            direct_url,
        }
    }

    /// Opens a connection that bypasses the proxy.
    pub async fn connect_sql(&self) -> MySqlConnection {
        MySqlConnection::connect(&self.direct_url).await.unwrap()
    }

    pub async fn execute_sql(&self, statements: &str) {
        let mut connection = self.connect_sql().await;
        connection.execute(AssertSqlSafe(statements)).await.unwrap();
        connection.close().await.unwrap();
    }

    /// Creates a product priced at 1,000 cents.
    pub async fn create_product(&self, stock: u64) -> ProductId {
        let product = NewProduct {
            name: "Teapot".into(),
            description: String::new(),
            category: None,
            image_url: None,
            price_cents: 1000.try_into().unwrap(),
            stock,
        };
        self.products.create(product, None).await.unwrap().into_result().unwrap().id
    }

    /// Creates a product and an open sale of all its stock, at 500 cents and one unit per buyer.
    pub async fn create_sale(&self, stock: u64) -> SaleId {
        let now = Utc::now().trunc_subsecs(0);
        let terms = SaleTerms {
            product_id: self.create_product(stock).await,
            price_cents: 500.try_into().unwrap(),
            stock: stock.try_into().unwrap(),
            starts_at: now,
            ends_at: now + TimeDelta::hours(1),
            per_user_limit: Quantity::ONE,
            strategy: Strategy::Batch,
        };
        self.sales.create(terms, None).await.unwrap().into_result().unwrap().id
    }

    /// Executes `commands` in one transaction, with no distributed lock.
    pub async fn execute_batch(
        &self,
        commands: impl IntoIterator<Item = OrderCommand>,
    ) -> Vec<CommandResult> {
        let options = BatchOptions {
            rules: OrderRules {
                payment_timeout: TimeDelta::hours(1),
                max_unpaid_units: NonZeroU64::new(1000),
            },
            fencing_tokens: FencingTokens::new(),
            lock_timeout: Duration::from_secs(5),
            is_group_commit: false,
        };
        let repository = OrderBatchRepository::new(self.pool.clone());
        match repository.execute(commands.into_iter().collect(), &options).await.unwrap() {
            BatchResult::Committed(batch) => batch.results,
            BatchResult::Fenced(tokens) => panic!("fenced without a token: {tokens:?}"),
        }
    }

    pub async fn place_orders(
        &self,
        requests: impl IntoIterator<Item = OrderRequest>,
    ) -> Vec<Outcome> {
        let results = self.execute_batch(requests.into_iter().map(OrderCommand::Place)).await;
        let to_outcome = |result| match result {
            CommandResult::Placed(outcome) => outcome,
            other => panic!("expected an outcome, got {other:?}"),
        };
        results.into_iter().map(to_outcome).collect()
    }

    /// Places `request`, and asserts that it creates an order.
    pub async fn create_order(&self, request: OrderRequest) -> Order {
        match self.place_orders([request]).await.remove(0) {
            Outcome::Created(order) => order,
            other => panic!("expected a new order, got {other:?}"),
        }
    }

    /// Attempts `transition`, and returns the order as it is afterwards.
    pub async fn apply_transition(&self, order: &Order, transition: StatusTransition) -> Order {
        let command = OrderCommand::Transition(order.clone(), transition);
        match self.execute_batch([command]).await.remove(0) {
            CommandResult::Transitioned(order) | CommandResult::Unchanged(order) => order,
            other => panic!("expected an order, got {other:?}"),
        }
    }

    /// Expires up to `limit` overdue orders, as the expiry job does. Returns how many it expired.
    pub async fn expire_orders(&self, limit: u32) -> usize {
        let overdue = self.orders.list_overdue(Utc::now(), None, limit).await.unwrap().items;
        let to_command = |order| OrderCommand::Transition(order, StatusTransition::Expire);
        let results = self.execute_batch(overdue.into_iter().map(to_command)).await;
        results.iter().filter(|result| matches!(result, CommandResult::Transitioned(_))).count()
    }

    pub async fn run_audit(&self) -> Vec<String> {
        AuditRepository::new(self.pool.clone()).find_discrepancies().await.unwrap()
    }

    pub async fn assert_audit_balanced(&self) {
        assert_eq!(self.run_audit().await, [""; 0]);
    }
}

/// Builds a request for one unit of a sale.
pub fn build_purchase(buyer: UserId, sale_id: SaleId, key: Option<&str>) -> OrderRequest {
    let idempotency_key = key.map(|key| key.as_bytes().try_into().unwrap());
    OrderRequest::new(buyer, OrderKind::Sale(sale_id, Quantity::ONE), idempotency_key)
}

/// Builds a request for one unit of a product.
pub fn build_checkout(buyer: UserId, product_id: ProductId) -> OrderRequest {
    let line = CartLine { product_id, quantity: Quantity::ONE };
    OrderRequest::new(buyer, OrderKind::Cart(vec![line].try_into().unwrap()), None)
}
