//! Stock allocation: the rules that prevent overselling.
//!
//! A transaction locks the stock rows, loads them into a [`StockAllocator`] and passes it each
//! request in turn. Each decision accounts for the previous ones, so a batch has the same result as
//! serial execution. A rejected request changes nothing.

use std::{collections::HashMap, num::NonZeroU64, time::Duration};

use chrono::TimeDelta;

use crate::{
    Cart, Cents, IdempotencyKey, Order, OrderKind, OrderLine, OrderRequest, OrderStatus, ProductId,
    Quantity, SaleId, SaleTerms, StockRowId, Time, TokenNonce, UserId,
};

/// The result of a request that creates something. A rejection is a result, not an error.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome<T = Order> {
    /// Created by this request.
    Created(T),
    /// Created by an earlier request with the same idempotency key.
    Replayed(T),
    /// Nothing was created.
    Rejected(RejectionReason),
}

impl<T> Outcome<T> {
    /// What was created, by this request or an earlier one.
    pub fn value(&self) -> Option<&T> {
        match self {
            Self::Created(value) | Self::Replayed(value) => Some(value),
            Self::Rejected(_) => None,
        }
    }

    /// Treats a rejection as an error.
    pub fn into_result(self) -> Result<T, RejectionReason> {
        match self {
            Self::Created(value) | Self::Replayed(value) => Ok(value),
            Self::Rejected(reason) => Err(reason),
        }
    }

    /// Converts what was created.
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Created(value) => Outcome::Created(convert(value)),
            Self::Replayed(value) => Outcome::Replayed(convert(value)),
            Self::Rejected(reason) => Outcome::Rejected(reason),
        }
    }
}

/// Why a request was rejected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum RejectionReason {
    #[error("{0} has fewer units in stock than the requested quantity")]
    SoldOut(StockRowId),
    #[error("quantity {quantity} plus the units already ordered exceeds per_user_limit {limit}")]
    LimitReached { quantity: u64, limit: u64 },
    #[error(
        "quantity {quantity} plus {unpaid} units in unpaid orders exceeds the limit of {limit}"
    )]
    UnpaidLimit { quantity: u64, unpaid: u64, limit: u64 },
    #[error("sale {sale_id} has not started: it opens in {:.3} s", .opens_in.as_secs_f64())]
    SaleNotStarted { sale_id: SaleId, opens_in: Duration },
    #[error("sale {0} has ended")]
    SaleNotOpen(SaleId),
    #[error("total_cents is {}, but expected_total_cents is {}", .total.get(), .expected.get())]
    PriceChanged { total: Cents, expected: Cents },
    #[error("ends_at: must be after the current time {now}, got {ends_at}")]
    EndInPast { ends_at: Time, now: Time },
    #[error("delta {delta} would make the stock negative: product {product_id} has {available}")]
    NegativeStock { product_id: ProductId, available: u64, delta: i32 },
    #[error("product {0} does not exist")]
    UnknownProduct(ProductId),
    #[error("this Idempotency-Key was used for a different request")]
    KeyReused,
    #[error("total_cents would exceed {}", Cents::MAX.get())]
    TotalTooLarge,
    #[error("the token was revoked, or its user is disabled or deleted")]
    TokenRevoked,
}

/// The settings that apply to every order.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct OrderRules {
    /// How long a new order may stay unpaid.
    pub payment_timeout: TimeDelta,
    /// The maximum number of units that one buyer may have in unpaid checkouts.
    pub max_unpaid_units: Option<NonZeroU64>,
}

/// A product's price and regular stock.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ProductStock {
    pub price: Cents,
    pub available: u64,
}

/// A sale's terms and remaining stock.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SaleStock {
    pub terms: SaleTerms,
    pub remaining: u64,
}

