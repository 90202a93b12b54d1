//! A token is valid only while its user's row accepts it. A change through the API applies on every
//! instance once it is acknowledged; a change by SQL, within [`MAX_STALENESS`].

use flashmart_stack::wait_until;
use serde_json::json;
use tokio::time::sleep;

use crate::harness::{AssertProblem, Instance, MAX_STALENESS, Method, Request, TestEnvironment};

const PASSWORD: &str = "correct horse";

/// Two instances, a sale per strategy, and a user with one pending order.
struct Fixture {
    env: TestEnvironment,
    instances: [Instance; 2],
    sale_ids: [u64; 4],
    product_id: u64,
    user_id: u64,
    token: String,
    order_id: String,
}

impl Fixture {
    /// Leaves the user cached on both instances.
    async fn new(freshness: &str) -> Self {
        let env = TestEnvironment::new().await;
        let start = || env.build_instance().env("FLASHMART_FRESHNESS", freshness).start();
        let instances: [Instance; 2] = tokio::join!(start(), start()).into();
        let a = &instances[0];
        let (sale_ids, product_id) =
            (a.create_sale_per_strategy(9).await, a.create_product(9).await);
        let (user_id, token) = a.create_user("alice", PASSWORD).await;
        let order = a.check_out(&[(product_id, 1)], &token).idempotency_key("k").await;
        let order_id = order.assert_status(201).get_string("id");
        let fixture = Self { env, instances, sale_ids, product_id, user_id, token, order_id };
        fixture.cache_user(&fixture.token).await;
        fixture
    }

    /// Reads the user until it is an L1 hit. Without CDC, users must not be cached: one read suffices.
    async fn cache_user(&self, token: &str) {
        for instance in &self.instances {
            let has_cdc = instance.get_health("feed").await != "off";
            wait_until("the user is in the L1 cache", async || {
                instance.get("me").token(token).await.assert_status(200).header("X-Cache")
                    == "local"
                    || !has_cdc
            })
            .await;
        }
    }

    /// Asserts that every buyer route returns 401 for `token` on both instances, and writes nothing.
    async fn assert_token_rejected(&self, token: &str) {
        let initial_checksums = self.env.get_table_checksums().await;
        let lines = [(self.product_id, 1)];
        for instance in self.instances.iter().rev() {
            let purchases = self.sale_ids.map(|sale_id| instance.purchase(sale_id, token));
            let other_requests = [
                instance.get("me").token(token),
                instance.get("orders").token(token),
                instance.get(&format!("orders/{}", self.order_id)).token(token),
                instance.check_out(&lines, token),
                instance.check_out(&lines, token).idempotency_key("k"),
                instance.pay_order(&self.order_id, token),
                instance.cancel_order(&self.order_id, token),
            ];
            for request in purchases.into_iter().chain(other_requests) {
                let description = format!("{request:?}");
                assert_eq!(request.await.outcome(), "unauthorized", "{description}");
            }
        }
        assert_eq!(self.env.get_table_checksums().await, initial_checksums);
    }
}

fn change_password(instance: &Instance, token: &str, current: &str, new: &str) -> Request {
    let body = json!({"current_password": current, "new_password": new});
    instance.request(Method::PUT, "me/password").token(token).json(body)
}

#[tokio::test]
async fn logout_revokes_every_token_of_the_user_and_of_nobody_else() {
    let fixture = Fixture::new("binlog").await;
    let [a, b] = &fixture.instances;
    let second_token = b.log_in("alice", PASSWORD).await.assert_status(201).get_string("token");

    a.request(Method::DELETE, "tokens").token(&fixture.token).await.assert_status(204);

    // Within the same second as the logout, which a revocation by timestamp would get wrong.
    let new_token = b.log_in("alice", PASSWORD).await.assert_status(201).get_string("token");
    fixture.assert_token_rejected(&second_token).await;
    fixture.assert_token_rejected(&fixture.token).await;
    b.request(Method::DELETE, "tokens").token(&fixture.token).await.assert_status(401);
    a.pay_order(&fixture.order_id, &new_token).await.assert_status(200);
    b.get("me").token(&fixture.env.admin_token).await.assert_status(200);
}

