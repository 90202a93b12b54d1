//! The values that may be interpolated into SQL: numbers, times and hex. A string cannot be, so
//! SQL injection is a compile error.

use std::{
    collections::BTreeMap,
    fmt::{self, Display, Formatter},
};

use flashmart_domain::{
    Cents, IdempotencyKey, OrderId, OrderStatus, PaymentId, PaymentStatus, ProductId, Quantity,
    RefundReason, SaleId, Time, UserId,
};

/// A value whose SQL literal cannot change the structure of a statement.
pub(super) trait Literal {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result;
}

/// Formats a [`Literal`] as SQL.
pub(super) struct SqlText<'a, T: ?Sized>(pub &'a T);

impl<T: Literal + ?Sized> Display for SqlText<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.write(f)
    }
}

/// `a, b, c`
pub(super) struct List<I>(pub I);

/// `WHEN a THEN b WHEN c THEN d`
pub(super) struct Cases<I>(pub I);

/// `sale_id = a AND user_id IN (b, c) OR sale_id = d AND user_id IN (e)`, which MySQL parses and
/// plans faster than a list of pairs.
#[derive(Default)]
pub(super) struct BuyersBySale(pub BTreeMap<SaleId, Vec<UserId>>);

macro_rules! impl_literals {
    ($(impl $(<$($generic:ident),+>)? for $type:ty: |$value:pat_param, $f:ident| $write:expr;)*) => {$(
        impl $(<$($generic: Literal),+>)? Literal for $type {
            fn write(&self, $f: &mut Formatter<'_>) -> fmt::Result {
                let $value = self;
                $write
            }
        }
    )*};
}

impl_literals! {
    impl for u64: |number, f| number.fmt(f);
    impl for i64: |number, f| number.fmt(f);
    impl for ProductId: |id, f| id.fmt(f);
    impl for SaleId: |id, f| id.fmt(f);
    impl for UserId: |id, f| id.fmt(f);
    impl for Cents: |cents, f| cents.get().fmt(f);
    impl for Quantity: |quantity, f| quantity.get().fmt(f);
    impl for OrderStatus: |status, f| write!(f, "'{}'", status.as_str());
    impl for OrderId: |id, f| write!(f, "x'{}'", id.0.simple());
    impl for IdempotencyKey: |key, f| write_hex(key.as_bytes(), f);
    impl for PaymentId: |id, f| write_hex(id.as_str().as_bytes(), f);
    impl for PaymentStatus: |status, f| write!(f, "'{}'", <&str>::from(status));
    impl for RefundReason: |reason, f| write!(f, "'{}'", <&str>::from(reason));
    impl for Time: |time, f| write!(f, "'{}'", time.naive_utc());
    impl<T> for &T: |value, f| T::write(value, f);
    impl<T> for Option<T>: |value, f| match value {
        Some(value) => value.write(f),
        None => f.write_str("NULL"),
    };
    impl<A, B> for (A, B): |(a, b), f| write_row(&[a, b], f);
    impl<A, B, C> for (A, B, C): |(a, b, c), f| write_row(&[a, b, c], f);
    impl<A, B, C, D> for (A, B, C, D): |(a, b, c, d), f| write_row(&[a, b, c, d], f);
    impl<A, B, C, D, E> for (A, B, C, D, E): |(a, b, c, d, e), f| write_row(&[a, b, c, d, e], f);
}

fn write_hex(bytes: &[u8], f: &mut Formatter<'_>) -> fmt::Result {
    f.write_str("x'")?;
    bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
    f.write_str("'")
}

pub(super) fn write_row(values: &[&dyn Literal], f: &mut Formatter<'_>) -> fmt::Result {
    write!(f, "({})", SqlText(&List(values.iter().copied())))
}

impl Literal for &dyn Literal {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        (**self).write(f)
    }
}

impl<I: IntoIterator<Item: Literal> + Clone> Literal for List<I> {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.clone().into_iter().enumerate().try_for_each(|(index, value)| {
            f.write_str(if index == 0 { "" } else { "," })?;
            value.write(f)
        })
    }
}

impl<I: Iterator<Item = (K, V)> + Clone, K: Literal, V: Literal> Literal for Cases<I> {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut cases = self.0.clone();
        cases.try_for_each(|(key, value)| {
            write!(f, " WHEN {} THEN {}", SqlText(&key), SqlText(&value))
        })
    }
}

impl Literal for BuyersBySale {
    fn write(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, (sale, buyers))| {
            f.write_str(if index == 0 { "" } else { " OR " })?;
            write!(f, "sale_id = {sale} AND user_id IN ({})", SqlText(&List(buyers)))
        })
    }
}
