//! Records the ground truth: MySQL's rows, each instance's health, and the machine's stalls.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use anyhow::Result;
use flashmart_domain::OrderId;
use sqlx::{Executor, MySqlConnection, types::Uuid};
use tokio::time::sleep;

use super::{
    cluster::ChaosCluster,
    dataset::{ISOLATION_PRODUCT_ID, RESTOCKED_PRODUCT_ID, STATIC_PRODUCT_NAME},
    history::{
        Adjustment, FinalState, HealthSample, Key, Observation, OrderRow, PaymentRow, Span, Stall,
        StallKind, StockRowId, Value,
    },
};
use crate::payment_provider::Charge;

/// Adds to the 2 s of Bounded for a change whose time is known only from an observation.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const TIMER_PROBE_INTERVAL: Duration = Duration::from_millis(20);

pub async fn run(cluster: &ChaosCluster) {
    tokio::join!(
        poll_rows(cluster),
        cluster.for_each_instance(async |instance| poll_health(cluster, instance).await),
        probe_timer_latency(cluster),
        probe_commit_latency(cluster),
    );
}

/// Sleeps for [`POLL_INTERVAL`]. Returns false if the run has finished.
async fn wait_for_next_poll(cluster: &ChaosCluster) -> bool {
    sleep(POLL_INTERVAL).await;
    !cluster.finished.is_cancelled()
}

async fn poll_rows(cluster: &ChaosCluster) {
    let mut seen = HashSet::new();
    loop {
        // The query fails while MySQL is down, when no value can change either.
        let values = read_current_values(cluster).await.unwrap_or_default();
        let observed_at = cluster.now();
        let new_values = values.into_iter().filter(|&value| seen.insert(value));
        let observations = new_values.map(|(key, value)| Observation { key, value, observed_at });
        cluster.history().observations.extend(observations);
        if !wait_for_next_poll(cluster).await {
            return;
        }
    }
}

async fn read_current_values(cluster: &ChaosCluster) -> Result<Vec<(Key, Value)>> {
    let mut values = Vec::new();
    let prices = sqlx::query_as("SELECT id, price_cents FROM products WHERE name <> ?");
    for (id, price) in prices.bind(STATIC_PRODUCT_NAME).fetch_all(&cluster.sql).await? {
        values.push((Key::Product(id), Value::Price(price)));
    }
    let sale_prices = sqlx::query_as("SELECT id, price_cents FROM sales WHERE product_id <> ?");
    for (id, price) in sale_prices.bind(ISOLATION_PRODUCT_ID).fetch_all(&cluster.sql).await? {
        values.push((Key::Sale(id), Value::Price(price)));
    }
    let stock = "SELECT CAST(available AS UNSIGNED) FROM product_stock WHERE product_id = ?";
    let units = sqlx::query_scalar(stock).bind(RESTOCKED_PRODUCT_ID);
    let units = units.fetch_optional(&cluster.sql).await?.unwrap_or(0);
    values.push((Key::Stock(RESTOCKED_PRODUCT_ID), Value::Units(units)));
    // Clients read an order for only a few seconds after it expires.
    let recent_orders = "SELECT id, status FROM orders \
                         WHERE expires_at > UTC_TIMESTAMP(3) - INTERVAL 6 SECOND AND user_id <> ?";
    let recent_orders = sqlx::query_as(recent_orders).bind(cluster.dataset.misbehaving_user.id);
    let recent_orders: Vec<(Uuid, String)> = recent_orders.fetch_all(&cluster.sql).await?;
    for (id, status) in recent_orders {
        values.push((Key::Order(OrderId(id)), Value::Status(status.parse()?)));
    }
    Ok(values)
}

async fn poll_health(cluster: &ChaosCluster, instance: usize) {
    let api = &cluster.nodes[instance].instance.api;
    while wait_for_next_poll(cluster).await {
        let (response, span) = cluster.measure(api.get("/health/ready")).await;
        let health = response.map(|response| response.body).unwrap_or_default();
        cluster.history().health_samples.push(HealthSample {
            instance,
            span,
            mysql_up: health["mysql"] == "up",
            redis_up: health["redis"] == "up",
            feed_current: health["feed"] == "current",
        });
    }
}

async fn probe_timer_latency(cluster: &ChaosCluster) {
    while !cluster.finished.is_cancelled() {
        let ((), span) = cluster.measure(sleep(TIMER_PROBE_INTERVAL)).await;
        record_if_stalled(cluster, span, StallKind::Timer);
    }
}

