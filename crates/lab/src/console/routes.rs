//! The JSON API that the console's page calls. `web/pages/js/server.js` has the response types.

use actix_web::{
    HttpResponse, delete, get, post,
    web::{self, Data, Json, JsonConfig, Path, ServiceConfig},
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ConsoleState, INSTANCE_NAMES,
    access_control::require_csrf_header,
    api_proxy, assets,
    error::{ConsoleError, Result},
    experiments,
    faults::{self, Action, Target},
    load_test::{self, LoadTestRequest},
    price_edit::PriceEdit,
};
use crate::text::Language;

/// Every request body has only a few scalar fields.
const MAX_BODY_BYTES: usize = 1024;

pub fn configure(config: &mut ServiceConfig) {
    let json_config = JsonConfig::default()
        .limit(MAX_BODY_BYTES)
        .error_handler(|error, _| ConsoleError::InvalidInput(error.to_string()).into());
    let api = web::scope("/api")
        .guard(require_csrf_header())
        .app_data(json_config)
        .service((get_setup, get_state, apply_fault, edit_price, start_load_test, stop_load_test))
        .service((start_experiment, stop_experiment, get_chart))
        .route("/shop/{path:.*}", web::to(api_proxy::forward_request));
    config.service(api).default_service(web::to(assets::serve_file));
}

#[get("/setup")]
async fn get_setup(state: Data<ConsoleState>) -> Json<Value> {
    let demo = &state.demo;
    let instances = INSTANCE_NAMES.iter().zip(demo.instance_urls());
    let instances = instances.map(|(name, url)| json!({"name": name, "url": url}));
    Json(json!({
        "instances": instances.collect::<Value>(),
        "redis": demo.environment.redis.topology(),
        "buyer": demo.state.buyer,
        "limits": {
            "rate": load_test::RATE_RANGE,
            "stock": load_test::STOCK_RANGE,
            "seconds": load_test::SECONDS_RANGE,
        },
        "experiments": experiments::list_experiments(),
    }))
}

#[get("/state")]
async fn get_state(state: Data<ConsoleState>) -> Json<Value> {
    Json(json!({
        "samples": state.monitor.get_samples(),
        "audit": state.monitor.poll_audit(),
        "conditions": state.faults.get_statuses(&state.demo),
        "sale": state.load_test.get_latest_sale(),
        "load_test": state.load_test.get_progress(),
        "experiments": state.experiments.get_latest_runs(),
    }))
}

#[derive(Deserialize)]
struct FaultRequest {
    target: Target,
    action: Action,
}

#[post("/faults")]
async fn apply_fault(state: Data<ConsoleState>, body: Json<FaultRequest>) -> Result<HttpResponse> {
    faults::apply_action(state.into_inner(), body.target, body.action).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[post("/price")]
async fn edit_price(state: Data<ConsoleState>, edit: Json<PriceEdit>) -> Result<Json<Value>> {
    let seen_after_ms = edit.apply_and_measure(&state.demo).await?;
    Ok(Json(json!({"seen_after_ms": seen_after_ms})))
}

#[post("/load-test")]
async fn start_load_test(
    state: Data<ConsoleState>,
    Json(request): Json<LoadTestRequest>,
) -> Result<HttpResponse> {
    load_test::start(state.into_inner(), request).await?;
    Ok(HttpResponse::NoContent().finish())
}

#[delete("/load-test")]
async fn stop_load_test(state: Data<ConsoleState>) -> HttpResponse {
    state.load_test.stop();
    HttpResponse::NoContent().finish()
}

#[derive(Deserialize)]
struct ExperimentRequest {
    language: Language,
}

#[post("/experiments/{name}")]
async fn start_experiment(
    state: Data<ConsoleState>,
    name: Path<String>,
    body: Json<ExperimentRequest>,
) -> Result<HttpResponse> {
    experiments::start(state.into_inner(), &name, body.language)?;
    Ok(HttpResponse::NoContent().finish())
}

#[delete("/experiments")]
async fn stop_experiment(state: Data<ConsoleState>) -> HttpResponse {
    state.experiments.stop();
    HttpResponse::NoContent().finish()
}

#[get("/experiments/{name}/chart")]
async fn get_chart(state: Data<ConsoleState>, name: Path<String>) -> Result<HttpResponse> {
    let svg = state.experiments.read_chart(&name).await?;
    Ok(HttpResponse::Ok().content_type("image/svg+xml").body(svg))
}
