//! The middleware. Apart from CORS it is a single layer, because each layer would cost allocations on every request.
//!
//! Before the handler, it rejects input that the route would silently ignore. After it, it
//! evaluates conditional reads, sets a default `Cache-Control`, and records the request.

use std::rc::Rc;

use actix_web::{
    HttpRequest, HttpResponse,
    dev::{Service, ServiceRequest, ServiceResponse},
    http::{
        ConnectionType, Method, StatusCode,
        header::{CACHE_CONTROL, CONTENT_TYPE, ETAG, HeaderValue, TRANSFER_ENCODING},
    },
    web::{Data, Query},
};
use futures_util::future::Either;
use utoipa::openapi::OpenApi;

pub use super::observer::Observer;
use super::{
    conditional::{Preconditions, parse_etag},
    observer::ObservedRequest,
    openapi,
};
use crate::{
    error::{Error, Result},
    request_context::RequestContext,
};

/// Wraps the handling of one request by `routes`.
pub fn handle_request<S>(
    observer: &Rc<Observer>,
    mut request: ServiceRequest,
    routes: &S,
) -> impl Future<Output = actix_web::Result<ServiceResponse>> + use<S>
where
    S: Service<ServiceRequest, Response = ServiceResponse, Error = actix_web::Error>,
{
    // The server remembers the original method, and omits the body.
    if request.method() == Method::HEAD {
        request.head_mut().method = Method::GET;
    }
    let context = RequestContext::new(observer.choose_request_id(request.request()));
    let observed = ObservedRequest::start(observer, request.request());
    let preconditions = Preconditions::parse(request.request());
    let handling = match check_input(request.request(), preconditions.as_ref()) {
        Ok(()) => Either::Left(routes.call(request)),
        Err(error) => Either::Right(std::future::ready(Ok(request.error_response(error)))),
    };
    context.scope(async move {
        let mut response = handling.await?;
        if let Some(preconditions) = preconditions {
            response = evaluate_conditional_read(response, &preconditions);
        }
        RequestContext::with_current(|context| add_headers(&mut response, context));
        observed.finish(&response);
        Ok(response)
    })
}

/// Checks the query and the preconditions against what the OpenAPI document declares.
fn check_input(request: &HttpRequest, preconditions: Option<&Preconditions>) -> Result<()> {
    let write_preconditions = preconditions.filter(|_| request.method() != Method::GET);
    if request.query_string().is_empty() && write_preconditions.is_none() {
        return Ok(());
    }
    let document = request.app_data::<Data<OpenApi>>();
    let Some(operation) = document.and_then(|document| openapi::find_operation(document, request))
    else {
        return Ok(());
    };
    // A route that documents 412 evaluates its preconditions under the row lock.
    if !operation.responses.responses.contains_key("412")
        && write_preconditions.is_some_and(|preconditions| !preconditions.allows_write(None))
    {
        return Err(Error::PreconditionFailed);
    }

    let declared = openapi::list_query_parameters(operation);
    // No parameter could change such a response, and clients add them to bypass caches.
    if declared.is_empty() && request.method() == Method::GET {
        return Ok(());
    }
    let Query(parameters) = Query::<Vec<(String, String)>>::from_query(request.query_string())
        .map_err(|error| Error::malformed("query", error))?;
    match parameters.iter().find(|(name, _)| name != "_" && !declared.contains(&name.as_str())) {
        Some((name, _)) => Err(Error::malformed(
            name,
            format!("unknown query parameter; expected one of {declared:?}"),
        )),
        None => Ok(()),
    }
}

fn evaluate_conditional_read(
    mut response: ServiceResponse,
    preconditions: &Preconditions,
) -> ServiceResponse {
    if response.request().method() != Method::GET || response.status() != StatusCode::OK {
        return response;
    }
    let etag = response.headers().get(ETAG).and_then(|value| parse_etag(value.as_bytes()));
    if !preconditions.passes_if_match(etag.as_ref()) {
        return response.error_response(Error::PreconditionFailed);
    }
    if preconditions.passes_if_none_match(etag.as_ref()) {
        return response;
    }
    let mut not_modified = HttpResponse::new(StatusCode::NOT_MODIFIED);
    std::mem::swap(not_modified.headers_mut(), response.headers_mut());
    not_modified.headers_mut().remove(CONTENT_TYPE);
    response.into_response(not_modified)
}

fn add_headers(response: &mut ServiceResponse, context: &RequestContext) {
    let request = response.request();
    // `no-cache` lets a CDN or browser store a response, but not reuse it without revalidating.
    let cache_control = match (request.method() == Method::GET, context.user_id.get()) {
        (true, None) => const { HeaderValue::from_static("no-cache") },
        (true, Some(_)) => const { HeaderValue::from_static("private, no-cache") },
        (false, _) => const { HeaderValue::from_static("no-store") },
    };
    // To keep the connection alive, actix would drain an unread chunked body with no timeout.
    if !context.is_body_consumed.get() && request.headers().contains_key(TRANSFER_ENCODING) {
        response.response_mut().head_mut().set_connection_type(ConnectionType::Close);
    }
    let headers = response.headers_mut();
    if !headers.contains_key(CACHE_CONTROL) {
        headers.insert(CACHE_CONTROL, cache_control);
    }
    headers.insert(super::observer::X_REQUEST_ID, context.request_id.clone());
}
