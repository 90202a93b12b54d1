use flashmart_cache::lock::Redlock;
use flashmart_stack::Proxy;
use futures_util::future::join_all;

use super::*;

const KEY: &str = "test:lock:{r}";

async fn start_three_servers() -> Vec<stack::Redis> {
    join_all((0..3).map(|_| stack::Redis::start())).await
}

async fn create_redlock(urls: impl Iterator<Item = String>, command_timeout: Duration) -> Lock {
    let handles =
        join_all(urls.map(async |url| connect(&url).await.with_timeout(command_timeout))).await;
    Redlock::new(handles, "test").expect("servers").mutex("r")
}

async fn connect_redlock(servers: &[stack::Redis], command_timeout: Duration) -> Lock {
    create_redlock(servers.iter().map(stack::Redis::url), command_timeout).await
}

async fn has_lock(server: &stack::Redis) -> bool {
    server.command(&["EXISTS", KEY]).await.expect("EXISTS succeeds")
}

#[tokio::test]
async fn instances_are_mutually_exclusive() {
    let servers = start_three_servers().await;
    assert_exclusive(join_all((0..3).map(|_| connect_redlock(&servers, LONG_TIMEOUT))).await).await;
}

#[tokio::test]
async fn acquires_without_waiting_for_one_frozen_server() {
    let servers = start_three_servers().await;
    let lock = connect_redlock(&servers, LONG_TIMEOUT * 10).await;
    servers[0].process().pause();
    let _guard = tokio::time::timeout(LONG_TIMEOUT, acquire_lock(&lock)).await.unwrap();
    assert!(has_lock(&servers[1]).await && has_lock(&servers[2]).await);
}

#[tokio::test]
async fn fails_with_two_frozen_servers_and_releases_the_third() {
    let servers = start_three_servers().await;
    let lock = connect_redlock(&servers, Duration::from_secs(1)).await;
    servers[0].process().pause();
    servers[1].process().pause();
    assert!(matches!(
        lock.try_lock(LONG_TIMEOUT, LONG_LEASE).await,
        Err(LockError::Unavailable(_))
    ));
    let calls: String = servers[2].command(&["INFO", "commandstats"]).await.unwrap();
    assert!(calls.contains("cmdstat_set:") && !has_lock(&servers[2]).await);
}

#[tokio::test]
async fn quorum_reached_after_the_lease_expired_is_not_a_grant() {
    let servers = start_three_servers().await;
    let proxies = join_all(servers.iter().map(|server| Proxy::start(server.port()))).await;
    let lock = create_redlock(
        proxies.iter().zip(&servers).map(|(proxy, server)| proxy.url(&server.url())),
        LONG_TIMEOUT,
    )
    .await;
    let replies: Vec<_> = proxies.iter().map(|proxy| proxy.hold_reply_to(KEY)).collect();
    let wait_for_lease_expiry = async {
        for (reply, server) in replies.iter().zip(&servers) {
            reply.wait_until_reached().await;
            wait_until("the lease has expired", async || !has_lock(server).await).await;
        }
        drop(replies);
    };
    let (late, ()) = tokio::join!(
        lock.try_lock(Duration::ZERO, Lease::Fixed(Duration::from_millis(100))),
        wait_for_lease_expiry
    );
    assert!(matches!(late, Err(LockError::TimedOut)), "{late:?}");
}

#[tokio::test]
async fn watchdog_keeps_the_lock_only_with_a_quorum() {
    let servers = start_three_servers().await;
    let (own_lock, other_lock) = (
        connect_redlock(&servers, LONG_TIMEOUT).await,
        connect_redlock(&servers, LONG_TIMEOUT).await,
    );
    let guard = own_lock.try_lock(LONG_TIMEOUT, Lease::Watchdog(SHORT_LEASE)).await.unwrap();
    servers[0].process().kill();
    assert!(tokio::time::timeout(SHORT_LEASE * 2, guard.lost()).await.is_err());
    assert!(is_locked(&other_lock).await);
    servers[1].process().kill();
    tokio::time::timeout(LONG_TIMEOUT, guard.lost()).await.unwrap();
}
