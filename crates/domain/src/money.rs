//! Money and quantities, as newtypes that validate their range on construction.

use serde::{Deserialize, Serialize};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use crate::ValidationError;

/// An amount of money, in whole cents.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct Cents(u64);

impl Cents {
    /// Zero cents.
    pub const ZERO: Self = Self(0);
    /// JavaScript's `Number.MAX_SAFE_INTEGER`, so that clients read amounts without rounding.
    pub const MAX: Self = Self((1 << 53) - 1);

    /// The number of cents.
    pub fn get(self) -> u64 {
        self.0
    }

    /// The price of `quantity` units, or `None` if it exceeds [`Cents::MAX`].
    pub fn checked_mul(self, quantity: Quantity) -> Option<Self> {
        self.0.checked_mul(quantity.get())?.try_into().ok()
    }

    /// The sum, or `None` if it exceeds [`Cents::MAX`].
    pub fn checked_add(self, other: Self) -> Option<Self> {
        (self.0 + other.0).try_into().ok()
    }
}

impl TryFrom<u64> for Cents {
    type Error = ValidationError;

    fn try_from(cents: u64) -> Result<Self, ValidationError> {
        check_range(cents, 0, Self::MAX.0).map(Self)
    }
}

/// A number of units, at least one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64")]
pub struct Quantity(u64);

impl Quantity {
    /// A single unit.
    pub const ONE: Self = Self(1);
    /// Above any realistic order or restock, and small enough that sums cannot overflow `i64`.
    pub const MAX: Self = Self(1_000_000_000);

    /// The number of units.
    pub fn get(self) -> u64 {
        self.0
    }
}

impl Default for Quantity {
    fn default() -> Self {
        Self::ONE
    }
}

impl TryFrom<u64> for Quantity {
    type Error = ValidationError;

    fn try_from(units: u64) -> Result<Self, ValidationError> {
        check_range(units, 1, Self::MAX.0).map(Self)
    }
}

fn check_range(value: u64, min: u64, max: u64) -> Result<u64, ValidationError> {
    if (min..=max).contains(&value) {
        Ok(value)
    } else {
        Err(ValidationError(format!("must be between {min} and {max}, got {value}")))
    }
}

fn build_integer_schema(min: u64, max: u64, example: u64) -> RefOr<Schema> {
    ObjectBuilder::new()
        .schema_type(Type::Integer)
        .minimum(Some(min))
        .maximum(Some(max))
        .examples([example])
        .into()
}

impl ToSchema for Cents {}
impl PartialSchema for Cents {
    fn schema() -> RefOr<Schema> {
        build_integer_schema(0, Self::MAX.0, 1999)
    }
}

impl ToSchema for Quantity {}
impl PartialSchema for Quantity {
    fn schema() -> RefOr<Schema> {
        build_integer_schema(1, Self::MAX.0, 1)
    }
}
