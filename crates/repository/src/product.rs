//! The `products` and `product_stock` tables.
//!
//! A stock row belongs to one generation of its product. If a product is deleted and its id is
//! inserted again, the new product has another generation, and so starts without stock.

use flashmart_domain::{
    BestSeller, Cents, NewProduct, Outcome, Product, ProductChange, ProductId, Quantity,
    RejectionReason,
};
use futures_util::FutureExt;
use sqlx::{Executor, MySqlConnection, QueryBuilder};

use crate::{
    AdminKey, Pool, Result, Versioned,
    idempotency::{run_idempotently, run_idempotently_in},
    pool::PoolKind,
    rows::decode_all,
    transaction::{run_transaction, skip_referenced_ids},
    versioned::CachedTable,
};

pub(crate) const TABLE: CachedTable = CachedTable {
    name: "products",
    key_column: "id",
    columns: "id, name, description, price_cents, category, image_url",
};

/// The limits of one INSERT of an import, far below MySQL's 65,535 parameters and MariaDB's
/// default `max_allowed_packet` of 16 MiB.
const MAX_INSERT_ROWS: usize = 1024;
const MAX_INSERT_DESCRIPTION_BYTES: usize = 1 << 20;

const INSERT_PLACEHOLDER: &str = "
    INSERT IGNORE INTO products (id, name, price_cents)
    SELECT MAX(product_id), '', 0 FROM product_stock
    HAVING MAX(product_id) BETWEEN (SELECT COALESCE(MAX(id), 0) + 1 FROM products) AND 1e15";

const SELECT_AVAILABLE: &str = "
    SELECT CAST(COALESCE(product_stock.available, 0) AS UNSIGNED)
    FROM products
    LEFT JOIN product_stock ON product_id = id AND (product_generation <> generation) IS NOT TRUE
    WHERE id = ?";

/// `taken` also counts the units that remain in a sale, so products with an unsettled sale are
/// computed separately, and the others are read from the index.
const SELECT_BEST_SELLERS: &str = "
    WITH in_sales AS (
        SELECT sales.product_id, SUM(sale_stock.remaining) AS units
        FROM sale_stock JOIN sales ON sales.id = sale_stock.sale_id
        WHERE sale_stock.settled = FALSE
        GROUP BY sales.product_id
    )
    SELECT product_id, CAST(sold AS UNSIGNED)
    FROM (
        SELECT product_id, product_stock.taken - in_sales.units AS sold
        FROM in_sales
        JOIN product_stock USING (product_id)
        JOIN products ON id = product_id AND (product_generation <> generation) IS NOT TRUE
        UNION ALL (
            SELECT product_id, taken
            FROM product_stock FORCE INDEX (by_taken)
            STRAIGHT_JOIN products ON id = product_id AND (product_generation <> generation) IS NOT TRUE
            WHERE taken > 0 AND product_id NOT IN (SELECT product_id FROM in_sales)
            ORDER BY taken DESC
            LIMIT ?
        )
    ) AS ranked
    WHERE sold > 0
    ORDER BY sold DESC, product_id
    LIMIT ?";

/// The result of a conditional update or delete.
#[derive(Debug, PartialEq, Eq)]
pub enum ConditionalWrite<T> {
    Committed(T),
    NotFound,
    /// The product did not satisfy the precondition, and is unchanged.
    PreconditionFailed,
}

#[derive(sqlx::FromRow)]
pub(crate) struct ProductRow {
    id: u64,
    name: String,
    description: String,
    #[sqlx(try_from = "u64")]
    price_cents: Cents,
    category: Option<String>,
    image_url: Option<String>,
}

impl From<ProductRow> for Product {
    fn from(row: ProductRow) -> Self {
        let ProductRow { id, name, description, price_cents, category, image_url } = row;
        Self { id: ProductId(id), name, description, price_cents, category, image_url }
    }
}

/// Products and their regular stock.
#[derive(Clone)]
pub struct ProductRepository {
    pool: Pool,
}

impl ProductRepository {
    pub fn new(pool: Pool) -> Self {
        Self { pool }
    }

    /// Loads products for the cache.
    pub async fn load_products(&self, ids: &[ProductId]) -> Result<Versioned<ProductId, Product>> {
        let ids: Vec<_> = ids.iter().map(|id| id.0).collect();
        Ok(TABLE.load::<_, ProductRow>(&self.pool, &ids).await?.into_domain(ProductId))
    }

