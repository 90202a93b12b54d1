//! Background load: clients that keep placing orders while a test injects a fault.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::Duration,
};

use flashmart_stack::wait_until;
use futures_util::future::join_all;

use super::{environment::TestEnvironment, instance::Instance};

/// More units than any test orders.
const STOCK: u64 = 1_000_000;
/// The pause between one client's requests, which leaves CPU time to concurrent tests.
const REQUEST_INTERVAL: Duration = Duration::from_millis(20);

/// One client for each instance and order path. The paths are the four strategies and checkout.
pub struct OrderLoad<'a> {
    environment: &'a TestEnvironment,
    instances: &'a [Instance],
    buyer_token: String,
    sale_ids: [u64; 4],
    product_id: u64,
    /// The ids of the orders acknowledged with 201, by order path.
    acknowledged_orders: [RefCell<Vec<String>>; 5],
    /// Every outcome other than 201; `connection_error` if there was no response.
    pub failures: RefCell<BTreeSet<String>>,
}

impl<'a> OrderLoad<'a> {
    /// Creates products 1 to 5 and sales 1 to 4.
    pub async fn new(environment: &'a TestEnvironment, instances: &'a [Instance]) -> Self {
        Self {
            buyer_token: environment.create_buyer_token().await,
            sale_ids: instances[0].create_sale_per_strategy(STOCK).await,
            product_id: instances[0].create_product(STOCK).await,
            acknowledged_orders: Default::default(),
            failures: RefCell::default(),
            environment,
            instances,
        }
    }

    /// Places orders from before `fault` starts until after it ends.
    pub async fn run_during(&self, fault: impl Future<Output = ()>) {
        let is_finished = Cell::new(false);
        let clients = (0..self.acknowledged_orders.len())
            .flat_map(|path_index| self.instances.iter().map(move |each| (path_index, each)));
        let load = join_all(clients.map(async |(path_index, instance)| {
            while !is_finished.get() && self.place_order(path_index, instance).await {}
        }));
        tokio::join!(load, async {
            self.wait_for_orders().await;
            fault.await;
            self.wait_for_orders().await;
            is_finished.set(true);
        });
    }

    /// Waits until each order path has 5 more acknowledged orders.
    pub async fn wait_for_orders(&self) {
        let get_counts = || self.acknowledged_orders.each_ref().map(|ids| ids.borrow().len());
        let initial_counts = get_counts();
        wait_until("every order path accepts orders", async || {
            get_counts().iter().zip(initial_counts).all(|(count, initial)| *count >= initial + 5)
        })
        .await;
    }

    /// Also asserts that the audit balances. Returns the number of stored orders that were never
    /// acknowledged.
    pub async fn assert_acknowledged_orders_stored(&self) -> usize {
        let mut stored_orders = self.environment.get_order_statuses().await;
        for order_id in self.acknowledged_orders.iter().flat_map(RefCell::take) {
            assert!(stored_orders.remove(&order_id).is_some(), "order {order_id} is not in MySQL");
        }
        self.environment.assert_audit_balanced().await;
        stored_orders.len()
    }

    /// Returns whether `instance` responded.
    async fn place_order(&self, path_index: usize, instance: &Instance) -> bool {
        let request = match self.sale_ids.get(path_index) {
            Some(&sale_id) => instance.purchase(sale_id, &self.buyer_token),
            None => instance.check_out(&[(self.product_id, 1)], &self.buyer_token),
        };
        let result = request.try_send().await;
        match &result {
            Ok(response) if response.status == 201 => {
                self.acknowledged_orders[path_index].borrow_mut().push(response.get_string("id"));
            }
            Ok(response) => self.failures.borrow_mut().extend([response.outcome()]),
            Err(_) => self.failures.borrow_mut().extend(["connection_error".to_owned()]),
        }
        tokio::time::sleep(REQUEST_INTERVAL).await;
        result.is_ok()
    }
}
