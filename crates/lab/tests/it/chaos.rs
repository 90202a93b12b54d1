//! One-round chaos runs: the service passes, and the checker detects each deliberate defect.

use tokio::{process::Command, sync::Mutex};

/// Returns whether the run passed, and its output. No test asserts a latency.
async fn run_chaos(arguments: &str) -> (bool, String) {
    // Concurrent runs would starve each other of CPU.
    static RUN_LOCK: Mutex<()> = Mutex::const_new(());
    let _guard = RUN_LOCK.lock().await;
    let output = Command::new(env!("CARGO_BIN_EXE_flashmart-lab"))
        .args(["chaos", "--seconds", "20", "--instances", "2", "--no-latency-check"])
        .args(arguments.split(' '))
        .output()
        .await
        .unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.success(), text)
}

async fn assert_violates(arguments: &str, expected_rules: &[&str]) {
    let (passed, output) = run_chaos(arguments).await;
    assert!(!passed, "{output}");
    for rule in expected_rules {
        assert!(output.contains(&format!("BROKEN {rule}")), "{rule}: {output}");
    }
}

#[tokio::test]
async fn service_keeps_every_promise_in_one_round_of_faults() {
    let (passed, output) = run_chaos("--seed 1").await;
    assert!(passed, "{output}");
    assert!(output.contains("Seed 1 kept every promise"), "{output}");
}

#[tokio::test]
async fn no_isolation_fault_causes_errors_for_other_requests() {
    let (passed, output) = run_chaos("--seed 1 --isolation-only").await;
    assert!(passed, "{output}");
    assert!(output.contains("LockRow") && output.contains("LoginFlood"), "{output}");
}

#[tokio::test]
async fn disabled_versions_idempotency_keys_and_rebuild_lock_are_detected() {
    let expected_rules = [
        "Bounded, an unmarked response is at most 2 s stale",
        "Exact, a purchase creates one order",
        "Shielded, a stampede causes at most one load per instance",
    ];
    assert_violates("--seed 1 --without stamps,keys,rebuild-lock", &expected_rules).await;
}

#[tokio::test]
async fn response_before_commit_is_detected() {
    assert_violates("--seed 1 --mistake early-answer", &["Durable"]).await;
}
