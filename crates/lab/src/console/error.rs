//! The console's errors, as problem+json. The page translates them by their `code`.

use std::time::Duration;

use actix_web::{HttpResponse, ResponseError, http::StatusCode};
use serde_json::json;
use tokio::time::timeout;

/// Bounds a request's wait for MySQL, which an injected fault may have paused.
const MYSQL_TIMEOUT: Duration = Duration::from_secs(10);

pub type Result<T> = std::result::Result<T, ConsoleError>;

#[derive(Debug, thiserror::Error)]
pub enum ConsoleError {
    #[error("Host must be 127.0.0.1 or localhost, and Origin must match it")]
    CrossOrigin,
    #[error("missing or invalid access token: open the console URL that the demo printed")]
    TokenRequired,
    #[error("{0} not found")]
    NotFound(String),
    #[error("{0}")]
    InvalidInput(String),
    #[error("the previous operation is still in progress")]
    Busy,
    #[error("MySQL is unavailable: {0}")]
    MySqlUnavailable(String),
    #[error("no instance responded")]
    NoInstanceAvailable,
    #[error("{0}")]
    RestartFailed(String),
}

impl ResponseError for ConsoleError {
    fn error_response(&self) -> HttpResponse {
        let (status, code) = match self {
            Self::CrossOrigin => (StatusCode::FORBIDDEN, "forbidden"),
            Self::TokenRequired => (StatusCode::FORBIDDEN, "token_required"),
            Self::NotFound(_) => (StatusCode::NOT_FOUND, "not_found"),
            Self::InvalidInput(_) => (StatusCode::UNPROCESSABLE_ENTITY, "invalid"),
            Self::Busy => (StatusCode::CONFLICT, "busy"),
            Self::MySqlUnavailable(_) => (StatusCode::SERVICE_UNAVAILABLE, "unavailable"),
            Self::NoInstanceAvailable => (StatusCode::BAD_GATEWAY, "no_instance"),
            Self::RestartFailed(_) => (StatusCode::SERVICE_UNAVAILABLE, "did_not_start"),
        };
        HttpResponse::build(status)
            .content_type("application/problem+json")
            .json(json!({"status": status.as_u16(), "code": code, "detail": self.to_string()}))
    }
}

/// Runs `query`, and maps an error or a timeout to [`ConsoleError::MySqlUnavailable`].
pub async fn with_mysql_timeout<T>(query: impl Future<Output = anyhow::Result<T>>) -> Result<T> {
    let reason = match timeout(MYSQL_TIMEOUT, query).await {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no response within {MYSQL_TIMEOUT:?}"),
    };
    Err(ConsoleError::MySqlUnavailable(reason))
}
