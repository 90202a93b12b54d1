//! Cache-aside on plain Redis commands: the simplest version of a cache. Read this first.
//!
//! `cargo run -p flashmart-cache --example cache_aside` (starts its own Redis server)
//!
//! The full version, `src/read_through/cache.rs`, adds:
//! - null caching and a Bloom filter, because each read of a missing id queries the database here
//!   (cache penetration);
//! - single flight and a rebuild lock, because all readers of an expired key query it at once
//!   (cache breakdown);
//! - TTL jitter, an in-process L1 and a bulkhead, for when many keys expire (cache avalanche);
//! - versions and CDC, because a slow reader can SET a stale price after the writer's DEL;
//! - timeouts, a circuit breaker and stale-if-error, for when Redis or the database fails.

use std::collections::HashMap;

use redis::aio::MultiplexedConnection as Connection;
use redis::{RedisResult, cmd};

const TTL_SECS: u64 = 60;

/// Prices by product id. It represents a database table.
type Database = HashMap<u64, u64>;

async fn get_price(
    redis: &mut Connection,
    database: &Database,
    id: u64,
) -> RedisResult<Option<u64>> {
    let key = format!("price:{id}");
    if let Some(price) = cmd("GET").arg(&key).query_async(redis).await? {
        println!("{key}: hit, {price}");
        return Ok(Some(price));
    }
    let price = database.get(&id).copied();
    println!("{key}: miss, the database returned {price:?}");
    if let Some(price) = price {
        cmd("SET").arg(&key).arg(price).arg("EX").arg(TTL_SECS).exec_async(redis).await?;
    }
    Ok(price)
}

/// Commits first, then deletes. In the other order, a reader could cache the old price in between.
async fn set_price(
    redis: &mut Connection,
    database: &mut Database,
    id: u64,
    price: u64,
) -> RedisResult<()> {
    database.insert(id, price);
    cmd("DEL").arg(format!("price:{id}")).exec_async(redis).await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = flashmart_stack::Redis::builder().start().await?;
    let mut redis = redis::Client::open(server.url())?.get_multiplexed_async_connection().await?;
    let mut database = Database::from([(1, 100)]);

    get_price(&mut redis, &database, 1).await?; // miss
    get_price(&mut redis, &database, 1).await?; // hit
    set_price(&mut redis, &mut database, 1, 120).await?;
    get_price(&mut redis, &database, 1).await?; // miss, returns the new price
    Ok(())
}
