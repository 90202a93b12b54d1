//! Steps of the wall clock, injected into one process with libfaketime. The monotonic clock is
//! left unchanged, as in an NTP step.

#![cfg(target_os = "linux")]

use std::{
    env::consts::ARCH,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use chrono::{DateTime, TimeDelta, Utc};
use flashmart_stack::{MySql, wait_until};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{
    TestEnvironment,
    database_faults::{expire_orders, find_warnings},
};

/// The wall clock of every process that is started with [`Self::get_variables`].
struct FakeClock(TempDir);

impl FakeClock {
    fn new() -> Self {
        let clock = Self(TempDir::new().unwrap());
        clock.set_offset("+0");
        clock
    }

    /// `offset` is relative to the real time, for example `-1h`. It applies within a second.
    fn set_offset(&self, offset: &str) {
        // Renaming is atomic, so libfaketime never reads a partial file.
        let staging_path = self.0.path().join("staging");
        fs::write(&staging_path, offset).unwrap();
        fs::rename(staging_path, self.0.path().join("offset")).unwrap();
    }

    fn get_variables(&self) -> [(&'static str, String); 4] {
        [
            ("LD_PRELOAD", find_libfaketime().display().to_string()),
            ("FAKETIME_TIMESTAMP_FILE", self.0.path().join("offset").display().to_string()),
            ("FAKETIME_CACHE_DURATION", "1".to_owned()),
            ("DONT_FAKE_MONOTONIC", "1".to_owned()),
        ]
    }
}

fn find_libfaketime() -> PathBuf {
    let ancestors = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let multiarch_directory = format!("/usr/lib/{ARCH}-linux-gnu");
    ancestors
        .map(|directory| directory.join(".tools/lib"))
        .chain(
            [&multiarch_directory, "/usr/lib64", "/usr/lib", "/usr/local/lib"].map(PathBuf::from),
        )
        .map(|directory| directory.join("faketime/libfaketimeMT.so.1"))
        .find(|path| path.exists())
        .expect("libfaketime is not installed; scripts/test installs it")
}

#[tokio::test]
async fn orders_expire_after_the_clock_of_the_instance_steps_back() {
    let (clock, environment) = (FakeClock::new(), TestEnvironment::new().await);
    let mut builder = environment.build_instance();
    for (name, value) in clock.get_variables() {
        builder = builder.env(name, value);
    }
    let instance = builder.start().await;
    let sale_id = instance.create_sale(10, json!({"per_user_limit": 10})).await;
    let place_and_expire_order = async || {
        let order = instance.purchase(sale_id, &environment.admin_token).await.assert_status(201);
        expire_orders(&environment, &[&order.get_string("id")]).await;
    };
    place_and_expire_order().await;

    clock.set_offset("-1h");
    wait_until("the Date header is an hour behind", async || {
        let date = DateTime::parse_from_rfc2822(instance.get("/health/live").await.header("Date"));
        Utc::now() - date.unwrap().to_utc() > TimeDelta::minutes(59)
    })
    .await;

    // A run that was due before the step could expire the first order.
    place_and_expire_order().await;
    place_and_expire_order().await;
    environment.assert_audit_balanced().await;
}

#[tokio::test]
async fn a_brief_jump_of_the_mysql_clock_settles_no_sale_and_expires_no_order() {
    /// Covers several runs of the expiry and settlement jobs.
    const JUMP_DURATION: Duration = Duration::from_secs(4);
    let (clock, mut builder) = (FakeClock::new(), MySql::builder());
    for (name, value) in clock.get_variables() {
        builder = builder.env(name, value);
    }
    let mysql = builder.start().await.unwrap();
    let environment = TestEnvironment::with_mysql(&mysql).await;
    let instance = environment.start_instance().await;
    let token = &environment.admin_token;
    let sale_id = instance.create_sale(10, json!({"per_user_limit": 10})).await;
    let order_id = instance.purchase(sale_id, token).await.assert_status(201).get_string("id");
    let step_clock = async |hours: i64| {
        clock.set_offset(&format!("+{hours}h"));
        wait_until(&format!("the MySQL clock is {hours} h ahead"), async || {
            let mysql_time = environment.query_i64("SELECT UNIX_TIMESTAMP()").await;
            (mysql_time - Utc::now().timestamp() - hours * 3600).abs() < 60
        })
        .await;
    };

    step_clock(2).await;
    tokio::time::sleep(JUMP_DURATION).await;
    step_clock(0).await;

    assert_eq!(environment.get_order_statuses().await[&order_id], "pending");
    assert_eq!(environment.query_i64("SELECT settled FROM sale_stock").await, 0);
    assert_ne!(find_warnings(&instance, "clock"), [""; 0]);
    wait_until("the sale is open again", async || {
        instance.purchase(sale_id, token).await.status == 201
    })
    .await;
    instance.pay_order(&order_id, token).await.assert_status(200);
    environment.assert_audit_balanced().await;
}
