//! Requests to place an order: a cart checkout or a flash-sale purchase.

use std::collections::BTreeMap;

use serde::Deserialize;
use utoipa::ToSchema;

use crate::{
    Cents, Order, OrderId, ProductId, Quantity, SaleId, StockRowId, TokenNonce, UserId,
    ValidationError,
};

/// One buyer's request to place an order.
#[derive(Debug, Clone)]
pub struct OrderRequest {
    /// The id that the order will have. It is generated up front so that, if the response to
    /// COMMIT is lost, a retry can look up whether the order was stored.
    pub id: OrderId,
    pub buyer: UserId,
    /// The nonce of the buyer's token, for the transaction to check against the user's row.
    /// `None` if the caller has already authenticated the buyer.
    pub token_nonce: Option<TokenNonce>,
    pub kind: OrderKind,
    pub idempotency_key: Option<IdempotencyKey>,
    /// The total that the buyer was shown. An order with another total is rejected.
    pub expected_total: Option<Cents>,
}

impl OrderRequest {
    /// Creates a request of an authenticated buyer, with a new order id.
    pub fn new(buyer: UserId, kind: OrderKind, idempotency_key: Option<IdempotencyKey>) -> Self {
        Self {
            id: OrderId::generate(),
            buyer,
            token_nonce: None,
            kind,
            idempotency_key,
            expected_total: None,
        }
    }
}

/// What is ordered.
#[derive(Debug, Clone)]
pub enum OrderKind {
    /// A checkout from regular stock: all lines or none.
    Cart(Cart),
    /// A purchase in a flash sale.
    Sale(SaleId, Quantity),
}

impl OrderKind {
    /// The stock rows that the order deducts from, in lock order.
    pub fn stock_rows(&self) -> impl Iterator<Item = StockRowId> {
        let (sale_row, lines) = match self {
            Self::Cart(cart) => (None, cart.lines()),
            Self::Sale(sale_id, _) => (Some(StockRowId::Sale(*sale_id)), &[][..]),
        };
        sale_row.into_iter().chain(lines.iter().map(|line| StockRowId::Product(line.product_id)))
    }

    /// Whether `order` has the same content. If so, a repeated idempotency key is a retry.
    pub fn matches_order(&self, order: &Order) -> bool {
        let ordered = order.items.iter();
        match self {
            Self::Cart(cart) => {
                let requested = cart.lines().iter().map(|line| (line.product_id, line.quantity));
                order.sale_id.is_none()
                    && ordered.map(|line| (line.product_id, line.quantity)).eq(requested)
            }
            Self::Sale(sale_id, quantity) => {
                order.sale_id == Some(*sale_id) && ordered.map(|line| line.quantity).eq([*quantity])
            }
        }
    }
}

/// A quantity of one product.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CartLine {
    pub product_id: ProductId,
    pub quantity: Quantity,
}

/// One or more lines, sorted by product id, with one line per product.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Vec<CartLine>")]
pub struct Cart(Vec<CartLine>);

impl Cart {
    /// Each line takes a row lock that is held until the commit.
    pub const MAX_LINES: usize = 100;

    /// The lines, sorted by product id.
    pub fn lines(&self) -> &[CartLine] {
        &self.0
    }

    /// The sum of the lines' quantities.
    pub fn count_units(&self) -> u64 {
        self.0.iter().map(|line| line.quantity.get()).sum()
    }
}

impl TryFrom<Vec<CartLine>> for Cart {
    type Error = ValidationError;

    fn try_from(lines: Vec<CartLine>) -> Result<Self, ValidationError> {
        if !(1..=Self::MAX_LINES).contains(&lines.len()) {
            let message = format!("must have 1 to {} lines, got {}", Self::MAX_LINES, lines.len());
            return Err(ValidationError(message));
        }
        let mut units_by_product = BTreeMap::<ProductId, u64>::new();
        for line in lines {
            *units_by_product.entry(line.product_id).or_default() += line.quantity.get();
        }
        let merged_lines = units_by_product.into_iter().map(|(product_id, units)| {
            let quantity = Quantity::try_from(units).map_err(|error| {
                ValidationError(format!("the quantity of product {product_id} {error}"))
            })?;
            Ok(CartLine { product_id, quantity })
        });
        merged_lines.collect::<Result<_, _>>().map(Self)
    }
}

/// A client-chosen identifier of a request. Retrying with the same key has no second effect.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct IdempotencyKey(Box<[u8]>);

impl IdempotencyKey {
    const MAX_BYTES: usize = 128;

    /// Parses an `Idempotency-Key` header. The IETF draft puts the key in double quotes and most
    /// clients do not, so `k` and `"k"` are the same key.
    pub fn from_header(value: &[u8]) -> Result<Self, ValidationError> {
        match value {
            [b'"', unquoted @ .., b'"'] => unquoted.try_into(),
            _ => value.try_into(),
        }
    }

    /// The key, which is compared byte for byte.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl TryFrom<&[u8]> for IdempotencyKey {
    type Error = ValidationError;

    fn try_from(bytes: &[u8]) -> Result<Self, ValidationError> {
        if (1..=Self::MAX_BYTES).contains(&bytes.len()) {
            Ok(Self(bytes.into()))
        } else {
            let message = format!("must have 1 to {} bytes, got {}", Self::MAX_BYTES, bytes.len());
            Err(ValidationError(message))
        }
    }
}
