//! Payments that a provider reports. The money has already moved, so a payment is never rejected:
//! it either pays for its order, or is recorded as `refund_due`.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Cents, OrderId, OrderState, OrderStatus, Time, ValidationError};

/// The id that the provider gave a payment. It is compared byte for byte.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(example = "pay_1")]
pub struct PaymentId(String);

impl PaymentId {
    const MAX_BYTES: usize = 255;

    /// The id as the provider sent it.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for PaymentId {
    type Error = ValidationError;

    fn try_from(text: String) -> Result<Self, ValidationError> {
        if (1..=Self::MAX_BYTES).contains(&text.len()) {
            Ok(Self(text))
        } else {
            let message = format!("must have 1 to {} bytes, got {}", Self::MAX_BYTES, text.len());
            Err(ValidationError(message))
        }
    }
}

/// A provider's report that it has collected a payment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
pub struct PaymentNotification {
    pub payment_id: PaymentId,
    /// `null` if the provider did not send a UUID.
    pub order_id: Option<OrderId>,
    pub amount_cents: Cents,
}

/// A recorded payment. It never changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, ToSchema)]
pub struct Payment {
    #[serde(flatten)]
    pub notification: PaymentNotification,
    pub status: PaymentStatus,
    /// Why a refund is due. `null` if the payment was applied.
    pub reason: Option<RefundReason>,
    /// The time of the first delivery.
    #[schema(value_type = String, format = DateTime)]
    pub received_at: Time,
}

/// Whether a payment paid for its order.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum PaymentStatus {
    Applied,
    RefundDue,
}

/// Why a payment paid for nothing.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::EnumString,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RefundReason {
    UnknownOrder,
    AlreadyPaid,
    OrderCancelled,
    OrderExpired,
    WrongAmount,
}

impl Payment {
    /// Decides a payment's first delivery. `order` is `None` if the order does not exist.
    pub fn decide(
        notification: PaymentNotification,
        order: Option<&OrderState>,
        now: Time,
    ) -> Self {
        let reason = order.map_or(Some(RefundReason::UnknownOrder), |order| match order.status {
            OrderStatus::Paid | OrderStatus::Refunded => Some(RefundReason::AlreadyPaid),
            OrderStatus::Cancelled => Some(RefundReason::OrderCancelled),
            OrderStatus::Expired => Some(RefundReason::OrderExpired),
            // The deadline decides, not whether the expiry job has run yet.
            OrderStatus::Pending if now >= order.expires_at => Some(RefundReason::OrderExpired),
            OrderStatus::Pending => (notification.amount_cents != order.total_cents)
                .then_some(RefundReason::WrongAmount),
        });
        let status = reason.map_or(PaymentStatus::Applied, |_| PaymentStatus::RefundDue);
        Self { notification, status, reason, received_at: now }
    }
}
