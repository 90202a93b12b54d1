//! The cache of accounts, which authenticated requests are checked against.

use std::time::Duration;

use flashmart_cache::read_through::Policy;
use flashmart_domain::{Account, UserId};
use flashmart_repository::{Pool, Result, Versioned, binlog::TrackedTable, user::UserRepository};

use crate::{
    cache_registry::CachedEntity,
    config::{FreshnessSetting, Settings},
};

pub struct UserEntity;

impl CachedEntity for UserEntity {
    type Key = UserId;
    type Value = Account;

    const NAME: &str = "user";
    const TABLES: &[TrackedTable] = &[TrackedTable::new("users", "id")];
    const SCHEMA_VERSION: u32 = 2;

    /// Cache-aside can keep a stale value until its TTL ends, and a revoked token must not work for
    /// that long. So without CDC, accounts are not cached.
    fn build_policy(settings: &Settings) -> Policy {
        let policy = settings.cache.build_policy(8);
        match settings.freshness {
            FreshnessSetting::Binlog => policy,
            _ => Policy { redis: false, ttl: Duration::ZERO, null_ttl: Duration::ZERO, ..policy },
        }
    }

    async fn load(pool: Pool, ids: &[UserId]) -> Result<Versioned<UserId, Account>> {
        UserRepository::new(pool).load_accounts(ids).await
    }
}
