//! The OpenAPI document and Swagger UI.

use serde_json::{Value, json};

use crate::harness::{Method, TestEnvironment};

/// Builds the example that Swagger UI shows for `schema`. Panics if a field has no example.
fn build_example(schema: &Value, document: &Value) -> Value {
    let candidates = [&schema["example"], &schema["examples"][0], &schema["enum"][0]];
    if let Some(value) = candidates.into_iter().find(|value| !value.is_null()) {
        value.clone()
    } else if let Some(reference) = schema["$ref"].as_str() {
        build_example(document.pointer(&reference[1..]).unwrap(), document)
    } else if let Some(variants) = schema["oneOf"].as_array() {
        build_example(variants.iter().find(|variant| variant["type"] != "null").unwrap(), document)
    } else if let Some(properties) = schema["properties"].as_object() {
        properties.iter().map(|(name, schema)| (name, build_example(schema, document))).collect()
    } else {
        assert_eq!(schema["type"], "array", "no example in {schema}");
        json!([build_example(&schema["items"], document)])
    }
}

#[tokio::test]
async fn document_matches_the_snapshot() {
    let env = TestEnvironment::new().await;
    let mut document = env.start_instance().await.get("/openapi.json").await.body;
    // The example sale opens when the instance starts.
    for field in ["starts_at", "ends_at"] {
        let pointer = format!("/components/schemas/CreateSaleRequest/example/{field}");
        *document.pointer_mut(&pointer).unwrap() = json!("[time]");
    }
    insta::with_settings!({ sort_maps => true }, {
        insta::assert_json_snapshot!("document", document);
    });
}

#[tokio::test]
async fn every_example_request_succeeds_with_a_documented_status() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let document = a.get("/openapi.json").await.body;
    a.create_sale(5, json!({})).await;
    a.restock_product(1, 500).await.assert_status(200);
    let buyer_id = a.get("me").token(&env.create_buyer_token().await).await.get_u64("id");
    let mut routes = a.list_routes().await;
    // An event needs a signature, which no example can have.
    routes.retain(|route| !route.path.contains("/webhooks/"));
    // Sign-up precedes login, login precedes the password change, and deletions are last.
    routes.sort_by_key(|route| {
        let is_delete = route.method == Method::DELETE;
        (is_delete, route.path.ends_with("/password"), route.path.ends_with("/tokens"))
    });

    let mut login_token = String::new();
    for route in routes {
        let id = if route.path.contains("orders/{id}") {
            a.check_out(&[(1, 1)], &env.admin_token).await.get_string("id")
        } else if route.path.contains("users/{id}") {
            buyer_id.to_string()
        } else if route.path.ends_with("/end") {
            a.create_sale(1, json!({})).await.to_string()
        } else {
            "1".into()
        };
        if route.path.ends_with("/refund") {
            a.pay_order(&id, &env.admin_token).await.assert_status(200);
        }
        let token = if route.path.ends_with("/password") { &login_token } else { &env.admin_token };
        let request =
            a.request(route.method.clone(), &route.path.replace("{id}", &id)).token(token);
        let response = match &route.operation["requestBody"]["content"]["application/json"]["schema"]
        {
            Value::Null => {
                let file = &route.operation["requestBody"]["content"]["text/csv"]["example"];
                request.bytes(file.as_str().unwrap_or_default()).await
            }
            schema => request.json(build_example(schema, &document)).await,
        };
        let is_documented = route.operation["responses"][response.status.to_string()].is_object();
        let name = format!("{} {}", route.method, route.path);
        assert!(response.is_success() && is_documented, "{name}: {response:?}");
        if name == "POST /api/v1/tokens" {
            login_token = response.get_string("token");
        }
    }
}

#[tokio::test]
async fn swagger_ui_loads_nothing_from_other_hosts() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let get_text =
        async |path: &str| a.get(path).await.assert_status(200).body.as_str().unwrap().to_owned();

    let page = get_text("/docs").await;
    let links: Vec<_> = ["src=\"", "href=\""]
        .iter()
        .flat_map(|attribute| page.split(attribute).skip(1))
        .map(|remainder| remainder.split('"').next().unwrap())
        .collect();
    assert!(!links.is_empty());
    for link in links {
        assert!(!link.contains("//"), "{link}");
        a.get(&format!("/docs/{link}")).await.assert_status(200);
    }
    let initializer = get_text("/docs/swagger-initializer.js").await;
    assert!(initializer.contains(r#""validatorUrl": "none""#) && !initializer.contains("://"));
}
