//! One request generator per route, with keys distributed over the whole data set.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use chrono::TimeDelta;
use flashmart::cli::{create_user, seed::seed_catalogue};
use flashmart_domain::{
    Cart, CartLine, OrderKind, OrderRequest, OrderRules, Outcome, ProductId, Quantity, Role, UserId,
};
use flashmart_repository::order_batch::{
    BatchOptions, BatchResult, CommandResult, FencingTokens, OrderBatchRepository, OrderCommand,
};
use rand::RngExt;
use rand_distr::Zipf;

use super::{BUYER_COUNT, DatasetSize, RUN_DURATION};
use crate::{
    bench::checkout::cart_json,
    harness::TestEnvironment,
    load::{Load, LoadStats, Request},
};

/// More orders than one run can pay or cancel.
const PENDING_ORDER_COUNT: u64 = 10_000;
const LOGIN_BODY: &str = r#"{"username":"bench","password":"for the benchmark"}"#;

/// The ids and tokens that requests are generated from.
pub struct Dataset {
    size: DatasetSize,
    first_sale: u64,
    first_buyer: u64,
    buyers: Vec<String>,
    admin: String,
    popularity: Zipf<f64>,
}

/// The inputs and the output buffer for building one request.
pub struct RequestContext<'a> {
    dataset: &'a Dataset,
    request: &'a mut Request,
    /// A pending order's id and its buyer's index, for the order routes.
    order: Option<&'a (String, usize)>,
    /// A product that no other request uses, for the delete route.
    unused_product: u64,
}

pub struct Route {
    pub name: &'static str,
    build_request: fn(RequestContext<'_>),
}

const fn route(name: &'static str, build_request: fn(RequestContext<'_>)) -> Route {
    Route { name, build_request }
}

