use std::time::Duration;

use flashmart_cache::redis::{Subscription, SubscriptionEvent};
use flashmart_cache::{
    CircuitBreakerConfig, CircuitState, Redis, RedisError, RedisOptions, Script,
};
use flashmart_stack::{self as stack, Proxy, wait_until};
use redis::cmd;
use tokio::time::timeout;

use crate::connections::{
    LONG_TIMEOUT, connect, connect_with_options, scan_keys, wait_for_circuit_state,
};

static APPEND: Script = Script::new("return redis.call('APPEND', KEYS[1], ARGV[1])");

async fn set_key(redis: &Redis, key: &str, value: &str) -> Result<(), RedisError> {
    redis.query(cmd("SET").arg(key).arg(value)).await
}

async fn next_event(subscription: &mut Subscription) -> SubscriptionEvent {
    timeout(LONG_TIMEOUT, subscription.next()).await.expect("an event")
}

/// Publishes repeatedly, because the subscriber may still be reconnecting.
async fn assert_receives(redis: &Redis, subscription: &mut Subscription, text: &'static str) {
    wait_until("the subscriber receives the message", async || {
        let _ = redis.query::<()>(cmd("PUBLISH").arg("news").arg(text)).await;
        let received =
            async { while subscription.next().await != SubscriptionEvent::Message(text.into()) {} };
        timeout(Duration::from_millis(200), received).await.is_ok()
    })
    .await;
}

/// Runs every type of call, on keys in many slots and with a script that is not cached.
async fn assert_all_operations_work(redis: &Redis) {
    let mut keys: Vec<_> = (0..2500).map(|n| format!("key:{n}")).collect();
    let sets = keys.iter().map(|key| cmd("SET").arg(key).arg(key).take()).collect();
    redis.pipeline::<()>(sets).await.expect("a pipeline");
    let appends = ["key:1", "key:2", "key:3"].map(|key| APPEND.keys(key).arg("!"));
    assert_eq!(redis.eval_all::<u32>(&appends).await.expect("scripts"), [6, 6, 6]);
    let values: Vec<Option<String>> =
        redis.get_many(&["key:3", "nothing", "key:0"]).await.expect("values");
    assert_eq!(values, [Some("key:3!".into()), None, Some("key:0".into())]);
    keys.sort();
    assert_eq!(scan_keys(redis, "key:*").await, keys);
    assert_receives(redis, &mut redis.subscribe("news"), "hello").await;
}

#[tokio::test]
async fn accepts_password_with_special_characters() {
    let server = stack::Redis::builder().password("p@ss/w:rd#密").start().await.unwrap();
    assert_all_operations_work(&connect(&format!(" {}\r\n", server.url())).await).await;
}

#[tokio::test]
async fn tls_requires_the_certificate_authority() {
    let server = stack::Redis::builder().tls().password("secret").start().await.unwrap();
    let ca_pem = Some(std::fs::read(server.ca_path().unwrap()).unwrap());
    let options = RedisOptions { ca_pem, command_timeout: LONG_TIMEOUT, ..RedisOptions::default() };
    assert_all_operations_work(&connect_with_options(&server.url(), options).await).await;

    let without_ca = Redis::open(&server.url(), RedisOptions::default()).await.unwrap();
    assert!(set_key(&without_ca, "a", "1").await.unwrap_err().was_not_sent());
}

#[tokio::test]
async fn invalid_url_error_names_the_cause_but_not_the_password() {
    for (url, expected_cause) in [
        ("http://:hunter2@127.0.0.1", "must begin with"),
        (":hunter2@127.0.0.1", "must begin with"),
        ("redis://:hunter2@127.0.0.1:99999", "port"),
        ("redis://:hunter2@", "host"),
        ("redis://:hunter2@127.0.0.1/first", "database"),
        ("redis://:hun/ter2@127.0.0.1", "%2F"),
        ("redis://:hunter2@127.0.0.1:1,127.0.0.1:2", "several hosts"),
        ("redis+sentinel://:hunter2@127.0.0.1", "name"),
        ("redis+cluster://:hunter2@127.0.0.1/3", "only database 0"),
        ("redis://:hunter2@127.0.0.1?protocol=resp3", "option protocol is not supported"),
        ("redis://:hunter2@127.0.0.1/0?db=1", "option db is not supported"),
        ("redis+sentinel://127.0.0.1/main?password=hunter2", "option password is not supported"),
        ("redis+sentinel://127.0.0.1/main#insecure", "fragment #insecure"),
        ("rediss://:hunter2@127.0.0.1#insecure", "fragment #insecure"),
        ("redis+sentinel://127.0.0.1/main?sentinel_password=hun#ter2", "%23"),
        ("redis://127.0.0.1?sentinel_password=hunter2", "requires redis+sentinel://"),
        ("redis+sentinel://127.0.0.1/main?sentinel_username=a", "requires sentinel_password"),
        ("redis+sentinel://127.0.0.1/main?sentinel_password=a&sentinel_password=b", "repeated"),
        ("redis://user?hunter2@127.0.0.1", "%3F"),
        ("redis://hunter2@127.0.0.1", "requires a password"),
    ] {
        let error = Redis::open(url, RedisOptions::default()).await.unwrap_err().to_string();
        assert!(error.contains(expected_cause) && !error.contains("ter2"), "{url}: {error}");
    }
}

