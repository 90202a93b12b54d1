//! The actix application: every feature's routes, the API documentation and the middleware.
//!
//! A handler's name is also its OpenAPI `operationId` and its `route` label in the metrics.

use std::rc::Rc;

use actix_web::{
    App, HttpRequest, HttpResponse,
    body::MessageBody,
    dev::{ServiceFactory, ServiceRequest, ServiceResponse},
    web::{self, Data},
};
use utoipa::{OpenApi as _, openapi::OpenApi};
use utoipa_actix_web::{AppExt, scope, service_config::ServiceConfig};

use crate::{
    admin, catalogue,
    error::{Error, Result},
    http::{
        api_docs, cors,
        middleware::{Observer, handle_request},
        openapi::{self, API_PREFIX, BaseDocument},
    },
    import, orders, payments, products, sales, samples,
    state::AppState,
    users,
};

/// The routes under `/api/v1`. They are matched in order, so the busiest come first.
fn register_api_routes(routes: &mut ServiceConfig) {
    routes.service(products::routes::read_product);
    sales::routes::register(routes);
    orders::routes::register(routes);
    catalogue::routes::register(routes);
    products::routes::register(routes);
    products::stock_adjustments::register(routes);
    users::routes::register(routes);
    payments::routes::register(routes);
    orders::admin_routes::register(routes);
    admin::routes::register(routes);
    routes.service(import::routes::import_products);
}

/// Builds one worker's application.
pub fn build_app(
    state: &AppState,
) -> App<
    impl ServiceFactory<
        ServiceRequest,
        Config = (),
        Response = ServiceResponse<impl MessageBody + use<>>,
        Error = actix_web::Error,
        InitError = (),
    > + use<>,
> {
    let (app, mut document) = App::new()
        .into_utoipa_app()
        .openapi(BaseDocument::openapi())
        .service(scope(API_PREFIX).configure(register_api_routes))
        .configure(admin::health::register)
        .split_for_parts();
    openapi::add_common_parts(&mut document);
    let observer = Rc::new(Observer::new());
    app.configure(|app| state.add_to_app(app))
        .app_data(Data::new(document))
        .configure(api_docs::register)
        .configure(samples::pictures::register)
        .default_service(web::to(reject_unknown_route))
        .wrap_fn(move |request, routes| handle_request(&observer, request, routes))
        .wrap(cors::build_middleware(&state.cors_origins))
}

async fn reject_unknown_route(
    request: HttpRequest,
    document: Data<OpenApi>,
) -> Result<HttpResponse> {
    let operations = openapi::list_operations(&document, &request);
    let methods: Vec<_> = operations.into_iter().map(|(method, _)| method).collect();
    if methods.is_empty() {
        return Err(Error::not_found("route", request.path()));
    }
    Err(Error::MethodNotAllowed(methods.join(", ")))
}
