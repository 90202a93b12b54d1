//! The routes that inspect, clear and warm up the caches.

use actix_web::{
    delete, get, post,
    web::{Data, Json, Query},
};
use flashmart_cache::read_through::CacheStats;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_actix_web::service_config::ServiceConfig;

use crate::{
    cache_registry::CacheRegistry,
    error::{Error, Result},
    http::extract::{JsonBody, NoFields, parse_limit},
    products::warm_up::{ProductWarmer, WarmUpProgress},
    users::authentication::{Admin, CachedUser},
};

pub fn register(routes: &mut ServiceConfig) {
    routes.service(cache_statistics).service(drop_caches).service(warm_cache);
}

const DEFAULT_WARM_UP_LIMIT: u32 = 100_000;
/// Above this, one request would run for minutes and could fill Redis.
const MAX_WARM_UP_LIMIT: u32 = 1_000_000;

#[derive(Serialize, ToSchema)]
struct CacheReport {
    caches: Vec<EntityReport>,
    warm_up: WarmUpProgress,
}

#[derive(Serialize, ToSchema)]
struct EntityReport {
    #[schema(example = "product")]
    entity: &'static str,
    reads: u64,
    tiers: TierReports,
    /// The keys that were loaded from MySQL.
    loads: u64,
    /// The queries that those loads shared.
    queries: u64,
    /// The entries in L1.
    entries: u64,
    bytes: u64,
    /// Hottest first.
    hot_keys: Vec<HotKey>,
}

/// By the values of `X-Cache`.
#[derive(Serialize, ToSchema)]
struct TierReports {
    local: TierReport,
    redis: TierReport,
    mysql: TierReport,
    bloom: TierReport,
    stale: TierReport,
}

#[derive(Serialize, ToSchema)]
struct TierReport {
    hits: u64,
    /// Its share of the reads, from 0 to 1.
    hit_rate: f64,
}

#[derive(Serialize, ToSchema)]
struct HotKey {
    key: String,
    /// An estimate, for about the last ten seconds.
    recent_reads: u64,
}

#[derive(Serialize, ToSchema)]
struct ClearReport {
    /// The number of values that were deleted from Redis.
    dropped: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WarmUpQuery {
    /// The number of products, in id order.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1_000_000, default = 100_000)]
    limit: Option<String>,
}

impl From<CacheStats> for EntityReport {
    fn from(
        CacheStats { entity, hits, loads, queries, entries, bytes, hot_keys }: CacheStats,
    ) -> Self {
        let reads = hits.total();
        let to_report = |hits| TierReport { hits, hit_rate: hits as f64 / reads.max(1) as f64 };
        let tiers = TierReports {
            local: to_report(hits.local),
            redis: to_report(hits.redis),
            mysql: to_report(hits.source),
            bloom: to_report(hits.bloom),
            stale: to_report(hits.stale),
        };
        let hot_keys =
            hot_keys.into_iter().map(|hot| HotKey { key: hot.key, recent_reads: hot.recent_reads });
        Self { entity, reads, tiers, loads, queries, entries, bytes, hot_keys: hot_keys.collect() }
    }
}

/// Cache statistics and hot keys
///
/// Of the instance that handles this request, since it started.
#[utoipa::path(tag = "admin", security(("bearer" = [])), responses(
    (status = 200, description = "One report for each entity.", body = CacheReport),
    (status = 403, description = "`forbidden`: admins only."),
))]
#[get("/admin/cache")]
async fn cache_statistics(
    registry: Data<CacheRegistry>,
    warmer: Data<ProductWarmer>,
    caller: CachedUser,
) -> Result<Json<CacheReport>> {
    caller.require_admin()?;
    let caches = registry.collect_stats().into_iter().map(EntityReport::from).collect();
    Ok(Json(CacheReport { caches, warm_up: warmer.get_progress() }))
}

/// Clear the caches
///
/// From Redis, and from the memory of every instance that Redis can reach. Locks, gates and the
/// ranking stay.
#[utoipa::path(tag = "admin", security(("bearer" = [])), responses(
    (status = 200, description = "They are cleared.", body = ClearReport),
    (status = 403, description = "`forbidden`: admins only."),
))]
#[delete("/admin/cache")]
async fn drop_caches(
    registry: Data<CacheRegistry>,
    _: Admin,
    _: JsonBody<NoFields>,
) -> Result<Json<ClearReport>> {
    Ok(Json(ClearReport { dropped: registry.clear_all().await? }))
}

/// Warm the product cache
///
/// It responds when it is done. Meanwhile `GET /admin/cache` shows the progress.
#[utoipa::path(tag = "admin", security(("bearer" = [])), params(WarmUpQuery), responses(
    (status = 200, description = "The cache is warm.", body = WarmUpProgress),
    (status = 403, description = "`forbidden`: admins only."),
))]
#[post("/admin/cache/warm")]
async fn warm_cache(
    warmer: Data<ProductWarmer>,
    _: Admin,
    query: actix_web::Result<Query<WarmUpQuery>>,
    _: JsonBody<NoFields>,
) -> Result<Json<WarmUpProgress>> {
    let limit = query.map_err(|error| Error::malformed("limit", error))?.into_inner().limit;
    warmer.warm_up(parse_limit(limit, DEFAULT_WARM_UP_LIMIT, MAX_WARM_UP_LIMIT)?).await.map(Json)
}
