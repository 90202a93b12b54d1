//! The payment webhook: signatures, deduplication, and payments that are due for a refund.

use chrono::Utc;
use flashmart::WebhookSecret;
use flashmart_stack::{MySql, Proxy};
use futures_util::future::join_all;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::harness::{
    AssertProblem, Instance, InstanceBuilder, Method, Request, TestEnvironment,
    database_faults::expire_orders,
};

const SECRET_VARIABLE: &str = "FLASHMART_PAYMENT_WEBHOOK_SECRET";
/// The key is the ASCII text `a key that only these tests use!`.
const SECRET: &str = "whsec_YSBrZXkgdGhhdCBvbmx5IHRoZXNlIHRlc3RzIHVzZSE=";
const OTHER_SECRET: &str = "whsec_AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

async fn start_with_secret(builder: InstanceBuilder) -> Instance {
    builder.env(SECRET_VARIABLE, SECRET).start().await
}

fn sign(secret: &str, timestamp: i64, body: &str) -> String {
    WebhookSecret::parse(secret).unwrap().sign("msg_1", timestamp, body.as_bytes())
}

fn build_delivery(instance: &Instance, timestamp: i64, signature: &str, body: &str) -> Request {
    (instance.post("webhooks/payments").header("webhook-id", "msg_1"))
        .header("webhook-timestamp", &timestamp.to_string())
        .header("webhook-signature", signature)
        .bytes(body)
}

fn deliver_event(instance: &Instance, event: &Value) -> Request {
    let (now, body) = (Utc::now().timestamp(), format!("{event:#}\n"));
    build_delivery(instance, now, &sign(SECRET, now, &body), &body)
}

fn build_event(payment_id: &str, order_id: &str, amount_cents: u64) -> Value {
    let data =
        json!({"payment_id": payment_id, "order_id": order_id, "amount_cents": amount_cents});
    json!({"type": "payment.succeeded", "data": data})
}

/// Delivers a payment, and returns the status in the response.
async fn deliver_payment(instance: &Instance, id: &str, order_id: &str, cents: u64) -> String {
    let response = deliver_event(instance, &build_event(id, order_id, cents)).await;
    response.assert_status(200).get_string("status")
}

/// Creates a pending order of 1,000 cents.
async fn create_order(instance: &Instance, token: &str) -> String {
    let lines = [(instance.create_product(1).await, 1)];
    instance.check_out(&lines, token).await.assert_status(201).get_string("id")
}

async fn list_payments(instance: &Instance, query: &str) -> Value {
    let request = instance.request_as_admin(Method::GET, &format!("admin/payments?{query}"));
    request.await.assert_status(200).body
}

#[test]
fn signature_equals_one_computed_with_openssl() {
    // printf 'msg_1.1700000000.{}' | openssl dgst -sha256 -hmac "$KEY" -binary | base64
    assert_eq!(
        sign(SECRET, 1_700_000_000, "{}"),
        "v1,sL5r4fMzFFQf41ClYHOH43fkaJ5oMQgUsnn1UPflcgY="
    );
}

#[tokio::test]
async fn secret_selects_the_webhook_or_the_pay_route_and_is_validated_at_start() {
    let env = TestEnvironment::new().await;
    let (with_secret, without_secret) =
        tokio::join!(start_with_secret(env.build_instance()), env.start_instance());
    let token = env.create_buyer_token().await;
    let order_id = create_order(&with_secret, &token).await;

    with_secret.pay_order(&order_id, &token).await.assert_problem(403, "forbidden");
    let event = build_event("pay_1", &order_id, 1000);
    deliver_event(&without_secret, &event).await.assert_problem(404, "not_found");
    assert_eq!(env.get_order_statuses().await[&order_id], "pending");

    for invalid in ["whsec_c2hvcnQga2V5", "whsec_not base64!", &SECRET["whsec_".len()..]] {
        let error =
            env.build_command("serve").env(SECRET_VARIABLE, invalid).expect_error_line().await;
        assert!(error.contains(SECRET_VARIABLE) && !error.contains(invalid), "{error}");
    }
}

