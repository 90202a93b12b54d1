//! Health checks and metrics, for load balancers and Prometheus.

use std::collections::BTreeMap;

use actix_web::{
    HttpRequest, HttpResponse, get,
    web::{Data, Json},
};
use flashmart_cache::{CircuitState, Redis, invalidation::cdc::ChangeFeed};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use crate::{
    database::Database,
    error::{Error, Result},
    http::client_address::is_internal_request,
    telemetry,
};

pub fn register(routes: &mut ServiceConfig) {
    routes.service(live).service(ready).service(prometheus);
}

/// The servers that an instance depends on.
pub struct Dependencies {
    pub database: Database,
    pub redis: Redis,
    pub lock_redis: Option<Redis>,
    pub feed: Option<ChangeFeed>,
}

/// The state of this instance's dependencies. It serves what it can in every state.
#[derive(Serialize, ToSchema)]
struct Health {
    mysql: ServerState,
    redis: ServerState,
    /// Only if locks have a separate Redis.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    lock_redis: Option<ServerState>,
    feed: FeedState,
    /// The error of each server that is not up. Only for direct requests from loopback and private
    /// addresses.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", default)]
    errors: BTreeMap<&'static str, String>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ServerState {
    Up,
    /// It responds, but rejects or stalls some operations.
    Degraded,
    /// Its circuit breaker is open.
    Down,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FeedState {
    Current,
    /// CDC lags by more than 2 s, so values are cached for no longer than that.
    Behind,
    /// Cache-aside invalidation is in use.
    Off,
}

impl Dependencies {
    fn check_health(&self) -> Health {
        let mut errors = BTreeMap::new();
        let mut classify = |name, is_up, problem: Option<String>| {
            let state = match (is_up, &problem) {
                (false, _) => ServerState::Down,
                (true, Some(_)) => ServerState::Degraded,
                (true, None) => ServerState::Up,
            };
            errors.extend(problem.map(|problem| (name, problem)));
            state
        };
        let mysql = classify("mysql", self.database.is_up(), self.database.find_problem());
        let mut classify_redis = |name, redis: &Redis| {
            classify(name, redis.circuit_state() == CircuitState::Closed, redis.current_problem())
        };
        let redis = classify_redis("redis", &self.redis);
        let lock_redis = self.lock_redis.as_ref().map(|redis| classify_redis("lock_redis", redis));
        let feed = match &self.feed {
            Some(feed) if feed.is_current() => FeedState::Current,
            Some(_) => FeedState::Behind,
            None => FeedState::Off,
        };
        Health { mysql, redis, lock_redis, feed, errors }
    }
}

/// Liveness: whether the process is running
#[utoipa::path(tag = "operations", responses((status = 200, description = "It is running.")))]
#[get("/health/live")]
async fn live() -> HttpResponse {
    HttpResponse::Ok().finish()
}

/// Readiness, and the state of MySQL, Redis and the change feed
///
/// An instance stays ready while either server is down: it still serves from its caches, and every
/// other instance has the same outage.
#[utoipa::path(tag = "operations", responses((status = 200, description = "It is ready.", body = Health)))]
#[get("/health/ready")]
async fn ready(dependencies: Data<Dependencies>, request: HttpRequest) -> Json<Health> {
    let mut health = dependencies.check_health();
    if !is_internal_request(&request) {
        health.errors.clear();
    }
    Json(health)
}

/// Metrics, for Prometheus
#[utoipa::path(tag = "operations", responses(
    (status = 200, description = "In the text exposition format.", body = String),
    (status = 403, description = "`forbidden`: the request is forwarded, or from a public address."),
))]
#[get("/metrics")]
async fn prometheus(request: HttpRequest) -> Result<String> {
    if !is_internal_request(&request) {
        return Err(Error::NotInternalClient);
    }
    Ok(telemetry::get_recorder().render())
}
