//! The CSV import, over HTTP and from the command line.

use encoding_rs::GB18030;
use flashmart_stack::wait_until;
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::harness::{AssertProblem, Instance, Method, Request, TestEnvironment};

const PATH: &str = "admin/products/import";
const COUNT_PRODUCTS: &str = "SELECT COUNT(*) FROM products";
const SELECT_ROWS: &str = "
    SELECT CONCAT_WS('|', name, price_cents, available, NULLIF(description, ''), category, image_url)
    FROM products JOIN product_stock ON product_id = id ORDER BY id";

fn import_file(instance: &Instance, file: impl Into<Vec<u8>>) -> Request {
    instance.request_as_admin(Method::POST, PATH).header("content-type", "text/csv").bytes(file)
}

#[tokio::test]
async fn files_from_spreadsheets_are_read_exactly() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let cases: &[(&str, &[&str])] = &[
        ("name,price,stock\nA,19.99,5\nB,0.29,0\nC,7,1.0", &["A|1999|5", "B|29|0", "C|700|1"]),
        ("name,price,stock\nA,90071992547409.91,1", &["A|9007199254740991|1"]),
        ("\u{feff}Stock , NAME,Price,Image URL,,\r\n5,A,1.5,/a,,\r\n,,,,,\r\n", &["A|150|5|/a"]),
        ("sep=;\nname;price;stock\nA, b;1.234,50 €;1.000", &["A, b|123450|1000"]),
        ("Spring list\t\t\n\nname\tprice\tstock\nA\t1\u{a0}234,5\t1 000", &["A|123450|1000"]),
        ("name,price,stock\nTotal\0,1,1", &["Total|100|1"]),
        ("name,price,stock\rA,\"$1,299\",\"1,000\"\r", &["A|129900|1000"]),
        (
            "名称,价格（元）,库存,描述,分类,图片\r\n茶,￥１９.９,3,\"a \"\"b\"\"\r\nc\",食品,/t",
            &["茶|1990|3|a \"b\"\nc|食品|/t"],
        ),
        ("name,price,stock,description\n27\" =1+1,5元,1", &["27\" =1+1|500|1"]),
    ];
    let mut expected_rows = Vec::<&str>::new();
    for (file, rows) in cases {
        let response = import_file(&a, *file).await.assert_status(201);
        assert_eq!(response.body, json!({"imported": rows.len()}));
        expected_rows.extend(*rows);
        assert_eq!(env.query_strings(SELECT_ROWS).await, expected_rows);
    }
    env.assert_audit_balanced().await;
}

#[tokio::test]
async fn invalid_files_import_nothing_and_errors_name_row_and_column() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    for (file, expected) in [
        ("", "row 1: found no header row"),
        ("name,price,stock\n", "row 1: no product follows"),
        ("name,price\nA,1", "row 1: missing column stock"),
        ("name,price,stock,colour\nA,1,1,red", "row 1, column colour: unknown column"),
        ("name,price (cents),stock\nA,1,1", "column price (cents): unknown column"),
        ("name,price,stock,价格\nA,1,1,2", "column 价格: repeats the column price"),
        ("name,price,stock\nA,1,1\n\nB,-1,1", "row 4, column price: must be an amount"),
        ("name,price,stock\n\"A\nB\",1,1\n ,1,1", "row 3 (line 4), column name: must have 1 to"),
        ("name,price,stock\nA,19,99,5", "row 2, column 4: \"5\" is in a column without a header"),
        ("name,price,stock\nA,1.234,5", "column price: \"1.234\" is ambiguous: write \"1234\""),
        ("name;price;stock\nA;1,234;5", "column price: \"1,234\" is ambiguous"),
        ("name,price,stock\nA,1.5,1.000", "column stock: \"1.000\" is ambiguous"),
        (
            "name,price,stock\nA,1,1\nB,2,3\n合计,3,4",
            "row 4: \"合计\" is the sum of the rows above",
        ),
        ("name,price,stock\nA,0.125,1", "has more than 2 decimal places"),
        ("name,price,stock\nA,$1,1\nB,€1,1", "row 3, column price: \"€1\" is in €"),
        ("name,price,stock\nA,90071992547409.92,1", "is too large"),
        ("name,price,stock\nA,1,1000000001", "column stock: must be between 0 and 1000000000"),
        ("name,price,stock,图片\nA,1,1,javascript:x", "row 2, column 图片: must be an http"),
        ("name,price,stock,描述\nA,1,1,\"open\nB,1,1,x\n", "row 2: a cell's opening \" is not"),
    ] {
        let response = import_file(&a, file).await.assert_problem(422, "invalid");
        assert!(response.get_string("detail").contains(expected), "{file:?}: {response:?}");
    }
    let response = import_file(&a, format!("name,price,stock\n{}", "A,x,y\n".repeat(99))).await;
    let errors = response.body["errors"].as_array().unwrap();
    assert_eq!(
        (errors.len(), &errors[3]["row"], &errors[3]["column"]),
        (100, &json!(3), &json!("stock"))
    );
    let buyer_token = env.create_buyer_token().await;
    a.post(PATH).token(&buyer_token).bytes("name,price,stock\nA,1,1").await.assert_status(403);
    assert_eq!(env.query_i64(COUNT_PRODUCTS).await, 0);
}

