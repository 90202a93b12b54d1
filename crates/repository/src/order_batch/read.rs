//! Round trip 1: begins the transaction, locks the batch's rows and reads what decides it.

use std::{collections::HashMap, time::Duration};

use flashmart_domain::{
    Cents, IdempotencyKey, Order, OrderId, OrderLine, OrderRequest, OrderRules, OrderState,
    Payment, PaymentId, ProductId, ProductStock, SaleId, SaleStock, StockAllocator, StockRowId,
    TokenNonce, UserId,
};
use sqlx::{MySqlConnection, Row, mysql::MySqlRow};
use uuid::Uuid;

use super::{
    command::{FencingTokens, OrderCommand, RowId},
    literal::List,
    multi_statement::{Statement, execute_all, statement},
    order_range::OrderRange,
    row_locks::RowsByTable,
    unpaid,
};
use crate::{
    BadRow, Result,
    order::select_orders,
    payment::decode_payment,
    restore_marker::{SELECT_IS_RESTORING, check_not_restoring},
    rows::decode_all,
    sale::decode_sale,
};

/// A product's generation. `None` matches every generation.
type Generation = Option<u64>;

fn is_same_generation(left: Generation, right: Generation) -> bool {
    left.zip(right).is_none_or(|(left, right)| left == right)
}

/// A locked row of `sale_stock` or `product_stock`.
struct StockRow {
    units: u64,
    /// The highest fencing token that has written the row.
    fence: u64,
    is_settled: bool,
    generation: Generation,
}

/// Everything that a batch has read. Its locks keep it valid until the commit.
#[derive(Default)]
pub(super) struct BatchState {
    pub allocator: StockAllocator,
    /// The sales that exist and could be decoded.
    pub valid_sales: Vec<SaleId>,
    /// The current generation of each product that can be ordered.
    pub product_generations: HashMap<ProductId, u64>,
    /// For `unpaid_checkouts.oldest_order_id`.
    pub oldest_unpaid_orders: HashMap<UserId, OrderId>,
    pub orders: HashMap<OrderId, OrderState>,
    /// Of each sale that has orders.
    pub order_ranges: HashMap<SaleId, OrderRange>,
    /// The batch's payments that are already recorded.
    pub payments: HashMap<PaymentId, std::result::Result<Payment, BadRow>>,
    stock_rows: HashMap<StockRowId, StockRow>,
    /// The generation that each line was ordered from. A sale's order has no product id here.
    line_generations: HashMap<(OrderId, Option<ProductId>), Generation>,
    bad_stock_rows: HashMap<StockRowId, BadRow>,
    bad_idempotency_keys: HashMap<(UserId, IdempotencyKey), BadRow>,
}

impl BatchState {
    pub async fn lock_and_read(
        connection: &mut MySqlConnection,
        commands: &[OrderCommand],
        rules: OrderRules,
        lock_timeout: Duration,
    ) -> Result<Self> {
        let mut row_ids = Vec::with_capacity(2 * commands.len());
        commands.iter().for_each(|command| command.collect_rows(&mut row_ids));
        if rules.max_unpaid_units.is_none() {
            row_ids.retain(|row| !matches!(row, RowId::User(_) | RowId::UnpaidCheckouts(_)));
        }
        let ids = RowsByTable::new(row_ids);
        let requests = commands.iter().filter_map(OrderCommand::as_request);
        let token_users =
            requests.clone().filter_map(|request| request.token_nonce.and(Some(request.buyer)));
        let keys = (requests.clone())
            .filter_map(|request| Some((request.buyer, request.idempotency_key.as_ref()?)));
        let payments = commands.iter().filter_map(OrderCommand::as_payment);

        let [lock_sales, lock_products, lock_users, lock_unpaid, lock_buyers, lock_orders] =
            ids.build_selects().map(|select| select.lock_for_update(lock_timeout));
        let statements = [
            "BEGIN".into(),
            // Before the locks, so that they are held for a shorter time.
            statement!(
                "SELECT id, token_nonce FROM users FORCE INDEX (PRIMARY) \
                 WHERE id IN ({ids}) AND NOT disabled",
                ids = List(token_users)
            ),
            lock_sales,
            lock_products,
            lock_users,
            lock_unpaid,
            lock_buyers,
            lock_orders,
            Statement(format!("{SELECT_IS_RESTORING}, UTC_TIMESTAMP(3)")),
            statement!(
                "SELECT id, price_cents, generation FROM products WHERE id IN ({ids})",
                ids = List(&ids.products)
            ),
            statement!(
                "SELECT sales.*, products.generation AS current_generation \
                 FROM sales LEFT JOIN products ON products.id = sales.product_id \
                 WHERE sales.id IN ({ids})",
                ids = List(&ids.sales)
            ),
            statement!(
                "SELECT order_id, product_id, product_generation \
                 FROM order_lines FORCE INDEX (PRIMARY) WHERE order_id IN ({ids})",
                ids = List(&ids.orders)
            ),
            statement!(
                "SELECT user_id, idempotency_key, order_id FROM idempotency_keys FORCE INDEX (PRIMARY) \
                 WHERE (user_id, idempotency_key) IN ({keys})",
                keys = List(keys)
            ),
            statement!(
                "SELECT * FROM payments FORCE INDEX (by_payment_id) WHERE payment_id IN ({ids})",
                ids = List(payments.map(|payment| &payment.payment_id))
            ),
        ];
        let [
            _,
            nonces,
            sale_stock,
            product_stock,
            _,
            unpaid_counters,
            sale_buyers,
            orders,
            server_state,
            products,
            sales,
            order_lines,
            idempotency_keys,
            payments,
        ] = execute_all(connection, statements).await?;
        check_not_restoring(&server_state)?;

        let mut state = Self::default();
        state.allocator.rules = rules;
        state.allocator.now = server_state.first().ok_or(sqlx::Error::RowNotFound)?.try_get(1)?;
        state.add_stock_rows(&sale_stock, &product_stock)?;
        state.add_products(&products)?;
        state.add_sales(&sales)?;
        state.add_buyers(&nonces, &sale_buyers)?;
        state.add_orders(&orders, &order_lines)?;
        state.add_payments(&payments)?;
        state.load_keyed_orders(connection, &idempotency_keys).await?;
        if let Some(limit) = rules.max_unpaid_units.filter(|_| !unpaid_counters.is_empty()) {
            let counters =
                unpaid::read_counters(connection, &unpaid_counters, requests, limit.get());
            for (user_id, counter) in counters.await? {
                state.allocator.unpaid_by_user.insert(user_id, counter.units);
                state.oldest_unpaid_orders.insert(user_id, counter.oldest_order_id);
            }
        }
        Ok(state)
    }

