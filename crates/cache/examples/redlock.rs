//! A Redlock on three servers, which are killed one at a time.
//!
//! `cargo run -p flashmart-cache --example redlock` (starts its own Redis servers)

use std::time::Duration;

use anyhow::Context;
use flashmart_cache::lock::{Lease, Redlock};
use flashmart_cache::{Redis, RedisOptions};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (mut servers, mut handles) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        let server = flashmart_stack::Redis::builder().start().await?;
        handles.push(Redis::open(&server.url(), RedisOptions::default()).await?);
        servers.push(server);
    }
    let lock = Redlock::new(handles, "example").context("no servers")?.mutex("nightly-report");

    for (killed_count, server) in servers.iter().enumerate() {
        match lock.try_lock(Duration::from_secs(1), Lease::default()).await {
            Ok(guard) => println!(
                "{killed_count} of 3 servers down: acquired, then {:?}",
                guard.unlock().await
            ),
            Err(error) => println!("{killed_count} of 3 servers down: {error}"),
        }
        server.process().kill();
    }
    Ok(())
}
