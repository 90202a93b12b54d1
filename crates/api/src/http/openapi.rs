//! The OpenAPI document. Each route describes itself, and this adds what they have in common.

use actix_web::HttpRequest;
use utoipa::{
    OpenApi,
    openapi::{
        self, Content, Ref, RefOr, Response,
        path::{Operation, Parameter, ParameterIn, PathItem},
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

use super::problem::{MEDIA_TYPE, Problem};

pub const API_PREFIX: &str = "/api/v1";

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Flashmart",
        description = "Products, orders and flash sales. Create a token with `POST /api/v1/tokens` \
            and paste it under **Authorize**. Money is in cents. A cached read names its tier in \
            `X-Cache`: `local`, `redis`, `mysql`, `bloom`, or `stale` with an `Age`.",
    ),
    // In the order in which to try them.
    tags(
        (name = "users", description = "Sign up and log in."),
        (name = "products", description = "The catalogue and its stock. Writes need an admin's token."),
        (name = "sales", description = "Flash sales. An admin creates one, and any user buys."),
        (name = "orders", description = "Checkout, payment and cancellation."),
        (name = "admin", description = "Running the shop."),
        (name = "account", description = "These revoke your tokens, so log in again afterwards."),
        (name = "operations", description = "For load balancers and Prometheus."),
    ),
    components(schemas(Problem))
)]
pub struct BaseDocument;

/// Adds the bearer scheme, and the errors that follow from each operation's parameters.
pub fn add_common_parts(document: &mut openapi::OpenApi) {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("bearer", bearer);
    for (path, item) in &mut document.paths.paths {
        let PathItem { get, post, put, patch, delete, .. } = item;
        for operation in [get, post, put, patch, delete].into_iter().flatten() {
            if path.starts_with(API_PREFIX) {
                add_common_errors(operation);
            }
        }
    }
}

/// The operations of the request's path, by method.
pub fn list_operations<'a>(
    document: &'a openapi::OpenApi,
    request: &HttpRequest,
) -> Vec<(&'static str, &'a Operation)> {
    let pattern = request.resource_map().match_pattern(request.path());
    let Some(item) = pattern.and_then(|pattern| document.paths.get_path_item(pattern)) else {
        return Vec::new();
    };
    let PathItem { get, post, put, patch, delete, .. } = item;
    let operations =
        [("GET", get), ("POST", post), ("PUT", put), ("PATCH", patch), ("DELETE", delete)];
    operations
        .into_iter()
        .filter_map(|(method, operation)| Some((method, operation.as_ref()?)))
        .collect()
}

/// The operation that will handle `request`.
pub fn find_operation<'a>(
    document: &'a openapi::OpenApi,
    request: &HttpRequest,
) -> Option<&'a Operation> {
    let mut operations = list_operations(document, request).into_iter();
    operations.find(|(method, _)| request.method() == *method).map(|(_, operation)| operation)
}

/// The names of the query parameters that `operation` declares.
pub fn list_query_parameters(operation: &Operation) -> Vec<&str> {
    let to_query_name = |parameter| match parameter {
        &RefOr::T(Parameter { ref name, parameter_in: ParameterIn::Query, .. }) => {
            Some(name.as_str())
        }
        _ => None,
    };
    operation.parameters.iter().flatten().filter_map(to_query_name).collect()
}

fn add_common_errors(operation: &mut Operation) {
    let has_body = operation.request_body.is_some();
    let has_input = has_body || operation.parameters.is_some();
    let is_list = list_query_parameters(operation).contains(&"after");
    let needs_token = operation.security.is_some();
    let common_errors = [
        (has_input, "400", "`malformed`: the request cannot be parsed; `field` names the part."),
        (needs_token, "401", "`unauthorized`: the token is missing, invalid, expired or revoked."),
        (has_body, "408", "`too_slow`: the body took more than 10 s."),
        (has_body, "413", "`too_large`: the body has more than 128 KiB."),
        (has_body, "422", "`invalid`: `field` has a value that is not allowed."),
        (needs_token || is_list, "429", "`rate_limited`: wait for `Retry-After` seconds."),
        (
            true,
            "503",
            "`overloaded`, `unavailable` or `read_only`: wait for `Retry-After` seconds.",
        ),
    ];
    let responses = &mut operation.responses.responses;
    for (_, status, description) in common_errors.into_iter().filter(|(applies, ..)| *applies) {
        responses.entry(status.into()).or_insert_with(|| Response::new(description).into());
    }
    for (_, response) in responses.iter_mut().filter(|(status, _)| status.as_str() >= "400") {
        if let RefOr::T(response) = response {
            let problem = Content::new(Some(Ref::from_schema_name("Problem")));
            response.content.insert(MEDIA_TYPE.into(), problem.into());
        }
    }
}