/// The state that a batch of requests is decided on.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StockAllocator {
    /// The database's time, so that a sale opens and closes simultaneously on all instances.
    pub now: Time,
    pub rules: OrderRules,
    /// The current token nonce of each buyer who exists and is not disabled.
    pub token_nonces: HashMap<UserId, TokenNonce>,
    /// The products in the batch's carts. A missing entry means that the product does not exist.
    pub products: HashMap<ProductId, ProductStock>,
    /// The sales of the batch's purchases. A missing entry means that the sale has ended.
    pub sales: HashMap<SaleId, SaleStock>,
    /// The units that each buyer has in pending and paid orders of a sale.
    pub purchased_by_user: HashMap<(SaleId, UserId), u64>,
    /// The units that each buyer has in pending checkouts.
    pub unpaid_by_user: HashMap<UserId, u64>,
    /// The orders that were already placed with the requests' idempotency keys.
    pub orders_by_idempotency_key: HashMap<(UserId, IdempotencyKey), Order>,
}

impl StockAllocator {
    /// Decides one request, and updates the state for the requests that follow.
    ///
    /// ```
    /// use flashmart_domain::*;
    ///
    /// let mut allocator = StockAllocator::default();
    /// let stock = ProductStock { price: 500.try_into()?, available: 1 };
    /// allocator.products.insert(ProductId(7), stock);
    /// let line = CartLine { product_id: ProductId(7), quantity: Quantity::ONE };
    /// let kind = OrderKind::Cart(vec![line].try_into()?);
    ///
    /// let first = allocator.allocate(&OrderRequest::new(UserId(1), kind.clone(), None));
    /// let second = allocator.allocate(&OrderRequest::new(UserId(2), kind, None));
    /// assert!(matches!(first, Outcome::Created(_)));
    /// assert!(matches!(second, Outcome::Rejected(RejectionReason::SoldOut(_))));
    /// # Ok::<(), ValidationError>(())
    /// ```
    pub fn allocate(&mut self, request: &OrderRequest) -> Outcome {
        if let Some(token_nonce) = &request.token_nonce
            && self.token_nonces.get(&request.buyer) != Some(token_nonce)
        {
            return Outcome::Rejected(RejectionReason::TokenRevoked);
        }
        // Idempotency is checked before stock: a retry must get its order even after a sell-out.
        let key = request.idempotency_key.clone().map(|key| (request.buyer, key));
        if let Some(order) = key.as_ref().and_then(|key| self.orders_by_idempotency_key.get(key)) {
            return if request.kind.matches_order(order) {
                Outcome::Replayed(order.clone())
            } else {
                Outcome::Rejected(RejectionReason::KeyReused)
            };
        }
        let result = match &request.kind {
            OrderKind::Cart(cart) => self.allocate_cart(request, cart),
            OrderKind::Sale(sale_id, quantity) => self.allocate_sale(request, *sale_id, *quantity),
        };
        if let (Some(key), Ok(order)) = (key, &result) {
            self.orders_by_idempotency_key.insert(key, order.clone());
        }
        result.map_or_else(Outcome::Rejected, Outcome::Created)
    }

    /// If the sale rejects every buyer now: the reason, and the time at which that reason ends.
    pub fn find_sale_rejection(&self, sale_id: SaleId) -> Option<(RejectionReason, Time)> {
        match self.sales.get(&sale_id) {
            Some(sale) if self.now < sale.terms.starts_at => {
                let opens_in = (sale.terms.starts_at - self.now).to_std().unwrap_or_default();
                Some((RejectionReason::SaleNotStarted { sale_id, opens_in }, sale.terms.starts_at))
            }
            Some(sale) if self.now < sale.terms.ends_at => {
                let sold_out = RejectionReason::SoldOut(StockRowId::Sale(sale_id));
                (sale.remaining == 0).then_some((sold_out, sale.terms.ends_at))
            }
            _ => Some((RejectionReason::SaleNotOpen(sale_id), Time::MAX_UTC)),
        }
    }