    /// The stock rows that a later holder of their distributed lock has written, with its token.
    ///
    /// ```text
    /// Without the fencing token:
    ///   A  acquires the lock (token 33), and pauses until its lease has expired
    ///   B  acquires the lock (token 34), and writes
    ///   A  resumes, assumes that it holds the lock, and writes too
    /// ```
    pub fn find_higher_tokens(&self, tokens: &FencingTokens) -> FencingTokens {
        let find_higher = |(row, token): (&StockRowId, &u64)| {
            let fence = self.stock_rows.get(row)?.fence;
            (fence > *token).then_some((*row, fence))
        };
        tokens.iter().filter_map(find_higher).collect()
    }

    /// The bad row that prevents deciding `request`, if any.
    pub fn find_bad_row(&self, request: &OrderRequest) -> Option<&BadRow> {
        if self.bad_stock_rows.is_empty() && self.bad_idempotency_keys.is_empty() {
            return None;
        }
        let key = request.idempotency_key.clone().map(|key| (request.buyer, key));
        if key
            .as_ref()
            .is_some_and(|key| self.allocator.orders_by_idempotency_key.contains_key(key))
        {
            return None;
        }
        (key.and_then(|key| self.bad_idempotency_keys.get(&key)))
            .or_else(|| request.kind.stock_rows().find_map(|row| self.bad_stock_rows.get(&row)))
    }

    /// Whether the sale's row exists, valid or not.
    pub fn has_sale(&self, id: SaleId) -> bool {
        self.valid_sales.contains(&id) || self.bad_stock_rows.contains_key(&StockRowId::Sale(id))
    }

    /// The row that a cancelled line's units return to: its sale's until that is settled, and then
    /// its product's. `None` if that product was deleted and its stock row went to a new one.
    pub fn find_restore_row(&self, order: &Order, line: &OrderLine) -> Option<StockRowId> {
        if let Some(sale_id) = order.sale_id
            && self.has_sale(sale_id)
            && self.stock_rows.get(&StockRowId::Sale(sale_id)).is_some_and(|row| !row.is_settled)
        {
            return Some(StockRowId::Sale(sale_id));
        }
        let line_key = (order.id, order.sale_id.is_none().then_some(line.product_id));
        let ordered_generation = self.line_generations.get(&line_key).copied().flatten();
        let row_id = StockRowId::Product(line.product_id);
        is_same_generation(ordered_generation, self.stock_rows.get(&row_id)?.generation)
            .then_some(row_id)
    }

    fn add_stock_rows(&mut self, sales: &[MySqlRow], products: &[MySqlRow]) -> Result<()> {
        for (id, units, fence, is_settled, first, last) in decode_all(sales)? {
            if let (Some(first), Some(last)) = (first, last) {
                let range = OrderRange { first: OrderId(first), last: OrderId(last) };
                self.order_ranges.insert(SaleId(id), range);
            }
            let row = StockRow { units, fence, is_settled, generation: None };
            self.stock_rows.insert(StockRowId::Sale(SaleId(id)), row);
        }
        for (id, units, fence, generation) in decode_all(products)? {
            let row = StockRow { units, fence, is_settled: false, generation };
            self.stock_rows.insert(StockRowId::Product(ProductId(id)), row);
        }
        Ok(())
    }

