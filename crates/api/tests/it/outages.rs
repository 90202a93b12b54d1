//! Availability without Redis, without MySQL, in read-only mode, under overload and at shutdown.

use std::net::Ipv4Addr;

use flashmart_stack::{MySql, Process, wait_until};
use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use serde_json::json;
use sqlx::Executor;
use tokio::net::TcpStream;

use crate::harness::{
    AssertProblem, Instance, Method, OrderLoad, Response, TestEnvironment, build_sale_body,
};

#[derive(Debug, Clone, Copy)]
enum Outage {
    Pause,
    Crash,
}

impl Outage {
    /// Stops `server`, and waits until `observer` reports `component` as down.
    async fn start(self, server: &Process, component: &str, observer: &Instance) {
        match self {
            Self::Pause => server.pause(),
            Self::Crash => server.kill(),
        }
        observer.wait_for_health(component, "down").await;
    }

    async fn end(self, server: &Process, component: &str, observer: &Instance) {
        match self {
            Self::Pause => server.resume(),
            Self::Crash => server.restart().await,
        }
        observer.wait_for_health(component, "up").await;
    }
}

#[track_caller]
fn assert_retryable_503(response: Response, expected_code: &str) {
    let response = response.assert_problem(503, expected_code);
    assert!(response.header("Retry-After").parse::<u32>().unwrap() > 0);
}

#[tokio::test]
async fn reads_orders_and_startup_succeed_during_a_redis_outage() {
    let env = TestEnvironment::new().await;
    let instances = [env.start_instance().await];
    let (a, load) = (&instances[0], OrderLoad::new(&env, &instances).await);

    let outages = async {
        for outage in [Outage::Pause, Outage::Crash] {
            outage.start(env.redis.process(), "redis", a).await;
            load.wait_for_orders().await;
            let b = env.start_instance().await;
            let product_path = format!("products/{}", b.create_product(1).await);
            for path in [&product_path, "products", "sales/1", "best-sellers", "me"] {
                for instance in [a, &b] {
                    instance.request_as_admin(Method::GET, path).await.assert_status(200);
                }
            }
            outage.end(env.redis.process(), "redis", &b).await;
        }
    };
    load.run_during(outages).await;

    assert_eq!(load.failures.take(), [].into());
    assert_eq!(load.assert_acknowledged_orders_stored().await, 0);
}

#[tokio::test]
async fn reads_are_marked_stale_and_writes_fail_fast_during_a_mysql_outage() {
    let mysql = MySql::start().await;
    let env = TestEnvironment::with_mysql(&mysql).await;
    let instances = [env.start_instance().await];
    let (a, load) = (&instances[0], OrderLoad::new(&env, &instances).await);
    let cached_paths = ["products/1", "products/1/stock", "products", "sales/1", "sales", "me"];
    let get_path = |path| a.request_as_admin(Method::GET, path);
    let are_all_fresh = async || {
        let responses = join_all(cached_paths.map(|path| get_path(path).into_future())).await;
        responses.iter().all(|each| each.status == 200 && each.header("X-Cache") != "stale")
    };

    let outages = async {
        for outage in [Outage::Pause, Outage::Crash] {
            wait_until("every read is fresh", are_all_fresh).await;
            outage.start(mysql.process(), "mysql", a).await;
            for path in cached_paths {
                wait_until(&format!("{path} is marked stale"), async || {
                    get_path(path).await.assert_status(200).header("X-Cache") == "stale"
                })
                .await;
                assert!(get_path(path).await.header("Age").parse::<u32>().unwrap() >= 1);
            }
            // A request that had waited for a pooled connection would get `overloaded`.
            for request in [
                a.purchase(1, &env.admin_token),
                a.check_out(&[(1, 1)], &env.admin_token),
                a.request_as_admin(Method::DELETE, "products/1"),
                get_path("products/2"),
                get_path("orders"),
            ] {
                assert_retryable_503(request.await, "unavailable");
            }
            outage.end(mysql.process(), "mysql", a).await;
            load.wait_for_orders().await;
        }
        wait_until("every read is fresh again", are_all_fresh).await;
    };
    load.run_during(outages).await;

    let mut failures = load.failures.take();
    failures.remove("overloaded");
    assert_eq!(failures, ["unavailable".to_owned()].into());
    load.assert_acknowledged_orders_stored().await;
}