pub const ROUTES: [Route; 21] = [
    route("Product, uniform", |it| {
        it.get(|dataset| format!("products/{}", dataset.random_product()))
    }),
    route("Product, skewed", |it| {
        it.get(|dataset| format!("products/{}", dataset.random_zipf_product()))
    }),
    route("Stock", |it| it.get(|dataset| format!("products/{}/stock", dataset.random_product()))),
    route("Product page", |it| {
        it.get(|dataset| format!("products?after={}", dataset.random_product()))
    }),
    route("Best-sellers", |it| it.get(|_| "best-sellers".into())),
    route("Sale", |it| it.get(|dataset| format!("sales/{}", dataset.random_sale()))),
    route("Sale page", |it| it.get(|dataset| format!("sales?after={}", dataset.random_sale() - 1))),
    route("Profile", |it| it.send_as_buyer("GET", |_| ("me".into(), String::new()))),
    route("Order page", |it| it.send_as_buyer("GET", |_| ("orders".into(), String::new()))),
    route("Order", |it| it.send_for_order("GET", "")),
    route("Order: pay", |it| it.send_for_order("POST", "/pay")),
    route("Order: cancel", |it| it.send_for_order("POST", "/cancel")),
    route("Purchase", |it| {
        it.send_as_buyer("POST", |dataset| {
            (format!("sales/{}/purchases", dataset.random_sale()), String::new())
        })
    }),
    route("Checkout, uniform", |it| {
        it.send_as_buyer("POST", |dataset| ("orders".into(), cart_json(dataset.random_product())))
    }),
    route("Edit a product", |it| {
        it.send_as_admin("PATCH", |dataset| {
            (format!("products/{}", dataset.random_product()), r#"{"price_cents":7}"#.into())
        })
    }),
    route("Restock", |it| {
        it.send_as_admin("POST", |dataset| {
            (format!("products/{}/restock", dataset.random_product()), r#"{"quantity":1}"#.into())
        })
    }),
    route("Open a sale", |it| {
        it.send_as_admin("POST", |dataset| ("sales".into(), sale_json(dataset.random_product())))
    }),
    route("Add a product", |it| {
        it.send_as_admin("POST", |_| {
            ("products".into(), r#"{"name":"Tea","price_cents":1,"stock":1}"#.into())
        })
    }),
    route("Delete a product", |it| {
        let path = format!("products/{}", it.unused_product);
        it.send_as_admin("DELETE", |_| (path, String::new()));
    }),
    route("Log in", |it| it.send_as_buyer("POST", |_| ("tokens".into(), LOGIN_BODY.into()))),
    route("Sign up", |it| {
        it.send_as_buyer("POST", |_| {
            ("users".into(), LOGIN_BODY.replacen("bench", &rand::random::<u64>().to_string(), 1))
        })
    }),
];

fn sale_json(product: u64) -> String {
    let window = r#""starts_at":"2090-01-01T00:00:00Z","ends_at":"2090-01-02T00:00:00Z""#;
    format!(r#"{{"product_id":{product},"price_cents":1,"stock":1,{window}}}"#)
}

impl Route {
    pub async fn run(
        &self,
        environment: &TestEnvironment,
        dataset: &Arc<Dataset>,
        address: SocketAddr,
        connections: usize,
    ) -> Result<LoadStats> {
        let mut load = Load::new(&[address], connections, RUN_DURATION);
        let (mut orders, mut first_unused_product) = (Vec::new(), 0);
        if self.name.starts_with("Order") && self.name != "Order page" {
            (orders, load) = (
                dataset.create_pending_orders(environment).await?,
                load.with_max_requests(PENDING_ORDER_COUNT),
            );
        } else if self.name.starts_with("Delete") {
            let sale = seed_catalogue(&environment.pool, PENDING_ORDER_COUNT as usize).await?;
            first_unused_product = sale.terms.product_id.0;
            load = load.with_max_requests(PENDING_ORDER_COUNT);
        }
        let (dataset, build_request) = (dataset.clone(), self.build_request);
        load.run(
            move |index, request| {
                let order = orders.get(index as usize);
                build_request(RequestContext {
                    dataset: &dataset,
                    request,
                    order,
                    unused_product: first_unused_product + index,
                });
            },
            |_, response| response.status < 300,
        )
        .await
    }
}

impl Dataset {
    pub async fn new(
        environment: &TestEnvironment,
        size: DatasetSize,
        first_sale: u64,
        buyers: Vec<String>,
    ) -> Result<Arc<Self>> {
        create_user(&environment.pool, "bench", "for the benchmark", Role::Buyer).await?;
        Ok(Arc::new(Self {
            first_buyer: environment
                .query_i64("SELECT MIN(id) FROM users WHERE NOT is_admin")
                .await? as u64,
            admin: environment.admin_token.clone(),
            popularity: Zipf::new(size.products as f64, 1.0)?,
            size,
            first_sale,
            buyers,
        }))
    }

    fn random_product(&self) -> u64 {
        rand::random_range(1..=self.size.products)
    }

    fn random_zipf_product(&self) -> u64 {
        rand::rng().sample(self.popularity) as u64
    }

    fn random_sale(&self) -> u64 {
        self.first_sale + rand::random_range(0..self.size.sales)
    }

    /// Creates pending orders. Returns each order's id with its buyer's index.
    async fn create_pending_orders(
        &self,
        environment: &TestEnvironment,
    ) -> Result<Vec<(String, usize)>> {
        let batches = OrderBatchRepository::new(environment.pool.clone());
        let options = BatchOptions {
            rules: OrderRules { payment_timeout: TimeDelta::days(1), max_unpaid_units: None },
            fencing_tokens: FencingTokens::new(),
            lock_timeout: Duration::from_secs(5),
            is_group_commit: true,
        };
        let build_command = |buyer_index| {
            let line =
                CartLine { product_id: ProductId(self.random_product()), quantity: Quantity::ONE };
            let kind = OrderKind::Cart(Cart::try_from(vec![line])?);
            let buyer = UserId(self.first_buyer + buyer_index);
            Ok(OrderCommand::Place(OrderRequest::new(buyer, kind, None)))
        };
        let mut orders = Vec::new();
        while orders.len() < PENDING_ORDER_COUNT as usize {
            let commands = (0..500).map(build_command).collect::<Result<_>>()?;
            let BatchResult::Committed(batch) = batches.execute(commands, &options).await? else {
                bail!("a batch without fencing tokens was fenced")
            };
            for (buyer_index, result) in batch.results.into_iter().enumerate() {
                let CommandResult::Placed(Outcome::Created(order)) = result else {
                    bail!("expected a created order, got {result:?}")
                };
                orders.push((order.id.to_string(), buyer_index));
            }
        }
        Ok(orders)
    }
}

impl RequestContext<'_> {
    fn get(self, path: impl FnOnce(&Dataset) -> String) {
        self.request.get(format_args!("/api/v1/{}", path(self.dataset)));
    }

    fn send_as_buyer(self, method: &str, path_and_body: impl FnOnce(&Dataset) -> (String, String)) {
        let dataset = self.dataset;
        self.send(
            method,
            &dataset.buyers[rand::random_range(0..BUYER_COUNT)],
            path_and_body(dataset),
        );
    }

    fn send_as_admin(self, method: &str, path_and_body: impl FnOnce(&Dataset) -> (String, String)) {
        let dataset = self.dataset;
        self.send(method, &dataset.admin, path_and_body(dataset));
    }

    fn send_for_order(self, method: &str, action: &str) {
        if let (Some((id, buyer)), dataset) = (self.order, self.dataset) {
            self.send(
                method,
                &dataset.buyers[*buyer],
                (format!("orders/{id}{action}"), String::new()),
            );
        }
    }

    fn send(self, method: &str, token: &str, (path, body): (String, String)) {
        self.request.send(method, format_args!("/api/v1/{path}"), token, &body);
    }
}
