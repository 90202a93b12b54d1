//! A and its watchdog are paused until B holds the lock and has placed an order. The scenario is a
//! violation if MySQL then accepts A's write.

use std::time::Duration;

use anyhow::{Context, Result};
use chrono::TimeDelta;
use flashmart_cache::lock::Lease;
use flashmart_domain::{
    CartLine, OrderKind, OrderRequest, OrderRules, ProductId, Quantity, StockRowId, UserId,
};
use flashmart_repository::{
    order_batch::{BatchOptions, BatchResult, OrderBatchRepository, OrderCommand},
    product::ProductRepository,
};
use tokio::{runtime, sync::oneshot, task::spawn_blocking};

use super::{A, B, REDIS, Round};
use crate::{
    experiments::{connections, fixtures::create_products},
    text::Text,
};

static MYSQL: Text = Text::untranslated("MySQL");

/// The lease of the `lock` strategy.
const LEASE: Lease = Lease::Watchdog(Duration::from_secs(2));
const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(30);
const ROW_LOCK_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run_paused_holder(round: &Round<'_>, fencing: bool) -> Result<bool> {
    let Round { environment, lock_name, recorder, redis_url } = round;
    let product = create_products(environment, 1)
        .await?
        .pop()
        .context("create_products returned no product")?;
    let products = ProductRepository::new(environment.pool.clone());
    products.restock(product, 2.try_into()?, None).await?.into_result()?;
    let record_acquired = |client: &Text, token: u64| {
        let (en, zh) = (format!("lock: token {token}"), format!("加锁：令牌 {token}"));
        recorder.record_message(client, &REDIS, Text::owned(en, zh));
    };

    let (token_a, resume_a) = acquire_and_suspend(redis_url.clone(), lock_name.clone()).await?;
    record_acquired(&A, token_a);
    recorder.record_note(&A, Text::new("paused, including its watchdog", "停顿，看门狗同时停止"));

    let locks_b = connections::connect_locks(redis_url).await?;
    let guard_b = locks_b.mutex(lock_name).try_lock(ACQUIRE_TIMEOUT, LEASE).await?;
    record_acquired(&B, guard_b.token());
    place_order(round, &B, product, fencing.then_some(guard_b.token())).await?;

    drop(resume_a);
    recorder.record_note(
        &A,
        Text::new("resumes, unaware that its lease expired", "恢复执行，未察觉租约已到期"),
    );
    place_order(round, &A, product, fencing.then_some(token_a)).await
}

/// Acquires the lock on a dedicated thread, then blocks that thread until the returned sender is
/// dropped. This simulates a GC pause or a suspended virtual machine.
async fn acquire_and_suspend(
    redis_url: String,
    lock_name: String,
) -> Result<(u64, oneshot::Sender<()>)> {
    let (token_sender, token_receiver) = oneshot::channel();
    let (resume, resumed) = oneshot::channel();
    let holder = spawn_blocking(move || {
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let guard = runtime.block_on(async {
            let locks = connections::connect_locks(&redis_url).await?;
            anyhow::Ok(locks.mutex(&lock_name).try_lock(ACQUIRE_TIMEOUT, LEASE).await?)
        })?;
        token_sender.send(guard.token()).ok();
        resumed.blocking_recv().ok();
        anyhow::Ok(runtime.block_on(guard.unlock()))
    });
    let token = token_receiver.await;
    if token.is_err() {
        holder.await??;
    }
    Ok((token?, resume))
}

/// Runs the order transaction. Returns whether MySQL accepted it.
async fn place_order(
    round: &Round<'_>,
    client: &Text,
    product_id: ProductId,
    token: Option<u64>,
) -> Result<bool> {
    let line = CartLine { product_id, quantity: Quantity::ONE };
    let request = OrderRequest::new(UserId(1), OrderKind::Cart(vec![line].try_into()?), None);
    let stock_row = StockRowId::Product(product_id);
    let options = BatchOptions {
        rules: OrderRules { payment_timeout: TimeDelta::hours(1), max_unpaid_units: None },
        fencing_tokens: token.map(|token| (stock_row, token)).into_iter().collect(),
        lock_timeout: ROW_LOCK_TIMEOUT,
        is_group_commit: false,
    };
    let batches = OrderBatchRepository::new(round.environment.pool.clone());
    let result = batches.execute([OrderCommand::Place(request)].into(), &options).await?;
    let label = match &result {
        BatchResult::Committed(_) => Text::new("write: accepted", "写入：成功"),
        BatchResult::Fenced(stored_tokens) => Text::owned(
            format!("write: rejected, the row has fencing token {}", stored_tokens[&stock_row]),
            format!("写入：被拒绝，该行的 fencing token 为 {}", stored_tokens[&stock_row]),
        ),
    };
    round.recorder.record_message(client, &MYSQL, label);
    Ok(matches!(result, BatchResult::Committed(_)))
}