#[tokio::test]
async fn only_a_correctly_signed_event_within_the_time_window_is_recorded() {
    let env = TestEnvironment::new().await;
    let instance = start_with_secret(env.build_instance()).await;
    let order_id = create_order(&instance, &env.admin_token).await;
    let body = build_event("pay_1", &order_id, 1000).to_string();
    let now = Utc::now().timestamp();
    let signature = sign(SECRET, now, &body);
    let signed_at = |time| build_delivery(&instance, time, &sign(SECRET, time, &body), &body);

    for request in [
        instance.post("webhooks/payments").token(&env.admin_token).bytes(&*body),
        build_delivery(&instance, now, &sign(OTHER_SECRET, now, &body), &body),
        build_delivery(&instance, now, &signature, &body.replace("pay_1", "pay_2")),
        build_delivery(&instance, now + 1, &signature, &body),
        build_delivery(&instance, now, &signature.replace("v1,", "v2,"), &body),
        build_delivery(&instance, now, &signature[..11], &body),
        build_delivery(&instance, now, "v1,", &body),
        signed_at(now - 310),
        signed_at(now + 360),
        signed_at(i64::MIN),
    ] {
        request.await.assert_problem(401, "invalid_signature");
    }
    assert_eq!(env.query_i64("SELECT COUNT(*) FROM payments").await, 0);

    let rotating = format!("{} v1a,AAAA {signature}", sign(OTHER_SECRET, now, &body));
    for request in [build_delivery(&instance, now, &rotating, &body), signed_at(now - 240)] {
        assert_eq!(request.await.assert_status(200).body, json!({"status": "applied"}));
    }
}

#[tokio::test]
async fn unknown_fields_and_event_types_are_accepted_and_malformed_payments_are_not() {
    let env = TestEnvironment::new().await;
    let instance = start_with_secret(env.build_instance()).await;
    let order_id = create_order(&instance, &env.admin_token).await;
    let mut event = build_event("pay_1", &order_id, 1000);

    let failure = json!({"type": "payment.failed", "data": event["data"]});
    for other in [failure, json!({"type": "ping"}), json!({"type": "payout.sent", "data": [1]})] {
        assert_eq!(deliver_event(&instance, &other).await.body, json!({"status": "ignored"}));
    }
    for (field, value) in
        [("amount_cents", json!(-1)), ("amount_cents", json!("10")), ("payment_id", json!(""))]
    {
        let mut malformed = event.clone();
        malformed["data"][field] = value;
        let response = deliver_event(&instance, &malformed).await.assert_problem(422, "invalid");
        assert_eq!(response.get_string("field"), format!("data.{field}"));
    }
    assert_eq!(env.query_i64("SELECT COUNT(*) FROM payments").await, 0);

    event["timestamp"] = json!(Utc::now());
    event["data"]["method"] = json!({"type": "card"});
    assert_eq!(deliver_event(&instance, &event).await.body, json!({"status": "applied"}));
}

