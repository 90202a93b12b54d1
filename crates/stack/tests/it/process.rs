//! Signals, exit statuses, and cleanup after the parent is killed.

#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};

use flashmart_stack::{Process, Redis, wait_until};

const IS_PARENT_VARIABLE: &str = "FLASHMART_TEST_IS_PARENT";

/// Runs a second copy of itself as the parent.
#[tokio::test]
async fn killing_the_parent_removes_a_paused_server_and_its_directory() {
    if std::env::var_os(IS_PARENT_VARIABLE).is_some() {
        let redis = Redis::start().await;
        redis.process().pause();
        eprintln!("{} {}", redis.port(), redis.directory().display());
        // Exits at EOF on stdin, in case the test fails before it kills this process.
        std::io::stdin().lines().next();
        return;
    }
    let mut parent = Command::new(std::env::current_exe().unwrap())
        .args(["killing_the_parent", "--nocapture"])
        .env(IS_PARENT_VARIABLE, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let line = BufReader::new(parent.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let (port, directory) = line.split_once(' ').unwrap();
    let is_listening = || TcpStream::connect(format!("127.0.0.1:{port}")).is_ok();
    assert!(is_listening() && Path::new(directory).exists());

    parent.kill().unwrap();
    parent.wait().unwrap();

    wait_until("the directory is removed", || async { !Path::new(directory).exists() }).await;
    wait_until("the server has exited", async || !is_listening()).await;
}

#[tokio::test]
async fn terminate_sends_sigterm_and_wait_returns_the_exit_status() {
    let script = "trap 'echo bye; exit 3' TERM; echo up; while :; do sleep 0.1; done";
    let shell = Process::builder("sh").args(["-c", script]).ready_when_logged("up");
    let process = shell.start().await.unwrap();

    process.terminate();

    assert_eq!(process.wait().await.code(), Some(3));
    assert_eq!(process.log(), "up\nbye\n");
}
