//! Serves the embedded files of `web/pages`.

use actix_web::{HttpRequest, HttpResponse};
use rust_embed::Embed;

use super::error::{ConsoleError, Result};

const INDEX_PAGE: &str = "index.html";

#[derive(Embed)]
#[folder = "web/pages"]
struct Assets;

/// Whether `path` is a script, style sheet or image. These are served without the access token.
pub fn is_public(path: &str) -> bool {
    resolve_file_name(path).is_some_and(|name| name != INDEX_PAGE)
}

pub async fn serve_file(request: HttpRequest) -> Result<HttpResponse> {
    let file = resolve_file_name(request.path()).and_then(Assets::get);
    let file = file.ok_or_else(|| ConsoleError::NotFound(format!("path {}", request.path())))?;
    Ok(HttpResponse::Ok().content_type(file.metadata.mimetype()).body(file.data.into_owned()))
}

/// Accepts only listed names: a debug build reads from disk, where `..` would be a path traversal.
fn resolve_file_name(path: &str) -> Option<&str> {
    let name = match path.strip_prefix('/')? {
        "" => INDEX_PAGE,
        name => name,
    };
    Assets::iter().any(|listed| listed == name).then_some(name)
}
