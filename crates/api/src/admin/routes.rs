//! The routes of the audit and of read-only mode.

use actix_web::{
    get, put,
    web::{Data, Json},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;
use validator::Validate;

use super::{cache_routes, service::AdminService};
use crate::{error::Result, http::extract::JsonBody, users::authentication::Admin};

pub fn register(routes: &mut ServiceConfig) {
    routes.service(audit).service(set_read_only).configure(cache_routes::register);
}

#[derive(Serialize, ToSchema)]
struct AuditReport {
    balanced: bool,
    /// Up to 100 for each check.
    differences: Vec<String>,
}

#[derive(Serialize, Deserialize, Validate, ToSchema)]
#[serde(deny_unknown_fields)]
struct ReadOnlyMode {
    #[schema(example = false)]
    enabled: bool,
}

/// Reconcile the inventory
///
/// Checks that units received = available + in sales + in pending and paid orders, that no buyer
/// exceeds a limit, and that every row is valid. It reads every order, and takes no lock.
#[utoipa::path(tag = "admin", security(("bearer" = [])), responses(
    (status = 200, description = "The result.", body = AuditReport),
    (status = 403, description = "`forbidden`: admins only."),
))]
#[get("/admin/audit")]
async fn audit(service: Data<AdminService>, _: Admin) -> Result<Json<AuditReport>> {
    let differences = service.run_audit().await?;
    Ok(Json(AuditReport { balanced: differences.is_empty(), differences }))
}

/// Switch read-only mode, on every instance
///
/// Logging in and this switch still work. Orders still expire, and sales still end. Turning the
/// mode off also resumes writes after an interrupted database restore.
#[utoipa::path(tag = "admin", security(("bearer" = [])), request_body = ReadOnlyMode, responses(
    (status = 200, description = "The new state.", body = ReadOnlyMode),
    (status = 403, description = "`forbidden`: admins only."),
))]
#[put("/admin/read-only")]
async fn set_read_only(
    service: Data<AdminService>,
    _: Admin,
    body: JsonBody<ReadOnlyMode>,
) -> Result<Json<ReadOnlyMode>> {
    service.set_read_only(body.0.enabled).await?;
    Ok(Json(body.0))
}
