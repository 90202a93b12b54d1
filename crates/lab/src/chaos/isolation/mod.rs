//! Injects the faults of Isolated: a locked row, a bad row, or a misbehaving client.
//!
//! Each fault touches only its own sale, product and user, so every request in the history is an
//! "other request", which must be unaffected. Each is bounded in duration, connections and rate.

mod misbehaving_client;

use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{TimeDelta, Utc};
use flashmart_domain::Strategy;
use flashmart_stack::http::Method;
use serde_json::json;
use sqlx::Connection;
use tokio::time::sleep;

use self::misbehaving_client::MisbehavingClient;
use super::{
    cluster::ChaosCluster,
    dataset::{BYSTANDER_USERNAME, FLOODED_USERNAME, ISOLATION_PRODUCT_ID},
    fault::IsolationFault,
    history::{InjectedIsolationFault, Operation},
    schedule::IsolationStep,
};

/// Longer than the payment timeout, so that an order of the affected sale expires during the fault.
const FAULT_DURATION: Duration = Duration::from_millis(3200);
/// After the fault, for the server to finish the misbehaving client's last requests.
const DRAIN_DURATION: Duration = Duration::from_millis(300);
/// The dedicated sale's stock and `per_user_limit`.
const SALE_STOCK: u64 = 10_000;
const ROW_FAULT_CONNECTION_COUNT: usize = 20;
const FLOOD_CONNECTION_COUNT: usize = 64;
const EXPENSIVE_READ_CONNECTION_COUNT: usize = 16;
const SLOW_CONNECTION_COUNT: usize = 100;
const BYSTANDER_LOGIN_INTERVAL: Duration = Duration::from_secs(1);

/// Injects the fault, removes it and records it.
pub async fn inject(cluster: &ChaosCluster, step: IsolationStep) -> Result<()> {
    let IsolationStep { fault, strategy } = step;
    let mut client = MisbehavingClient::new(cluster)?;
    let has_sale = matches!(
        fault,
        IsolationFault::LockRow | IsolationFault::CorruptRow | IsolationFault::BuyAndCancelFlood
    );
    let injection = async {
        match fault {
            IsolationFault::LockRow => lock_row(cluster, &mut client, strategy).await?,
            IsolationFault::CorruptRow => corrupt_row(cluster, &mut client, strategy).await?,
            IsolationFault::BuyAndCancelFlood => {
                let sale_id = open_dedicated_sale(cluster, strategy).await?;
                client.start_buying_and_cancelling(sale_id, FLOOD_CONNECTION_COUNT);
                sleep(FAULT_DURATION).await;
            }
            IsolationFault::ExpensiveReads => {
                client.start_reading_large_pages(EXPENSIVE_READ_CONNECTION_COUNT);
                sleep(FAULT_DURATION).await;
            }
            IsolationFault::UnreadResponses => {
                client.start_leaving_responses_unread(SLOW_CONNECTION_COUNT).await?;
                sleep(FAULT_DURATION).await;
            }
            IsolationFault::UnfinishedBodies => {
                client.start_sending_endless_bodies(SLOW_CONNECTION_COUNT).await?;
                sleep(FAULT_DURATION).await;
            }
            IsolationFault::LoginFlood => {
                let password = &cluster.dataset.password;
                client.start_logging_in(FLOODED_USERNAME, password, FLOOD_CONNECTION_COUNT);
                tokio::join!(log_in_as_bystander(cluster), sleep(FAULT_DURATION));
            }
        }
        client.stop().await;
        anyhow::Ok(())
    };
    let (result, span) = cluster.measure(injection).await;
    result.with_context(|| format!("failed to inject {fault:?}"))?;
    let strategy = has_sale.then_some(strategy);
    let injected = InjectedIsolationFault { fault, strategy, span };
    cluster.history().isolation_faults.push(injected);
    sleep(DRAIN_DURATION).await;
    Ok(())
}

async fn lock_row(
    cluster: &ChaosCluster,
    client: &mut MisbehavingClient,
    strategy: Strategy,
) -> Result<()> {
    let sale_id = open_dedicated_sale(cluster, strategy).await?;
    let order_id = client.place_order(sale_id).await?;
    let mut connection = cluster.environment.connect_sql().await?;
    let mut transaction = connection.begin().await?;
    let lock = sqlx::query("SELECT 1 FROM sale_stock WHERE sale_id = ? FOR UPDATE");
    lock.bind(sale_id).execute(&mut *transaction).await?;
    client.start_cancelling(&order_id, ROW_FAULT_CONNECTION_COUNT);
    client.start_buying_and_cancelling(sale_id, ROW_FAULT_CONNECTION_COUNT);
    sleep(FAULT_DURATION).await;
    Ok(transaction.rollback().await?)
}

async fn corrupt_row(
    cluster: &ChaosCluster,
    client: &mut MisbehavingClient,
    strategy: Strategy,
) -> Result<()> {
    let sale_id = open_dedicated_sale(cluster, strategy).await?;
    let set_limit = |limit: u64| {
        let update = sqlx::query("UPDATE sales SET per_user_limit = ? WHERE id = ?");
        update.bind(limit).bind(sale_id).execute(&cluster.sql)
    };
    // Left unpaid, so that the expiry job reaches an order of the bad row.
    client.place_order(sale_id).await?;
    set_limit(0).await?;
    client.start_buying_and_cancelling(sale_id, ROW_FAULT_CONNECTION_COUNT);
    sleep(FAULT_DURATION).await;
    set_limit(SALE_STOCK).await?;
    Ok(())
}

async fn open_dedicated_sale(cluster: &ChaosCluster, strategy: Strategy) -> Result<u64> {
    let sale = json!({
        "product_id": ISOLATION_PRODUCT_ID,
        "price_cents": 1,
        "stock": SALE_STOCK,
        "starts_at": Utc::now() - TimeDelta::seconds(1),
        "ends_at": Utc::now() + TimeDelta::seconds(30),
        "per_user_limit": SALE_STOCK,
        "strategy": strategy,
    });
    let created = cluster.nodes[0].instance.api.send_as_admin(Method::POST, "sales", sale).await?;
    created["id"].as_u64().with_context(|| format!("POST sales returned no id: {created}"))
}

/// Logs another account in twice during the fault. The history records these calls.
async fn log_in_as_bystander(cluster: &ChaosCluster) {
    let credentials = json!({"username": BYSTANDER_USERNAME, "password": cluster.dataset.password});
    for _ in 0..2 {
        sleep(BYSTANDER_LOGIN_INTERVAL).await;
        let instance = cluster.pick_instance();
        cluster
            .send_request(Operation::Login, instance, "tokens", |it| it.json(credentials.clone()))
            .await;
    }
}