#[tokio::test]
async fn opens_while_redis_is_down_and_recovers_without_traffic() {
    let server = stack::Redis::start().await;
    server.process().kill();
    let redis = Redis::open(&server.url(), RedisOptions::default())
        .await
        .unwrap()
        .with_timeout(LONG_TIMEOUT);
    assert!(set_key(&redis, "a", "1").await.unwrap_err().was_not_sent());

    server.process().restart().await;
    wait_for_circuit_state(&redis, CircuitState::Closed).await;
    set_key(&redis, "a", "1").await.unwrap();
}

#[tokio::test]
async fn without_circuit_breaker_every_call_to_hung_redis_times_out() {
    let server = stack::Redis::start().await;
    let circuit_breaker =
        CircuitBreakerConfig { enabled: false, ..CircuitBreakerConfig::default() };
    let redis = connect_with_options(
        &server.url(),
        RedisOptions { circuit_breaker, ..RedisOptions::default() },
    )
    .await;
    server.process().pause();
    for _ in 0..20 {
        assert!(matches!(set_key(&redis, "a", "1").await, Err(RedisError::Timeout(_))));
    }
}

#[tokio::test]
async fn with_circuit_breaker_calls_to_hung_redis_fail_fast_until_it_resumes() {
    let server = stack::Redis::start().await;
    let redis = connect_with_options(&server.url(), RedisOptions::default()).await;
    server.process().pause();
    wait_until("a call is refused", async || {
        matches!(set_key(&redis, "a", "1").await, Err(RedisError::CircuitOpen(_)))
    })
    .await;

    server.process().resume();
    wait_for_circuit_state(&redis, CircuitState::Closed).await;
    set_key(&redis.with_timeout(LONG_TIMEOUT), "a", "1").await.unwrap();
}

#[tokio::test]
async fn command_error_is_not_an_outage() {
    let server = stack::Redis::start().await;
    let circuit_breaker = CircuitBreakerConfig {
        min_failure_duration: Duration::ZERO,
        ..CircuitBreakerConfig::default()
    };
    let redis = connect_with_options(
        &server.url(),
        RedisOptions { circuit_breaker, command_timeout: LONG_TIMEOUT, ..RedisOptions::default() },
    )
    .await;
    set_key(&redis, "text", "words").await.unwrap();
    for _ in 0..50 {
        assert!(!redis.query::<i64>(cmd("INCR").arg("text")).await.unwrap_err().is_outage());
    }
    assert_eq!(redis.circuit_state(), CircuitState::Closed);
}

#[tokio::test]
async fn subscriber_receives_resync_after_reconnect() {
    let server = stack::Redis::start().await;
    let proxy = Proxy::start(server.port()).await;
    let redis = connect(&proxy.url(&server.url())).await;
    let mut subscription = redis.subscribe("news");
    assert_eq!(next_event(&mut subscription).await, SubscriptionEvent::Resync);

    proxy.cut();
    wait_for_circuit_state(&redis, CircuitState::Open).await;
    server.command::<()>(&["PUBLISH", "news", "missed"]).await.unwrap();
    proxy.restore();
    assert_eq!(next_event(&mut subscription).await, SubscriptionEvent::Resync);
    assert_receives(&redis, &mut subscription, "received").await;
}

#[tokio::test]
async fn blocking_read_on_dedicated_connection_does_not_block_other_calls() {
    let server = stack::Redis::start().await;
    let redis = connect(&server.url()).await;
    let mut dedicated = redis.get_dedicated_connection().await.unwrap();
    let (pop, push) =
        (cmd("BLPOP").arg("jobs").arg(0).take(), cmd("RPUSH").arg("jobs").arg("one").take());
    let (popped, pushed) =
        tokio::join!(pop.query_async::<(String, String)>(&mut dedicated), redis.query::<()>(&push));
    pushed.unwrap();
    assert_eq!(popped.unwrap().1, "one");
}

