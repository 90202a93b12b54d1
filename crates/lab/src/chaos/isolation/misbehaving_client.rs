//! One client that abuses the run's instances, with its connections spread over all of them.
//!
//! It connects directly, because a proxy would buffer what it leaves unread. Each connection runs in
//! its own task, so that it does not delay the lab's latency measurements.

use std::{
    net::{Ipv4Addr, SocketAddr, TcpListener},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use flashmart_stack::http::{Client, Request};
use serde_json::json;
use tokio::{
    io::AsyncWriteExt,
    net::{TcpSocket, TcpStream},
    task::JoinSet,
    time::sleep,
};

use crate::chaos::{cluster::ChaosCluster, dataset::LARGE_PRODUCT_IDS};

/// Differs from the other clients' address, so that per-address limits apply to this client only.
const SOURCE_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);
/// Per connection. Without it, fast rejections would let this client saturate the machine's CPUs.
const REQUEST_INTERVAL: Duration = Duration::from_millis(20);
const CHUNK_INTERVAL: Duration = Duration::from_millis(200);
/// Small, so that an unread response stays in the server's memory.
const RECEIVE_BUFFER_BYTES: u32 = 4096;

/// Dropping it closes its connections.
pub struct MisbehavingClient {
    /// One for each instance.
    clients: Vec<Client>,
    source_address: Ipv4Addr,
    token: Arc<str>,
    tasks: JoinSet<()>,
    unread_streams: Vec<TcpStream>,
}

impl MisbehavingClient {
    pub fn new(cluster: &ChaosCluster) -> Result<Self> {
        // macOS has only 127.0.0.1 by default.
        let source_address =
            TcpListener::bind((SOURCE_ADDRESS, 0)).map_or(Ipv4Addr::LOCALHOST, |_| SOURCE_ADDRESS);
        let clients = cluster.nodes.iter().map(|node| {
            Client::new(node.instance.address, "/api/v1/")?.with_source_address(source_address)
        });
        Ok(Self {
            clients: clients.collect::<Result<_, _>>()?,
            source_address,
            token: cluster.dataset.misbehaving_user.token.as_str().into(),
            tasks: JoinSet::new(),
            unread_streams: Vec::new(),
        })
    }

    /// Buys one unit, and returns the order's id.
    pub async fn place_order(&self, sale_id: u64) -> Result<String> {
        let response = build_purchase(&self.clients[0], &self.token, sale_id).try_send().await?;
        let order_id = response.body["id"].as_str().map(Into::into);
        order_id.with_context(|| format!("purchase in sale {sale_id} failed: {}", response.body))
    }

    pub fn start_buying_and_cancelling(&mut self, sale_id: u64, connection_count: usize) {
        let token = self.token.clone();
        self.spawn_loops(connection_count, move |client| {
            let token = token.clone();
            async move {
                if let Ok(response) = build_purchase(&client, &token, sale_id).try_send().await
                    && let Some(order_id) = response.body["id"].as_str()
                {
                    send_and_discard(build_cancel(&client, &token, order_id)).await;
                }
            }
        });
    }

    pub fn start_cancelling(&mut self, order_id: &str, connection_count: usize) {
        let (token, order_id) = (self.token.clone(), order_id.to_owned());
        self.spawn_loops(connection_count, move |client| {
            send_and_discard(build_cancel(&client, &token, &order_id))
        });
    }

    pub fn start_reading_large_pages(&mut self, connection_count: usize) {
        self.spawn_loops(connection_count, |client| {
            send_and_discard(client.get(&pick_large_page_path()))
        });
    }

    /// Half of the attempts have a wrong password.
    pub fn start_logging_in(&mut self, username: &str, password: &str, connection_count: usize) {
        let bodies = [password, "wrong password"]
            .map(|password| json!({"username": username, "password": password}));
        self.spawn_loops(connection_count, move |client| {
            let body = bodies[rand::random_range(..bodies.len())].clone();
            send_and_discard(client.post("tokens").json(body))
        });
    }

    pub async fn start_leaving_responses_unread(&mut self, connection_count: usize) -> Result<()> {
        for index in 0..connection_count {
            let head =
                format!("GET {} HTTP/1.1\r\nHost: localhost\r\n\r\n", pick_large_page_path());
            let stream = self.connect_and_send(index, &head).await?;
            self.unread_streams.push(stream);
        }
        Ok(())
    }

    /// Alternates between a route that reads its body and one that ignores it.
    pub async fn start_sending_endless_bodies(&mut self, connection_count: usize) -> Result<()> {
        let routes = ["POST /api/v1/tokens", "GET /health/live"].into_iter().cycle();
        for (index, route) in routes.take(connection_count).enumerate() {
            let head = format!(
                "{route} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n\
                 Transfer-Encoding: chunked\r\n\r\n"
            );
            let mut stream = self.connect_and_send(index / 2, &head).await?;
            self.tasks.spawn(async move {
                while stream.write_all(b"1\r\n \r\n").await.is_ok() {
                    sleep(CHUNK_INTERVAL).await;
                }
            });
        }
        Ok(())
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
    }

    /// Spawns `connection_count` tasks, each of which repeats `send` until it is aborted.
    fn spawn_loops<F>(
        &mut self,
        connection_count: usize,
        send: impl Fn(Client) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = ()> + Send,
    {
        for client in self.clients.iter().cycle().take(connection_count) {
            let (client, send) = (client.clone(), send.clone());
            self.tasks.spawn(async move {
                loop {
                    let request = send(client.clone());
                    tokio::join!(request, sleep(REQUEST_INTERVAL));
                }
            });
        }
    }

    async fn connect_and_send(&self, connection_index: usize, head: &str) -> Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(RECEIVE_BUFFER_BYTES)?;
        socket.bind(SocketAddr::from((self.source_address, 0)))?;
        let address = self.clients[connection_index % self.clients.len()].address();
        let mut stream = socket.connect(address).await?;
        stream.write_all(head.as_bytes()).await?;
        Ok(stream)
    }
}

fn build_purchase(client: &Client, token: &str, sale_id: u64) -> Request {
    client.post(&format!("sales/{sale_id}/purchases")).token(token)
}

fn build_cancel(client: &Client, token: &str, order_id: &str) -> Request {
    client.post(&format!("orders/{order_id}/cancel")).token(token)
}

/// The cursor is random, so that few of the pages are cached.
fn pick_large_page_path() -> String {
    format!("/api/v1/products?after={}&limit=100", rand::random_range(LARGE_PRODUCT_IDS) - 1)
}

/// The service may reject this client in any way, so its responses are not checked.
async fn send_and_discard(request: Request) {
    request.try_send_discarding_body().await.ok();
}
