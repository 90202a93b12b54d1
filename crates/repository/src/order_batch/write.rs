//! Round trip 2: collects the decisions of a batch, writes their net effect and commits.

use std::{
    collections::BTreeMap,
    fmt::{self, Formatter},
};

use flashmart_domain::{
    Cents, IdempotencyKey, Order, OrderId, OrderRequest, OrderState, OrderStatus, Outcome, Payment,
    PaymentId, PaymentNotification, PaymentStatus, ProductId, Quantity, SaleId, StatusTransition,
    StockDeltas, StockRowId, Time, UserId,
};
use sqlx::MySqlConnection;

use super::{
    command::{CommandResult, FencingTokens},
    literal::{Cases, List, Literal, write_row},
    multi_statement::{Statement, execute_all, statement},
    order_range::OrderRange,
    read::BatchState,
};
use crate::{BadRow, Result};

/// The changes that a batch has decided on, and not yet written.
#[derive(Default)]
pub(super) struct PendingWrites<'a> {
    deltas: StockDeltas,
    orders: Vec<NewOrderRow>,
    order_lines: Vec<(OrderId, ProductId, Option<u64>, Quantity, Cents)>,
    idempotency_keys: Vec<(UserId, &'a IdempotencyKey, OrderId)>,
    /// The first checkout of each buyer in this batch.
    first_checkouts: BTreeMap<UserId, OrderId>,
    /// The ranges that the batch has extended.
    order_ranges: BTreeMap<SaleId, OrderRange>,
    statuses: Vec<(OrderId, OrderStatus)>,
    /// Sorted, so that concurrent batches lock the entries of the unique key in the same order.
    payments: BTreeMap<&'a PaymentId, Payment>,
}

struct NewOrderRow {
    order: Order,
    product_generation: Option<u64>,
}

impl Literal for NewOrderRow {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Order { id, user_id, sale_id, total_cents, expires_at, items, .. } = &self.order;
        let sale_line = sale_id.and(items.first());
        let columns: [&dyn Literal; 9] = [
            id,
            user_id,
            total_cents,
            expires_at,
            sale_id,
            &sale_line.map(|line| line.quantity),
            &sale_line.map(|line| line.product_id),
            &sale_line.map(|line| line.price_cents),
            &self.product_generation,
        ];
        write_row(&columns, f)
    }
}

impl Literal for Payment {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { notification, status, reason, received_at } = self;
        let PaymentNotification { payment_id, order_id, amount_cents } = notification;
        write_row(&[payment_id, order_id, amount_cents, status, reason, received_at], f)
    }
}

impl<'a> PendingWrites<'a> {
    /// Allocates stock to `request`, and records its order if it gets one.
    pub fn place_order(
        &mut self,
        state: &mut BatchState,
        request: &'a OrderRequest,
    ) -> CommandResult {
        if let Some(bad_row) = state.find_bad_row(request) {
            return CommandResult::Failed(bad_row.clone());
        }
        let outcome = state.allocator.allocate(request);
        let Outcome::Created(order) = &outcome else {
            return CommandResult::Placed(outcome);
        };
        self.deltas.deduct(order);
        let mut row = NewOrderRow { order: order.clone(), product_generation: None };
        for line in &order.items {
            let generation = state.product_generations.get(&line.product_id).copied();
            if order.sale_id.is_some() {
                row.product_generation = generation;
            } else {
                let (product_id, quantity) = (line.product_id, line.quantity);
                self.order_lines.push((
                    order.id,
                    product_id,
                    generation,
                    quantity,
                    line.price_cents,
                ));
                let first_checkout = self.first_checkouts.entry(order.user_id).or_insert(order.id);
                *first_checkout = order.id.min(*first_checkout);
            }
        }
        self.orders.push(row);
        if let Some(sale_id) = order.sale_id
            && let Some(range) =
                OrderRange::extend(state.order_ranges.get(&sale_id).copied(), order.id)
        {
            state.order_ranges.insert(sale_id, range);
            self.order_ranges.insert(sale_id, range);
        }
        let key = request.idempotency_key.as_ref();
        self.idempotency_keys.extend(key.map(|key| (order.user_id, key, order.id)));
        CommandResult::Placed(outcome)
    }

