//! The upper bound on throughput: an actix handler that only returns a constant body.

use std::net::SocketAddr;

use actix_web::{App, HttpResponse, HttpServer, http::header::ContentType, web};
use anyhow::Result;
use clap::Args;
use flashmart_stack::{Port, Process};

use super::runner::{BenchmarkTarget, ServerProcess};
use crate::{harness::Instance, load::Load};

#[derive(Args)]
pub struct BareCommand {
    port: u16,
    body: String,
}

impl BareCommand {
    pub async fn run(self) -> Result<()> {
        let body: &'static str = self.body.leak();
        let handler =
            move || async move { HttpResponse::Ok().content_type(ContentType::json()).body(body) };
        let server = HttpServer::new(move || App::new().route("/", web::get().to(handler)));
        let server = server.tcp_nodelay(true).bind(("127.0.0.1", self.port))?;
        println!("listening");
        Ok(server.run().await?)
    }
}

pub struct BareServer {
    process: Process,
    port: Port,
    body: String,
}

impl BareServer {
    /// Starts a server that returns the same JSON as `instance` does for product 1.
    pub async fn start(instance: &Instance) -> Result<Self> {
        let body = instance.api.get("products/1").await?.body.to_string();
        let port = Port::reserve()?;
        let builder = Process::builder(std::env::current_exe()?)
            .args(["bare", &port.number().to_string(), &body])
            .ready_when_logged("listening");
        Ok(Self { process: builder.start().await?, port, body })
    }

    pub fn as_target(&self) -> BenchmarkTarget<'_> {
        let address = SocketAddr::from(([127, 0, 0, 1], self.port.number()));
        let server = ServerProcess { address, pid: self.process.pid() };
        BenchmarkTarget::new("bare actix", server, move |load: Load| async move {
            let body = self.body.clone();
            load.run(
                |_, request| request.get("/"),
                move |_, response| response.body == body.as_bytes(),
            )
            .await
        })
    }
}
