//! The commands of a batch, their results, and the rows that they lock.

use std::collections::HashMap;

use flashmart_domain::{
    Order, OrderId, OrderKind, OrderRequest, Outcome, Payment, PaymentNotification, SaleId,
    StatusTransition, StockRowId, UserId,
};

use crate::BadRow;

/// The fencing token of the distributed lock on each stock row. Empty if no lock is held.
pub type FencingTokens = HashMap<StockRowId, u64>;

/// One write to the orders.
#[derive(Debug, Clone)]
pub enum OrderCommand {
    Place(OrderRequest),
    /// Pays, cancels, expires or refunds an order. Its status is read again under the row lock.
    Transition(Order, StatusTransition),
    /// Records a provider's payment, and pays its order if that is allowed.
    RecordPayment(PaymentNotification),
}

/// The result of one command.
#[derive(Debug, Clone)]
pub enum CommandResult {
    /// For [`OrderCommand::Place`].
    Placed(Outcome),
    /// The order made the transition.
    Transitioned(Order),
    /// The transition was not allowed. This is the order's current state.
    Unchanged(Order),
    /// This command recorded the payment.
    PaymentRecorded(Payment),
    /// An earlier delivery recorded the payment, as this.
    PaymentReplayed(Payment),
    /// The command needs a row that is invalid or missing. The rest of the batch is unaffected.
    Failed(BadRow),
}

/// A row that a batch locks. Rows are locked in this type's `Ord` order, which prevents deadlocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RowId {
    Stock(StockRowId),
    /// Serializes one buyer's checkouts, for the limit on unpaid units.
    User(UserId),
    UnpaidCheckouts(UserId),
    SaleBuyer(SaleId, UserId),
    Order(OrderId),
}

impl OrderCommand {
    /// The request, if this command places an order.
    pub fn as_request(&self) -> Option<&OrderRequest> {
        match self {
            Self::Place(request) => Some(request),
            Self::Transition(..) | Self::RecordPayment(_) => None,
        }
    }

    /// The notification, if this command records a payment.
    pub fn as_payment(&self) -> Option<&PaymentNotification> {
        match self {
            Self::RecordPayment(notification) => Some(notification),
            Self::Place(_) | Self::Transition(..) => None,
        }
    }

    /// The first stock row of the order. Commands that share it should share a batch.
    pub fn find_first_stock_row(&self) -> Option<StockRowId> {
        match self {
            Self::Place(request) => request.kind.stock_rows().next(),
            Self::Transition(order, _) => (order.sale_id.map(StockRowId::Sale))
                .or_else(|| Some(StockRowId::Product(order.items.first()?.product_id))),
            Self::RecordPayment(_) => None,
        }
    }

    /// The number of order lines, which determines the command's cost.
    pub fn count_lines(&self) -> usize {
        match self {
            Self::Place(request) => request.kind.stock_rows().count(),
            Self::Transition(order, _) => order.items.len(),
            Self::RecordPayment(_) => 1,
        }
    }

    /// Appends every row that the command locks.
    pub fn collect_rows(&self, rows: &mut Vec<RowId>) {
        match self {
            Self::Place(OrderRequest { buyer, kind, .. }) => {
                rows.extend(kind.stock_rows().map(RowId::Stock));
                match kind {
                    OrderKind::Sale(sale_id, _) => rows.push(RowId::SaleBuyer(*sale_id, *buyer)),
                    OrderKind::Cart(_) => {
                        rows.extend([RowId::User(*buyer), RowId::UnpaidCheckouts(*buyer)]);
                    }
                }
            }
            Self::RecordPayment(notification) => {
                rows.extend(notification.order_id.map(RowId::Order))
            }
            Self::Transition(order, transition) => {
                rows.push(RowId::Order(order.id));
                if !transition.restores_stock() {
                    return;
                }
                // A sale's order needs its product's row too, in case the sale is settled.
                let products = order.items.iter().map(|line| StockRowId::Product(line.product_id));
                rows.extend(products.map(RowId::Stock));
                if let Some(sale_id) = order.sale_id {
                    rows.push(RowId::Stock(StockRowId::Sale(sale_id)));
                    rows.push(RowId::SaleBuyer(sale_id, order.user_id));
                }
            }
        }
    }
}