    /// Applies `transition` if the order's status under the row lock allows it, so that its units
    /// are restored exactly once.
    ///
    /// ```text
    /// Without reading the status again under the lock:
    ///   cancel 1  reads status = pending
    ///   cancel 2  reads status = pending
    ///   cancel 1  restores the unit
    ///   cancel 2  restores it again
    /// ```
    pub fn apply_transition(
        &mut self,
        state: &mut BatchState,
        order: &Order,
        transition: StatusTransition,
    ) -> CommandResult {
        let Some(current) = state.orders.get_mut(&order.id) else {
            let reason = "it was deleted or became invalid";
            return CommandResult::Failed(BadRow::report("orders", order.id, reason));
        };
        let OrderState { status, expires_at, paid_at, .. } = *current;
        let mut order = Order { status, expires_at, paid_at, ..order.clone() };
        if !transition.is_allowed(&order, state.allocator.now) {
            return CommandResult::Unchanged(order);
        }
        self.set_status(order.id, current, transition.target_status(), state.allocator.now);
        (order.status, order.paid_at) = (current.status, current.paid_at);
        if transition.restores_stock() {
            self.restore_stock(state, &order);
        }
        CommandResult::Transitioned(order)
    }

    /// Records a payment once, and marks its order as paid in the same transaction. The order's row
    /// lock serializes this with cancellation, expiry and other payments, so one of them wins.
    ///
    /// ```text
    /// Without looking up the payment's id under the lock:
    ///   delivery 1  pays the order, and its response is lost
    ///   delivery 2  finds the order paid, and reports refund_due
    ///   the buyer   gets the goods and a refund
    /// ```
    ///
    /// If the order does not exist there is no row to lock. The unique key on `payment_id` then
    /// fails one of two concurrent deliveries, and its retry finds the other's row.
    pub fn record_payment(
        &mut self,
        state: &mut BatchState,
        notification: &'a PaymentNotification,
    ) -> CommandResult {
        let (payment_id, now) = (&notification.payment_id, state.allocator.now);
        if let Some(recorded) = state.payments.get(payment_id) {
            return recorded
                .clone()
                .map_or_else(CommandResult::Failed, CommandResult::PaymentReplayed);
        }
        let order = notification.order_id.and_then(|id| state.orders.get_mut(&id));
        let payment = Payment::decide(notification.clone(), order.as_deref(), now);
        if let (PaymentStatus::Applied, Some(id), Some(order)) =
            (payment.status, notification.order_id, order)
        {
            self.set_status(id, order, OrderStatus::Paid, now);
        }
        state.payments.insert(payment_id.clone(), Ok(payment.clone()));
        self.payments.insert(payment_id, payment.clone());
        CommandResult::PaymentRecorded(payment)
    }

    fn set_status(&mut self, id: OrderId, order: &mut OrderState, status: OrderStatus, now: Time) {
        order.status = status;
        if status == OrderStatus::Paid {
            order.paid_at = Some(now);
        }
        self.statuses.push((id, status));
    }

    fn restore_stock(&mut self, state: &mut BatchState, order: &Order) {
        self.deltas.restore(order, |line| state.find_restore_row(order, line));
        let (Some(sale_id), [line]) = (order.sale_id, order.items.as_slice()) else { return };
        if !state.has_sale(sale_id) {
            BadRow::report("orders", order.id, format!("its sale {sale_id} is missing"));
        }
        // Keeps the sale from being reported as sold out, and lets the rest of the batch buy.
        if state.find_restore_row(order, line) == Some(StockRowId::Sale(sale_id))
            && let Some(sale) = state.allocator.sales.get_mut(&sale_id)
        {
            sale.remaining += line.quantity.get();
        }
    }

