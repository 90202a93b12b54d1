//! Rate limits on sign-ups, logins and each user's requests.

use futures_util::{StreamExt, stream::FuturesUnordered};

use crate::harness::{Instance, Method, TestEnvironment, count_outcomes};

const PASSWORD: &str = "correct horse";

/// Signs up as `alice` with this `X-Forwarded-For`, and returns the outcome.
async fn sign_up_via(instance: &Instance, forwarded_for: &str) -> String {
    instance.sign_up("alice", PASSWORD).header("X-Forwarded-For", forwarded_for).await.outcome()
}

#[tokio::test]
async fn sign_up_limit_uses_x_forwarded_for_only_from_a_trusted_proxy() {
    let env = TestEnvironment::new().await;
    let build_instance = || env.build_instance().env("FLASHMART_SIGN_UPS_PER_MIN", 1);
    let (direct, proxied) = tokio::join!(
        build_instance().start(),
        build_instance().env("FLASHMART_TRUSTED_PROXIES", "127.0.0.1, 198.51.100.0/24").start()
    );

    assert_eq!(sign_up_via(&direct, "192.0.2.1").await, "201");
    assert_eq!(sign_up_via(&direct, "192.0.2.2").await, "rate_limited");
    for (forwarded_for, expected_outcome) in [
        ("192.0.2.1", "username_taken"),
        ("192.0.2.2", "username_taken"),
        ("203.0.113.9, 192.0.2.1", "rate_limited"),
        ("192.0.2.1, 198.51.100.7", "rate_limited"),
        ("192.0.2.1:5678", "rate_limited"),
        ("2001:db8::1", "username_taken"),
        ("2001:db8::2", "rate_limited"),
    ] {
        assert_eq!(sign_up_via(&proxied, forwarded_for).await, expected_outcome, "{forwarded_for}");
    }
}

#[tokio::test]
async fn failed_logins_lock_out_that_account_but_not_others_at_the_same_address() {
    let env = TestEnvironment::new().await;
    let a = env.build_instance().env("FLASHMART_FAILED_LOGINS_PER_MIN", 1).start().await;
    for username in ["alice", "bob"] {
        a.sign_up(username, PASSWORD).await.assert_status(201);
    }

    let logins = [a.log_in("alice", PASSWORD), a.log_in("alice", PASSWORD)];
    assert_eq!(count_outcomes(logins).await, "201: 2");
    a.log_in("alice", "first guess").await.assert_status(401);
    a.log_in("ＡＬＩＣＥ", "second guess").await.assert_status(429);
    let locked_out = a.log_in("alice", PASSWORD).header("X-Forwarded-For", "192.0.2.3").await;
    let retry_after = locked_out.assert_status(429).header("Retry-After").parse::<u32>();
    assert!((1..=61).contains(&retry_after.unwrap()));

    a.log_in("bob", PASSWORD).await.assert_status(201);
}

#[tokio::test]
async fn failed_logins_from_one_address_do_not_lock_out_the_account_elsewhere() {
    let env = TestEnvironment::new().await;
    let builder = env.build_instance().env("FLASHMART_FAILED_LOGINS_PER_MIN", 1);
    let a = builder.env("FLASHMART_TRUSTED_PROXIES", "127.0.0.1").start().await;
    a.sign_up("alice", PASSWORD).await.assert_status(201);
    let log_in_from =
        |address, password| a.log_in("alice", password).header("X-Forwarded-For", address);

    log_in_from("192.0.2.1", "first guess").await.assert_status(401);
    log_in_from("192.0.2.1", "second guess").await.assert_status(429);

    log_in_from("192.0.2.2", PASSWORD).await.assert_status(201);
}

#[tokio::test]
async fn one_account_logging_in_on_280_connections_does_not_block_other_logins() {
    let env = TestEnvironment::new().await;
    let a = env.build_instance().env("FLASHMART_TRUSTED_PROXIES", "127.0.0.1").start().await;
    for username in ["alice", "bob"] {
        a.sign_up(username, PASSWORD).await.assert_status(201);
    }
    let log_in_from =
        |address, username| a.log_in(username, PASSWORD).header("X-Forwarded-For", address);
    let send_flood_login = || log_in_from("192.0.2.1", "alice").into_future();
    let mut flood: FuturesUnordered<_> = (0..280).map(|_| send_flood_login()).collect();
    // By the first response, the other logins have been sent and are queued.
    flood.next().await;

    let continue_flood = async {
        while flood.next().await.is_some() {
            flood.push(send_flood_login());
        }
    };
    let other_logins = async {
        for address in ["192.0.2.2", "192.0.2.1", "192.0.2.3"] {
            log_in_from(address, "bob").await.assert_status(201);
        }
    };
    tokio::select! {
        () = continue_flood => unreachable!("each finished login is replaced"),
        () = other_logins => {}
    }
}

#[tokio::test]
async fn request_limit_applies_to_each_user_separately() {
    let env = TestEnvironment::new().await;
    let a = env.build_instance().env("FLASHMART_USER_REQUESTS_PER_SEC", 1).start().await;

    let outcomes = count_outcomes((0..30).map(|_| a.request_as_admin(Method::GET, "me"))).await;

    assert!(outcomes.contains("200") && outcomes.contains("rate_limited"), "{outcomes}");
    a.get("me").token(&env.create_buyer_token().await).await.assert_status(200);
}