    fn add_products(&mut self, rows: &[MySqlRow]) -> Result<()> {
        for (id, price_cents, generation) in decode_all::<(u64, u64, u64)>(rows)? {
            let (id, row_id) = (ProductId(id), StockRowId::Product(ProductId(id)));
            let available = (self.stock_rows.get(&row_id))
                .filter(|row| is_same_generation(row.generation, Some(generation)))
                .map_or(0, |row| row.units);
            match Cents::try_from(price_cents) {
                Ok(price) => {
                    self.allocator.products.insert(id, ProductStock { price, available });
                    self.product_generations.insert(id, generation);
                }
                Err(error) => {
                    let bad_row = BadRow::report("products", id, format!("price_cents {error}"));
                    self.bad_stock_rows.insert(row_id, bad_row);
                }
            }
        }
        Ok(())
    }

    fn add_sales(&mut self, rows: &[MySqlRow]) -> Result<()> {
        for row in rows {
            let (id, sale) = decode_sale(row)?;
            let terms = match sale {
                Ok(sale) => sale.terms,
                Err(bad_row) => {
                    self.bad_stock_rows.insert(StockRowId::Sale(id), bad_row);
                    continue;
                }
            };
            self.valid_sales.push(id);
            // A sale whose product was deleted has ended.
            if let Some(generation) = row.try_get("current_generation")?
                && is_same_generation(row.try_get("product_generation")?, Some(generation))
            {
                let remaining =
                    self.stock_rows.get(&StockRowId::Sale(id)).map_or(0, |row| row.units);
                self.product_generations.insert(terms.product_id, generation);
                self.allocator.sales.insert(id, SaleStock { terms, remaining });
            }
        }
        Ok(())
    }

    fn add_buyers(&mut self, nonces: &[MySqlRow], sale_buyers: &[MySqlRow]) -> Result<()> {
        let nonces = decode_all(nonces)?.into_iter();
        self.allocator.token_nonces =
            nonces.map(|(id, nonce)| (UserId(id), TokenNonce(nonce))).collect();
        let sale_buyers = decode_all::<(u64, u64, i64)>(sale_buyers)?.into_iter();
        self.allocator.purchased_by_user = sale_buyers
            .map(|(sale, user, units)| ((SaleId(sale), UserId(user)), units.max(0).cast_unsigned()))
            .collect();
        Ok(())
    }

    /// An order that cannot be decoded is left out, like one that was deleted.
    fn add_orders(&mut self, orders: &[MySqlRow], lines: &[MySqlRow]) -> Result<()> {
        for row in orders {
            let id = OrderId(row.try_get("id")?);
            if let Some(order) = decode_order_state(row) {
                self.orders.insert(id, order);
                self.line_generations.insert((id, None), row.try_get("product_generation")?);
            }
        }
        for (order_id, product_id, generation) in decode_all(lines)? {
            self.line_generations
                .insert((OrderId(order_id), Some(ProductId(product_id))), generation);
        }
        Ok(())
    }

    fn add_payments(&mut self, rows: &[MySqlRow]) -> Result<()> {
        for row in rows {
            let payment_id = String::from_utf8(row.try_get("payment_id")?).ok();
            if let Some(payment_id) = payment_id.and_then(|text| PaymentId::try_from(text).ok()) {
                self.payments.insert(payment_id, decode_payment(row.try_get("id")?, row));
            }
        }
        Ok(())
    }

    /// Loads the orders that earlier requests placed with the batch's idempotency keys.
    async fn load_keyed_orders(
        &mut self,
        connection: &mut MySqlConnection,
        key_rows: &[MySqlRow],
    ) -> Result<()> {
        let keys = decode_all::<(u64, Vec<u8>, Uuid)>(key_rows)?;
        let ids: Vec<_> = keys.iter().map(|(.., order_id)| OrderId(*order_id)).collect();
        let orders: HashMap<_, _> =
            select_orders(connection, &ids).await?.rows.into_iter().collect();
        for (user_id, key, order_id) in keys {
            let Ok(key) = IdempotencyKey::try_from(key.as_slice()) else { continue };
            let key = (UserId(user_id), key);
            match orders.get(&OrderId(order_id)) {
                Some(order) => {
                    drop(self.allocator.orders_by_idempotency_key.insert(key, order.clone()))
                }
                None => {
                    let reason = "it is missing or invalid, but has an idempotency key";
                    self.bad_idempotency_keys
                        .insert(key, BadRow::report("orders", order_id, reason));
                }
            }
        }
        Ok(())
    }
}

fn decode_order_state(row: &MySqlRow) -> Option<OrderState> {
    Some(OrderState {
        status: row.try_get::<&str, _>("status").ok()?.parse().ok()?,
        total_cents: row.try_get::<u64, _>("total_cents").ok()?.try_into().ok()?,
        expires_at: row.try_get("expires_at").ok()?,
        paid_at: row.try_get("paid_at").ok()?,
    })
}
