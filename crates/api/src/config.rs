//! The settings, from flags, the environment or `.env`.

mod origin;

use std::{
    fmt::Display,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    num::{NonZeroU32, NonZeroU64},
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use chrono::TimeDelta;
use clap::{Args, Parser, ValueEnum};
use flashmart_cache::{
    CircuitBreakerConfig,
    read_through::{Policy, RebuildStrategy},
};
use flashmart_domain::OrderRules;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::origin::AllowedOrigin;

pub const MIB: u64 = 1 << 20;

/// The settings of `flashmart serve`. Not `Debug`, because they contain secrets.
#[derive(Parser, Clone)]
pub struct Settings {
    #[command(flatten)]
    pub database: DatabaseUrl,

    /// redis://host:port, rediss://…, redis+sentinel://h1:p1,h2:p2/name or redis+cluster://h1:p1,h2:p2
    #[arg(long, env = "REDIS_URL", hide_env_values = true)]
    pub redis_url: String,

    #[command(flatten)]
    pub secret: TokenSecret,

    /// The address to listen on
    #[arg(long, env = "FLASHMART_BIND", value_name = "FLASHMART_BIND")]
    #[arg(default_value = "127.0.0.1:8080", value_parser = parse_address)]
    pub bind: SocketAddr,

    /// An unpaid order expires after this many seconds
    #[arg(long, env = "FLASHMART_ORDER_TIMEOUT_SECS", value_name = "FLASHMART_ORDER_TIMEOUT_SECS")]
    #[arg(default_value = "900", value_parser = parse_trimmed::<NonZeroU32>)]
    pub order_timeout_secs: NonZeroU32,

    /// The units that one buyer may have in unpaid checkouts; 0 for no limit
    #[arg(long, env = "FLASHMART_MAX_UNPAID_UNITS", value_name = "FLASHMART_MAX_UNPAID_UNITS")]
    #[arg(default_value = "1000", value_parser = parse_trimmed::<u64>)]
    pub max_unpaid_units: u64,

    /// The payment provider's signing secret, whsec_…; with it, only the webhook marks an order paid
    #[arg(long, env = "FLASHMART_PAYMENT_WEBHOOK_SECRET", hide_env_values = true)]
    #[arg(value_name = "FLASHMART_PAYMENT_WEBHOOK_SECRET")]
    pub payment_webhook_secret: Option<String>,

    /// The cache invalidation mode: binlog, delete or double-delete
    #[arg(long, env = "FLASHMART_FRESHNESS", value_name = "FLASHMART_FRESHNESS")]
    #[arg(default_value = "binlog", value_parser = parse_choice::<FreshnessSetting>)]
    pub freshness: FreshnessSetting,

    /// A separate Redis for locks, so that a full cache cannot evict them [default: REDIS_URL]
    #[arg(long, env = "FLASHMART_LOCK_REDIS_URL", hide_env_values = true)]
    pub lock_redis_url: Option<String>,

    /// A PEM file with the certificate authority of rediss:// servers [default: the system's]
    #[arg(long, env = "FLASHMART_REDIS_CA", value_name = "FLASHMART_REDIS_CA")]
    pub redis_ca: Option<PathBuf>,

    /// The timeout of a Redis command in milliseconds, after which the shop bypasses Redis
    #[arg(long, env = "FLASHMART_REDIS_TIMEOUT_MS", value_name = "FLASHMART_REDIS_TIMEOUT_MS")]
    #[arg(default_value = "100", value_parser = parse_trimmed::<NonZeroU32>)]
    pub redis_timeout_ms: NonZeroU32,

    /// The origins whose pages may call the API, separated by commas, such as http://localhost:5173
    #[arg(long, env = "FLASHMART_CORS_ORIGINS", value_name = "FLASHMART_CORS_ORIGINS")]
    #[arg(value_delimiter = ',', value_parser = parse_trimmed::<AllowedOrigin>)]
    pub cors_origins: Vec<AllowedOrigin>,

    #[command(flatten)]
    pub cache: CacheSettings,

    #[command(flatten)]
    pub limits: RateLimits,

    #[arg(skip)]
    pub variant: Variant,
}

/// The database to use.
#[derive(Args, Clone)]
pub struct DatabaseUrl {
    /// mysql://user:password@host:port/database
    #[arg(long, env = "DATABASE_URL", hide_env_values = true)]
    pub database_url: String,
}

/// The key that tokens are signed with.
#[derive(Args, Clone)]
pub struct TokenSecret {
    /// At least 32 characters, the same on every instance
    #[arg(long, env = "FLASHMART_TOKEN_SECRET", value_name = "FLASHMART_TOKEN_SECRET")]
    #[arg(hide_env_values = true)]
    pub token_secret: String,
}

/// The rate limits of one instance. 0 disables a limit.
#[derive(Args, Clone)]
pub struct RateLimits {
    /// Requests a second for one user
    #[arg(long, env = "FLASHMART_USER_REQUESTS_PER_SEC")]
    #[arg(value_name = "FLASHMART_USER_REQUESTS_PER_SEC")]
    #[arg(default_value = "2000", value_parser = parse_trimmed::<u32>)]
    pub user_requests_per_sec: u32,

    /// Sign-ups a minute from one address
    #[arg(long, env = "FLASHMART_SIGN_UPS_PER_MIN", value_name = "FLASHMART_SIGN_UPS_PER_MIN")]
    #[arg(default_value = "1000", value_parser = parse_trimmed::<u32>)]
    pub sign_ups_per_min: u32,

    /// Failed logins a minute from one address
    #[arg(long, env = "FLASHMART_FAILED_LOGINS_PER_MIN")]
    #[arg(value_name = "FLASHMART_FAILED_LOGINS_PER_MIN")]
    #[arg(default_value = "60", value_parser = parse_trimmed::<u32>)]
    pub failed_logins_per_min: u32,

    /// Addresses or CIDR blocks whose X-Forwarded-For is trusted, separated by commas
    #[arg(long, env = "FLASHMART_TRUSTED_PROXIES", value_name = "FLASHMART_TRUSTED_PROXIES")]
    #[arg(value_delimiter = ',', value_parser = parse_network)]
    pub trusted_proxies: Vec<IpNet>,
}

/// The settings of the caches.
#[derive(Args, Clone)]
pub struct CacheSettings {
    /// on, or off to send every read to MySQL, for comparison in a load test
    #[arg(id = "cache", long, env = "FLASHMART_CACHE", value_name = "FLASHMART_CACHE")]
    #[arg(default_value = "on", value_parser = parse_choice::<CacheMode>)]
    pub mode: CacheMode,

    /// What happens when a product or sale expires: mutex, logical-expiry or scheduled
    #[arg(long, env = "FLASHMART_REBUILD", value_name = "FLASHMART_REBUILD")]
    #[arg(default_value = "mutex", value_parser = parse_choice::<RebuildSetting>)]
    pub rebuild: RebuildSetting,

    /// The TTL of a cached value in seconds, before up to 20% of jitter is added
    #[arg(long, env = "FLASHMART_CACHE_TTL_SECS", value_name = "FLASHMART_CACHE_TTL_SECS")]
    #[arg(default_value = "1800", value_parser = parse_trimmed::<NonZeroU32>)]
    pub cache_ttl_secs: NonZeroU32,

    /// The size of the products' L1 cache in MiB; with 0 they are read from Redis
    #[arg(long, env = "FLASHMART_LOCAL_CACHE_MIB", value_name = "FLASHMART_LOCAL_CACHE_MIB")]
    #[arg(default_value = "64", value_parser = parse_trimmed::<u32>)]
    pub local_cache_mib: u32,

    /// The number of products to warm up at start if Redis is cold; 0 for none
    #[arg(long, env = "FLASHMART_WARM_UP_PRODUCTS", value_name = "FLASHMART_WARM_UP_PRODUCTS")]
    #[arg(default_value = "100000", value_parser = parse_trimmed::<u32>)]
    pub warm_up_products: u32,
}

/// Whether anything is cached.
#[derive(ValueEnum, Debug, Clone, Copy, PartialEq, Eq)]
pub enum CacheMode {
    On,
    Off,
}

/// The cache invalidation mode.
#[derive(ValueEnum, Debug, Clone, Copy, PartialEq, Eq)]
pub enum FreshnessSetting {
    /// Change data capture: versions are checked against the binlog.
    Binlog,
    /// Cache-aside: the key is deleted after the commit.
    Delete,
    /// Cache-aside with a delayed second delete.
    DoubleDelete,
}

/// The rebuild strategies that prevent cache breakdown.
#[derive(ValueEnum, Debug, Clone, Copy, PartialEq, Eq)]
pub enum RebuildSetting {
    /// One reader loads, and the others wait.
    Mutex,
    /// Readers get the expired value while one task loads.
    LogicalExpiry,
    /// Hot keys are refreshed on a schedule, and do not expire.
    Scheduled,
}

/// Overrides with which experiments disable mitigations. No flag or variable sets these.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Variant {
    /// Replaces the policy of the product cache.
    pub product_policy: Option<Policy>,
    /// The circuit breakers of Redis and MySQL.
    pub breakers: CircuitBreakerConfig,
    /// Acquires the Redis lock and runs a transaction for each order, without batching.
    pub lock_per_order: bool,
}