    /// Lists up to `limit` product ids in order after `after`.
    pub async fn list_ids(&self, after: ProductId, limit: u32) -> Result<Vec<ProductId>> {
        let select = sqlx::query("SELECT id FROM products WHERE id > ? ORDER BY id LIMIT ?");
        let rows = self.pool.fetch_rows(PoolKind::Bulk, select.bind(after.0).bind(limit)).await?;
        Ok(decode_all(&rows)?.into_iter().map(|(id,)| ProductId(id)).collect())
    }

    /// The units available for checkout, or `None` if the product does not exist.
    pub async fn get_available_stock(&self, id: ProductId) -> Result<Option<u64>> {
        let select = sqlx::query(SELECT_AVAILABLE).bind(id.0);
        let rows = self.pool.fetch_rows(PoolKind::Read, select).await?;
        Ok(decode_all(&rows)?.pop().map(|(units,)| units))
    }

    /// The `limit` products with the most units in pending and paid orders.
    pub async fn list_best_sellers(&self, limit: u64) -> Result<Vec<BestSeller>> {
        let select = sqlx::query(SELECT_BEST_SELLERS).bind(limit).bind(limit);
        let rows = decode_all(&self.pool.fetch_rows(PoolKind::Read, select).await?)?.into_iter();
        Ok(rows.map(|(id, sold)| BestSeller { product_id: ProductId(id), sold }).collect())
    }

    /// Inserts one product with its stock.
    pub async fn create(
        &self,
        product: NewProduct,
        admin_key: Option<AdminKey>,
    ) -> Result<Outcome<Product>> {
        run_idempotently(&self.pool, admin_key, ("create_product", product.clone()), |connection| {
            Box::pin(async move {
                let created = insert_products(connection, vec![product]).await?.pop();
                Ok(Outcome::Created(created.ok_or(sqlx::Error::RowNotFound)?))
            })
        })
        .await
    }

    /// Inserts up to a few thousand products with their stock, in one transaction.
    pub async fn create_many(&self, products: Vec<NewProduct>) -> Result<Vec<Product>> {
        run_transaction(&self.pool, PoolKind::Bulk, |connection| {
            insert_products(connection, products).boxed()
        })
        .await
    }

    /// Inserts any number of products in one transaction, and returns that number. `fingerprint`
    /// identifies the input, so that a retry with `admin_key` can be told from another import.
    pub async fn import(
        &self,
        products: Vec<NewProduct>,
        admin_key: Option<AdminKey>,
        fingerprint: &str,
    ) -> Result<Outcome<u64>> {
        let request = ("import_products", fingerprint);
        run_idempotently_in(&self.pool, PoolKind::Bulk, admin_key, request, |connection| {
            Box::pin(async move {
                let product_count = products.len() as u64;
                let mut remaining = products.into_iter();
                while remaining.len() > 0 {
                    let row_count = choose_insert_size(remaining.as_slice());
                    insert_products(connection, remaining.by_ref().take(row_count).collect())
                        .await?;
                }
                Ok(Outcome::Created(product_count))
            })
        })
        .await
    }

    /// Applies `change` if the product satisfies `precondition` once its row is locked.
    pub async fn update(
        &self,
        id: ProductId,
        change: ProductChange,
        precondition: impl FnOnce(&Product) -> bool + Send + 'static,
    ) -> Result<ConditionalWrite<Product>> {
        run_transaction(&self.pool, PoolKind::Write, move |connection| {
            Box::pin(async move {
                let product = match lock_product(connection, id).await? {
                    None => return Ok(ConditionalWrite::NotFound),
                    Some(product) if precondition(&product) => change.apply_to(product),
                    Some(_) => return Ok(ConditionalWrite::PreconditionFailed),
                };
                sqlx::query(
                    "UPDATE products
                     SET name = ?, description = ?, price_cents = ?, category = ?, image_url = ?
                     WHERE id = ?",
                )
                .bind(&product.name)
                .bind(&product.description)
                .bind(product.price_cents.get())
                .bind(&product.category)
                .bind(&product.image_url)
                .bind(id.0)
                .execute(connection)
                .await?;
                Ok(ConditionalWrite::Committed(product))
            })
        })
        .await
    }

    /// Deletes the product if it satisfies `precondition`. Its orders and its stock row remain, so
    /// that the audit still balances.
    pub async fn delete(
        &self,
        id: ProductId,
        precondition: impl FnOnce(&Product) -> bool + Send + 'static,
    ) -> Result<ConditionalWrite<()>> {
        run_transaction(&self.pool, PoolKind::Write, move |connection| {
            Box::pin(async move {
                let Some(product) = lock_product(connection, id).await? else {
                    return Ok(ConditionalWrite::NotFound);
                };
                if !precondition(&product) {
                    return Ok(ConditionalWrite::PreconditionFailed);
                }
                connection
                    .execute(sqlx::query("DELETE FROM products WHERE id = ?").bind(id.0))
                    .await?;
                Ok(ConditionalWrite::Committed(()))
            })
        })
        .await
    }

