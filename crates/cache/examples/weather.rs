//! A cache with CDC invalidation, on two instances that share a Redis server.
//!
//! `cargo run -p flashmart-cache --example weather` (starts its own Redis server)

use std::collections::HashMap;
use std::sync::Arc;

use flashmart_cache::bulkhead::Bulkhead;
use flashmart_cache::invalidation::InvalidationMode;
use flashmart_cache::invalidation::cdc::MemoryLog;
use flashmart_cache::read_through::{BoxError, Cache, Loaded, Policy, Source, Tiers};
use flashmart_cache::{Redis, RedisOptions};
use parking_lot::Mutex;

/// Temperatures by city. In a real service this is a table, and `log` is the database's binlog.
#[derive(Clone, Default)]
struct WeatherTable {
    temperatures: Arc<Mutex<HashMap<&'static str, i32>>>,
    log: MemoryLog,
}

impl WeatherTable {
    fn set_temperature(&self, city: &'static str, celsius: i32) {
        self.temperatures.lock().insert(city, celsius);
        self.log.record_change("weather", city);
    }
}

impl Source for WeatherTable {
    type Key = &'static str;
    type Value = i32;

    async fn load(&self, cities: &[Self::Key]) -> Result<Loaded<Self::Key, i32>, BoxError> {
        let version = self.log.current_version();
        let temperatures = self.temperatures.lock();
        let rows = cities.iter().filter_map(|city| Some((*city, *temperatures.get(city)?)));
        Ok(Loaded::with_version(version, rows.collect()))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let server = flashmart_stack::Redis::builder().start().await?;
    let redis = Redis::open(&server.url(), RedisOptions::default()).await?;
    let table = WeatherTable::default();
    table.set_temperature("Oslo", -3);

    let create_instance = || {
        let feed = table.log.create_feed();
        let heartbeat_writer = table.log.spawn_heartbeat_writer(&feed);
        let invalidation = InvalidationMode::Cdc(feed);
        let tiers = Tiers::new(redis.clone(), invalidation, Bulkhead::default(), "example");
        (Cache::new("weather", table.clone(), Policy::default(), &tiers), heartbeat_writer)
    };
    let ((a, _a_heartbeats), (b, _b_heartbeats)) = (create_instance(), create_instance());

    print_temperature("A", &a, "Oslo").await?;
    print_temperature("B", &b, "Oslo").await?;
    print_temperature("B", &b, "Oslo").await?;
    print_temperature("B", &b, "Atlantis").await?;
    print_temperature("A", &a, "Atlantis").await?;

    println!("A updates Oslo.");
    table.set_temperature("Oslo", 2);
    a.invalidate(&"Oslo").await;
    print_temperature("B", &b, "Oslo").await
}

async fn print_temperature(
    instance: &str,
    cache: &Cache<WeatherTable>,
    city: &'static str,
) -> anyhow::Result<()> {
    let result = cache.get(&city).await?;
    match result.value()? {
        Some(celsius) => println!("{instance}: {city} is at {celsius} °C ({:?})", result.tier),
        None => println!("{instance}: {city} does not exist ({:?})", result.tier),
    }
    Ok(())
}
