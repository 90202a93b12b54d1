//! Reads a request body that is larger than the connections' memory budget allows.

use std::time::Duration;

use actix_web::{
    HttpRequest,
    body::{BodyStream, to_bytes_limited},
    dev::Payload,
};
use bytes::Bytes;
use tokio::time::timeout;

use crate::{
    error::{Error, Result},
    http::connection::BudgetExemption,
    request_context::RequestContext,
};

/// 64 MiB at about 4.5 Mbit/s.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);

/// Reads up to `max_bytes`. The caller must have authorized the client, and must bound the number
/// of concurrent uploads.
pub async fn read_upload(
    request: &HttpRequest,
    payload: Payload,
    max_bytes: usize,
) -> Result<Bytes> {
    let _exemption = request.conn_data().map(BudgetExemption::enable);
    let bytes = timeout(UPLOAD_TIMEOUT, to_bytes_limited(BodyStream::new(payload), max_bytes))
        .await
        .map_err(|_| Error::BodyTimeout(UPLOAD_TIMEOUT))?
        .map_err(|_| Error::BodyTooLarge(max_bytes))?
        .map_err(|error| Error::malformed("body", error))?;
    RequestContext::with_current(|context| context.is_body_consumed.set(true));
    Ok(bytes)
}
