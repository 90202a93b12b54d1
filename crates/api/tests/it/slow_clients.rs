//! Clients that request large responses, never read them or never finish a request get bounded
//! memory, bandwidth and connection time.

use std::{
    io::ErrorKind,
    time::{Duration, Instant},
};

use flashmart_stack::wait_until;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream},
    time::sleep,
};

use crate::harness::{Instance, Response, TestEnvironment};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;
const MAX_PAGE_BYTES: usize = 256 * KIB;
const PRODUCT_COUNT: u64 = 200;
const LIVENESS_REQUEST: &str = "GET /health/live HTTP/1.1\r\nHost: test\r\n\r\n";

/// Inserts products with the longest description: 30 kB of JSON, or 60 kB for every tenth, whose
/// characters are all escaped.
async fn start_with_long_descriptions() -> (TestEnvironment, Instance) {
    let environment = TestEnvironment::new().await;
    let format_row = |id| {
        let character = if id % 10 == 0 { "CHAR(1 USING utf8mb4)" } else { "'茶'" };
        format!("({id}, 'Teapot', REPEAT({character}, 10000), 1000)")
    };
    let rows = (1..=PRODUCT_COUNT).map(format_row).collect::<Vec<_>>().join(", ");
    let insert = format!("INSERT INTO products (id, name, description, price_cents) VALUES {rows}");
    environment.execute_sql(&insert).await;
    let instance = environment.start_instance().await;
    (environment, instance)
}

fn get_content_length(response: &Response) -> usize {
    response.header("Content-Length").parse().unwrap()
}

/// Follows `next` through `path`, asserting the size of each page. Returns the items' ids.
async fn read_all_pages(instance: &Instance, path: &str, token: &str) -> Vec<Value> {
    let (mut ids, mut after) = (Vec::new(), String::new());
    loop {
        let request = instance.get(&format!("{path}?limit=100&after={after}")).token(token);
        let page = request.await.assert_status(200);
        let page_bytes = get_content_length(&page);
        assert!(page_bytes <= MAX_PAGE_BYTES, "a page of {path} has {page_bytes} bytes");
        ids.extend(page.body["items"].as_array().unwrap().iter().map(|item| item["id"].clone()));
        after = match &page.body["next"] {
            Value::Null => return ids,
            next => next.to_string().replace('"', ""),
        };
    }
}

#[tokio::test]
async fn pages_have_at_most_256_kib_and_next_reaches_every_item() {
    const ORDER_COUNT: usize = 60;
    let (environment, instance) = start_with_long_descriptions().await;
    let token = &environment.admin_token;

    let product_ids = read_all_pages(&instance, "products", token).await;
    assert_eq!(product_ids, (1..=PRODUCT_COUNT).collect::<Vec<_>>());

    // An order with 100 lines has 5 kB of JSON.
    let mut cart = Vec::new();
    for _ in 0..100 {
        cart.push((instance.create_product(ORDER_COUNT as u64).await, 1));
    }
    let mut expected_ids = Vec::new();
    for _ in 0..ORDER_COUNT {
        let order_id = instance.check_out(&cart, token).await.assert_status(201).get_string("id");
        instance.pay_order(&order_id, token).await.assert_status(200);
        expected_ids.push(order_id);
    }
    let mut order_ids = read_all_pages(&instance, "orders", token).await;
    order_ids.sort_by_key(Value::to_string);
    expected_ids.sort();
    assert_eq!(order_ids, expected_ids);
}

