//! The demo keeps its data, logins and ports between runs.

use std::{fs, path::Path};

use flashmart_stack::{Process, TempDirectory, http::Client};
use serde_json::json;

use crate::demo_fixture::{DemoFixture, LAB_EXECUTABLE, connect_to};

fn connect_to_shop(demo: &DemoFixture) -> Client {
    connect_to(demo.settings["BASE_URL"].split(',').next().unwrap())
}

/// Runs a demo that must refuse to start, and returns its output.
async fn run_refused_demo(data_directory: &Path, arguments: &[&str]) -> String {
    let directory = TempDirectory::new().unwrap();
    let builder = Process::builder(LAB_EXECUTABLE).arg("demo").args(arguments);
    let builder = builder.arg("--env-file").arg(directory.path().join("demo.env"));
    let process = builder.arg("--data-dir").arg(data_directory).start().await.unwrap();
    assert!(!process.wait().await.success());
    process.log()
}

#[tokio::test]
async fn data_and_logins_survive_a_crash_and_a_new_sale_opens_if_none_is_open() {
    let demo = DemoFixture::start(&["--products", "3"]).await;
    let (before, shop) = (demo.settings.clone(), connect_to_shop(&demo));
    let credentials = json!({"username": "admin", "password": before["ADMIN_PASSWORD"]});
    let token = shop.post("tokens").json(credentials.clone()).await.get_string("token");
    let sale = format!("sales/{}", before["SALE_ID"]);
    let order = shop.post(&format!("{sale}/purchases")).token(&token).await.assert_status(201);
    let output = run_refused_demo(&demo.data_directory(), &["--reset"]).await;
    assert!(output.contains("another demo is using it"), "{output}");

    let demo = demo.restart(Process::kill, &[]).await;
    let shop = connect_to_shop(&demo);
    let stored = shop.get(&format!("orders/{}", order.get_string("id"))).token(&token).await;
    assert_eq!(stored.assert_status(200).body, order.body);
    shop.post("tokens").json(credentials).await.assert_status(201);
    assert_eq!(demo.settings["SALE_ID"], before["SALE_ID"]);
    shop.post(&format!("{sale}/end")).token(&token).await.assert_status(200);

    // Other tests' demos compete for the instances' default ports, but not for these.
    let before = demo.settings.clone();
    let demo = demo.restart(Process::interrupt, &["--products", "3"]).await;
    for name in ["DATABASE_URL", "REDIS_URL"] {
        assert_eq!(demo.settings[name], before[name]);
    }
    let new_sale = connect_to_shop(&demo).get(&format!("sales/{}", demo.settings["SALE_ID"])).await;
    assert_eq!(
        (new_sale.get_string("status").as_str(), new_sale.get_u64("remaining")),
        ("open", 100)
    );
}

#[tokio::test]
async fn reset_replaces_the_data_and_zero_products_starts_empty() {
    let demo = DemoFixture::start(&["--products", "3"]).await;
    let old_password = demo.settings["ADMIN_PASSWORD"].clone();
    demo.process.terminate();
    demo.process.wait().await;
    let output = run_refused_demo(&demo.data_directory(), &["--products", "0"]).await;
    assert!(output.contains("add --reset"), "{output}");

    let demo = demo.restart(|_| {}, &["--reset", "--products", "0"]).await;
    assert_ne!(demo.settings["ADMIN_PASSWORD"], old_password);
    for list in ["products", "sales"] {
        assert_eq!(
            connect_to_shop(&demo).get(list).await.assert_status(200).body["items"],
            json!([])
        );
    }
    assert!(demo.get_state().await["sale"].is_null());
    demo.start_load_test(10).await.assert_status(404);
}

#[tokio::test]
async fn directory_with_other_files_is_not_used_or_reset() {
    let directory = TempDirectory::new().unwrap();
    let file = directory.path().join("mysql/notes.txt");
    fs::create_dir(file.parent().unwrap()).unwrap();
    fs::write(&file, "kept").unwrap();
    let output = run_refused_demo(directory.path(), &["--reset"]).await;
    assert!(output.contains("no demo created it"), "{output}");
    assert_eq!(fs::read_to_string(file).unwrap(), "kept");
}