    fn allocate_cart(
        &mut self,
        request: &OrderRequest,
        cart: &Cart,
    ) -> Result<Order, RejectionReason> {
        let mut items = Vec::with_capacity(cart.lines().len());
        let mut sold_out_product = None;
        for line in cart.lines() {
            let (product_id, quantity) = (line.product_id, line.quantity);
            let stock = self
                .products
                .get(&product_id)
                .ok_or(RejectionReason::UnknownProduct(product_id))?;
            if quantity.get() > stock.available {
                sold_out_product.get_or_insert(product_id);
            }
            items.push(OrderLine { product_id, quantity, price_cents: stock.price });
        }
        let order = build_order(request, None, items, self.now + self.rules.payment_timeout)?;
        if let Some(product_id) = sold_out_product {
            return Err(RejectionReason::SoldOut(StockRowId::Product(product_id)));
        }
        check_expected_total(request, &order)?;
        if let Some(limit) = self.rules.max_unpaid_units.map(NonZeroU64::get) {
            let quantity = cart.count_units();
            let unpaid = self.unpaid_by_user.get(&request.buyer).copied().unwrap_or(0);
            if unpaid.saturating_add(quantity) > limit {
                return Err(RejectionReason::UnpaidLimit { quantity, unpaid, limit });
            }
            self.unpaid_by_user.insert(request.buyer, unpaid + quantity);
        }
        for line in &order.items {
            self.products
                .entry(line.product_id)
                .and_modify(|stock| stock.available -= line.quantity.get());
        }
        Ok(order)
    }

    fn allocate_sale(
        &mut self,
        request: &OrderRequest,
        sale_id: SaleId,
        quantity: Quantity,
    ) -> Result<Order, RejectionReason> {
        if let Some((reason, _)) = self.find_sale_rejection(sale_id) {
            return Err(reason);
        }
        let sale = self.sales.get_mut(&sale_id).ok_or(RejectionReason::SaleNotOpen(sale_id))?;
        let sale_buyer = (sale_id, request.buyer);
        let purchased = self.purchased_by_user.get(&sale_buyer).copied().unwrap_or(0);
        let limit = sale.terms.per_user_limit.get();
        if purchased.saturating_add(quantity.get()) > limit {
            return Err(RejectionReason::LimitReached { quantity: quantity.get(), limit });
        }
        let remaining = (sale.remaining.checked_sub(quantity.get()))
            .ok_or(RejectionReason::SoldOut(StockRowId::Sale(sale_id)))?;
        let SaleTerms { product_id, price_cents, .. } = sale.terms;
        let items = vec![OrderLine { product_id, quantity, price_cents }];
        let expires_at = self.now + self.rules.payment_timeout;
        let order = build_order(request, Some(sale_id), items, expires_at)?;
        check_expected_total(request, &order)?;
        sale.remaining = remaining;
        self.purchased_by_user.insert(sale_buyer, purchased + quantity.get());
        Ok(order)
    }
}

fn check_expected_total(request: &OrderRequest, order: &Order) -> Result<(), RejectionReason> {
    match request.expected_total {
        Some(expected) if expected != order.total_cents => {
            Err(RejectionReason::PriceChanged { total: order.total_cents, expected })
        }
        _ => Ok(()),
    }
}

fn build_order(
    request: &OrderRequest,
    sale_id: Option<SaleId>,
    items: Vec<OrderLine>,
    expires_at: Time,
) -> Result<Order, RejectionReason> {
    let add_line = |total: Cents, line: &OrderLine| {
        total.checked_add(line.price_cents.checked_mul(line.quantity)?)
    };
    let total_cents =
        items.iter().try_fold(Cents::ZERO, add_line).ok_or(RejectionReason::TotalTooLarge)?;
    Ok(Order {
        id: request.id,
        user_id: request.buyer,
        status: OrderStatus::Pending,
        sale_id,
        items,
        total_cents,
        created_at: request.id.to_creation_time(),
        paid_at: None,
        expires_at,
    })
}