    /// Writes everything, records `tokens` in the changed stock rows, and commits.
    pub async fn commit(
        self,
        connection: &mut MySqlConnection,
        state: &BatchState,
        tokens: &FencingTokens,
    ) -> Result<()> {
        let [update_sale_stock, update_product_stock] = self.build_stock_updates(tokens);
        // The audit checks each buyer against the limit that applied at their latest purchase.
        let sale_buyers = self.deltas.sale_buyers.iter().map(|((sale_id, user_id), units)| {
            let sale = state.allocator.sales.get(sale_id).filter(|_| *units > 0);
            (sale_id, user_id, units, sale.map(|sale| sale.terms.per_user_limit))
        });
        let unpaid_counters = self.first_checkouts.iter().filter_map(|(user_id, order_id)| {
            let oldest =
                state.oldest_unpaid_orders.get(user_id).map_or(order_id, |id| id.min(order_id));
            Some((user_id, state.allocator.unpaid_by_user.get(user_id)?, oldest))
        });
        let statements = [
            update_sale_stock,
            update_product_stock,
            statement!(
                "UPDATE sale_stock SET first_order_id = CASE sale_id {first_ids} END, \
                 last_order_id = CASE sale_id {last_ids} END WHERE sale_id IN ({ids})",
                first_ids = Cases(self.order_ranges.iter().map(|(id, range)| (id, range.first))),
                last_ids = Cases(self.order_ranges.iter().map(|(id, range)| (id, range.last))),
                ids = List(self.order_ranges.keys()),
            ),
            statement!(
                "INSERT INTO sale_buyers (sale_id, user_id, units, applied_limit) VALUES {rows} \
                 ON DUPLICATE KEY UPDATE units = GREATEST(units, 0) + VALUES(units), \
                 applied_limit = COALESCE(VALUES(applied_limit), applied_limit)",
                rows = List(sale_buyers)
            ),
            statement!(
                "INSERT INTO unpaid_checkouts (user_id, units, oldest_order_id) VALUES {rows} \
                 ON DUPLICATE KEY UPDATE units = VALUES(units), oldest_order_id = VALUES(oldest_order_id)",
                rows = List(unpaid_counters)
            ),
            statement!(
                "INSERT INTO orders (id, user_id, total_cents, expires_at, sale_id, sale_quantity, \
                 product_id, price_cents, product_generation) VALUES {rows}",
                rows = List(&self.orders)
            ),
            statement!(
                "INSERT INTO order_lines (order_id, product_id, product_generation, quantity, price_cents) \
                 VALUES {rows}",
                rows = List(&self.order_lines)
            ),
            statement!(
                "INSERT INTO idempotency_keys (user_id, idempotency_key, order_id) VALUES {rows}",
                rows = List(&self.idempotency_keys)
            ),
            statement!(
                "INSERT INTO payments (payment_id, order_id, amount_cents, status, reason, received_at) \
                 VALUES {rows}",
                rows = List(self.payments.values())
            ),
            // Before the refunds, because one batch may pay an order and then refund it.
            statement!(
                "UPDATE orders FORCE INDEX (PRIMARY) SET status = 'paid', paid_at = {now} WHERE id IN ({ids})",
                now = state.allocator.now,
                ids = List(self.list_changed_orders(OrderStatus::Paid))
            ),
            self.build_status_update(OrderStatus::Cancelled),
            self.build_status_update(OrderStatus::Expired),
            self.build_status_update(OrderStatus::Refunded),
            "COMMIT".into(),
        ];
        execute_all(connection, statements).await.map(drop)
    }

    fn list_changed_orders(&self, status: OrderStatus) -> impl Iterator<Item = OrderId> + Clone {
        self.statuses.iter().filter(move |(_, new_status)| *new_status == status).map(|(id, _)| *id)
    }

    fn build_status_update(&self, status: OrderStatus) -> Statement {
        statement!(
            "UPDATE orders FORCE INDEX (PRIMARY) SET status = {status} WHERE id IN ({ids})",
            ids = List(self.list_changed_orders(status)),
            status = status
        )
    }

    fn build_stock_updates(&self, tokens: &FencingTokens) -> [Statement; 2] {
        let (mut sales, mut products) = (Vec::new(), Vec::new());
        for (row, delta) in &self.deltas.stock_rows {
            let token = tokens.get(row).copied().unwrap_or(0);
            match row {
                StockRowId::Sale(id) => sales.push((id.0, *delta, token)),
                StockRowId::Product(id) => products.push((id.0, *delta, token)),
            }
        }
        [
            statement!(
                "UPDATE sale_stock SET remaining = remaining + CASE sale_id {deltas} END, \
                 fence = GREATEST(fence, CASE sale_id {tokens} END) WHERE sale_id IN ({ids})",
                deltas = Cases(sales.iter().map(|(id, delta, _)| (id, delta))),
                tokens = Cases(sales.iter().map(|(id, _, token)| (id, token))),
                ids = List(sales.iter().map(|(id, ..)| id)),
            ),
            statement!(
                "UPDATE product_stock SET available = available + CASE product_id {deltas} END, \
                 fence = GREATEST(fence, CASE product_id {tokens} END) WHERE product_id IN ({ids})",
                deltas = Cases(products.iter().map(|(id, delta, _)| (id, delta))),
                tokens = Cases(products.iter().map(|(id, _, token)| (id, token))),
                ids = List(products.iter().map(|(id, ..)| id)),
            ),
        ]
    }
}