    /// Adds `quantity` units, and returns the units that are then available.
    pub async fn restock(
        &self,
        id: ProductId,
        quantity: Quantity,
        admin_key: Option<AdminKey>,
    ) -> Result<Outcome<u64>> {
        run_idempotently(&self.pool, admin_key, ("restock", id, quantity), move |connection| {
            add_stock(connection, id, quantity).boxed()
        })
        .await
    }
}

async fn lock_product(connection: &mut MySqlConnection, id: ProductId) -> Result<Option<Product>> {
    let select = sqlx::query_as::<_, ProductRow>(
        "SELECT id, name, description, price_cents, category, image_url
         FROM products WHERE id = ? FOR UPDATE",
    );
    Ok(select.bind(id.0).fetch_optional(connection).await?.map(Product::from))
}

/// How many of `products` the next INSERT takes. It is a power of two, because each row count is a
/// separate prepared statement.
fn choose_insert_size(products: &[NewProduct]) -> usize {
    let mut total_bytes = 0;
    let fitting = products.iter().take(MAX_INSERT_ROWS).take_while(|product| {
        total_bytes += product.description.len();
        total_bytes <= MAX_INSERT_DESCRIPTION_BYTES
    });
    1 << fitting.count().max(1).ilog2()
}

async fn insert_products(
    connection: &mut MySqlConnection,
    products: Vec<NewProduct>,
) -> Result<Vec<Product>> {
    skip_referenced_ids(connection, INSERT_PLACEHOLDER).await?;
    let generation = rand::random_range(1..1_u64 << 53);
    let mut insert = QueryBuilder::new(
        "INSERT INTO products (name, description, price_cents, generation, category, image_url) ",
    );
    insert.push_values(&products, |mut row, product| {
        row.push_bind(&product.name).push_bind(&product.description);
        row.push_bind(product.price_cents.get()).push_bind(generation);
        row.push_bind(&product.category).push_bind(&product.image_url);
    });
    // One INSERT with a known row count gets evenly spaced ids, and MySQL reports the first.
    let first_id = insert.build().execute(&mut *connection).await?.last_insert_id();
    let select_step = sqlx::query_scalar("SELECT CAST(@@auto_increment_increment AS UNSIGNED)");
    let step: u64 = select_step.fetch_one(&mut *connection).await?;
    let ids = (0..).map(|index| ProductId(first_id + index * step));

    let mut insert_stock = QueryBuilder::new(
        "REPLACE INTO product_stock (product_id, product_generation, received, available) ",
    );
    insert_stock.push_values(ids.clone().zip(&products), |mut row, (id, product)| {
        row.push_bind(id.0).push_bind(generation).push_bind(product.stock).push_bind(product.stock);
    });
    insert_stock.build().execute(connection).await?;

    let to_product = |(id, product)| {
        let NewProduct { name, description, price_cents, category, image_url, .. } = product;
        Product { id, name, description, price_cents, category, image_url }
    };
    Ok(ids.zip(products).map(to_product).collect())
}

async fn add_stock(
    connection: &mut MySqlConnection,
    id: ProductId,
    quantity: Quantity,
) -> Result<Outcome<u64>> {
    let select = sqlx::query_scalar::<_, u64>("SELECT generation FROM products WHERE id = ?");
    let Some(generation) = select.bind(id.0).fetch_optional(&mut *connection).await? else {
        return Ok(Outcome::Rejected(RejectionReason::UnknownProduct(id)));
    };
    // The row of an earlier generation starts again from zero.
    sqlx::query(
        "INSERT INTO product_stock (product_id, product_generation, received, available)
         VALUES (?, ?, ?, ?)
         ON DUPLICATE KEY UPDATE
             received = VALUES(received) + IF(product_generation <> VALUES(product_generation), 0, received),
             available = VALUES(available) + IF(product_generation <> VALUES(product_generation), 0, available),
             product_generation = VALUES(product_generation)",
    )
    .bind(id.0)
    .bind(generation)
    .bind(quantity.get())
    .bind(quantity.get())
    .execute(&mut *connection)
    .await?;
    let available =
        sqlx::query_scalar(SELECT_AVAILABLE).bind(id.0).fetch_optional(connection).await?;
    Ok(Outcome::Created(available.unwrap_or(0)))
}