#[tokio::test]
async fn client_outlives_the_runtime_of_a_caller() {
    let server = stack::Redis::start().await;
    let redis = connect(&server.url()).await;
    let worker_redis = redis.clone();
    let worker = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(assert_all_operations_work(&worker_redis));
    };
    tokio::task::spawn_blocking(worker).await.unwrap();
    assert_all_operations_work(&redis).await;
}

#[tokio::test]
async fn follows_sentinel_failover_after_demotion_and_after_crash() {
    let group = stack::Redis::builder().password("secret").start_sentinel().await.unwrap();
    let redis = connect(&group.url()).await;
    assert_all_operations_work(&redis).await;
    let mut subscription = redis.subscribe("news");
    let is_writing_to = async |primary: &stack::Redis, value: &str| {
        let info = redis.query::<String>(cmd("INFO").arg("server")).await;
        info.is_ok_and(|info| info.contains(&format!("tcp_port:{}\r", primary.port())))
            && set_key(&redis, "a", value).await.is_ok()
    };

    let demoted = group.find_primary().await;
    let url = group.url();
    let (sentinels, service) = url.rsplit_once('@').unwrap().1.split_once('/').unwrap();
    let sentinel =
        redis::Client::open(format!("redis://{}", sentinels.split(',').next().unwrap())).unwrap();
    let mut sentinel = sentinel.get_multiplexed_async_connection().await.unwrap();
    wait_until("a failover begins", async || {
        cmd("SENTINEL").arg("FAILOVER").arg(service).exec_async(&mut sentinel).await.is_ok()
    })
    .await;
    wait_until("the roles swap", async || group.find_primary().await.port() != demoted.port())
        .await;
    let promoted = group.find_primary().await;
    wait_until("writes reach the new primary", async || is_writing_to(promoted, "1").await).await;
    assert_receives(&redis, &mut subscription, "after the demotion").await;

    wait_until("the old primary replicates the new one", async || {
        demoted
            .command::<String>(&["INFO", "replication"])
            .await
            .is_ok_and(|info| info.contains("master_link_status:up"))
    })
    .await;
    group.kill_primary().await;
    wait_until("writes reach the remaining server", async || is_writing_to(demoted, "2").await)
        .await;
    assert_receives(&redis, &mut subscription, "after the crash").await;
}

#[tokio::test]
async fn all_operations_work_before_and_after_cluster_failover() {
    let cluster = stack::Redis::builder().password("secret").start_cluster().await.unwrap();
    let redis = connect(&cluster.url()).await;
    assert_all_operations_work(&redis).await;

    cluster.kill_primary_of("key:1").await;
    wait_until("the slot is served again", async || {
        set_key(&redis, "key:1", "x").await.is_ok()
            && redis.query::<()>(&cmd("PING")).await.is_ok()
            && redis.scan("nothing").next_batch().await.is_ok()
            && redis.circuit_state() == CircuitState::Closed
    })
    .await;
    assert_all_operations_work(&redis).await;
}

#[tokio::test]
async fn certificate_authority_is_unused_without_tls() {
    let server = stack::Redis::start().await;
    let ca_pem = Some(b"for another server".to_vec());
    let options = RedisOptions { ca_pem, command_timeout: LONG_TIMEOUT, ..RedisOptions::default() };
    set_key(&connect_with_options(&server.url(), options).await, "a", "1").await.unwrap();
}

#[tokio::test]
async fn sentinels_may_have_their_own_credentials() {
    let builder = stack::Redis::builder().password("data").sentinel_password("s+p@ss&#密");
    let group = builder.start_sentinel().await.unwrap();
    for url in [group.url(), format!("{}&sentinel_username=default", group.url())] {
        set_key(&connect(&url).await, "a", "1").await.unwrap();
    }

    let url = group.url();
    let (url_without_options, _) = url.split_once('?').unwrap();
    for url in [url_without_options, &format!("{url}&sentinel_username=unknown")] {
        let redis = Redis::open(url, RedisOptions::default()).await.unwrap();
        wait_until("the problem names the sentinels' password", async || {
            let problem = redis.current_problem().unwrap();
            problem.contains("WRONGPASS") && problem.contains("sentinel_password")
        })
        .await;
    }
}
