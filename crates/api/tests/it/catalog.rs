//! Products, pagination and best-sellers.

use flashmart_stack::wait_until;
use serde_json::{Value, json};

use crate::harness::{Instance, Method, TestEnvironment, build_sale_body};

#[tokio::test]
async fn updating_and_deleting_a_product_leaves_its_orders_unchanged() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    let name = "茶壶 🫖 '); DROP TABLE products; -- {ids} \\";
    let body = json!({"name": format!(" {name}\r\n"), "price_cents": 1000, "stock": 5});
    let created = a.request_as_admin(Method::POST, "products").json(body).await.assert_status(201);
    let etag = created.header("ETag");
    let expected = json!({
        "id": 1, "name": name, "description": "", "price_cents": 1000,
        "category": null, "image_url": null,
    });
    assert_eq!(created.body, expected);
    assert_eq!(a.get("products/1").await.body, expected);
    let head = a.request(Method::HEAD, "products/1").await.assert_status(200);
    assert_eq!((head.header("ETag"), &head.body), (etag, &json!("")));
    let get_if_modified = || a.get("products/1").header("If-None-Match", etag);
    get_if_modified().await.assert_status(304);

    let create_sale = |stock| {
        a.request_as_admin(Method::POST, "sales").json(build_sale_body(1, stock, json!({})))
    };
    assert_eq!(create_sale(6).await.outcome(), "sold_out");
    let sale_id = create_sale(2).await.assert_status(201).get_u64("id");
    let purchase = a.purchase(sale_id, &token).await.assert_status(201);
    let checkout = a.check_out(&[(1, 2)], &token).await.assert_status(201);
    assert_eq!(a.restock_product(1, 10).await.get_u64("available"), 11);

    let update_if_match = || a.update_price(1, 7).header("If-Match", etag);
    let delete_product = || a.request_as_admin(Method::DELETE, "products/1");
    assert_eq!(update_if_match().await.assert_status(200).get_string("name"), name);
    update_if_match().await.assert_status(412);
    delete_product().header("If-Match", etag).await.assert_status(412);
    assert_eq!(get_if_modified().await.assert_status(200).get_u64("price_cents"), 7);

    delete_product().await.assert_status(204);
    for request in [
        a.get("products/1"),
        a.get("products/1/stock"),
        delete_product(),
        update_if_match(),
        a.restock_product(1, 10),
        a.check_out(&[(1, 1)], &token),
    ] {
        request.await.assert_status(404);
    }
    assert_eq!(a.purchase(sale_id, &env.admin_token).await.outcome(), "sale_not_open");
    let orders = a.get("orders").token(&token).await;
    assert_eq!(orders.body["items"], json!([checkout.body, purchase.body]));
    a.cancel_order(&checkout.get_string("id"), &token).await.assert_status(200);
    a.pay_order(&purchase.get_string("id"), &token).await.assert_status(200);
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn product_inserted_by_sql_has_no_stock_until_restocked() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    env.execute_sql("INSERT INTO products (id, name, price_cents) VALUES (7, 'Wok', 9)").await;

    wait_until("product 7 is visible", async || {
        a.get("products/7/stock").await.body == json!({"available": 0})
    })
    .await;
    assert_eq!(a.check_out(&[(7, 1)], &token).await.outcome(), "sold_out");
    a.restock_product(7, 1).await.assert_status(200);
    assert_eq!(a.check_out(&[(7, 1)], &token).await.get_u64("total_cents"), 9);
    env.assert_audit_balanced().await;
}

/// Returns the ids on each page of the list at `path`, with a page size of 2.
async fn get_ids_by_page(instance: &Instance, path: &str, token: &str) -> Value {
    let (mut pages, mut cursor) = (Vec::new(), String::new());
    while cursor != "null" {
        let request = instance.get(&format!("{path}?limit=2&after={cursor}")).token(token);
        let page = request.await.assert_status(200).body;
        let items = page["items"].as_array().unwrap().iter();
        pages.push(items.map(|item| item["id"].clone()).collect::<Value>());
        cursor = page["next"].to_string().replace('"', "");
    }
    pages.into()
}

#[tokio::test]
async fn lists_are_paginated_and_best_sellers_count_only_pending_and_paid_orders() {
    let env = TestEnvironment::new().await;
    let (a, token) = (env.start_instance().await, env.create_buyer_token().await);
    // All the stock of products 1 to 4 is allocated to sales, and must not count as sold.
    let sale_ids = a.create_sale_per_strategy(100).await;
    let product_id = a.create_product(100).await;
    let mut order_ids = Vec::new();
    for request in [
        a.purchase(sale_ids[0], &token).json(json!({"quantity": 2})),
        a.purchase(sale_ids[1], &token).json(json!({"quantity": 7})),
        a.purchase(sale_ids[2], &token).json(json!({"quantity": 9})),
        a.check_out(&[(product_id, 3)], &token),
    ] {
        order_ids.push(request.await.assert_status(201).get_string("id"));
    }
    a.cancel_order(&order_ids[2], &token).await.assert_status(200);
    env.execute_sql("UPDATE sales SET ends_at = UTC_TIMESTAMP(3) WHERE id = 1").await;
    let select_settled = "SELECT settled FROM sale_stock WHERE sale_id = 1";
    wait_until("sale 1 is settled", async || env.query_i64(select_settled).await == 1).await;

    assert_eq!(get_ids_by_page(&a, "products", &token).await, json!([[1, 2], [3, 4], [5]]));
    assert_eq!(get_ids_by_page(&a, "sales", &token).await, json!([[1, 2], [3, 4]]));
    assert_eq!(
        get_ids_by_page(&a, "orders", &token).await,
        json!([[order_ids[3], order_ids[2]], [order_ids[1], order_ids[0]]])
    );

    let build_ranking = |entries: &[(u64, u64)]| -> Value {
        entries.iter().map(|(id, sold)| json!({"product_id": id, "sold": sold})).collect()
    };
    let get_ranking = async || a.get("best-sellers").await.assert_status(200).body["items"].take();
    assert_eq!(get_ranking().await, build_ranking(&[(2, 7), (5, 3), (1, 2)]));
    a.request_as_admin(Method::DELETE, "products/2").await.assert_status(204);
    env.redis.process().kill();
    wait_until("the ranking is recomputed without Redis", async || {
        get_ranking().await == build_ranking(&[(5, 3), (1, 2)])
    })
    .await;
}
