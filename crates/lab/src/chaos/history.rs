//! The record of a run, as plain data. Times are seconds on the lab's monotonic clock.

use std::{collections::BTreeMap, fmt};

use flashmart_domain::{OrderId, OrderStatus, PaymentStatus, Strategy};
use serde::Serialize;

use super::fault::{Fault, IsolationFault};
use crate::payment_provider::{Charge, NotifiedCharge};

pub type Seconds = f64;

/// A time interval. For a request: from just before it was sent until just after its response.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Span {
    pub start: Seconds,
    pub end: Seconds,
}

impl Span {
    pub fn new(start: Seconds, end: Seconds) -> Self {
        Self { start, end }
    }

    pub fn duration(self) -> Seconds {
        self.end - self.start
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.start <= other.end && other.start <= self.end
    }

    pub fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// Moves the start `lookback` seconds earlier.
    pub fn with_lookback(self, lookback: Seconds) -> Self {
        Self::new(self.start - lookback, self.end)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3}-{:.3} s", self.start, self.end)
    }
}

#[derive(Default, Serialize)]
pub struct History {
    pub faults: Vec<InjectedFault>,
    pub isolation_faults: Vec<InjectedIsolationFault>,
    /// In completion order. The requests of a misbehaving client are not recorded.
    pub calls: Vec<Call>,
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    pub observations: Vec<Observation>,
    pub purchases: Vec<Purchase>,
    pub status_changes: Vec<StatusChange>,
    /// The `total_cents` in each order's first 201.
    pub confirmed_totals: BTreeMap<OrderId, u64>,
    pub sale_ends: Vec<SaleEnd>,
    /// Each requested adjustment, and whether it was acknowledged.
    pub adjustments: Vec<(Adjustment, bool)>,
    pub charges: Vec<NotifiedCharge>,
    pub stampedes: Vec<Stampede>,
    pub imports: Vec<Import>,
    pub floods: Vec<Flood>,
    pub health_samples: Vec<HealthSample>,
    pub stalls: Vec<Stall>,
    pub final_state: FinalState,
}

impl History {
    /// Records the value of `key` that `call` returned, unless the call failed.
    pub fn record_read(&mut self, call: &Call, key: Key, value: Option<Value>) {
        if call.was_served() {
            self.reads.push(Read {
                key,
                value,
                instance: call.instance,
                span: call.span,
                stale: call.stale,
                micro_cached: matches!(call.operation, Operation::ReadList | Operation::ReadStock),
            });
        }
    }

    /// Records that `call` set `key` to `value`, unless the call was rejected.
    pub fn record_write(&mut self, call: &Call, key: Key, value: Value) {
        if call.succeeded() || call.is_indeterminate() {
            self.writes.push(Write {
                key,
                value,
                started_at: call.span.start,
                acknowledged_at: call.succeeded().then_some(call.span.end),
                via_api: true,
            });
        }
    }

    /// Records that `call` requested `status` for an order.
    pub fn record_status_change(&mut self, call: &Call, order_id: OrderId, status: OrderStatus) {
        self.record_write(call, Key::Order(order_id), Value::Status(status));
        let (started_at, acknowledged) = (call.span.start, call.succeeded());
        self.status_changes.push(StatusChange { order_id, status, started_at, acknowledged });
    }

    /// Records that `key` may take `value` at any time from `started_at`. The observer sees when.
    pub fn record_possible_write(&mut self, key: Key, value: Value, started_at: Seconds) {
        self.writes.push(Write { key, value, started_at, acknowledged_at: None, via_api: false });
    }
}

#[derive(Serialize)]
pub struct InjectedFault {
    pub fault: Fault,
    /// The target instance, or `None` for all.
    pub instance: Option<usize>,
    /// From before the injection until every server was running again.
    pub span: Span,
    /// The part of `span` in which the fault was certainly active.
    pub active_span: Span,
    /// False if a proxy trigger never fired, or a failover elected no primary.
    pub took_effect: bool,
}

