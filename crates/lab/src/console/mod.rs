//! The demo's web console: a storefront, live metrics, load tests and fault injection.
//!
//! It listens on loopback only, behind [`access_control`]. The front end is in `web/pages`.

mod access_control;
mod api_proxy;
mod assets;
mod error;
mod experiments;
mod faults;
mod job;
mod load_test;
mod metrics;
mod monitor;
mod price_edit;
mod routes;

use std::{
    net::{Ipv4Addr, TcpListener},
    sync::Arc,
    time::Duration,
};

use actix_web::{App, HttpServer, dev::ServerHandle, middleware::from_fn, web::Data};
use anyhow::Result;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use self::{
    access_control::{AccessToken, authorize, build_security_headers},
    experiments::ExperimentRunner,
    faults::FaultRegistry,
    load_test::LoadTest,
    monitor::Monitor,
};
use crate::harness::DemoEnvironment;

const INSTANCE_NAMES: [&str; 2] = ["A", "B"];
/// Bounds the wait for the HTTP worker thread to drop its reference to the state.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// Shared by the routes and the background tasks.
struct ConsoleState {
    demo: DemoEnvironment,
    monitor: Monitor,
    faults: FaultRegistry,
    load_test: LoadTest,
    experiments: ExperimentRunner,
}

/// A running console, which owns the demo's processes.
pub struct ConsoleServer {
    /// Includes the access token.
    pub url: String,
    pub port: u16,
    state: Arc<ConsoleState>,
    server_handle: ServerHandle,
    tasks: JoinSet<()>,
}

impl ConsoleServer {
    pub fn start(demo: DemoEnvironment) -> Result<Self> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = bind(demo.state.ports.console).or_else(|_| bind(0))?;
        let address = listener.local_addr()?;
        let token = AccessToken::new(demo.state.console_token.clone(), address.port());
        let url = format!("http://{address}{}", token.login_path());
        let state = Arc::new(ConsoleState {
            monitor: Monitor::default(),
            faults: FaultRegistry::default(),
            load_test: LoadTest::new(demo.sale.clone()),
            experiments: ExperimentRunner::new()?,
            demo,
        });

        let app_data = Data::from(state.clone());
        let build_app = move || {
            let token = token.clone();
            App::new()
                .app_data(app_data.clone())
                .wrap(from_fn(move |request, next| authorize(token.clone(), request, next)))
                .wrap(build_security_headers())
                .configure(routes::configure)
        };
        let server = HttpServer::new(build_app).workers(1).disable_signals();
        let server = server.listen(listener)?.run();
        let server_handle = server.handle();

        let mut tasks = JoinSet::new();
        tasks.spawn(async { drop(server.await) });
        tasks.spawn(monitor::run_sampler(state.clone()));
        tasks.spawn(monitor::run_auditor(state.clone()));
        tasks.spawn(faults::restore_expired_faults(state.clone()));
        Ok(Self { url, port: address.port(), state, server_handle, tasks })
    }

    pub fn demo(&self) -> &DemoEnvironment {
        &self.state.demo
    }

    /// Stops the console, its running jobs and the demo's processes.
    pub async fn stop(mut self) {
        self.server_handle.stop(false).await;
        self.tasks.shutdown().await;
        let sole_ownership = async {
            while Arc::strong_count(&self.state) > 1 {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(SHUTDOWN_TIMEOUT, sole_ownership).await.ok();
    }
}