#[tokio::test]
async fn uncached_pages_are_throttled_per_address_while_purchases_succeed() {
    const BYTES_PER_SECOND: f64 = (8 * MIB) as f64;
    /// The initial burst, and the pages in flight when the budget runs out.
    const BURST_SECONDS: f64 = 2.0;
    const LOAD_DURATION: Duration = Duration::from_secs(3);
    let (environment, instance) = start_with_long_descriptions().await;
    let sale_id = instance.create_sale(1000, json!({"per_user_limit": 1000})).await;

    let started_at = Instant::now();
    let read_pages = async || {
        let (client, mut byte_count) = (reqwest::Client::builder().no_proxy().build().unwrap(), 0);
        while started_at.elapsed() < LOAD_DURATION {
            let (after, limit) = (rand::random_range(0..100), rand::random_range(50..=100));
            let url =
                format!("http://{}/api/v1/products?after={after}&limit={limit}", instance.address);
            let response = client.get(url).send().await.unwrap();
            assert!(matches!(response.status().as_u16(), 200 | 429), "{response:?}");
            byte_count += response.bytes().await.unwrap().len();
        }
        byte_count
    };
    let purchase = async {
        while started_at.elapsed() < LOAD_DURATION {
            instance.purchase(sale_id, &environment.admin_token).await.assert_status(201);
            sleep(Duration::from_millis(50)).await;
        }
    };
    let (byte_counts, ()) = tokio::join!(join_all((0..16).map(|_| read_pages())), purchase);

    let (byte_count, elapsed) = (byte_counts.iter().sum::<usize>(), started_at.elapsed());
    let max_byte_count = BYTES_PER_SECOND * (elapsed.as_secs_f64() + BURST_SECONDS);
    assert!(byte_count as f64 <= max_byte_count, "{byte_count} bytes in {elapsed:?}");
}

/// A connection that writes `filler` periodically and reads nothing.
struct StalledClient {
    stream: TcpStream,
    filler: &'static str,
}

impl StalledClient {
    /// Connects with a small receive buffer, and sends `prefix`.
    async fn connect(instance: &Instance, prefix: &str, filler: &'static str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(4 * KIB as u32).unwrap();
        let mut stream = socket.connect(instance.address.parse().unwrap()).await.unwrap();
        stream.write_all(prefix.as_bytes()).await.unwrap();
        Self { stream, filler }
    }

    /// Waits until a write fails, which shows that the server has closed its socket.
    async fn wait_until_closed(self, description: &str) {
        wait_until(&format!("the server closes {description}"), async || {
            sleep(Duration::from_millis(500)).await;
            let result = self.stream.try_write(self.filler.as_bytes());
            result.is_err_and(|error| error.kind() != ErrorKind::WouldBlock)
        })
        .await;
    }
}

#[tokio::test]
async fn a_request_that_never_ends_is_closed() {
    const CHUNK: &str = "1\r\n \r\n";
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;

    let mut clients = Vec::new();
    // Handlers that ignore the body, read it, reject the caller, and do not exist.
    for target in ["GET /health/live", "POST /api/v1/users", "POST /api/v1/orders", "PUT /none"] {
        let head = format!("{target} HTTP/1.1\r\nHost: test\r\nTransfer-Encoding: chunked\r\n\r\n");
        clients.push((target, StalledClient::connect(&instance, &head, CHUNK).await));
    }
    let fixed_length = "GET /health/live HTTP/1.1\r\nHost: test\r\nContent-Length: 100000\r\n\r\n";
    clients.push(("a sized body", StalledClient::connect(&instance, fixed_length, " ").await));

    let partial_head = "GET /health/live HTTP/1.1\r\nHost: test\r\nX-Padding: ";
    clients.push(("first headers", StalledClient::connect(&instance, partial_head, "a").await));
    let mut keep_alive = StalledClient::connect(&instance, LIVENESS_REQUEST, "a").await;
    assert_eq!(read_status_line(&mut keep_alive.stream).await, "HTTP/1.1 200");
    keep_alive.stream.write_all(partial_head.as_bytes()).await.unwrap();
    clients.push(("second headers", keep_alive));

    // Below the keep-alive timeout of 75 s, which must not be what closes them.
    join_all(clients.into_iter().map(async |(name, client)| {
        let closed = tokio::time::timeout(Duration::from_secs(60), client.wait_until_closed(name));
        closed.await.unwrap_or_else(|_| panic!("{name}: the connection is still open"));
    }))
    .await;
}

