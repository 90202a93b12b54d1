//! Readers share a price list. A writer waits for them, and later readers wait for the writer.
//!
//! `cargo run -p flashmart-cache --example read_write_lock` (starts its own Redis server)

use std::time::Duration;

use flashmart_cache::lock::Locks;
use flashmart_cache::{Redis, RedisOptions};
use futures_util::future::try_join_all;
use tokio::time::sleep;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = flashmart_stack::Redis::builder().start().await?;
    let locks = Locks::new(Redis::open(&server.url(), RedisOptions::default()).await?, "example");
    let prices = locks.read_write("price-list");

    let (read, write) = (prices.read(), prices.write());
    let arrivals = [
        ("reader 1", read),
        ("reader 2", read),
        ("writer", write),
        ("reader 3", read),
        ("reader 4", read),
    ];
    try_join_all(arrivals.into_iter().zip(0..).map(async |((name, lock), index)| {
        sleep(Duration::from_millis(30) * index).await;
        println!("{name} requests the lock");
        let guard = lock.lock().await?;
        println!("               {name} acquires");
        sleep(Duration::from_millis(300)).await;
        println!("               {name} releases");
        anyhow::Ok(guard.unlock().await)
    }))
    .await?;
    Ok(())
}
