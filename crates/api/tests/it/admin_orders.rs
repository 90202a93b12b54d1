//! An admin's view of the orders: filters, cancellation, refunds, the CSV export and the SQL view.

use chrono::{DateTime, TimeDelta, Utc};
use flashmart_stack::{MySql, wait_until};
use serde_json::{Value, json};

use crate::{
    harness::{
        AssertProblem, Instance, Method, Request, STRATEGIES, TestEnvironment, count_outcomes,
        database_faults::{ServiceAccount, format_order_id},
    },
    migration::load_v0_1_0_database,
};

/// A part of the first query of a page.
const PAGE_QUERY_PATTERN: &str = "ORDER BY orders.id DESC";

fn list_orders(instance: &Instance, query: &str) -> Request {
    instance.request_as_admin(Method::GET, &format!("admin/orders?{query}"))
}

fn change_order(instance: &Instance, order_id: &str, action: &str) -> Request {
    instance.request_as_admin(Method::POST, &format!("admin/orders/{order_id}/{action}"))
}

/// Follows `next` to the last page, with two orders per page.
async fn collect_order_ids(instance: &Instance, query: &str) -> Vec<String> {
    let (mut order_ids, mut after) = (Vec::new(), String::new());
    loop {
        let page = list_orders(instance, &format!("{query}&limit=2&after={after}")).await;
        let page = page.assert_status(200).body;
        let items = page["items"].as_array().unwrap().iter();
        order_ids.extend(items.map(|item| item["id"].as_str().unwrap().to_owned()));
        match page["next"].as_str() {
            Some(next) => after = next.to_owned(),
            None => return order_ids,
        }
    }
}

/// Starts an export, and returns once its headers have arrived.
async fn start_export(
    env: &TestEnvironment,
    instance: &Instance,
    query: &str,
) -> reqwest::Response {
    let url = format!("http://{}/api/v1/admin/orders?format=csv&{query}", instance.address);
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    client.get(url).bearer_auth(&env.admin_token).send().await.unwrap()
}

async fn export_records(
    env: &TestEnvironment,
    instance: &Instance,
    query: &str,
) -> Vec<csv::StringRecord> {
    let response = start_export(env, instance, query).await;
    assert_eq!(response.headers()["content-type"], "text/csv; charset=utf-8");
    let bytes = response.bytes().await.unwrap();
    assert!(bytes.starts_with("\u{feff}id,created_at,status,user_id,username,".as_bytes()));
    csv::Reader::from_reader(&*bytes).into_records().map(Result::unwrap).collect()
}

/// Inserts 2,000 paid orders of user 1, which are four pages of an export.
async fn insert_paid_orders(env: &TestEnvironment) {
    env.execute_sql(
        "INSERT INTO orders (id, user_id, status, sale_id, sale_quantity, product_id, price_cents,
                             total_cents, expires_at)
         WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 49)
         SELECT UNHEX(LPAD(HEX(1 + high.n * 50 + low.n), 32, '0')), 1, 'paid', 1, 1, 1, 5, 5, '2020-01-01'
         FROM numbers AS high, numbers AS low WHERE high.n < 40",
    )
    .await;
}

async fn create_paid_order(instance: &Instance, purchase: Request, token: &str) -> String {
    let order_id = purchase.await.assert_status(201).get_string("id");
    instance.pay_order(&order_id, token).await.assert_status(200);
    order_id
}

fn parse_time(value: &Value) -> DateTime<Utc> {
    value.as_str().unwrap().parse().unwrap()
}

