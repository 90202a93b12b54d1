//! The demo's startup and cleanup, and its protection against other users of the machine.

use std::{
    fs,
    path::{Path, PathBuf},
};

use flashmart_stack::{Process, TempDirectory, wait_until};
use serde_json::json;
use sqlx::{Connection, MySqlConnection};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::demo_fixture::{DemoFixture, LAB_EXECUTABLE, connect_to};

#[tokio::test]
async fn demo_serves_and_cleans_up_during_a_load_test_with_mysql_paused() {
    let demo = DemoFixture::start(&[]).await;
    let settings = &demo.settings;
    let credentials =
        json!({"username": settings["ADMIN_USERNAME"], "password": settings["ADMIN_PASSWORD"]});
    let urls: Vec<_> = settings["BASE_URL"].split(',').collect();
    assert_eq!(urls.len(), 2);
    // The second instance enforces the limit that the purchase on the first has reached.
    for (url, expected_status) in urls.into_iter().zip([201, 409]) {
        let client = connect_to(url);
        client.post("tokens").json(credentials.clone()).await.assert_status(201);
        let purchase = client.post(&format!("sales/{}/purchases", settings["SALE_ID"]));
        purchase.token(&settings["ADMIN_TOKEN"]).await.assert_status(expected_status);
    }

    demo.start_load_test(10).await.assert_status(204);
    demo.post("/api/faults", json!({"target": "mysql", "action": "hang"})).await.assert_status(204);
    demo.process.terminate();
    assert!(demo.process.wait().await.success());
    assert_eq!(list_directory(demo.directory.path()), [demo.data_directory()]);
}

#[tokio::test]
async fn demo_does_not_overwrite_an_unrelated_env_file() {
    let directory = TempDirectory::new().unwrap();
    let env_file = directory.path().join(".env");
    fs::write(&env_file, "EXISTING=1").unwrap();
    let builder = Process::builder(LAB_EXECUTABLE).args(["demo", "--env-file"]).arg(&env_file);
    let process = builder.start().await.unwrap();
    assert!(!process.wait().await.success());
    assert!(process.log().contains("no demo wrote it"));
    assert_eq!(fs::read_to_string(env_file).unwrap(), "EXISTING=1");
}

#[tokio::test]
async fn standalone_demo_with_lock_redis_is_closed_to_other_users() {
    assert_closed_to_other_users(&["--lock-redis", "--redis-password"], 2).await;
}

#[tokio::test]
async fn sentinel_demo_is_closed_to_other_users() {
    assert_closed_to_other_users(&["--redis", "sentinel", "--lock-redis"], 6).await;
}

#[tokio::test]
async fn cluster_demo_is_closed_to_other_users() {
    assert_closed_to_other_users(&["--redis", "cluster"], 6).await;
}

#[tokio::test]
async fn experiment_started_from_the_console_has_a_redis_password() {
    let demo = DemoFixture::start(&[]).await;
    demo.post("/api/experiments/avalanche", json!({"language": "en"})).await.assert_status(204);
    wait_until("the experiment's Redis is listening", async || {
        let ports = list_redis_ports(&demo);
        let mut is_listening = ports.len() == 2;
        for port in ports {
            is_listening &= TcpStream::connect(("127.0.0.1", port)).await.is_ok();
        }
        is_listening
    })
    .await;
    assert_redis_requires_password(&demo, 2).await;
}

async fn assert_closed_to_other_users(arguments: &[&str], redis_server_count: usize) {
    let demo = DemoFixture::start(arguments).await;
    for url in demo.settings["BASE_URL"].split(',') {
        let client = connect_to(url);
        let is_redis_up = async || client.get("/health/ready").await.body["redis"] == "up";
        wait_until("the instance has authenticated to Redis", is_redis_up).await;
    }
    assert_redis_requires_password(&demo, redis_server_count).await;

    let (_, mysql_address) = demo.settings["DATABASE_URL"].split_once('@').unwrap();
    let error =
        MySqlConnection::connect(&format!("mysql://root@{mysql_address}")).await.unwrap_err();
    assert!(error.to_string().contains("Access denied"), "{error}");

    let command_lines = list_command_lines(&demo);
    assert!(command_lines.iter().any(|line| line.contains("--datadir")), "{command_lines:?}");
    for secret in list_secrets(&demo) {
        assert!(secret.len() >= 16, "{secret:?}");
        assert_eq!(command_lines.iter().find(|line| line.contains(secret)), None);
    }

    #[cfg(unix)]
    for path in list_directory(demo.directory.path()) {
        use std::os::unix::fs::MetadataExt;
        let expected_mode = if path == demo.env_file { 0o600 } else { 0o700 };
        assert_eq!(fs::metadata(&path).unwrap().mode() & 0o777, expected_mode, "{path:?}");
    }
}

async fn assert_redis_requires_password(demo: &DemoFixture, expected_server_count: usize) {
    let ports = list_redis_ports(demo);
    assert_eq!(ports.len(), expected_server_count);
    for port in ports {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        stream.write_all(b"PING\r\n").await.unwrap();
        let reply = BufReader::new(stream).lines().next_line().await.unwrap().unwrap();
        assert!(reply.starts_with("-NOAUTH"), "port {port}: {reply}");
    }
}

/// The port of every Redis server and sentinel, from its `redis.conf`.
fn list_redis_ports(demo: &DemoFixture) -> Vec<u16> {
    let directories = list_directory(demo.directory.path()).into_iter();
    let configs = directories.filter_map(|path| fs::read_to_string(path.join("redis.conf")).ok());
    let parse_port =
        |config: String| config.lines().find_map(|it| it.strip_prefix("port ")?.parse().ok());
    configs.filter_map(parse_port).collect()
}

/// Every password and token in the env file, including those inside URLs.
fn list_secrets(demo: &DemoFixture) -> Vec<&str> {
    let mut secrets = Vec::new();
    for (name, value) in &demo.settings {
        if ["PASSWORD", "TOKEN"].iter().any(|word| name.contains(word)) {
            secrets.push(value.as_str());
        }
        if let Some((user_info, _)) = value.split_once('@') {
            secrets.extend(user_info.rsplit(':').next());
        }
        secrets.extend(
            ["token=", "password="].iter().filter_map(|key| Some(value.split_once(key)?.1)),
        );
    }
    secrets
}

/// The command lines of the demo and its child processes.
fn list_command_lines(demo: &DemoFixture) -> Vec<String> {
    let mut system = System::new().unwrap();
    let with_command_line = ProcessRefreshKind::nothing().with_cmd(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, with_command_line);
    let demo_pid = sysinfo::Pid::from_u32(demo.process.pid());
    let processes = system.processes().values();
    let processes = processes.filter(|it| it.pid() == demo_pid || it.parent() == Some(demo_pid));
    processes.map(|process| format!("{:?}", process.cmd())).collect()
}

fn list_directory(directory: &Path) -> Vec<PathBuf> {
    fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()).collect()
}
