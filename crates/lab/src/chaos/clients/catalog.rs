//! Readers and editors of the catalog. Every edit sets a unique price.

use std::{
    convert::identity,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use serde_json::{Value as Json, json};
use sqlx::{
    MySql,
    mysql::{MySqlArguments, MySqlQueryResult},
    query::Query,
};

use crate::chaos::{
    cluster::ChaosCluster,
    dataset::{HOT_PRODUCT_IDS, RESTOCKED_PRODUCT_ID},
    history::{Call, Key, Operation, Value, Write},
};

pub async fn run(cluster: &ChaosCluster) {
    let client = CatalogClient {
        cluster,
        // The hot products start at 1 cent.
        next_price: AtomicU64::new(2),
        max_product_id: AtomicU64::new(*cluster.dataset.cold_product_ids.end() + 1),
        restock_count: AtomicU64::new(0),
    };
    let read_product = async |id| client.read_product(cluster.pick_instance(), id).await;
    tokio::join!(
        cluster.run_at_rate(30.0, async || read_product(rand::random_range(HOT_PRODUCT_IDS)).await),
        cluster.run_at_rate(10.0, async || read_product(client.pick_id_near_max()).await),
        cluster.run_at_rate(3.0, async || client.read_list().await),
        cluster.run_at_rate(4.0, async || client.read_stock().await),
        cluster.run_at_rate(2.0, async || drop(client.get(Operation::ReadSales, "sales").await)),
        cluster.run_at_rate(4.0, async || client.edit_via_api().await),
        cluster.run_at_rate(1.0, async || client.edit_via_sql().await),
        cluster.run_at_rate(0.7, async || client.create_and_delete_via_api().await),
        cluster.run_at_rate(0.3, async || client.create_via_sql().await),
        cluster.run_at_rate(1.0, async || client.restock().await),
    );
}

struct CatalogClient<'a> {
    cluster: &'a ChaosCluster,
    next_price: AtomicU64,
    max_product_id: AtomicU64,
    restock_count: AtomicU64,
}

