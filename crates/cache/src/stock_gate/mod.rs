//! Stock gate (Redis stock pre-deduction): rejects a sale's excess requests before the database.
//!
//! One Lua script atomically checks the stock and the per-user limit, and reserves the units. The
//! database still decides every order. A wrong admission costs one query, but a persistent wrong
//! rejection loses a sale, so all of the gate's state expires after 2 s:
//!
//! - the stock, unless [`StockGate::reconcile`] refreshes it;
//! - reservations, so that the units reserved by a crashed instance are recovered;
//! - per-user counts, so that a cancelled order frees the limit without notifying the gate.
//!
//! The same TTL bounds the effect of outdated state after a Redis failover or restore.

use std::time::Duration;

use crate::redis::{Invocation, Redis, RedisError, Script, format_tagged_key};

static RESERVE: Script = Script::new(include_str!("reserve.lua"));
static RELEASE: Script = Script::new(include_str!("release.lua"));
static RECONCILE: Script = Script::new(include_str!("reconcile.lua"));

/// Longer than a normal commit, and than the reconciliation interval of 1 s.
const STATE_TTL_MS: u64 = Duration::from_secs(2).as_millis() as u64;

/// A request to reserve units of a sale.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reservation {
    /// Unique per request. Reserving the same id again is idempotent.
    pub id: String,
    /// The user whose limit applies.
    pub buyer: String,
    /// The number of units.
    pub quantity: u32,
}

impl Reservation {
    /// The member of the pending set. The scripts parse the quantity from it.
    fn to_member(&self) -> String {
        format!("{}:{}", self.quantity, self.id)
    }
}

/// The result of [`StockGate::reserve`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ReserveResult {
    /// The units are reserved. Run the database transaction, then call `confirm` or `release`.
    Admitted,
    /// The remaining stock is less than the quantity.
    SoldOut,
    /// The quantity would exceed the buyer's limit.
    LimitReached,
    /// Redis has no stock for this sale. Run the database transaction, and call `reconcile`.
    Unknown,
}

/// The stock gates of any number of sales, identified by name.
#[derive(Debug, Clone)]
pub struct StockGate {
    redis: Redis,
    key_prefix: String,
}

impl StockGate {
    /// Creates a gate whose Redis keys start with `key_prefix`.
    pub fn new(redis: Redis, key_prefix: &str) -> Self {
        Self { redis, key_prefix: key_prefix.to_owned() }
    }

    /// Reserves the units if the stock suffices and the buyer stays within `per_user_limit`.
    pub async fn reserve(
        &self,
        sale: &str,
        reservation: &Reservation,
        per_user_limit: u32,
    ) -> Result<ReserveResult, RedisError> {
        let reserve = self
            .build_invocation(&RESERVE, sale, reservation)
            .arg(per_user_limit)
            .arg(STATE_TTL_MS);
        let (result, label) = match self.redis.eval::<String>(&reserve).await?.as_str() {
            "admitted" => (ReserveResult::Admitted, "admitted"),
            "sold_out" => (ReserveResult::SoldOut, "sold_out"),
            "limit_reached" => (ReserveResult::LimitReached, "limit_reached"),
            _ => (ReserveResult::Unknown, "unknown"),
        };
        metrics::counter!("flashmart_gate_verdicts_total", "verdict" => label).increment(1);
        Ok(result)
    }

    /// Removes committed `reservations` from the pending set: the database's stock reflects them.
    pub async fn confirm(
        &self,
        sale: &str,
        reservations: &[Reservation],
    ) -> Result<(), RedisError> {
        if reservations.is_empty() {
            return Ok(());
        }
        let members: Vec<_> = reservations.iter().map(Reservation::to_member).collect();
        let [_, pending_key] = self.format_sale_keys(sale);
        self.redis.query(redis::cmd("ZREM").arg(pending_key).arg(members)).await
    }

    /// Returns the units of `reservations` that the database rejected. Idempotent.
    pub async fn release(
        &self,
        sale: &str,
        reservations: &[Reservation],
    ) -> Result<(), RedisError> {
        let releases: Vec<_> = (reservations.iter())
            .map(|reservation| self.build_invocation(&RELEASE, sale, reservation))
            .collect();
        self.redis.eval_all::<()>(&releases).await.map(drop)
    }

    /// Initialises or corrects the gate from the database's `remaining_stock`, and returns the
    /// number of units available in the gate. Call it about once per second. Its cost is linear
    /// in the number of pending reservations, and independent of the number of buyers.
    pub async fn reconcile(&self, sale: &str, remaining_stock: u64) -> Result<u64, RedisError> {
        let keys = self.format_sale_keys(sale);
        self.redis.eval(&RECONCILE.keys(&keys).arg(remaining_stock).arg(STATE_TTL_MS)).await
    }

    /// Deletes the stock and the count of `buyer`. Call it after the database has restored units.
    pub async fn invalidate(&self, sale: &str, buyer: &str) -> Result<(), RedisError> {
        let [stock_key, _] = self.format_sale_keys(sale);
        let buyer_key = self.format_buyer_key(sale, buyer);
        self.redis.query(redis::cmd("DEL").arg(stock_key).arg(buyer_key)).await
    }

    /// Deletes the stock. Call it after the database has changed the sale's total.
    pub async fn invalidate_stock(&self, sale: &str) -> Result<(), RedisError> {
        let [stock_key, _] = self.format_sale_keys(sale);
        self.redis.query(redis::cmd("DEL").arg(stock_key)).await
    }

    fn format_buyer_key(&self, sale: &str, buyer: &str) -> String {
        format_tagged_key(&self.key_prefix, "gate", sale) + ":buyer:" + buyer
    }

    fn format_sale_keys(&self, sale: &str) -> [String; 2] {
        [":stock", ":pending"]
            .map(|suffix| format_tagged_key(&self.key_prefix, "gate", sale) + suffix)
    }

    fn build_invocation(
        &self,
        script: &Script,
        sale: &str,
        reservation: &Reservation,
    ) -> Invocation {
        let keys = (&self.format_sale_keys(sale), self.format_buyer_key(sale, &reservation.buyer));
        script.keys(keys).arg(reservation.to_member()).arg(reservation.quantity)
    }
}
