//! Serves the OpenAPI document and Swagger UI.

use actix_web::web::{self, Data, Json, ServiceConfig};
use chrono::{SecondsFormat, TimeDelta, Utc};
use serde_json::Value;
use utoipa::openapi::OpenApi;
use utoipa_swagger_ui::{Config, SwaggerUi};

use crate::error::{Error, Result};

const DOCUMENT_PATH: &str = "/openapi.json";
/// The length of the example sale.
const EXAMPLE_SALE_DURATION: TimeDelta = TimeDelta::days(1);

/// The app must have the document as `Data<OpenApi>`.
pub fn register(app: &mut ServiceConfig) {
    let config = Config::from(DOCUMENT_PATH)
        // Otherwise Swagger UI calls a validator on the internet.
        .validator_url("none")
        .try_it_out_enabled(true)
        .persist_authorization(true);
    app.route(DOCUMENT_PATH, web::get().to(read_document))
        .service(SwaggerUi::new("/docs/{_:.*}").config(config))
        .service(web::redirect("/docs", "/docs/"))
        .service(web::redirect("/", "/docs/"));
}

/// The example sale opens now, so that it can be created and bought from without editing.
async fn read_document(document: Data<OpenApi>) -> Result<Json<Value>> {
    let mut document = serde_json::to_value(&document).map_err(Error::internal)?;
    let now = Utc::now();
    for (field, time) in [("starts_at", now), ("ends_at", now + EXAMPLE_SALE_DURATION)] {
        let pointer = format!("/components/schemas/CreateSaleRequest/example/{field}");
        if let Some(example) = document.pointer_mut(&pointer) {
            *example = time.to_rfc3339_opts(SecondsFormat::Secs, true).into();
        }
    }
    Ok(Json(document))
}