#[derive(Serialize)]
pub struct InjectedIsolationFault {
    pub fault: IsolationFault,
    /// The strategy of the dedicated sale, if the fault has one.
    pub strategy: Option<Strategy>,
    pub span: Span,
}

/// One CSV file, whose rows have a category of their own.
#[derive(Serialize)]
pub struct Import {
    pub category: String,
    pub acknowledged: bool,
}

impl Import {
    /// The service inserts these with two statements, so a fault can fall between them.
    pub const ROW_COUNT: i64 = 3;
}

/// One HTTP request.
#[derive(Clone, Serialize)]
pub struct Call {
    pub operation: Operation,
    pub instance: usize,
    pub path: String,
    pub span: Span,
    /// `None` after a timeout or a connection error.
    pub status: Option<u16>,
    /// The response had `X-Cache: stale`.
    pub stale: bool,
}

impl Call {
    /// Whether the response is a success or a business result: not found, sold out, already closed.
    pub fn was_served(&self) -> bool {
        matches!(self.status, Some(200..300 | 404 | 409))
    }

    pub fn succeeded(&self) -> bool {
        matches!(self.status, Some(200..300))
    }

    /// After a 5xx or no response, a write may have been applied, or may be applied later.
    pub fn is_indeterminate(&self) -> bool {
        self.status.is_none_or(|status| status >= 500)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { operation, instance, path, span, .. } = self;
        let status = self.status.map_or("no response".into(), |status| status.to_string());
        let suffix = if self.stale { ", stale" } else { "" };
        write!(f, "{span}: {operation:?} {path} on instance {instance} got {status}{suffix}")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Operation {
    ReadProduct,
    ReadList,
    ReadStock,
    ReadSales,
    ReadOrder,
    Create,
    Edit,
    Delete,
    Restock,
    AdjustStock,
    EndSale,
    Purchase,
    Checkout,
    Pay,
    Callback,
    Cancel,
    AdminCancel,
    Refund,
    Login,
    Import,
}

impl Operation {
    pub fn is_read(self) -> bool {
        use Operation::*;
        matches!(self, ReadProduct | ReadList | ReadStock | ReadSales | ReadOrder)
    }

    pub fn is_order_write(self) -> bool {
        use Operation::*;
        matches!(self, Purchase | Checkout | Pay | Callback | Cancel | AdminCancel | Refund)
    }
}

/// A readable item. It never has the same value twice, so a value identifies its write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub enum Key {
    Product(u64),
    Sale(u64),
    Stock(u64),
    Order(OrderId),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize)]
pub enum Value {
    Price(u64),
    Units(u64),
    Status(OrderStatus),
    Deleted,
}

/// One value in one response.
#[derive(Serialize)]
pub struct Read {
    pub key: Key,
    /// `None` for a 404.
    pub value: Option<Value>,
    pub instance: usize,
    pub span: Span,
    pub stale: bool,
    /// From a list or a displayed stock level, to which Bounded applies but Current does not.
    pub micro_cached: bool,
}

/// A write that was not rejected.
#[derive(Serialize)]
pub struct Write {
    pub key: Key,
    pub value: Value,
    pub started_at: Seconds,
    /// `None` if the outcome is indeterminate.
    pub acknowledged_at: Option<Seconds>,
    pub via_api: bool,
}

