//! Jobs from two instances acquire a fair lock in FIFO order.
//!
//! `cargo run -p flashmart-cache --example fair_lock` (starts its own Redis server)

use std::time::Duration;

use flashmart_cache::lock::Locks;
use flashmart_cache::{Redis, RedisOptions};
use futures_util::future::try_join_all;
use tokio::time::sleep;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = flashmart_stack::Redis::builder().start().await?;
    let create_locks = async || {
        anyhow::Ok(Locks::new(
            Redis::open(&server.url(), RedisOptions::default()).await?,
            "example",
        ))
    };
    let (a, b) = (create_locks().await?, create_locks().await?);

    let jobs = [("A", &a), ("A", &a), ("A", &a), ("B", &b), ("A", &a), ("B", &b)];
    try_join_all(jobs.into_iter().zip(1..).map(async |((name, locks), job)| {
        sleep(Duration::from_millis(30) * job).await;
        println!("job {job} requests the lock on {name}");
        let guard = locks.fair("printer").lock().await?;
        println!("                  job {job} prints");
        sleep(Duration::from_millis(200)).await;
        anyhow::Ok(guard.unlock().await)
    }))
    .await?;
    Ok(())
}
