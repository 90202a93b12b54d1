//! The HTTP/1.1 server: the listening socket, and the limits of a connection.
//!
//! It assembles what actix-web's `HttpServer` would, to put a [`LimitedStream`] around each socket.

use std::{
    future::ready,
    io,
    net::{SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use actix_http::{HttpService, Request, error::DispatchError};
use actix_server::Server;
use actix_service::{
    IntoServiceFactory, ServiceFactory, ServiceFactoryExt, fn_service, map_config,
};
use actix_web::{
    App,
    body::MessageBody,
    dev::{AppConfig, ServiceRequest, ServiceResponse},
};
use tokio::net::{TcpSocket, TcpStream};

use super::connection::{BufferBudget, LimitedStream};

/// Connections that the kernel accepts while the process is stalled. The default of 128 overflows
/// in a short pause. Linux also caps it at `net.core.somaxconn`.
const LISTEN_BACKLOG: u32 = 4096;
/// The maximum time for a request's headers to arrive.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a load balancer's idle timeout, so that the load balancer closes first.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
/// How long a closing connection is still read, so that the client receives the last response.
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Per worker. Each connection has one request in progress, so this bounds their memory.
const MAX_CONNECTIONS: usize = 10_000;
/// How long a graceful shutdown waits for requests in flight. Longer than any transaction.
const SHUTDOWN_TIMEOUT_SECS: u64 = 15;

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    // On Windows this option would let two processes share the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)?.into_std()
}

/// Serves an app from `build_app` on each worker, until the returned server is stopped.
pub fn serve<T, B: MessageBody + 'static>(
    listener: TcpListener,
    build_app: impl Fn() -> App<T> + Clone + Send + 'static,
) -> io::Result<Server>
where
    T: ServiceFactory<
            ServiceRequest,
            Config = (),
            Response = ServiceResponse<B>,
            Error = actix_web::Error,
            InitError = (),
        > + 'static,
{
    let builder = Server::build()
        .max_concurrent_connections(MAX_CONNECTIONS)
        .shutdown_timeout(SHUTDOWN_TIMEOUT_SECS)
        .disable_signals();
    let shutdown = builder.graceful_shutdown_signal();
    let budget = Arc::new(BufferBudget::default());
    let create_service = move || {
        let (shutdown, budget) = (shutdown.clone(), budget.clone());
        let app = IntoServiceFactory::<_, Request>::into_factory(build_app());
        let http = HttpService::build()
            .keep_alive(KEEP_ALIVE)
            .client_request_timeout(HEADER_TIMEOUT)
            .client_disconnect_timeout(DISCONNECT_TIMEOUT)
            .on_connect_ext(|stream: &LimitedStream, data| {
                drop(data.insert(stream.exemption.clone()))
            })
            .graceful_shutdown_signal(move || {
                let shutdown = shutdown.clone();
                async move { shutdown.notified().await }
            })
            .h1(map_config(app.map_err(|error| error.error_response()), |()| AppConfig::default()));
        let limit_stream = move |stream: TcpStream| {
            let connection = stream
                .set_nodelay(true)
                .and(stream.peer_addr())
                .map(|peer| (LimitedStream::new(stream, peer.ip(), budget.clone()), Some(peer)));
            ready(connection.map_err(DispatchError::Io))
        };
        fn_service(limit_stream).and_then(http)
    };
    Ok(builder.listen("http", listener, create_service)?.run())
}