impl Settings {
    pub(crate) fn order_rules(&self) -> OrderRules {
        OrderRules {
            payment_timeout: TimeDelta::seconds(self.order_timeout_secs.get().into()),
            max_unpaid_units: NonZeroU64::new(self.max_unpaid_units),
        }
    }
}

impl CacheSettings {
    pub(crate) fn is_enabled(&self) -> bool {
        self.mode == CacheMode::On
    }

    /// A policy with the configured TTL and an L1 of `l1_mib`. A 404 is never cached for longer
    /// than a value.
    pub(crate) fn build_policy(&self, l1_mib: u64) -> Policy {
        let ttl = Duration::from_secs(self.cache_ttl_secs.get().into());
        let default = Policy::default();
        Policy {
            local_bytes: l1_mib * MIB,
            ttl,
            grace_period: ttl,
            null_ttl: default.null_ttl.min(ttl),
            ..default
        }
    }

    pub(crate) fn rebuild_strategy(&self) -> RebuildStrategy {
        match self.rebuild {
            RebuildSetting::Mutex => RebuildStrategy::Mutex,
            RebuildSetting::LogicalExpiry => RebuildStrategy::LogicalExpiry,
            RebuildSetting::Scheduled => RebuildStrategy::Scheduled,
        }
    }
}

fn parse_trimmed<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.trim().parse().map_err(|error: T::Err| error.to_string())
}

fn parse_choice<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(&text.trim().replace('_', "-"), true).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = choices.map(|choice| choice.get_name().to_owned()).collect();
        format!("must be one of {}", names.join(", "))
    })
}

fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let mut addresses = text.trim().to_socket_addrs().into_iter().flatten();
    addresses.next().ok_or_else(|| "must look like 127.0.0.1:8080".into())
}

fn parse_network(text: &str) -> Result<IpNet, String> {
    parse_trimmed::<IpAddr>(text)
        .map(IpNet::from)
        .or_else(|_| parse_trimmed(text))
        .map_err(|_| "must look like 127.0.0.1 or 10.0.0.0/8".into())
}
