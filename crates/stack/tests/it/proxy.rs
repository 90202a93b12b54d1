//! Each fault and trigger of the proxy, against a real Redis.

use std::io;
use std::time::{Duration, Instant};

use flashmart_stack::{Proxy, Redis};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// Uses Redis's inline protocol directly, so that there are no hidden retries or reconnects.
struct Client(BufReader<TcpStream>);

impl Client {
    async fn connect(proxy: &Proxy) -> io::Result<Self> {
        Ok(Self(BufReader::new(TcpStream::connect(("127.0.0.1", proxy.port())).await?)))
    }

    async fn send(&mut self, command: &str) -> io::Result<()> {
        self.0.write_all(format!("{command}\r\n").as_bytes()).await
    }

    /// `None` once the connection is closed.
    async fn read_reply(&mut self) -> Option<String> {
        (&mut self.0).lines().next_line().await.ok().flatten()
    }

    async fn execute(&mut self, command: &str) -> Option<String> {
        self.send(command).await.ok()?;
        self.read_reply().await
    }
}

async fn start_proxied_redis() -> io::Result<(Redis, Proxy, Client)> {
    let redis = Redis::start().await;
    let proxy = Proxy::start(redis.port()).await;
    let client = Client::connect(&proxy).await?;
    Ok((redis, proxy, client))
}

#[tokio::test]
async fn cut_closes_existing_and_new_connections_until_restored() -> io::Result<()> {
    let (_redis, proxy, mut client) = start_proxied_redis().await?;
    assert_eq!(client.execute("INCR n").await.unwrap(), ":1");

    proxy.cut();
    assert_eq!(client.execute("INCR n").await, None);
    assert_eq!(Client::connect(&proxy).await?.execute("INCR n").await, None);

    proxy.restore();
    assert_eq!(Client::connect(&proxy).await?.execute("INCR n").await.unwrap(), ":2");
    Ok(())
}

#[tokio::test]
async fn cut_closes_connections_even_if_restored_immediately() -> io::Result<()> {
    let (_redis, proxy, mut client) = start_proxied_redis().await?;
    client.execute("PING").await.unwrap();

    proxy.cut();
    proxy.restore();

    assert_eq!(client.execute("PING").await, None);
    Ok(())
}

#[tokio::test]
async fn freeze_affects_only_the_selected_connections() -> io::Result<()> {
    let (_redis, proxy, mut selected) = start_proxied_redis().await?;
    let mut other = Client::connect(&proxy).await?;
    selected.execute("CLIENT SETNAME feed").await.unwrap();

    proxy.select_connections("feed").freeze();
    selected.send("INCR n").await?;
    assert_eq!(other.execute("INCR n").await.unwrap(), ":1");
    assert_eq!(other.execute("INCR n").await.unwrap(), ":2");

    proxy.restore();
    assert_eq!(selected.read_reply().await.unwrap(), ":3");
    Ok(())
}

#[tokio::test]
async fn delay_is_added_in_each_direction() -> io::Result<()> {
    let (_redis, proxy, mut client) = start_proxied_redis().await?;
    proxy.delay(Duration::from_millis(50));
    let started_at = Instant::now();
    client.execute("PING").await.unwrap();
    assert!(started_at.elapsed() >= Duration::from_millis(100));
    Ok(())
}

#[tokio::test]
async fn lose_reply_executes_the_request_and_drops_its_reply() -> io::Result<()> {
    let (_redis, proxy, mut client) = start_proxied_redis().await?;
    let increments = proxy.count("INCR");
    let lost = proxy.lose_reply_to("INCR");

    assert_eq!(client.execute("PING").await.unwrap(), "+PONG");
    assert_eq!(client.execute("INCR n").await, None);

    lost.wait_until_fired().await;
    assert_eq!(Client::connect(&proxy).await?.execute("INCR n").await.unwrap(), ":2");
    assert_eq!(increments.get(), 2);
    Ok(())
}

#[tokio::test]
async fn count_requests_ignores_repeats_within_a_request() -> io::Result<()> {
    let (_redis, proxy, mut client) = start_proxied_redis().await?;
    let (occurrences, requests) = (proxy.count("key"), proxy.count_requests("key"));
    for command in ["EXISTS key key", "PING", "EXISTS key"] {
        client.execute(command).await.unwrap();
    }
    assert_eq!((occurrences.get(), requests.get()), (3, 2));
    Ok(())
}

#[tokio::test]
async fn hold_blocks_before_execution_and_hold_reply_after_it() -> io::Result<()> {
    let (_redis, proxy, mut held) = start_proxied_redis().await?;
    let mut other = Client::connect(&proxy).await?;

    let request = proxy.hold("INCR");
    held.send("INCR n").await?;
    request.wait_until_reached().await;
    assert_eq!(other.execute("INCR n").await.unwrap(), ":1");
    request.release();
    assert_eq!(held.read_reply().await.unwrap(), ":2");

    let reply = proxy.hold_reply_to("INCR");
    held.send("INCR n").await?;
    reply.wait_until_reached().await;
    assert_eq!(other.execute("INCR n").await.unwrap(), ":4");
    reply.release();
    assert_eq!(held.read_reply().await.unwrap(), ":3");
    Ok(())
}