#[tokio::test]
async fn gb18030_file_needs_the_encoding_that_the_error_names() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let file = GB18030.encode("名称,价格,库存\r\n龙井茶,24.50,3\r\n").0.into_owned();
    let response = import_file(&a, file.clone()).await.assert_problem(422, "invalid");
    assert!(response.get_string("detail").contains("?encoding=gb18030"));
    let import_as = |name| a.request_as_admin(Method::POST, &format!("{PATH}?encoding={name}"));
    import_as("unknown").bytes(file.clone()).await.assert_problem(400, "malformed");
    import_as("gb18030").bytes(file.clone()).await.assert_status(201);

    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a.csv"), file).unwrap();
    let build_command = |arguments| env.build_command(arguments).current_dir(&directory);
    let error = build_command("import-products a.csv").expect_error_line().await;
    assert!(error.contains("--encoding gb18030"), "{error}");
    let stdout = build_command("import-products a.csv --encoding GB18030").expect_success().await;
    assert_eq!(stdout, "Imported 1 product.\n");
    assert_eq!(env.query_strings(SELECT_ROWS).await, ["龙井茶|2450|3"; 2]);
}

#[tokio::test]
async fn import_is_atomic_idempotent_and_visible_on_every_instance() {
    let env = TestEnvironment::new().await;
    let [a, b] = env.start_two_instances().await;
    let file = format!("name,price,stock\n{}Last,1,1", "A,1,1\n".repeat(1024));
    // MySQL rejects the second INSERT.
    env.execute_sql("ALTER TABLE products ADD CONSTRAINT not_last CHECK (name <> 'Last')").await;
    import_file(&a, &*file).idempotency_key("key").await.assert_status(500);
    assert_eq!(env.query_i64(COUNT_PRODUCTS).await, 0);
    env.execute_sql("ALTER TABLE products DROP CONSTRAINT not_last").await;

    let first_id = a.create_product(0).await + 1;
    b.get(&format!("products/{first_id}")).await.assert_status(404);
    import_file(&a, &*file).idempotency_key("key").await.assert_status(201);
    b.get(&format!("products/{first_id}")).await.assert_status(200);
    let retry = import_file(&b, &*file).idempotency_key("key").await.assert_status(201);
    assert_eq!((retry.header("idempotent-replayed"), retry.get_u64("imported")), ("true", 1025));
    let other_file = import_file(&b, "name,price,stock\nB,1,1").idempotency_key("key");
    other_file.await.assert_problem(422, "key_reused");
    assert_eq!(env.query_i64(COUNT_PRODUCTS).await, 1026);
}

#[tokio::test]
async fn upload_may_exceed_the_connection_budget_but_not_the_file_limit() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    // Invalid UTF-8 shows that the whole file arrived, without the cost of parsing it.
    let build_file = |size| [vec![b'a'; size], vec![0xff]].concat();
    let response = import_file(&a, build_file(30 << 20)).await.assert_problem(422, "invalid");
    assert_eq!(response.body["field"], "encoding");
    import_file(&a, build_file(64 << 20)).await.assert_problem(413, "too_large");
}

#[tokio::test]
async fn second_import_is_rejected_while_an_upload_is_in_progress() {
    let env = TestEnvironment::new().await;
    let a = env.start_instance().await;
    let mut upload = TcpStream::connect(&a.address).await.unwrap();
    let head = format!(
        "POST /api/v1/{PATH} HTTP/1.1\r\nHost: shop\r\nAuthorization: Bearer {}\r\n\
         Content-Length: 100\r\n\r\nname,price,stock\nA,1,1\n",
        env.admin_token
    );
    upload.write_all(head.as_bytes()).await.unwrap();
    let get_outcome = async || import_file(&a, "").await.outcome();
    wait_until("the upload holds the lock", async || get_outcome().await == "overloaded").await;
    a.create_product(1).await;
    drop(upload);
    assert_eq!(get_outcome().await, "invalid");
    assert_eq!(env.query_i64(COUNT_PRODUCTS).await, 1, "a truncated upload imports nothing");
}
