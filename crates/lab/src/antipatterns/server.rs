//! An instance with an antipattern: it handles the purchase route itself, and proxies every other
//! request to the real service in the same process.

use std::net::Ipv4Addr;

use actix_web::{
    App, HttpRequest, HttpResponse, HttpServer,
    error::{ErrorBadGateway, ErrorServiceUnavailable, ErrorUnauthorized},
    http::{StatusCode, header::AUTHORIZATION},
    web::{self, Bytes, Data, Path},
};
use anyhow::Result;
use flashmart::{JwtService, Server, Settings, telemetry};
use flashmart_domain::{Outcome, RejectionReason, SaleId, UserId};
use serde_json::json;

use super::{
    Antipattern, ack_before_commit, context::OrderContext, local_mutex, read_then_write,
    watch_multi,
};

struct ProxyState {
    antipattern: Antipattern,
    context: OrderContext,
    jwt: JwtService,
    upstream_url: String,
    client: reqwest::Client,
}

/// Serves until the process receives a shutdown signal.
pub async fn serve(antipattern: Antipattern, settings: Settings) -> Result<()> {
    telemetry::init_logging();
    let upstream =
        Server::start(Settings { bind: (Ipv4Addr::LOCALHOST, 0).into(), ..settings.clone() })
            .await?;
    let state = Data::new(ProxyState {
        antipattern,
        context: OrderContext::connect(&settings).await?,
        jwt: JwtService::new(&settings.secret.token_secret)?,
        upstream_url: upstream.url(),
        client: reqwest::Client::builder().no_proxy().build()?,
    });
    if antipattern == Antipattern::AckBeforeCommit {
        let state = state.clone();
        tokio::spawn(async move { ack_before_commit::run_consumer(&state.context).await });
    }
    let app = move || {
        App::new()
            .app_data(state.clone())
            .route("/api/v1/sales/{id}/purchases", web::post().to(handle_purchase))
            .default_service(web::to(handle_other_request))
    };
    let server = HttpServer::new(app).bind(settings.bind)?.run();
    tracing::info!(?antipattern, "listening");
    server.await?;
    upstream.stop().await;
    Ok(())
}

impl ProxyState {
    fn authenticate(&self, request: &HttpRequest) -> Option<UserId> {
        let header = request.headers().get(AUTHORIZATION)?.to_str().ok()?;
        Some(self.jwt.verify(header.strip_prefix("Bearer ")?)?.user_id)
    }

    async fn place_order(&self, sale: SaleId, buyer: UserId) -> Result<Outcome> {
        let (context, purchase) =
            (&self.context, self.context.prepare_purchase(sale, buyer).await?);
        match self.antipattern {
            Antipattern::ReadThenWrite => read_then_write::place_order(context, &purchase).await,
            Antipattern::LocalMutex => local_mutex::place_order(context, &purchase).await,
            Antipattern::WatchMulti => watch_multi::place_order(context, &purchase).await,
            Antipattern::AckBeforeCommit => {
                ack_before_commit::place_order(context, &purchase).await
            }
        }
    }

    async fn forward_request(&self, request: &HttpRequest, body: Bytes) -> Result<HttpResponse> {
        let url = format!("{}{}", self.upstream_url, request.uri());
        let mut upstream_request = self.client.request(request.method().as_str().parse()?, url);
        for (name, value) in request.headers() {
            upstream_request = upstream_request.header(name.as_str(), value.as_bytes());
        }
        let upstream_response = upstream_request.body(body).send().await?;
        let mut response =
            HttpResponse::build(StatusCode::from_u16(upstream_response.status().as_u16())?);
        for (name, value) in upstream_response.headers() {
            response.append_header((name.as_str(), value.as_bytes()));
        }
        Ok(response.body(upstream_response.bytes().await?))
    }
}

async fn handle_purchase(
    state: Data<ProxyState>,
    sale: Path<SaleId>,
    request: HttpRequest,
) -> actix_web::Result<HttpResponse> {
    let buyer = state.authenticate(&request);
    let buyer = buyer.ok_or_else(|| ErrorUnauthorized("missing or invalid bearer token"))?;
    let conflict = |code| HttpResponse::Conflict().json(json!({ "code": code }));
    let outcome = state.place_order(*sale, buyer).await;
    Ok(match outcome.map_err(ErrorServiceUnavailable)? {
        Outcome::Created(order) | Outcome::Replayed(order) => HttpResponse::Created().json(order),
        Outcome::Rejected(
            RejectionReason::SaleNotStarted { .. } | RejectionReason::SaleNotOpen(_),
        ) => conflict("sale_not_open"),
        Outcome::Rejected(_) => conflict("sold_out"),
    })
}

async fn handle_other_request(
    state: Data<ProxyState>,
    request: HttpRequest,
    body: Bytes,
) -> actix_web::Result<HttpResponse> {
    let upstream_response = state.forward_request(&request, body).await;
    upstream_response.map_err(ErrorBadGateway)
}
