//! Two instances with warm caches, and helpers that read what each has cached.

use flashmart_stack::{ConnectionGroup, MySql, Proxy, wait_until};
use serde_json::json;
use tokio::time::sleep;

use crate::harness::{
    Instance, MAX_STALENESS, Method, Response, TestEnvironment, database_faults::ServiceAccount,
};

/// Products 1 and 2 cost 100 cents, and are in the L1 cache of both instances.
pub struct CdcFixture {
    pub env: TestEnvironment,
    pub a: Instance,
    pub b: Instance,
    /// Between B and MySQL.
    pub proxy: Proxy,
}

impl CdcFixture {
    pub async fn new() -> Self {
        Self::with_mysql(MySql::shared().await).await
    }

    pub async fn with_mysql(mysql: &MySql) -> Self {
        let env = TestEnvironment::with_mysql(mysql).await;
        env.execute_sql(&[build_product_insert(1, 100), build_product_insert(2, 100)].join(";"))
            .await;
        let url = ServiceAccount::create(&env).await.database_url;
        let proxy = Proxy::start(mysql.port()).await;
        let proxied_url = proxy.url(&url);
        let (a, b) = tokio::join!(start_instance(&env, &url), start_instance(&env, &proxied_url));
        let fixture = Self { env, a, b, proxy };
        fixture.assert_cached_locally(1, 100).await;
        fixture.assert_cached_locally(2, 100).await;
        fixture
    }

    pub fn instances(&self) -> [&Instance; 2] {
        [&self.a, &self.b]
    }

    pub fn select_binlog_connection_of_b(&self) -> ConnectionGroup<'_> {
        self.proxy.select_connections("binlog_checksum")
    }

    /// Reads product `id` on each instance until it is an L1 hit, and asserts its price.
    pub async fn assert_cached_locally(&self, id: u64, expected_cents: u64) {
        for instance in self.instances() {
            let hit = read_until(instance, id, |tier| tier == "local").await;
            assert_eq!(hit.get_u64("price_cents"), expected_cents);
        }
    }

    /// Sets the price of product 1 and loads it on A. Returns its Redis key and value.
    pub async fn fill_redis(&self, price_cents: u64) -> (String, String) {
        let marker = uuid::Uuid::now_v7().to_string();
        let body = json!({"price_cents": price_cents, "description": marker});
        self.a.request_as_admin(Method::PATCH, "products/1").json(body).await.assert_status(200);
        self.a.wait_for_health("feed", "current").await;
        get_price(&self.a, 1).await;

        let keys: Vec<String> = self.env.redis.command(&["KEYS", "*{product:1}"]).await.unwrap();
        let [key] = keys.try_into().unwrap();
        let value: String = self.env.redis.command(&["GET", &key]).await.unwrap();
        assert!(value.contains(&marker), "{key} was not filled: {value}");
        (key, value)
    }

    /// Waits for [`MAX_STALENESS`] and until each feed is current, then asserts each
    /// `(product_id, price)` on both instances. `None` is a 404.
    pub async fn assert_prices_converge(&self, expected_prices: &[(u64, Option<u64>)]) {
        sleep(MAX_STALENESS).await;
        for instance in self.instances() {
            instance.wait_for_health("feed", "current").await;
            for &(id, expected) in expected_prices {
                assert_eq!(get_price(instance, id).await, expected, "product {id}");
            }
        }
    }

    pub async fn set_price(&self, id: u64, price_cents: u64) {
        self.a.update_price(id, price_cents).await.assert_status(200);
    }
}

pub fn build_product_insert(id: u64, price_cents: u64) -> String {
    format!("INSERT INTO products (id, name, price_cents) VALUES ({id}, 'Tea', {price_cents})")
}

/// Starts an instance and waits until its Bloom filter is built.
pub async fn start_instance(env: &TestEnvironment, database_url: &str) -> Instance {
    let builder = env.build_instance().with_long_redis_timeout();
    let instance = builder.env("DATABASE_URL", database_url).start().await;
    wait_for_bloom_filter(&instance).await;
    instance
}

pub async fn wait_for_bloom_filter(instance: &Instance) {
    // Each poll uses a new id, because an id that passes the filter is cached as absent.
    let mut absent_id = 1_000_000_000;
    wait_until("the Bloom filter rejects an absent id", async || {
        absent_id += 1;
        instance.get(&format!("products/{absent_id}")).await.header("X-Cache") == "bloom"
    })
    .await;
}

/// Returns the first response for product `id` whose `X-Cache` satisfies `accepts_tier`.
async fn read_until(instance: &Instance, id: u64, accepts_tier: impl Fn(&str) -> bool) -> Response {
    let mut accepted = None;
    wait_until(&format!("product {id} is served from the expected tier"), async || {
        let response = instance.get(&format!("products/{id}")).await;
        accepted = accepts_tier(response.header("X-Cache")).then_some(response);
        accepted.is_some()
    })
    .await;
    accepted.unwrap()
}

/// Returns the price in the first response that is not marked stale. `None` is a 404.
pub async fn get_price(instance: &Instance, id: u64) -> Option<u64> {
    let response = read_until(instance, id, |tier| !matches!(tier, "stale" | "")).await;
    (response.status != 404).then(|| response.get_u64("price_cents"))
}

/// Asserts the Current guarantee, which applies while the instance's feed is current. Returns
/// whether it applied.
pub async fn assert_price_if_current(instance: &Instance, id: u64, expected: Option<u64>) -> bool {
    let was_current = instance.get_health("feed").await == "current";
    let actual = get_price(instance, id).await;
    let stayed_current = was_current && instance.get_health("feed").await == "current";
    if stayed_current {
        assert_eq!(actual, expected, "product {id}");
    }
    stayed_current
}

pub async fn count_full_invalidations(instance: &Instance, reason: &str) -> f64 {
    instance.get_metric(&format!("flashmart_feed_gaps_total{{reason=\"{reason}\"}}")).await
}

pub async fn assert_no_full_invalidation_since_startup(instance: &Instance) {
    let total = instance.get_metric("flashmart_feed_gaps_total").await;
    assert_eq!(total, count_full_invalidations(instance, "start").await);
}