/// The first time that the observer read a value directly from MySQL.
#[derive(Serialize)]
pub struct Observation {
    pub key: Key,
    pub value: Value,
    pub observed_at: Seconds,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum StockRowId {
    Sale(u64),
    Product(u64),
}

/// Quantities by stock row.
pub type OrderLines = Vec<(StockRowId, u64)>;

/// One logical purchase: a single request, or several with the same idempotency key.
#[derive(Serialize)]
pub struct Purchase {
    pub buyer_id: u64,
    pub lines: OrderLines,
    pub started_at: Seconds,
    pub confirmations: Vec<Confirmation>,
    /// At least one of its requests had an indeterminate outcome.
    pub indeterminate: bool,
}

/// A 201 response for an order.
#[derive(Serialize)]
pub struct Confirmation {
    pub order_id: OrderId,
    pub received_at: Seconds,
    /// Whether a SQL query found the order immediately afterwards. `None` if the query failed.
    pub in_mysql: Option<bool>,
}

/// A request to pay, cancel or refund an order.
#[derive(Serialize)]
pub struct StatusChange {
    pub order_id: OrderId,
    pub status: OrderStatus,
    pub started_at: Seconds,
    pub acknowledged: bool,
}

/// An acknowledged request to end a sale.
#[derive(Serialize)]
pub struct SaleEnd {
    pub sale_id: u64,
    pub acknowledged_at: Seconds,
}

/// A stock adjustment. Its reason is unique.
#[derive(Debug, PartialEq, Serialize)]
pub struct Adjustment {
    pub product_id: u64,
    pub delta: i64,
    pub reason: String,
}

/// Concurrent reads of one uncached product, on every instance.
#[derive(Serialize)]
pub struct Stampede {
    pub span: Span,
    /// Each instance's queries for the product, counted by its MySQL proxy.
    pub load_counts: Vec<usize>,
    /// An instance's Redis failure counter increased during `span`, or could not be read.
    pub redis_failed: bool,
}

/// More reads of distinct keys than `max_connections`, sent to one instance while the table is locked.
#[derive(Serialize)]
pub struct Flood {
    pub span: Span,
    /// The peak number of that instance's queries in MySQL's process list.
    pub peak_queries: u64,
    pub max_connections: u64,
}

/// One response of `/health/ready`.
#[derive(Serialize)]
pub struct HealthSample {
    pub instance: usize,
    pub span: Span,
    pub mysql_up: bool,
    pub redis_up: bool,
    pub feed_current: bool,
}

/// A period in which the machine itself was slow, measured independently of the service.
#[derive(Serialize)]
pub struct Stall {
    pub span: Span,
    pub kind: StallKind,
}

impl Stall {
    /// The service's Redis timeout: even this short a stall can make Redis appear to be down.
    pub const MIN_RECORDED: Seconds = 0.1;
    /// Far above the latency of a timer or a commit on a machine that is only busy.
    pub const SEVERE: Seconds = 0.25;
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum StallKind {
    /// One of the lab's timers fired late.
    Timer,
    /// A commit to a table that the service does not use was slow.
    Commit,
}

/// MySQL's rows at the end of the run.
#[derive(Default, Serialize)]
pub struct FinalState {
    pub read_at: Seconds,
    pub orders: BTreeMap<OrderId, OrderRow>,
    pub order_totals: BTreeMap<OrderId, u64>,
    pub stock_rows: Vec<StockRow>,
    /// The number of products in each import's category.
    pub imported_row_counts: BTreeMap<String, i64>,
    pub adjustments: Vec<Adjustment>,
    pub payments: Vec<PaymentRow>,
    /// From the service's own inventory reconciliation.
    pub audit_discrepancies: Vec<String>,
}

#[derive(Serialize)]
pub struct OrderRow {
    pub buyer_id: u64,
    pub lines: OrderLines,
    pub status: OrderStatus,
    /// The time since its payment deadline; negative before the deadline.
    pub overdue_by: Seconds,
}

#[derive(Debug, Serialize)]
pub struct PaymentRow {
    pub charge: Charge,
    pub status: PaymentStatus,
}

#[derive(Clone, Serialize)]
pub struct StockRow {
    pub id: StockRowId,
    pub product_id: u64,
    /// A product's initial stock includes the units that were allocated to its sales, and its
    /// stored adjustments.
    pub initial: u64,
    pub remaining: i64,
}
