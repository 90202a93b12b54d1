//! A function that locks an account calls another that locks it too.
//!
//! `cargo run -p flashmart-cache --example reentrant_lock` (starts its own Redis server)

use std::time::Duration;

use flashmart_cache::lock::{Lease, Locks, Owner};
use flashmart_cache::{Redis, RedisOptions};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = flashmart_stack::Redis::builder().start().await?;
    let locks = Locks::new(Redis::open(&server.url(), RedisOptions::default()).await?, "example");

    let owner = Owner::unique();
    let outer = locks.reentrant("account:7", &owner).lock().await?;
    println!("closing the account, token {}", outer.token());
    pay_interest(&locks, &owner).await?;

    let other_owner_lock = locks.reentrant("account:7", &Owner::unique());
    let try_lock_as_other_owner = async || {
        other_owner_lock.try_lock(Duration::ZERO, Lease::default()).await.map(|guard| guard.token())
    };
    println!("another owner, while the outer guard is held: {:?}", try_lock_as_other_owner().await);
    outer.unlock().await;
    println!("another owner, afterwards: {:?}", try_lock_as_other_owner().await);
    Ok(())
}

/// With a non-reentrant mutex, this would deadlock with its caller.
async fn pay_interest(locks: &Locks, owner: &Owner) -> anyhow::Result<()> {
    let inner = locks.reentrant("account:7", owner).lock().await?;
    println!("  paying interest, token {}", inner.token());
    inner.unlock().await;
    Ok(())
}
