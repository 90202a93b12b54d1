//! Forces the race for the last unit: a proxy delays instance A's UPDATE while instance B handles a
//! purchase.
//!
//! The steps are identical for the antipattern and the fix; only the results differ.

use std::{pin::pin, time::Duration};

use anyhow::{Result, bail};
use flashmart_domain::{SaleId, Strategy};
use flashmart_repository::sale::SaleRepository;
use flashmart_stack::Proxy;
use flashmart_stack::http::Method;
use tokio::time::sleep;

use crate::{
    antipatterns::Antipattern,
    experiments::{RaceRecorder, RaceTrace, purchase_burst::count_orders},
    harness::{Instance, TestEnvironment},
    text::Text,
};

static BUYERS: Text = Text::new("Buyers", "买家");
static A: Text = Text::new("Instance A", "实例 A");
static B: Text = Text::new("Instance B", "实例 B");
static MYSQL: Text = Text::untranslated("MySQL");

/// InnoDB refreshes `innodb_trx` only if it has not been read for 100 ms.
const POLL_INTERVAL: Duration = Duration::from_millis(150);

/// Races `instance_b` against a new instance with `antipattern`. Returns the trace and the order
/// count.
pub async fn force_race(
    environment: &TestEnvironment,
    antipattern: Option<Antipattern>,
    instance_b: &Instance,
    title: Text,
) -> Result<(RaceTrace, u64)> {
    let proxy = Proxy::start(environment.mysql.port()).await;
    let behind_proxy =
        environment.instance_builder().env("DATABASE_URL", proxy.url(&environment.database_url));
    let instance_a = behind_proxy.antipattern(antipattern).start().await?;
    let sale = instance_b.api.open_sale(1, 1, Strategy::Sql).await?;
    let (buyers, recorder) = (environment.issue_buyer_tokens(2).await?, RaceRecorder::default());
    let buy = async |name: &Text, instance: &Instance, token: &str| {
        recorder.record_message(&BUYERS, name, Text::new("buy", "抢购"));
        let purchase = instance.api.request(Method::POST, &format!("sales/{sale}/purchases"));
        let response = purchase.token(token).try_send().await?;
        let code = response.body["code"].as_str().unwrap_or("Created");
        recorder.record_message(name, &BUYERS, format!("{} {code}", response.status));
        anyhow::Ok(())
    };

    let held_update = proxy.hold("UPDATE sale_stock");
    let mut purchase_a = pin!(buy(&A, &instance_a, &buyers[0]));
    tokio::select! {
        () = held_update.wait_until_reached() => {}
        response = &mut purchase_a => bail!("A responded before updating the stock: {response:?}"),
    }
    let remaining = get_remaining_stock(environment, sale).await?;
    let label = Text::owned(
        format!("read remaining = {remaining}; its UPDATE is delayed"),
        format!("读到库存为 {remaining}；其 UPDATE 被延迟"),
    );
    recorder.record_note(&A, label);

    let mut purchase_b = pin!(buy(&B, instance_b, &buyers[1]));
    let b_is_blocked = tokio::select! {
        response = &mut purchase_b => response.map(|()| false)?,
        blocked = wait_for_stock_lock_wait(environment) => blocked.map(|()| true)?,
    };
    if b_is_blocked {
        let blocked =
            Text::new("SELECT … FOR UPDATE waits for the row lock", "SELECT … FOR UPDATE 等待行锁");
        recorder.record_message(&B, &MYSQL, blocked);
    } else {
        recorder.record_note(&MYSQL, describe_inventory(environment, sale).await?);
    }

    held_update.release();
    recorder.record_message(&A, &MYSQL, Text::new("the UPDATE arrives", "UPDATE 到达"));
    purchase_a.await?;
    if b_is_blocked {
        purchase_b.await?;
    }
    recorder.record_note(&MYSQL, describe_inventory(environment, sale).await?);
    Ok((recorder.finish(title), count_orders(environment, sale).await?))
}

async fn wait_for_stock_lock_wait(environment: &TestEnvironment) -> Result<()> {
    let count_lock_waits = "SELECT COUNT(*) FROM information_schema.innodb_trx \
                   WHERE trx_state = 'LOCK WAIT' AND trx_query LIKE '%sale_stock%'";
    while environment.query_i64(count_lock_waits).await? == 0 {
        sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

async fn get_remaining_stock(environment: &TestEnvironment, sale: u64) -> Result<u64> {
    Ok(SaleRepository::new(environment.pool.clone()).get_remaining_stock(SaleId(sale)).await?)
}

async fn describe_inventory(environment: &TestEnvironment, sale: u64) -> Result<Text> {
    let remaining = get_remaining_stock(environment, sale).await?;
    let orders = count_orders(environment, sale).await?;
    Ok(Text::owned(
        format!("stock: {remaining}, orders: {orders}"),
        format!("库存 {remaining}，订单 {orders}"),
    ))
}
