//! `GET /admin/users` and `PATCH /admin/users/{id}`.

use serde_json::{Value, json};

use crate::harness::{AssertProblem, Instance, Method, Request, TestEnvironment};

fn update_user(instance: &Instance, user_id: u64, body: Value) -> Request {
    instance.request_as_admin(Method::PATCH, &format!("admin/users/{user_id}")).json(body)
}

#[tokio::test]
async fn role_change_applies_to_existing_tokens_on_both_instances() {
    let env = TestEnvironment::new().await;
    let [a, b] = env.start_two_instances().await;
    let (user_id, token) = a.create_user("alice", "correct horse").await;
    assert_eq!(b.get("me").token(&token).await.get_string("role"), "buyer");

    for (role, expected_status) in [("admin", 200), ("buyer", 403)] {
        let updated = update_user(&a, user_id, json!({"role": role})).await.assert_status(200);
        let expected = json!({"id": user_id, "username": "alice", "role": role, "disabled": false});
        assert_eq!(updated.body, expected);
        for instance in [&b, &a] {
            instance.get("admin/audit").token(&token).await.assert_status(expected_status);
            assert_eq!(instance.get("me").token(&token).await.get_string("role"), role);
        }
    }
}

#[tokio::test]
async fn admin_cannot_demote_or_disable_their_own_account() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let initial_checksums = env.get_table_checksums().await;

    for body in [
        json!({"role": "buyer"}),
        json!({"disabled": true}),
        json!({"role": "admin", "disabled": true}),
    ] {
        update_user(&a, 1, body).await.assert_problem(409, "own_account");
    }
    update_user(&a, 1, json!({"role": "admin", "disabled": false})).await.assert_status(200);
    assert_eq!(env.get_table_checksums().await, initial_checksums);
}

#[tokio::test]
async fn invalid_user_update_is_rejected() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let (user_id, _) = a.create_user("alice", "correct horse").await;
    let initial_checksums = env.get_table_checksums().await;

    for (field, value) in
        [("role", json!("root")), ("disabled", json!(1)), ("username", json!("x"))]
    {
        let response = update_user(&a, user_id, json!({field: value})).await.assert_status(422);
        assert_eq!(response.get_string("field"), field);
    }
    update_user(&a, 999, json!({"disabled": true})).await.assert_problem(404, "not_found");
    assert_eq!(env.get_table_checksums().await, initial_checksums);
}

#[tokio::test]
async fn users_are_paginated_and_found_by_username() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let alice = a.sign_up("Alice", "correct horse").await.assert_status(201).body;
    let zhang = a.sign_up("张伟", "correct horse").await.assert_status(201).body;
    let list_users = async |query: &str| {
        let request = a.request_as_admin(Method::GET, &format!("admin/users?{query}"));
        request.await.assert_status(200).body
    };

    let first_page = list_users("limit=2").await;
    assert_eq!(first_page["items"][0]["role"], "admin");
    assert_eq!(first_page["items"][1], alice);
    let cursor = first_page["next"].to_string().replace('"', "");
    assert_eq!(
        list_users(&format!("after={cursor}")).await,
        json!({"items": [zhang], "next": null})
    );

    for (username, expected) in [
        ("alice", json!([alice])),
        ("%20ＡＬＩＣＥ", json!([alice])),
        ("张伟", json!([zhang])),
        ("%25", json!([])),
        ("nobody", json!([])),
    ] {
        assert_eq!(
            list_users(&format!("username={username}")).await["items"],
            expected,
            "{username}"
        );
    }
}
