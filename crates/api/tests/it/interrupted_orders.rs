//! Orders interrupted by a crash, a process pause, a lost reply or a client disconnection.

use flashmart_stack::{MySql, Proxy, wait_until};
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::harness::{Instance, OrderLoad, TestEnvironment};

const GATE_ADMITTED_METRIC: &str = r#"flashmart_gate_verdicts_total{verdict="admitted"}"#;
const GATE_LIMIT_METRIC: &str = r#"flashmart_gate_verdicts_total{verdict="limit_reached"}"#;

/// Creates a `lua` sale with 4 units and a per-user limit of 3, and waits until the stock gate has
/// loaded its stock.
async fn create_gated_sale(instance: &Instance, token: &str) -> u64 {
    let sale_id = instance.create_sale(4, json!({"strategy": "lua", "per_user_limit": 3})).await;
    wait_until("the gate rejects a purchase above the limit", async || {
        instance.purchase(sale_id, token).json(json!({"quantity": 4})).await.assert_status(409);
        instance.get_metric(GATE_LIMIT_METRIC).await > 0.0
    })
    .await;
    sale_id
}

#[tokio::test]
async fn instance_killed_during_a_sale_loses_no_acknowledged_order() {
    let env = TestEnvironment::new().await;
    let instances = env.start_two_instances().await;
    let load = OrderLoad::new(&env, &instances).await;

    load.run_during(async { instances[0].process.kill() }).await;

    assert_eq!(load.failures.take(), ["connection_error".to_owned()].into());
    load.assert_acknowledged_orders_stored().await;
}

#[tokio::test]
async fn instance_paused_while_holding_a_stock_row_does_not_block_the_other() {
    let env = TestEnvironment::new().await;
    let ((a, proxy), b) = tokio::join!(env.start_proxied_instance(), env.start_instance());
    let (sale_ids, token) = (b.create_sale_per_strategy(1).await, env.create_buyer_token().await);

    let lock_replies = sale_ids.map(|_| proxy.hold_reply_to("FOR UPDATE"));
    let paused_purchases = sale_ids.map(|sale_id| a.purchase(sale_id, &token).spawn());
    for reply in &lock_replies {
        reply.wait_until_reached().await;
    }
    a.process.pause();
    for sale_id in sale_ids {
        wait_until("B sells the unit", async || b.purchase(sale_id, &token).await.status == 201)
            .await;
    }

    drop(lock_replies);
    a.process.resume();
    for purchase in paused_purchases {
        let outcome = purchase.await.unwrap().unwrap().outcome();
        assert!(matches!(&*outcome, "sold_out" | "unavailable"), "{outcome}");
    }
    assert_eq!(env.count_orders().await, 4);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn lost_commit_reply_creates_one_order_and_returns_it() {
    let env = TestEnvironment::new().await;
    let (a, proxy) = env.start_proxied_instance().await;
    let (product_id, token) = (a.create_product(5).await, env.create_buyer_token().await);
    let purchases = a.create_sale_per_strategy(5).await.map(|sale_id| a.purchase(sale_id, &token));
    let checkout = a.check_out(&[(product_id, 1)], &token);

    for (request, expected_count) in purchases.into_iter().chain([checkout]).zip(1..) {
        let commit_reply = proxy.hold_reply_to(";COMMIT");
        let response = request.spawn();
        wait_until("the order is committed", async || env.count_orders().await == expected_count)
            .await;
        proxy.select_connections("INSERT INTO orders").cut();
        proxy.restore();

        let order_id = response.await.unwrap().unwrap().assert_status(201).get_string("id");
        drop(commit_reply);
        assert_eq!(env.get_order_statuses().await[&order_id], "pending");
        assert_eq!(env.count_orders().await, expected_count);
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn lost_lua_script_reply_deducts_stock_once() {
    let env = TestEnvironment::new().await;
    let proxy = Proxy::start(env.redis.port()).await;
    let builder = env.build_instance().with_long_redis_timeout();
    let a = builder.env("REDIS_URL", proxy.url(&env.redis.url())).start().await;
    let tokens = env.create_buyer_tokens(2).await;
    let sale_id = create_gated_sale(&a, &tokens[0]).await;

    let lost_reply = proxy.lose_reply_to(format!("{{{sale_id}}}:buyer:"));
    a.purchase(sale_id, &tokens[0]).await.assert_status(201);
    assert!(lost_reply.has_fired());

    wait_until("the remaining 3 units are sold", async || {
        a.purchase(sale_id, &tokens[1]).json(json!({"quantity": 3})).await.status == 201
    })
    .await;
    assert_eq!(a.purchase(sale_id, &tokens[0]).await.outcome(), "sold_out");
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn reconciliation_releases_the_reservations_of_a_crashed_instance() {
    let env = TestEnvironment::new().await;
    let proxy = Proxy::start(MySql::shared().await.port()).await;
    let start_a = env.build_proxied_instance(&proxy).with_long_redis_timeout().start();
    let (a, b) = tokio::join!(start_a, env.start_instance());
    let tokens = env.create_buyer_tokens(2).await;
    let sale_id = create_gated_sale(&a, &tokens[0]).await;
    let purchase_three =
        |instance: &Instance, token| instance.purchase(sale_id, token).json(json!({"quantity": 3}));

    let locking_read = proxy.hold("FOR UPDATE");
    purchase_three(&a, &tokens[0]).spawn();
    locking_read.wait_until_reached().await;
    assert_eq!(a.get_metric(GATE_ADMITTED_METRIC).await, 1.0);
    a.process.kill();
    drop(proxy);

    wait_until("B sells the 3 units", async || purchase_three(&b, &tokens[1]).await.status == 201)
        .await;
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn connection_reset_during_a_transaction_neither_aborts_it_nor_leaves_it_open() {
    let env = TestEnvironment::new().await;
    let (a, proxy) = env.start_proxied_instance().await;
    let token = env.create_buyer_token().await;

    for (sale_id, expected_count) in a.create_sale_per_strategy(5).await.into_iter().zip(1..) {
        let lock_reply = proxy.hold_reply_to("FOR UPDATE");
        let mut stream = TcpStream::connect(&a.address).await.unwrap();
        let raw_request = format!(
            "POST /api/v1/sales/{sale_id}/purchases HTTP/1.1\r\nHost: shop\r\n\
             Authorization: Bearer {token}\r\nIdempotency-Key: {sale_id}\r\n\r\n"
        );
        stream.write_all(raw_request.as_bytes()).await.unwrap();
        lock_reply.wait_until_reached().await;
        stream.set_zero_linger().unwrap();
        drop(stream);
        a.get("/health/live").await.assert_status(200);
        lock_reply.release();

        wait_until("the order is committed", async || env.count_orders().await == expected_count)
            .await;
        let retry = a.purchase(sale_id, &token).idempotency_key(&sale_id.to_string()).await;
        assert_eq!(retry.assert_status(201).header("Idempotent-Replayed"), "true");
    }
    env.assert_audit_balanced().await;
}