#[tokio::test]
async fn every_combination_of_filters_lists_and_exports_the_matching_orders_newest_first() {
    let env = TestEnvironment::new().await;
    let (instance, tokens) = tokio::join!(env.start_instance(), env.create_buyer_tokens(2));
    let create_sale = || instance.create_sale(10, json!({"per_user_limit": 10}));
    let sale_ids = [create_sale().await, create_sale().await];
    let product_id = instance.create_product(10).await;
    let mut orders = Vec::new();
    for index in 0..18 {
        let token = &tokens[index % 2];
        let request = match sale_ids.get(index % 3) {
            Some(sale_id) => instance.purchase(*sale_id, token),
            None => instance.check_out(&[(product_id, 1)], token),
        };
        let mut order = request.await.assert_status(201);
        match index % 5 {
            0 | 1 => order = instance.pay_order(&order.get_string("id"), token).await,
            2 => order = change_order(&instance, &order.get_string("id"), "cancel").await,
            _ => {}
        }
        orders.insert(0, order.body);
    }

    for status in ["", "pending", "paid", "cancelled", "refunded"] {
        for sale_id in ["", "2", "99"] {
            for user_id in ["", "2"] {
                let filters = [("status", status), ("sale_id", sale_id), ("user_id", user_id)];
                let is_match = |order: &&Value| {
                    filters.iter().all(|(name, value)| {
                        value.is_empty() || order[name].to_string().trim_matches('"') == *value
                    })
                };
                let matches = orders.iter().filter(is_match);
                let expected: Vec<_> = matches.map(|order| order["id"].as_str().unwrap()).collect();
                let query = filters.map(|(name, value)| format!("{name}={value}")).join("&");
                assert_eq!(collect_order_ids(&instance, &query).await, expected, "{query}");
                let records = export_records(&env, &instance, &query).await;
                assert_eq!(records.iter().map(|record| &record[0]).collect::<Vec<_>>(), expected);
            }
        }
    }
    for query in ["status=shipped", "sale_id=x", "user_id=-1", "format=xlsx", "status=&status=paid"]
    {
        let response = list_orders(&instance, query).await.assert_problem(400, "malformed");
        assert!(query.starts_with(&response.get_string("field")), "{query}");
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn order_has_its_times_and_only_valid_transitions_succeed() {
    let env = TestEnvironment::new().await;
    let instance = env.start_instance().await;
    let (_, token) = instance.create_user("张伟", "correct horse").await;
    let lines = [(instance.create_product(5).await, 2)];
    let started_at = Utc::now() - TimeDelta::milliseconds(1);
    let created = instance.check_out(&lines, &token).await.assert_status(201);
    let order_id = created.get_string("id");
    assert!((started_at..Utc::now()).contains(&parse_time(&created.body["created_at"])));
    assert_eq!(created.body.get("paid_at"), Some(&Value::Null));

    change_order(&instance, &order_id, "refund").await.assert_problem(409, "order_state");
    let mut expected = instance.pay_order(&order_id, &token).await.assert_status(200).body;
    assert!((started_at..Utc::now()).contains(&parse_time(&expected["paid_at"])));
    let read_as_buyer = || instance.get(&format!("orders/{order_id}")).token(&token);
    assert_eq!(read_as_buyer().await.body, expected);
    change_order(&instance, &order_id, "cancel").await.assert_problem(409, "order_state");

    expected["status"] = json!("refunded");
    assert_eq!(change_order(&instance, &order_id, "refund").await.body, expected);
    assert_eq!(read_as_buyer().await.body, expected);
    instance.pay_order(&order_id, &token).await.assert_problem(409, "order_state");
    instance.cancel_order(&order_id, &token).await.assert_problem(409, "order_state");

    expected["username"] = json!("张伟");
    let read_as_admin =
        |id: &str| instance.request_as_admin(Method::GET, &format!("admin/orders/{id}"));
    assert_eq!(read_as_admin(&order_id).await.body, expected);
    assert_eq!(list_orders(&instance, "").await.body, json!({"items": [expected], "next": null}));
    let unknown_id = uuid::Uuid::now_v7().to_string();
    read_as_admin(&unknown_id).await.assert_problem(404, "not_found");
    change_order(&instance, &unknown_id, "refund").await.assert_problem(404, "not_found");
    assert_eq!(env.query_i64("SELECT available FROM product_stock").await, 5);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn refund_returns_the_unit_once_and_frees_the_limit_with_every_strategy() {
    let env = TestEnvironment::new().await;
    let (instances, token) = tokio::join!(env.start_two_instances(), env.create_buyer_token());
    let instance = &instances[0];

    for strategy in STRATEGIES {
        let sale_id =
            instance.create_sale(1, json!({"strategy": strategy, "per_user_limit": 1})).await;
        let purchase = || instance.purchase(sale_id, &token);
        let order_id = create_paid_order(instance, purchase(), &token).await;
        purchase().await.assert_status(409);

        change_order(instance, &order_id, "refund").await.assert_status(200);
        let order_id = create_paid_order(instance, purchase(), &token).await;

        let refunds = (0..8).map(|index| change_order(&instances[index % 2], &order_id, "refund"));
        assert_eq!(count_outcomes(refunds).await, "200: 8", "{strategy}");
        let select = format!("SELECT remaining FROM sale_stock WHERE sale_id = {sale_id}");
        assert_eq!(env.query_i64(&select).await, 1, "{strategy}");
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn export_keeps_usernames_as_text_and_marks_bad_rows() {
    let env = TestEnvironment::new().await;
    let usernames = [
        ("张伟", "张伟"),
        ("a,\"b\"\nc", "a,\"b\"\nc"),
        ("a=1+1", "a=1+1"),
        ("=1+1", "'=1+1"),
        ("a;=1+1;", "a;'=1+1;"),
        ("+1", "'+1"),
        ("-1", "'-1"),
        ("@SUM(1)", "'@SUM(1)"),
        ("\t1", "'\t1"),
        ("\r1", "'\r1"),
        (" =1", "' =1"),
        ("＝1", "'＝1"),
    ];
    let (instance, tokens) =
        tokio::join!(env.start_instance(), env.create_buyer_tokens(usernames.len()));
    let lines = [(instance.create_product(99).await, 2), (instance.create_product(99).await, 1)];
    for ((username, _), token) in usernames.iter().zip(&tokens) {
        let user_id = instance.check_out(&lines, token).await.assert_status(201).get_u64("user_id");
        let rename = sqlx::query("UPDATE users SET username = ? WHERE id = ?").bind(username);
        rename.bind(user_id).execute(&mut env.connect_sql().await).await.unwrap();
    }
    let bad_id = instance.check_out(&lines, &tokens[0]).await.get_string("id");
    let literal = format_order_id(&bad_id);
    env.execute_sql(&format!("UPDATE order_lines SET quantity = 0 WHERE order_id = {literal}"))
        .await;

    let records = export_records(&env, &instance, "").await;

    assert_eq!((&records[0][0], &records[0][2]), (&*bad_id, "invalid"));
    let exported: Vec<_> = records[1..].iter().rev().map(|record| &record[4]).collect();
    assert_eq!(exported, usernames.map(|(_, expected)| expected));
    assert_eq!(
        records[1].iter().skip(5).take(5).collect::<Vec<_>>(),
        ["", "3000", "3", "product 1 x 2 at 1000 | product 2 x 1 at 1000", ""]
    );
    assert_eq!(collect_order_ids(&instance, "").await.len(), usernames.len());
}

#[tokio::test]
async fn export_that_fails_midway_is_aborted_and_releases_its_permit() {
    let env = TestEnvironment::new().await;
    let (instance, proxy) = env.start_proxied_instance().await;
    insert_paid_orders(&env).await;
    // Only the query that loads the second page has this id among its parameters. It times out.
    let second_page = proxy.hold(uuid::Uuid::from_u128(1250).as_bytes());

    let mut response = start_export(&env, &instance, "").await;
    second_page.wait_until_reached().await;
    let mut received = Vec::new();
    let result = loop {
        match response.chunk().await {
            Ok(Some(chunk)) => received.extend(chunk),
            end => break end,
        }
    };

    assert!(result.is_err(), "the response ended normally");
    let text = String::from_utf8(received).unwrap();
    assert_eq!(text.lines().count(), 1 + 500 + 1);
    assert!(text.lines().last().unwrap().starts_with("ERROR"));
    second_page.release();
    assert_eq!(export_records(&env, &instance, "").await.len(), 2000);
}

#[tokio::test]
async fn third_concurrent_export_is_rejected_until_one_ends() {
    let env = TestEnvironment::new().await;
    let (instance, proxy) = env.start_proxied_instance().await;
    let mut running = Vec::new();
    for _ in 0..2 {
        // A connection sends the text of a statement only when it first prepares it.
        let hold = proxy.hold(PAGE_QUERY_PATTERN);
        let export = list_orders(&instance, "format=csv").spawn();
        hold.wait_until_reached().await;
        running.push((hold, export));
    }

    list_orders(&instance, "format=csv").await.assert_problem(429, "rate_limited");

    for (hold, export) in running {
        hold.release();
        export.await.unwrap().unwrap();
    }
    wait_until("an export starts", async || {
        list_orders(&instance, "format=csv").await.status == 200
    })
    .await;
}

#[tokio::test]
async fn view_shows_each_order_line_as_the_api_does() {
    let env = TestEnvironment::new().await;
    let instance = env.start_instance().await;
    let (_, token) = instance.create_user("张伟", "correct horse").await;
    let lines = [(instance.create_product(5).await, 2), (instance.create_product(5).await, 3)];
    let checkout = instance.check_out(&lines, &token).await.assert_status(201).body;
    let sale_id = instance.create_sale(1, json!({})).await;
    let purchase = instance.purchase(sale_id, &token).await.assert_status(201).body;

    let rows = env.query_strings(
        "SET time_zone = '+08:00';
         SELECT CONCAT_WS('|', order_id, created_at, status, username, product_name, quantity, line_total_cents)
         FROM order_line_details ORDER BY binary_order_id, product_id",
    );

    let format_row = |order: &Value, amounts| {
        let created_at = parse_time(&order["created_at"]).format("%F %T%.3f");
        format!("{}|{created_at}|pending|张伟|Teapot|{amounts}", order["id"].as_str().unwrap())
    };
    let expected = [(&checkout, "2|2000"), (&checkout, "3|3000"), (&purchase, "1|500")];
    assert_eq!(rows.await, expected.map(|(order, amounts)| format_row(order, amounts)));
}

#[tokio::test]
async fn upgrade_without_the_view_privilege_succeeds_and_names_the_grant() {
    let env = load_v0_1_0_database(MySql::shared().await).await;
    let account = ServiceAccount::create(&env).await;
    let name = &account.name;
    env.execute_sql(&format!("REVOKE CREATE VIEW, SHOW VIEW ON {name}.* FROM {name}")).await;
    let migrate = || env.build_command("migrate").env("DATABASE_URL", &account.database_url);

    let output = migrate().run().await;

    assert_eq!(output.exit_code, 0, "{output:?}");
    env.assert_audit_balanced().await;
    let count_sale_orders = "SELECT COUNT(*) FROM orders WHERE sale_id IS NOT NULL";
    let count_in_range = "SELECT COUNT(*) FROM orders JOIN sale_stock USING (sale_id)
                          WHERE id BETWEEN first_order_id AND last_order_id";
    assert_eq!(env.query_i64(count_in_range).await, env.query_i64(count_sale_orders).await);

    let log = output.stdout + &output.stderr;
    let grant = &log[log.find("GRANT").unwrap()..log.find(", and then").unwrap()];
    env.execute_sql(grant).await;
    assert_eq!(migrate().run().await.exit_code, 0);
    let count_orders = "SELECT COUNT(DISTINCT order_id) FROM order_line_details";
    assert_eq!(env.query_i64(count_orders).await, env.count_orders().await);
}