impl CatalogClient<'_> {
    /// An id that was just created or is about to be, which tests the invalidation of cached 404s.
    fn pick_id_near_max(&self) -> u64 {
        let id = self.max_product_id.load(Relaxed) + rand::random_range(0..7) - 3;
        id.max(*self.cluster.dataset.cold_product_ids.end() + 1)
    }

    async fn read_product(&self, instance: usize, id: u64) {
        let path = format!("products/{id}");
        let (call, product) =
            self.cluster.send_request(Operation::ReadProduct, instance, &path, identity).await;
        self.cluster.history().record_read(&call, Key::Product(id), parse_price(&product));
    }

    async fn read_list(&self) {
        let path = format!("products?limit={}", HOT_PRODUCT_IDS.end());
        let (call, page) = self.get(Operation::ReadList, &path).await;
        for (index, id) in HOT_PRODUCT_IDS.enumerate() {
            let price = parse_price(&page["items"][index]);
            self.cluster.history().record_read(&call, Key::Product(id), price);
        }
    }

    async fn read_stock(&self) {
        let path = format!("products/{RESTOCKED_PRODUCT_ID}/stock");
        let (call, stock) = self.get(Operation::ReadStock, &path).await;
        let units = stock["available"].as_u64().map(Value::Units);
        self.cluster.history().record_read(&call, Key::Stock(RESTOCKED_PRODUCT_ID), units);
    }

    async fn edit_via_api(&self) {
        // Only SQL edits the last hot product, so that no API edit masks a missed invalidation.
        let id = rand::random_range(*HOT_PRODUCT_IDS.start()..*HOT_PRODUCT_IDS.end());
        let price = self.generate_price();
        let (path, patch) = (format!("products/{id}"), json!({"price_cents": price}));
        let (call, _) = self.send_as_admin(Operation::Edit, &path, patch).await;
        self.record_and_read_back(&call, id, Value::Price(price)).await;
    }

    async fn create_and_delete_via_api(&self) {
        let price = self.generate_price();
        let body = json!({"name": "New", "price_cents": price, "stock": 0});
        let (call, product) = self.send_as_admin(Operation::Create, "products", body).await;
        // If the product was created despite the error, the observer records it.
        let Some(id) = product["id"].as_u64() else {
            return;
        };
        self.max_product_id.fetch_max(id, Relaxed);
        self.record_and_read_back(&call, id, Value::Price(price)).await;
        if rand::random_bool(0.5) {
            let path = format!("products/{id}");
            let (call, _) = self.send_as_admin(Operation::Delete, &path, json!({})).await;
            self.record_and_read_back(&call, id, Value::Deleted).await;
        }
    }

    /// However many restocks fail, the stock cannot be n before the nth restock has started.
    async fn restock(&self) {
        let units = Value::Units(self.restock_count.fetch_add(1, Relaxed) + 1);
        let key = Key::Stock(RESTOCKED_PRODUCT_ID);
        self.cluster.history().record_possible_write(key, units, self.cluster.now());
        let path = format!("products/{RESTOCKED_PRODUCT_ID}/restock");
        self.send_as_admin(Operation::Restock, &path, json!({"quantity": 1})).await;
    }

    async fn edit_via_sql(&self) {
        // Biased towards the last hot product.
        let id = rand::random_range(HOT_PRODUCT_IDS).max(rand::random_range(HOT_PRODUCT_IDS));
        let price = self.generate_price();
        let update = sqlx::query("UPDATE products SET price_cents = ? WHERE id = ?");
        self.execute_and_record(update.bind(price).bind(id), price, |_| Some(id)).await;
    }

    async fn create_via_sql(&self) {
        let price = self.generate_price();
        let insert = sqlx::query("INSERT INTO products (name, price_cents) VALUES ('New', ?)");
        let get_id =
            |result: Option<&MySqlQueryResult>| result.map(MySqlQueryResult::last_insert_id);
        self.execute_and_record(insert.bind(price), price, get_id).await;
    }

    async fn execute_and_record(
        &self,
        statement: Query<'_, MySql, MySqlArguments>,
        price: u64,
        get_product_id: impl FnOnce(Option<&MySqlQueryResult>) -> Option<u64>,
    ) {
        let (result, span) = self.cluster.measure(statement.execute(&self.cluster.sql)).await;
        let Some(id) = get_product_id(result.as_ref().ok()) else {
            return;
        };
        self.max_product_id.fetch_max(id, Relaxed);
        self.cluster.history().writes.push(Write {
            key: Key::Product(id),
            value: Value::Price(price),
            started_at: span.start,
            acknowledged_at: result.is_ok().then_some(span.end),
            via_api: false,
        });
    }

    /// A read immediately after the acknowledgement is the most likely to violate Current.
    async fn record_and_read_back(&self, write: &Call, id: u64, value: Value) {
        self.cluster.history().record_write(write, Key::Product(id), value);
        if write.succeeded() {
            self.cluster
                .for_each_instance(async |instance| self.read_product(instance, id).await)
                .await;
        }
    }

    async fn get(&self, operation: Operation, path: &str) -> (Call, Json) {
        self.cluster.send_request(operation, self.cluster.pick_instance(), path, identity).await
    }

    async fn send_as_admin(&self, operation: Operation, path: &str, body: Json) -> (Call, Json) {
        let (instance, token) =
            (self.cluster.pick_instance(), &self.cluster.environment.admin_token);
        self.cluster.send_request(operation, instance, path, |it| it.token(token).json(body)).await
    }

    fn generate_price(&self) -> u64 {
        self.next_price.fetch_add(1, Relaxed)
    }
}

fn parse_price(product: &Json) -> Option<Value> {
    product["price_cents"].as_u64().map(Value::Price)
}