async fn probe_commit_latency(cluster: &ChaosCluster) {
    while wait_for_next_poll(cluster).await {
        let update = cluster.sql.execute("UPDATE commit_probe SET counter = counter + 1");
        let (_, span) = cluster.measure(update).await;
        record_if_stalled(cluster, span, StallKind::Commit);
    }
}

fn record_if_stalled(cluster: &ChaosCluster, span: Span, kind: StallKind) {
    if span.duration() > Stall::MIN_RECORDED {
        cluster.history().stalls.push(Stall { span, kind });
    }
}

/// Reads the orders and the stock in one snapshot, because expiry and settlement are still running.
pub async fn read_final_state(cluster: &ChaosCluster) -> Result<FinalState> {
    let read_at = cluster.now();
    let mut snapshot = cluster.sql.begin().await?;
    let lines = "SELECT id, user_id, status, TIMESTAMPDIFF(MICROSECOND, expires_at, UTC_TIMESTAMP(3)), \
                        sale_id, order_lines.product_id, \
                        CAST(COALESCE(quantity, sale_quantity, 0) AS UNSIGNED) \
                 FROM orders LEFT JOIN order_lines ON order_id = id \
                 WHERE user_id <> ? ORDER BY order_lines.product_id";
    type LineRow = (Uuid, u64, String, i64, Option<u64>, Option<u64>, u64);
    let lines = sqlx::query_as(lines).bind(cluster.dataset.misbehaving_user.id);
    let lines: Vec<LineRow> = lines.fetch_all(&mut *snapshot).await?;
    let mut orders = BTreeMap::new();
    for (id, buyer_id, status, overdue_micros, sale_id, product_id, quantity) in lines {
        let order = orders.entry(OrderId(id)).or_insert(OrderRow {
            buyer_id,
            lines: Vec::new(),
            status: status.parse()?,
            overdue_by: overdue_micros as f64 / 1e6,
        });
        let row_id = sale_id.map(StockRowId::Sale).or(product_id.map(StockRowId::Product));
        order.lines.extend(row_id.map(|row_id| (row_id, quantity)));
    }

    let totals = sqlx::query_as("SELECT id, total_cents FROM orders WHERE user_id <> ?");
    let totals = totals.bind(cluster.dataset.misbehaving_user.id).fetch_all(&mut *snapshot).await?;
    let order_totals = totals.into_iter().map(|(id, total)| (OrderId(id), total)).collect();
    let adjustments = sqlx::query_as("SELECT product_id, delta, reason FROM stock_adjustments");
    let adjustments: Vec<_> = (adjustments.fetch_all(&mut *snapshot).await?.into_iter())
        .map(|(product_id, delta, reason)| Adjustment { product_id, delta, reason })
        .collect();

    let mut stock_rows = cluster.dataset.stock_rows.clone();
    for row in &mut stock_rows {
        let (query, id) = match row.id {
            StockRowId::Sale(id) => ("SELECT remaining FROM sale_stock WHERE sale_id = ?", id),
            StockRowId::Product(id) => {
                ("SELECT available FROM product_stock WHERE product_id = ?", id)
            }
        };
        let applied = adjustments.iter().filter(|it| row.id == StockRowId::Product(it.product_id));
        row.initial = row.initial.saturating_add_signed(applied.map(|it| it.delta).sum());
        row.remaining = sqlx::query_scalar(query).bind(id).fetch_one(&mut *snapshot).await?;
    }
    let imports = "SELECT category, COUNT(*) FROM products JOIN product_stock ON product_id = id \
                   WHERE category IS NOT NULL GROUP BY category";
    let imported_row_counts =
        sqlx::query_as(imports).fetch_all(&mut *snapshot).await?.into_iter().collect();
    let payments = read_payments(&mut snapshot).await?;
    let audit_discrepancies = cluster.environment.run_audit().await?;
    Ok(FinalState {
        read_at,
        orders,
        order_totals,
        stock_rows,
        adjustments,
        imported_row_counts,
        payments,
        audit_discrepancies,
    })
}

async fn read_payments(connection: &mut MySqlConnection) -> Result<Vec<PaymentRow>> {
    let query = sqlx::query_as("SELECT payment_id, order_id, amount_cents, status FROM payments");
    let rows: Vec<(Vec<u8>, Uuid, u64, String)> = query.fetch_all(connection).await?;
    let mut payments = Vec::new();
    for (payment_id, order_id, amount_cents, status) in rows {
        let (payment_id, order_id) = (String::from_utf8(payment_id)?, OrderId(order_id));
        let charge = Charge { payment_id, order_id, amount_cents };
        payments.push(PaymentRow { charge, status: status.parse()? });
    }
    Ok(payments)
}