#[tokio::test]
async fn payment_that_cannot_pay_its_order_is_kept_as_refund_due() {
    let env = TestEnvironment::new().await;
    let instance = start_with_secret(env.build_instance()).await;
    let token = env.create_buyer_token().await;
    let create = || create_order(&instance, &token);
    let (order, cancelled, expired) = tokio::join!(create(), create(), create());
    instance.cancel_order(&cancelled, &token).await.assert_status(200);
    expire_orders(&env, &[&expired]).await;
    let unknown = Uuid::now_v7().to_string();
    // The ids differ only in ways that a collation would ignore, or contain SQL syntax.
    let payments = [
        ("pay", &*order, 999, Some("wrong_amount")),
        ("PAY", &order, 1001, Some("wrong_amount")),
        ("pay ", &order, 1000, None),
        ("páy", &order, 1000, Some("already_paid")),
        ("支付'); --", &cancelled, 1000, Some("order_cancelled")),
        ("late", &expired, 1000, Some("order_expired")),
        ("unknown", &unknown, 1000, Some("unknown_order")),
        ("malformed", "order 17", 1000, Some("unknown_order")),
    ];

    for is_redelivery in [false, true] {
        for (id, order_id, cents, reason) in payments {
            let expected = if reason.is_some() { "refund_due" } else { "applied" };
            assert_eq!(deliver_payment(&instance, id, order_id, cents).await, expected, "{id}");
        }
        if !is_redelivery {
            let refund = format!("admin/orders/{order}/refund");
            instance.request_as_admin(Method::POST, &refund).await.assert_status(200);
        }
    }
    let pending = create().await;
    assert_eq!(deliver_payment(&instance, "pay", &pending, 1000).await, "refund_due");
    assert_eq!(env.get_order_statuses().await[&pending], "pending");

    let first_page = list_payments(&instance, "limit=5").await;
    let last_page = list_payments(&instance, &format!("after={}", first_page["next"])).await;
    let listed = [&first_page, &last_page].map(|page| page["items"].as_array().unwrap().clone());
    let summarize =
        |item: &Value| json!([item["payment_id"], item["amount_cents"], item["reason"]]);
    assert_eq!(
        listed.concat().iter().rev().map(summarize).collect::<Vec<_>>(),
        payments.map(|(id, _, cents, reason)| json!([id, cents, reason]))
    );
    for (query, expected_count) in [
        ("status=refund_due".to_owned(), 7),
        ("status=applied".to_owned(), 1),
        (format!("order_id={order}&status=refund_due"), 3),
    ] {
        let page = list_payments(&instance, &query).await;
        assert_eq!(page["items"].as_array().unwrap().len(), expected_count, "{query}");
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn concurrent_deliveries_on_two_instances_record_each_payment_once() {
    let env = TestEnvironment::new().await;
    let start = || start_with_secret(env.build_instance());
    let instances: [Instance; 2] = tokio::join!(start(), start()).into();
    let token = env.create_buyer_token().await;
    let order_ids = join_all((0..10).map(|_| create_order(&instances[0], &token))).await;

    let deliver_repeatedly = async |payment_id: String, order_id: &str| {
        let deliver =
            |index: usize| deliver_payment(&instances[index % 2], &payment_id, order_id, 1000);
        let statuses = join_all((0..6).map(deliver)).await;
        assert!(statuses.iter().all(|status| *status == statuses[0]), "{statuses:?}");
        statuses[0].clone()
    };
    let pay_twice = async |order_id: &String| {
        let deliver = |suffix| deliver_repeatedly(format!("{order_id}-{suffix}"), order_id);
        let mut statuses = join_all(["a", "b"].map(deliver)).await;
        statuses.sort();
        assert_eq!(statuses, ["applied", "refund_due"]);
    };
    join_all(order_ids.iter().map(pay_twice)).await;

    assert_eq!(env.query_i64("SELECT COUNT(*) FROM payments").await, 20);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn payment_whose_commit_reply_is_lost_is_applied_once_and_invalidates_the_order() {
    let env = TestEnvironment::new().await;
    let proxy = Proxy::start(MySql::shared().await.port()).await;
    // Under cache-aside, only the explicit invalidation can remove the cached order.
    let builder = env.build_proxied_instance(&proxy).env("FLASHMART_FRESHNESS", "delete");
    let instance = start_with_secret(builder.with_long_redis_timeout()).await;
    let token = env.create_buyer_token().await;
    let order_id = create_order(&instance, &token).await;
    let read_order = || instance.get(&format!("orders/{order_id}")).token(&token);
    assert_eq!(read_order().await.get_string("status"), "pending");

    let lost_reply = proxy.lose_reply_to("INSERT INTO payments");
    assert_eq!(deliver_payment(&instance, "pay_1", &order_id, 1000).await, "applied");

    assert!(lost_reply.has_fired());
    let (order, payments) = (read_order().await.body, list_payments(&instance, "").await);
    assert_eq!(order["status"], "paid");
    assert_eq!(payments["items"].as_array().unwrap().len(), 1);
    assert_eq!(order["paid_at"], payments["items"][0]["received_at"]);
}

#[tokio::test]
async fn read_only_mode_makes_the_provider_deliver_again() {
    let env = TestEnvironment::new().await;
    let instance = start_with_secret(env.build_instance()).await;
    let event = build_event("pay_1", &create_order(&instance, &env.admin_token).await, 1000);
    let set_read_only = |enabled: bool| {
        instance.request_as_admin(Method::PUT, "admin/read-only").json(json!({"enabled": enabled}))
    };

    set_read_only(true).await.assert_status(200);
    deliver_event(&instance, &event).await.assert_problem(503, "read_only");
    set_read_only(false).await.assert_status(200);
    assert_eq!(deliver_event(&instance, &event).await.body, json!({"status": "applied"}));
}
