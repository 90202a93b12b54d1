//! The storefront's load balancer. It forwards each request to a random running instance, which
//! `X-Instance` names. It adds no credentials, so it has only the caller's permissions.

use std::time::Duration;

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    web::{Bytes, Data},
};
use rand::seq::IndexedRandom;

use super::{
    ConsoleState, INSTANCE_NAMES,
    error::{ConsoleError, Result},
};

/// Longer than an instance's MySQL timeouts, so only a paused instance reaches it.
const UPSTREAM_TIMEOUT: Duration = Duration::from_secs(8);

pub async fn forward_request(
    state: Data<ConsoleState>,
    request: HttpRequest,
    body: Bytes,
) -> Result<HttpResponse> {
    let running = state.faults.list_running_instances(&state.demo);
    let index = *running.choose(&mut rand::rng()).ok_or(ConsoleError::NoInstanceAvailable)?;
    let method = request.method().as_str().parse();
    let method =
        method.map_err(|_| ConsoleError::NotFound(format!("method {}", request.method())))?;
    let path = request.match_info().query("path");
    let path = format!("/api/v1/{path}?{}", request.query_string());

    let mut upstream = state.demo.instances[index].api.request(method, &path);
    for name in ["authorization", "content-type"] {
        if let Some(Ok(value)) = request.headers().get(name).map(|value| value.to_str()) {
            upstream = upstream.header(name, value);
        }
    }
    let upstream = upstream.bytes(body).timeout(UPSTREAM_TIMEOUT).try_send().await;
    let upstream = upstream.map_err(|_| ConsoleError::NoInstanceAvailable)?;

    let status = StatusCode::from_u16(upstream.status).unwrap_or(StatusCode::BAD_GATEWAY);
    let mut response = HttpResponse::build(status);
    response.insert_header(("x-instance", INSTANCE_NAMES[index]));
    if let Some(tier) = upstream.headers.get("x-cache") {
        response.insert_header(("x-cache", tier.as_bytes()));
    }
    Ok(response.json(upstream.body))
}
