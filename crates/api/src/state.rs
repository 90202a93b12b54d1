//! The composition root: creates the caches and the services, and wires them together.

use std::{path::PathBuf, sync::Arc, time::Duration};

use actix_web::web::{Data, ServiceConfig};
use anyhow::{Context, anyhow};
use flashmart_cache::{
    Redis, RedisOptions,
    bulkhead::{Bulkhead, BulkheadConfig},
    invalidation::{InvalidationMode, SharedDatabaseId},
    lock::Locks,
    read_through::Tiers,
    stock_gate::StockGate,
};
use flashmart_repository::{Pool, clock::ClockRepository};

use crate::{
    admin::{cache::SwitchesEntity, health::Dependencies, service::AdminService},
    cache_registry::{CacheRegistry, Registration},
    catalogue::service::CatalogueService,
    cdc::{self, CdcHandle, TrackedEntity},
    config::{AllowedOrigin, FreshnessSetting, Settings},
    database::Database,
    http::client_address::TrustedProxies,
    import::service::ImportService,
    ordering::OrderDispatcher,
    orders::{cache::OrderEntity, export::OrderExporter, service::OrderService},
    payments::{service::PaymentService, signature::WebhookSecret},
    products::{
        best_sellers::BestSellerCache, cache::ProductEntity, service::ProductService,
        stock_adjustments::StockAdjustmentService, warm_up::ProductWarmer,
    },
    sales::{cache::SaleEntity, service::SaleService},
    users::{cache::UserEntity, jwt::JwtService, service::UserService},
    write_path::WritePath,
};

/// Every cached entity.
const CACHED_ENTITIES: &[Registration] = &[
    Registration::of::<ProductEntity>(),
    Registration::of::<SaleEntity>(),
    Registration::of::<UserEntity>(),
    Registration::of::<OrderEntity>(),
    Registration::of::<SwitchesEntity>(),
];

/// Longer than a healthy reader takes from its SELECT to its cache fill.
const SECOND_DELETE_DELAY: Duration = Duration::from_millis(500);
/// Public lists have their own bulkhead, the size of their connection pool.
const LIST_CONCURRENCY: usize = 2;

/// The cached entities, for [`cdc::start`].
pub fn list_tracked_entities() -> Vec<TrackedEntity> {
    CACHED_ENTITIES.iter().map(|registration| registration.tracked_entity).collect()
}

/// The parts of one instance. Each handler takes only those that it needs.
#[derive(Clone)]
pub struct AppState {
    pub products: Data<ProductService>,
    pub product_warmer: Data<ProductWarmer>,
    catalogue: Data<CatalogueService>,
    imports: Data<ImportService>,
    pub sales: Data<SaleService>,
    stock_adjustments: Data<StockAdjustmentService>,
    pub orders: Data<OrderService>,
    order_exporter: Data<OrderExporter>,
    payments: Data<PaymentService>,
    pub users: Data<UserService>,
    pub admin: Data<AdminService>,
    pub caches: Data<CacheRegistry>,
    best_sellers: Data<BestSellerCache>,
    dependencies: Data<Dependencies>,
    trusted_proxies: Data<TrustedProxies>,
    pub database: Database,
    pub locks: Locks,
    pub cors_origins: Vec<AllowedOrigin>,
    /// `None` under cache-aside invalidation.
    pub cdc: Option<CdcHandle>,
}

