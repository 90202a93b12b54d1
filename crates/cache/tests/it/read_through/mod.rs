//! The read-through cache on a real Redis, in front of a table with injectable stalls and errors.

mod avalanche;
mod breakdown;
mod cache_aside;
mod fixture;
mod micro_cache;
mod outage;
mod penetration;
mod tiers;
mod versions;
