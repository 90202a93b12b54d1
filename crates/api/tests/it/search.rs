//! Categories, image URLs, search and the sample products.

use std::collections::HashSet;

use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;

use crate::harness::{AssertProblem, Instance, Method, TestEnvironment};

/// Follows `next` to the end. Returns each page's values of `name`, or its items if they are strings.
async fn list_pages(instance: &Instance, path: &str) -> Vec<Vec<String>> {
    let (mut pages, mut after) = (Vec::new(), String::new());
    loop {
        let page = instance.get(&format!("{path}&after={after}")).await.assert_status(200).body;
        let get_name = |item: &Value| item.get("name").unwrap_or(item).as_str().unwrap().to_owned();
        pages.push(page["items"].as_array().unwrap().iter().map(get_name).collect());
        after = match &page["next"] {
            Value::Null => return pages,
            Value::String(name) => name.clone(),
            id => id.to_string(),
        };
    }
}

#[tokio::test]
async fn category_and_image_url_are_validated_kept_and_cleared() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let path = format!("products/{}", a.create_product(1).await);
    let patch = |body| a.request_as_admin(Method::PATCH, &path).json(body);
    for (body, expected) in [
        (json!({"category": " 茶 ", "image_url": "/a.png"}), json!(["茶", "/a.png"])),
        (json!({"name": "Pot"}), json!(["茶", "/a.png"])),
        (json!({"image_url": "HTTPS://a.test/b"}), json!(["茶", "HTTPS://a.test/b"])),
        (json!({"image_url": null}), json!(["茶", null])),
        (json!({"category": null}), json!([null, null])),
    ] {
        patch(body).await.assert_status(200);
        let product = a.get(&path).await.body;
        assert_eq!(json!([product["category"], product["image_url"]]), expected);
    }
    for url in ["javascript:x", "data:,", "//a.test", "/\\a.test", "/\t/a.test", "a.png", "http://"]
    {
        let response = patch(json!({"image_url": url})).await.assert_problem(422, "invalid");
        assert_eq!(response.body["field"], "image_url");
    }
    patch(json!({"category": "茶".repeat(101)})).await.assert_problem(422, "invalid");
}

#[tokio::test]
async fn search_matches_plain_text_in_any_script_and_categories_are_exact() {
    let env = TestEnvironment::new().await;
    env.execute_sql(
        r"INSERT INTO products (name, price_cents, category) VALUES
          ('Éclair 100%', 1, '🍎'), ('ΟΔΟΣ a_b', 1, '🍐'), ('Чайник a\\b', 1, 'Tea'),
          ('西湖龙井茶 🍎', 1, 'Tea'), ('红茶 🍐', 1, NULL)",
    )
    .await;
    let a = env.start_instance().await;
    for (substring, expected) in [
        ("éCL", "Éclair 100%"),
        ("%", "Éclair 100%"),
        ("οδος", "ΟΔΟΣ a_b"),
        ("_", "ΟΔΟΣ a_b"),
        ("чайн", r"Чайник a\b"),
        ("\\", r"Чайник a\b"),
        ("井", "西湖龙井茶 🍎"),
        ("🍐", "红茶 🍐"),
    ] {
        let path =
            format!("products?q={}", byte_serialize(substring.as_bytes()).collect::<String>());
        assert_eq!(list_pages(&a, &path).await, [[expected]], "q={substring}");
    }
    assert_eq!(list_pages(&a, "products?q=茶&limit=1").await, [["西湖龙井茶 🍎"], ["红茶 🍐"]]);
    assert_eq!(list_pages(&a, "products?q=茶&category=Tea").await, [["西湖龙井茶 🍎"]]);
    assert_eq!(list_pages(&a, "products?category=🍐").await, [["ΟΔΟΣ a_b"]]);
    assert_eq!(list_pages(&a, "categories?limit=2").await, [vec!["Tea", "🍎"], vec!["🍐"]]);
    a.get(&format!("products?q={}", "a".repeat(201))).await.assert_problem(400, "malformed");
}

#[tokio::test]
async fn search_finds_matches_at_window_boundaries_across_gaps_in_the_ids() {
    let env = TestEnvironment::new().await;
    env.execute_sql(
        "INSERT INTO products (id, name, price_cents)
         WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < 199)
         SELECT id * 1000000, IF(id IN (1000, 1001, 11000, 11001), CONCAT('rare ', id), 'x'), 1
         FROM (SELECT a.n * 200 + b.n + 1 AS id FROM numbers a, numbers b WHERE a.n < 56) AS ids",
    )
    .await;
    let a = env.build_instance().without_warm_up().start().await;
    for limit in [1, 20] {
        let names = list_pages(&a, &format!("products?q=RARE&limit={limit}")).await.concat();
        assert_eq!(names, ["rare 1000", "rare 1001", "rare 11000", "rare 11001"]);
    }
}

#[tokio::test]
async fn sample_products_are_bilingual_and_have_distinct_cacheable_pictures() {
    let env = TestEnvironment::new().await;
    env.build_command("seed --products 30").expect_success().await;
    let a = env.start_instance().await;
    let mut pictures = HashSet::new();
    for product in a.get("products?limit=30").await.body["items"].as_array().unwrap() {
        for field in ["name", "description", "category"] {
            let text = product[field].as_str().unwrap();
            assert!(!text.is_ascii() && text.contains(|c: char| c.is_ascii_lowercase()), "{text}");
        }
        let picture = a.get(product["image_url"].as_str().unwrap()).await.assert_status(200);
        assert_eq!(picture.header("content-type"), "image/svg+xml");
        assert!(picture.header("cache-control").contains("max-age=31536000"));
        assert!(picture.header("content-security-policy").starts_with("default-src 'none'"));
        pictures.insert(picture.body.to_string());
    }
    assert_eq!(pictures.len(), 30);
    for name in ["unknown", "tea-0", "tea-%3Cb%3E"] {
        let response = a.get(&format!("/images/samples/{name}.svg")).await.assert_status(404);
        assert_eq!(response.header("cache-control"), "no-cache");
    }
}
