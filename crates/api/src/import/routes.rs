//! The route of the CSV import.

use actix_web::{
    HttpRequest, HttpResponse,
    http::StatusCode,
    post,
    web::{Data, Payload, Query},
};
use encoding_rs::UTF_8;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    parser::{MAX_FILE_BYTES, parse_encoding},
    service::ImportService,
};
use crate::{
    error::{Error, Result},
    http::{
        extract::{IdempotencyHeader, read_upload},
        response,
    },
    users::authentication::Admin,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct ImportOptions {
    /// The file's encoding, such as `gb18030` from Chinese Excel or WPS. UTF-8 by default.
    encoding: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct ImportReport {
    /// The number of new products.
    imported: u64,
}

/// Import products from a CSV file
///
/// All rows or none. The columns are `name`, `price` (such as 19.99) and `stock`, and optionally
/// `description`, `category` and `image_url`; or 名称, 价格, 库存, 描述, 分类 and 图片. Every row
/// becomes a new product. A file has at most 250,000 products and 64 MiB.
#[utoipa::path(
    tag = "admin", security(("bearer" = [])), params(ImportOptions, IdempotencyHeader),
    request_body(
        content = String, content_type = "text/csv",
        example = "name,price,stock,category\nOolong tea,19.99,100,Tea\nTeapot,35.00,20,Tea\n",
    ),
    responses(
        (status = 201, description = "Every row is imported.", body = ImportReport),
        (status = 403, description = "`forbidden`: admins only."),
        (status = 408, description = "`too_slow`: the body took more than 120 s."),
        (status = 413, description = "`too_large`: the body has more than 64 MiB."),
        (status = 422, description = "`invalid`, with the first 100 `errors` by row and column, or `key_reused`. Nothing is imported."),
    )
)]
#[post("/admin/products/import")]
pub async fn import_products(
    imports: Data<ImportService>,
    admin: Admin,
    key: IdempotencyHeader,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse> {
    let Query(ImportOptions { encoding }) = Query::from_query(request.query_string())
        .map_err(|error| Error::malformed("query", error))?;
    let encoding = match encoding.filter(|name| !name.trim().is_empty()) {
        Some(name) => parse_encoding(&name).map_err(|error| Error::malformed("encoding", error))?,
        None => UTF_8,
    };
    let upload = read_upload(&request, payload.into_inner(), MAX_FILE_BYTES);
    let outcome = imports.import_products(upload, encoding, admin.scope_key(key.0)).await?;
    response::from_outcome(StatusCode::CREATED, outcome.map(|imported| ImportReport { imported }))
}