impl AppState {
    /// `pool`'s database must be migrated. Redis need not be up.
    pub async fn start(
        settings: &Settings,
        jwt: JwtService,
        webhook_secret: Option<WebhookSecret>,
        pool: Pool,
    ) -> anyhow::Result<Self> {
        let lock_redis = match &settings.lock_redis_url {
            Some(url) => Some(
                open_redis(settings, "lock_redis", url)
                    .await
                    .context("FLASHMART_LOCK_REDIS_URL")?,
            ),
            None => None,
        };
        let redis =
            open_redis(settings, "redis", &settings.redis_url).await.context("REDIS_URL")?;
        let clock = ClockRepository::new(pool.clone());
        // Every Redis key and channel starts with this, so a copy of the database shares none.
        let key_prefix = format!("flashmart:{}", clock.read_location_id().await?);
        let (cdc, invalidation) = start_invalidation(settings, &pool, &redis, &key_prefix).await?;

        let database = Database::new(pool, settings.variant.breakers);
        let tiers =
            Tiers::new(redis.clone(), invalidation.clone(), Bulkhead::default(), &key_prefix);
        let tiers = if settings.cache.is_enabled() { tiers } else { tiers.without_caching() };
        let list_config =
            BulkheadConfig { concurrency: LIST_CONCURRENCY, ..BulkheadConfig::default() };
        let list_tiers = tiers.with_bulkhead(Bulkhead::new("list", list_config));
        let caches = CacheRegistry::new(CACHED_ENTITIES, settings, &database, &tiers);
        let writes = WritePath::new(database.clone(), caches.get_cache()?);
        let locks = Locks::new(lock_redis.as_ref().unwrap_or(&redis).clone(), &key_prefix);
        let gate = StockGate::new(redis.clone(), &key_prefix);
        let dispatcher = Arc::new(OrderDispatcher::start(
            &database,
            &locks,
            gate,
            caches.get_cache()?,
            settings,
        ));

        let feed = cdc.as_ref().map(CdcHandle::feed);
        Ok(Self {
            products: Data::new(ProductService::new(
                caches.get_cache()?,
                &tiers,
                &database,
                &writes,
            )),
            product_warmer: Data::new(ProductWarmer::new(caches.get_cache()?, &database)),
            catalogue: Data::new(CatalogueService::new(&list_tiers, &database)),
            imports: Data::new(ImportService::new(
                caches.get_cache()?,
                feed.clone(),
                &database,
                &writes,
            )),
            sales: Data::new(SaleService::new(
                caches.get_cache()?,
                caches.get_cache()?,
                &tiers,
                &list_tiers,
                &dispatcher,
                &database,
                &writes,
            )),
            stock_adjustments: Data::new(StockAdjustmentService::new(&database, &writes)),
            orders: Data::new(OrderService::new(
                webhook_secret.is_none(),
                caches.get_cache()?,
                &dispatcher,
                &database,
                &writes,
            )),
            order_exporter: Data::new(OrderExporter::new(&database)),
            payments: Data::new(PaymentService::new(
                webhook_secret,
                caches.get_cache()?,
                &dispatcher,
                &database,
                &writes,
            )),
            users: Data::new(UserService::new(
                jwt,
                &settings.limits,
                caches.get_cache()?,
                &database,
                &writes,
            )),
            admin: Data::new(AdminService::new(
                caches.get_cache()?,
                invalidation,
                &database,
                &writes,
            )),
            caches: Data::new(caches),
            best_sellers: Data::new(BestSellerCache::new(&tiers, &key_prefix, &database)),
            dependencies: Data::new(Dependencies {
                database: database.clone(),
                redis,
                lock_redis,
                feed,
            }),
            trusted_proxies: Data::new(TrustedProxies(settings.limits.trusted_proxies.clone())),
            database,
            locks,
            cors_origins: settings.cors_origins.clone(),
            cdc,
        })
    }

    /// Makes the parts available to handlers.
    pub fn add_to_app(&self, app: &mut ServiceConfig) {
        app.app_data(self.products.clone())
            .app_data(self.product_warmer.clone())
            .app_data(self.catalogue.clone())
            .app_data(self.imports.clone())
            .app_data(self.sales.clone())
            .app_data(self.stock_adjustments.clone())
            .app_data(self.orders.clone())
            .app_data(self.order_exporter.clone())
            .app_data(self.payments.clone())
            .app_data(self.users.clone())
            .app_data(self.admin.clone())
            .app_data(self.caches.clone())
            .app_data(self.best_sellers.clone())
            .app_data(self.dependencies.clone())
            .app_data(self.trusted_proxies.clone());
        self.caches.add_to_app(app);
    }
}

async fn open_redis(settings: &Settings, name: &'static str, url: &str) -> anyhow::Result<Redis> {
    let read_ca = |path: &PathBuf| {
        std::fs::read(path)
            .map_err(|error| anyhow!("FLASHMART_REDIS_CA: {}: {error}", path.display()))
    };
    let command_timeout = Duration::from_millis(settings.redis_timeout_ms.get().into());
    let mut circuit_breaker = settings.variant.breakers;
    circuit_breaker.slow_call_threshold = circuit_breaker.slow_call_threshold.max(command_timeout);
    let ca_pem = settings.redis_ca.as_ref().map(read_ca).transpose()?;
    let options =
        RedisOptions { name, command_timeout, circuit_breaker, ca_pem, ..RedisOptions::default() };
    Ok(Redis::open(url.trim(), options).await?)
}

async fn start_invalidation(
    settings: &Settings,
    pool: &Pool,
    redis: &Redis,
    key_prefix: &str,
) -> anyhow::Result<(Option<CdcHandle>, InvalidationMode)> {
    let clock = ClockRepository::new(pool.clone());
    if clock.find_database_id().await?.is_none() {
        clock.insert_missing_row().await?;
    }
    let database_id = SharedDatabaseId::new(clock.find_database_id().await?.unwrap_or_default());
    Ok(match settings.freshness {
        FreshnessSetting::Binlog => {
            let cdc = cdc::start(pool, redis, key_prefix, &list_tracked_entities()).await?;
            let invalidation = InvalidationMode::Cdc(cdc.feed());
            (Some(cdc), invalidation)
        }
        FreshnessSetting::Delete => (None, InvalidationMode::Delete { database_id }),
        FreshnessSetting::DoubleDelete => {
            (None, InvalidationMode::DoubleDelete { database_id, delay: SECOND_DELETE_DELAY })
        }
    })
}
