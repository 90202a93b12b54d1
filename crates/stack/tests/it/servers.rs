//! MySQL and Redis in each topology: durability, authentication and failover.

use flashmart_stack::{MySql, Redis};
use sqlx::{Connection, MySqlConnection};

const SPECIAL_CHARACTER_PASSWORD: &str = r#"p@ss 'w"o\rd/密码+"#;

#[tokio::test]
async fn mysql_is_durable_and_keeps_its_port_and_data_through_a_crash() -> sqlx::Result<()> {
    let mysql = MySql::start().await;
    let url = mysql.create_database().await;
    let mut connection = MySqlConnection::connect(&url).await?;
    sqlx::raw_sql("CREATE TABLE t (n BIGINT); INSERT INTO t VALUES (7)")
        .execute(&mut connection)
        .await?;

    mysql.process().restart().await;

    assert!(connection.ping().await.is_err());
    let mut connection = MySqlConnection::connect(&url).await?;
    let value: i64 = sqlx::query_scalar(
        "SELECT n FROM t WHERE @@log_bin AND @@binlog_format = 'ROW' AND @@sync_binlog = 1
         AND @@innodb_flush_log_at_trx_commit = 1",
    )
    .fetch_one(&mut connection)
    .await?;
    assert_eq!(value, 7);
    Ok(())
}

#[tokio::test]
async fn mysql_with_tls_needs_both_tls_and_its_password() {
    let mysql = MySql::builder().tls().password(SPECIAL_CHARACTER_PASSWORD).start().await.unwrap();
    let url = mysql.create_database().await;
    let (_, address) = url.split_once('@').unwrap();

    assert!(MySqlConnection::connect(&url).await.is_ok());
    assert!(MySqlConnection::connect(&url.replace("verify_identity", "disabled")).await.is_err());
    assert!(MySqlConnection::connect(&format!("mysql://root@{address}")).await.is_err());
}

#[tokio::test]
async fn startup_error_includes_the_server_log() {
    let result = Redis::builder().config("maxmemory", "plenty").start().await;
    let error = result.err().unwrap().to_string();
    assert!(error.contains("plenty"), "{error}");
}

#[tokio::test]
async fn redis_restarts_from_its_last_snapshot() {
    let redis = Redis::builder().tls().password(SPECIAL_CHARACTER_PASSWORD).start().await.unwrap();
    assert!(redis.url().starts_with("rediss://"));
    for command in [&["SET", "price", "100"][..], &["SAVE"], &["SET", "price", "120"]] {
        redis.command::<()>(command).await.unwrap();
    }

    redis.process().restart().await;

    assert_eq!(redis.command::<u32>(&["GET", "price"]).await.unwrap(), 100);
}

#[tokio::test]
async fn sentinel_promotes_the_replica() {
    let group =
        Redis::builder().password(SPECIAL_CHARACTER_PASSWORD).sentinel_password("sentinel's");
    let group = group.start_sentinel().await.unwrap();
    let old_primary = group.kill_primary().await;
    let new_primary = group.find_primary().await;
    assert_ne!(new_primary.port(), old_primary.port());
    new_primary.command::<()>(&["SET", "key", "1"]).await.unwrap();
}

#[tokio::test]
async fn cluster_promotes_the_replica() {
    let cluster =
        Redis::builder().password(SPECIAL_CHARACTER_PASSWORD).start_cluster().await.unwrap();
    let old_primary = cluster.kill_primary_of("key").await;
    let new_primary = cluster.find_primary_of("key").await;
    assert_ne!(new_primary.port(), old_primary.port());
    new_primary.command::<()>(&["SET", "key", "1"]).await.unwrap();
}