async fn read_status_line(stream: &mut TcpStream) -> String {
    let mut status_line = [0; "HTTP/1.1 200".len()];
    stream.read_exact(&mut status_line).await.unwrap();
    String::from_utf8_lossy(&status_line).into_owned()
}

/// Returns a size from `/proc/PID/status`, in bytes.
#[cfg(target_os = "linux")]
fn read_memory_size(instance: &Instance, field: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", instance.process.pid()));
    let status = status.expect("the instance has exited");
    let value = status.lines().find_map(|line| line.strip_prefix(field)).expect("it has aborted");
    value.trim_matches(|character: char| !character.is_ascii_digit()).parse::<usize>().unwrap()
        * KIB
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn unread_responses_and_unsent_requests_fit_a_memory_limit_and_are_closed() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    const CLIENTS_PER_KIND: usize = 100;
    const MAX_GROWTH: usize = 192 * MIB;
    const PAGE_REQUEST: &str = "GET /api/v1/products?limit=100 HTTP/1.1\r\nHost: test\r\n\r\n";
    let (environment, _) = start_with_long_descriptions().await;
    // By default mimalloc maps 1 GiB at start, and RLIMIT_DATA would not limit its use of that.
    let instance =
        environment.build_instance().env("MIMALLOC_ARENA_RESERVE", "32MiB").start().await;
    let sale_id = instance.create_sale(1000, json!({"per_user_limit": 1000})).await;
    instance.get("products?limit=100").await.assert_status(200);
    let initial_size = read_memory_size(&instance, "VmRSS");
    let limit = Some((read_memory_size(&instance, "VmData") + 2 * MAX_GROWTH) as u64);
    let pid = Pid::from_raw(instance.process.pid() as i32);
    prlimit(pid, Resource::Data, Rlimit { current: limit, maximum: limit }).unwrap();

    // 40 pipelined pages exceed the kernel's send buffer, at most 4 MiB by default.
    let unread_pages = PAGE_REQUEST.repeat(40);
    let body_head = "POST /api/v1/users HTTP/1.1\r\nHost: test\r\nContent-Length: 131072\r\n\r\n";
    let unsent_body = format!("{body_head}{}", " ".repeat(120 * KIB));
    let unsent_headers = format!("GET / HTTP/1.1\r\nX-Padding: {}", "a".repeat(120 * KIB));
    let mut clients = Vec::new();
    for (name, prefix, filler) in [
        ("unread pages", &unread_pages, PAGE_REQUEST),
        ("unsent bodies", &unsent_body, " "),
        ("unsent headers", &unsent_headers, "a"),
    ] {
        for _ in 0..CLIENTS_PER_KIND {
            let client = StalledClient::connect(&instance, prefix, filler).await;
            clients.push(client.wait_until_closed(name));
        }
    }
    let purchase = async || instance.purchase(sale_id, &environment.admin_token).await;
    let (response, _) = tokio::join!(purchase(), join_all(clients));

    response.assert_status(201);
    let growth = read_memory_size(&instance, "VmHWM") - initial_size;
    assert!(growth <= MAX_GROWTH, "the resident set grew by {} MiB", growth / MIB);
    purchase().await.assert_status(201);
}

/// Other systems cap the listen backlog at 128 by default.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn connections_that_arrive_during_a_stall_are_all_served() {
    /// The kernel completes a handshake at once unless the backlog is full.
    const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
    let environment = TestEnvironment::new().await;
    let instance = environment.start_instance().await;

    instance.process.pause();
    let mut clients = Vec::new();
    for index in 0..400 {
        let connect = StalledClient::connect(&instance, LIVENESS_REQUEST, "");
        let client = tokio::time::timeout(CONNECT_TIMEOUT, connect).await;
        clients
            .push(client.unwrap_or_else(|_| panic!("the backlog is full at connection {index}")));
    }
    instance.process.resume();

    for mut client in clients {
        assert_eq!(read_status_line(&mut client.stream).await, "HTTP/1.1 200");
    }
}
