//! One instance: starts its parts in order, and stops them in reverse.

use std::net::{SocketAddr, TcpListener};

use actix_web::dev::ServerHandle;
use anyhow::{Context, anyhow};
use flashmart_repository::{Pool, binlog::BinlogReader, migrations::migrate};
use tokio::task::JoinSet;

use crate::{
    cdc,
    config::{FreshnessSetting, Settings},
    http,
    jobs::Jobs,
    payments::signature::WebhookSecret,
    router::build_app,
    state::AppState,
    telemetry,
    users::jwt::JwtService,
};

/// A running instance of the shop.
pub struct Server {
    address: SocketAddr,
    http: ServerHandle,
    jobs: Jobs,
    state: AppState,
    tasks: JoinSet<()>,
}

impl Server {
    /// Migrates the database and starts serving. MySQL must be up; Redis need not be.
    pub async fn start(settings: Settings) -> anyhow::Result<Self> {
        telemetry::get_recorder();
        // Everything that can be checked is checked before the migration changes the database.
        let jwt =
            JwtService::new(&settings.secret.token_secret).context("FLASHMART_TOKEN_SECRET")?;
        let webhook_secret = settings.payment_webhook_secret.as_deref().map(WebhookSecret::parse);
        let webhook_secret =
            webhook_secret.transpose().context("FLASHMART_PAYMENT_WEBHOOK_SECRET")?;
        // Closed again at once: a load balancer must not find the port open until we can serve.
        drop(listen(settings.bind)?);
        let pool = Pool::connect(&settings.database.database_url).await.context("DATABASE_URL")?;
        if settings.freshness == FreshnessSetting::Binlog {
            BinlogReader::check_requirements(&pool).await.context(cdc::START_FAILURE)?;
        }
        migrate(&pool).await.context("cannot migrate the database")?;

        let state = AppState::start(&settings, jwt, webhook_secret, pool).await?;
        let listener = listen(settings.bind)?;
        let address = listener.local_addr()?;
        let jobs = Jobs::start(&state).await?;
        let app_state = state.clone();
        let http_server = http::server::serve(listener, move || build_app(&app_state))?;
        let http = http_server.handle();

        let mut tasks = JoinSet::new();
        tasks.spawn(state.database.clone().monitor());
        tasks.spawn(async {
            if let Err(error) = http_server.await {
                tracing::error!(%error, "the HTTP server failed");
            }
        });
        // An experiment with its own policy also decides when its cache is warm.
        if settings.cache.is_enabled() && settings.variant.product_policy.is_none() {
            let warmer = state.product_warmer.clone();
            tasks.spawn(async move {
                if let Err(error) = warmer.warm_up_if_cold(settings.cache.warm_up_products).await {
                    tracing::warn!(error = error.describe_cause(), "starting with a cold cache");
                }
            });
        }
        Ok(Self { address, http, jobs, state, tasks })
    }

    /// The base URL, such as `http://127.0.0.1:8080`.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Stops accepting connections, and finishes the requests and transactions in flight.
    pub async fn stop(mut self) {
        self.http.stop(true).await;
        self.jobs.stop().await;
        if let Some(cdc) = &self.state.cdc {
            cdc.stop().await;
        }
        self.tasks.shutdown().await;
        self.state.database.pool.close().await;
    }
}

fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    http::server::listen(address)
        .map_err(|error| anyhow!("FLASHMART_BIND: cannot listen on {address}: {error}"))
}
