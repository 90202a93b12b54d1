use tokio::time::timeout;

use super::*;

/// A resource that stores the last writer's token, and checks it if `fenced`.
#[derive(Default)]
struct Resource {
    fenced: bool,
    token: u64,
    value: &'static str,
}

impl Resource {
    fn write(&mut self, token: u64, value: &'static str) {
        if !self.fenced || token >= self.token {
            (self.token, self.value) = (token, value);
        }
    }
}

#[tokio::test]
async fn paused_holder_detects_the_loss_and_only_fencing_rejects_its_write() {
    if let Some(locks) = connect_if_child().await {
        let guard =
            locks.mutex("m").try_lock(LONG_TIMEOUT, Lease::Watchdog(SHORT_LEASE)).await.unwrap();
        println!("holding");
        timeout(LONG_TIMEOUT * 2, guard.lost()).await.unwrap();
        return println!("lost with token <{}>", guard.token());
    }
    let (server, a, _) = start_two_instances().await;
    let child = spawn_child(&server, "holding").await;
    child.pause();
    let successor = acquire_lock(&a.mutex("m")).await;
    child.resume();
    assert!(child.wait().await.success());
    let late_token = child.log().split(['<', '>']).nth(1).unwrap().parse().unwrap();

    for (fenced, expected_value) in [(false, "late"), (true, "successor")] {
        let mut resource = Resource { fenced, ..Resource::default() };
        resource.write(successor.token(), "successor");
        resource.write(late_token, "late");
        assert_eq!(resource.value, expected_value);
    }
    assert_eq!(successor.unlock().await, UnlockResult::Released);
}

#[tokio::test]
async fn lock_lost_in_failover_is_reported_and_the_next_token_is_higher() {
    let group = stack::Sentinel::start().await;
    let (a, b) = (create_locks(&group.url()).await, create_locks(&group.url()).await);
    let primary = group.find_primary().await;
    // The replica is disconnected and cannot resync, so the lock is never replicated.
    primary.command::<()>(&["ACL", "SETUSER", "default", "-psync", "-sync"]).await.unwrap();
    primary.command::<()>(&["CLIENT", "KILL", "TYPE", "replica"]).await.unwrap();
    let first = a.mutex("m").try_lock(LONG_TIMEOUT, Lease::Watchdog(LONG_TIMEOUT)).await.unwrap();
    group.kill_primary().await;

    let mut second = None;
    wait_until("the new primary responds", async || {
        let attempt = b.mutex("m").try_lock(Duration::ZERO, LONG_LEASE).await;
        !matches!(second.insert(attempt), Err(LockError::Unavailable(_)))
    })
    .await;
    assert!(second.unwrap().unwrap().token() > first.token());
    timeout(LONG_TIMEOUT, first.lost()).await.unwrap();
}

#[tokio::test]
async fn tokens_increase_after_a_flush_and_after_raise_token() {
    let (server, a, b) = start_two_instances().await;
    let next_token = async |locks: &Locks| {
        let guard = acquire_lock(&locks.mutex("m")).await;
        let token = guard.token();
        guard.unlock().await;
        token
    };
    let before = next_token(&a).await;
    server.command::<()>(&["FLUSHALL"]).await.unwrap();
    assert!(next_token(&b).await > before);

    let floor = before * 2;
    a.raise_token("m", floor).await.unwrap();
    a.raise_token("m", 1).await.unwrap();
    let raised = next_token(&b).await;
    assert!(raised > floor);
    assert_eq!(next_token(&a).await, raised + 1);
}