#[tokio::test]
async fn password_change_revokes_tokens_and_the_previous_password() {
    let fixture = Fixture::new("binlog").await;
    let ([a, b], token) = (&fixture.instances, &fixture.token);

    let wrong_password = change_password(a, token, "wrong password", "battery staple");
    wrong_password.await.assert_problem(403, "wrong_credentials");
    let too_short = change_password(a, token, PASSWORD, "short").await.assert_status(422);
    assert_eq!(too_short.get_string("field"), "new_password");
    let without_password = change_password(a, &fixture.env.admin_token, "", "battery staple");
    without_password.await.assert_problem(403, "wrong_credentials");
    b.get("me").token(token).await.assert_status(200);

    change_password(a, token, PASSWORD, "battery staple").await.assert_status(204);

    fixture.assert_token_rejected(token).await;
    change_password(b, token, "battery staple", PASSWORD).await.assert_status(401);
    b.log_in("alice", PASSWORD).await.assert_problem(401, "wrong_credentials");
    let new_token =
        b.log_in("alice", "battery staple").await.assert_status(201).get_string("token");
    a.get("me").token(&new_token).await.assert_status(200);
}

#[tokio::test]
async fn disabled_user_can_neither_use_a_token_nor_log_in_until_enabled() {
    let fixture = Fixture::new("binlog").await;
    let [a, b] = &fixture.instances;
    let set_disabled = |disabled: bool| {
        a.request_as_admin(Method::PATCH, &format!("admin/users/{}", fixture.user_id))
            .json(json!({"disabled": disabled}))
    };

    assert_eq!(set_disabled(true).await.assert_status(200).body["disabled"], true);

    fixture.assert_token_rejected(&fixture.token).await;
    b.log_in("alice", PASSWORD).await.assert_problem(403, "account_disabled");
    b.log_in("alice", "wrong password").await.assert_problem(401, "wrong_credentials");

    set_disabled(false).await.assert_status(200);
    let new_token = b.log_in("alice", PASSWORD).await.assert_status(201).get_string("token");
    b.pay_order(&fixture.order_id, &new_token).await.assert_status(200);
}

async fn assert_sql_edit_revokes_token(statement: &str) {
    let assert_in_mode = async |freshness| {
        let fixture = Fixture::new(freshness).await;
        fixture.env.execute_sql(&format!("{statement} WHERE id = {}", fixture.user_id)).await;
        sleep(MAX_STALENESS).await;
        fixture.assert_token_rejected(&fixture.token).await;
    };
    tokio::join!(assert_in_mode("binlog"), assert_in_mode("delete"));
}

#[tokio::test]
async fn deleting_a_user_by_sql_revokes_their_token() {
    assert_sql_edit_revokes_token("DELETE FROM users").await;
}

#[tokio::test]
async fn disabling_a_user_by_sql_revokes_their_token() {
    assert_sql_edit_revokes_token("UPDATE users SET disabled = TRUE").await;
}

#[tokio::test]
async fn demoting_or_deleting_an_admin_by_sql_revokes_admin_access() {
    for freshness in ["binlog", "delete"] {
        let fixture = Fixture::new(freshness).await;
        fixture.cache_user(&fixture.env.admin_token).await;

        for (statement, expected_status) in
            [("UPDATE users SET is_admin = 0", 403), ("DELETE FROM users WHERE id = 1", 401)]
        {
            fixture.env.execute_sql(statement).await;
            sleep(MAX_STALENESS).await;
            for instance in &fixture.instances {
                instance.update_price(fixture.product_id, 1).await.assert_status(expected_status);
                let audit = instance.request_as_admin(Method::GET, "admin/audit");
                audit.await.assert_status(expected_status);
            }
        }
    }
}

#[tokio::test]
async fn token_does_not_authenticate_a_new_user_who_reuses_its_id_after_a_restore() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let product_id = a.create_product(5).await;
    env.execute_sql("CREATE TABLE backup LIKE users; INSERT INTO backup SELECT * FROM users").await;
    let (alice_id, alice_token) = a.create_user("alice", PASSWORD).await;
    a.get("me").token(&alice_token).await.assert_status(200);

    env.execute_sql("RENAME TABLE users TO replaced, backup TO users").await;
    let (bob_id, bob_token) = a.create_user("bob", PASSWORD).await;
    let order = a.check_out(&[(product_id, 1)], &bob_token).await.assert_status(201);

    assert_eq!(bob_id, alice_id);
    let order_id = order.get_string("id");
    for request in [
        a.get("me").token(&alice_token),
        a.get("orders").token(&alice_token),
        a.cancel_order(&order_id, &alice_token),
        a.check_out(&[(product_id, 1)], &alice_token),
    ] {
        request.await.assert_problem(401, "unauthorized");
    }
    assert_eq!(env.get_order_statuses().await, [(order_id, "pending".to_owned())].into());
}

#[tokio::test]
async fn token_from_another_database_with_the_same_secret_is_rejected() {
    let (env, other_env) = tokio::join!(TestEnvironment::new(), TestEnvironment::new());
    let a = env.start_instance().await;

    a.get("admin/audit").token(&other_env.admin_token).await.assert_status(401);
}