#[tokio::test]
async fn read_only_mode_rejects_every_write_on_every_instance() {
    let env = TestEnvironment::new().await;
    let [a, b] = env.start_two_instances().await;
    let (user_id, token) = a.create_user("alice", "correct horse").await;
    let sale_id = a.create_sale(5, json!({"per_user_limit": 5})).await;
    let order_id = b.purchase(sale_id, &token).await.assert_status(201).get_string("id");
    let set_read_only = |instance: &Instance, enabled| {
        instance.request_as_admin(Method::PUT, "admin/read-only").json(json!({"enabled": enabled}))
    };
    let post_as_admin = |path, body| b.request_as_admin(Method::POST, path).json(body);
    let passwords = json!({"current_password": "correct horse", "new_password": "battery staple"});

    set_read_only(&a, true).await.assert_status(200);
    let initial_checksums = env.get_table_checksums().await;
    for write in [
        b.purchase(sale_id, &token),
        b.check_out(&[(1, 1)], &token),
        b.pay_order(&order_id, &token),
        b.cancel_order(&order_id, &token),
        b.sign_up("alice", "correct horse"),
        b.request(Method::PUT, "me/password").token(&token).json(passwords),
        b.request(Method::DELETE, "tokens").token(&token),
        b.request_as_admin(Method::PATCH, &format!("admin/users/{user_id}"))
            .json(json!({"disabled": true})),
        post_as_admin("products", json!({"name": "Wok", "price_cents": 1, "stock": 1})),
        b.update_price(1, 1),
        b.request_as_admin(Method::DELETE, "products/1"),
        b.restock_product(1, 1),
        post_as_admin("sales", build_sale_body(1, 1, json!({}))),
        post_as_admin("admin/load-test-tokens", json!({"count": 1})),
    ] {
        assert_retryable_503(write.await, "read_only");
    }
    b.get("products/1").await.assert_status(200);
    b.log_in("alice", "correct horse").await.assert_status(201);
    assert_eq!(env.get_table_checksums().await, initial_checksums);

    set_read_only(&b, false).await.assert_status(200);
    a.purchase(sale_id, &token).await.assert_status(201);
}

#[tokio::test]
async fn excess_orders_and_logins_are_shed_while_reads_succeed() {
    let env = TestEnvironment::new().await;
    let a = env.build_instance().env("FLASHMART_TRUSTED_PROXIES", "127.0.0.1").start().await;
    let sale_id = a.create_sale(100, json!({"strategy": "sql", "per_user_limit": 100})).await;

    let mut lock_holder = env.connect_sql().await;
    lock_holder.execute("BEGIN; SELECT * FROM sale_stock FOR UPDATE").await.unwrap();
    let mut purchases: FuturesUnordered<_> =
        (0..40).map(|_| a.purchase(sale_id, &env.admin_token).into_future()).collect();
    assert_retryable_503(purchases.next().await.unwrap(), "overloaded");
    a.get("products/1/stock").await.assert_status(200);
    assert_eq!(a.get_health("mysql").await, "up", "row contention must not count as an outage");
    lock_holder.execute("ROLLBACK").await.unwrap();
    let created = purchases.filter(|response| std::future::ready(response.status == 201));
    assert_eq!(created.count().await as i64, env.count_orders().await);

    a.sign_up("alice", "correct horse").await.assert_status(201);
    let log_in_from_own_address = |index: u32| {
        let address = Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + index);
        a.log_in("alice", "correct horse").header("X-Forwarded-For", &address.to_string())
    };
    let mut logins: FuturesUnordered<_> =
        (0..500).map(|index| log_in_from_own_address(index).into_future()).collect();
    let first_rejection = loop {
        match logins.next().await.expect("no login was shed") {
            response if response.status == 201 => {}
            response => break response,
        }
    };
    assert_retryable_503(first_rejection, "overloaded");
    a.get("products/1").await.assert_status(200);
}

#[tokio::test]
async fn sigterm_and_sigint_drain_in_flight_orders() {
    let env = TestEnvironment::new().await;
    for send_signal in [Process::terminate, Process::interrupt] {
        let (a, proxy) = env.start_proxied_instance().await;
        let sale_ids = a.create_sale_per_strategy(1).await;
        let locking_reads = sale_ids.map(|_| proxy.hold("FOR UPDATE"));
        let purchases = sale_ids.map(|sale_id| a.purchase(sale_id, &env.admin_token).spawn());
        for locking_read in &locking_reads {
            locking_read.wait_until_reached().await;
        }

        send_signal(&a.process);
        wait_until("the listener is closed", async || {
            TcpStream::connect(&a.address).await.is_err()
        })
        .await;
        drop(locking_reads);

        for purchase in purchases {
            purchase.await.unwrap().unwrap().assert_status(201);
        }
        assert!(a.process.wait().await.success());
    }
    assert_eq!(env.count_orders().await, 8);
}
