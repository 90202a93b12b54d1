//! Scheduled jobs on two instances.

use flashmart_stack::{MySql, Proxy, wait_until};

use crate::harness::{Instance, TestEnvironment};

/// Returns how many runs of `job` have started on `instances`.
async fn count_runs(instances: &[Instance], job: &str) -> f64 {
    let series = format!(r#"flashmart_job_runs_total{{job="{job}"}}"#);
    let mut run_count = 0.0;
    for instance in instances {
        run_count += instance.get_metric(&series).await;
    }
    run_count
}

async fn wait_until_all_orders_expire(env: &TestEnvironment) {
    let count_pending = "SELECT COUNT(*) FROM orders WHERE status = 'pending'";
    wait_until("no order is pending", async || env.query_i64(count_pending).await == 0).await;
}

/// Blocks one run of the expiry job in its transaction for two scheduler periods, and returns the
/// number of runs that start in that time.
async fn count_overlapping_runs(
    env: &TestEnvironment,
    instances: &[Instance],
    proxy: &Proxy,
) -> f64 {
    let lines = [(instances[0].create_product(1).await, 1)];
    instances[0].check_out(&lines, &env.admin_token).await.assert_status(201);
    let locking_read = proxy.hold("FOR UPDATE");
    env.execute_sql("UPDATE orders SET expires_at = UTC_TIMESTAMP(3)").await;
    locking_read.wait_until_reached().await;

    let initial_run_count = count_runs(instances, "expire_orders").await;
    // `prune_memory` runs once a second on every instance.
    let target_prune_count =
        count_runs(instances, "prune_memory").await + 2.0 * instances.len() as f64;
    wait_until("two scheduler periods pass", async || {
        count_runs(instances, "prune_memory").await >= target_prune_count
    })
    .await;
    count_runs(instances, "expire_orders").await - initial_run_count
}

#[tokio::test]
async fn shared_job_runs_on_one_instance_at_a_time_and_never_overlaps_itself() {
    let env = TestEnvironment::new().await;
    let proxy = Proxy::start(MySql::shared().await.port()).await;
    let start = || env.build_proxied_instance(&proxy).with_long_redis_timeout().start();
    let instances: [Instance; 2] = tokio::join!(start(), start()).into();

    assert_eq!(count_overlapping_runs(&env, &instances, &proxy).await, 0.0);
    // Otherwise the released run could reach the next hold.
    wait_until_all_orders_expire(&env).await;

    instances[1].process.kill();
    env.redis.process().kill();
    assert_eq!(count_overlapping_runs(&env, &instances[..1], &proxy).await, 0.0, "without Redis");
    wait_until_all_orders_expire(&env).await;
    env.assert_audit_balanced().await;
}
