//! A seeded property test. Under concurrent random actions the audit balances at every moment, and
//! MySQL ends with exactly the orders and statuses that the responses reported.

use std::{cell::Cell, collections::BTreeMap};

use flashmart_stack::wait_until;
use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IteratorRandom};
use serde_json::json;

use crate::harness::{Instance, STRATEGIES, TestEnvironment};

const BUYER_COUNT: usize = 6;
const ACTIONS_PER_BUYER: usize = 40;
/// Low enough that the sale and the products sell out, and returned units are sold again.
const STOCK: u64 = 16;

struct Workload<'a> {
    env: &'a TestEnvironment,
    instances: &'a [Instance; 2],
    sale_id: u64,
    product_ids: [u64; 2],
}

impl Workload<'_> {
    /// Performs random actions. Returns the expected final status of each of the buyer's orders.
    async fn run_buyer(&self, token: &str, seed: u64) -> BTreeMap<String, String> {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut statuses = BTreeMap::<String, String>::new();
        for _ in 0..ACTIONS_PER_BUYER {
            let instance = &self.instances[rng.random_range(0..2)];
            let quantity = rng.random_range(1..=2);
            let existing_order = statuses.iter_mut().choose(&mut rng);
            let request = match (rng.random_range(0..10), existing_order) {
                (action @ 0..3, Some((order_id, status))) => {
                    let (request, target_status) = match action {
                        0 => (instance.pay_order(order_id, token), "paid"),
                        _ => (instance.cancel_order(order_id, token), "cancelled"),
                    };
                    if status == "pending" {
                        *status = target_status.into();
                    }
                    // An overdue order can be cancelled until the expiry job processes it.
                    if status != "expired" || target_status == "paid" {
                        request.await.assert_status(if status == target_status {
                            200
                        } else {
                            409
                        });
                    }
                    continue;
                }
                (3, Some((order_id, status))) if status == "pending" => {
                    let hex_id = order_id.replace('-', "");
                    let make_overdue = format!(
                        "UPDATE orders SET expires_at = UTC_TIMESTAMP(3) WHERE id = x'{hex_id}'"
                    );
                    self.env.execute_sql(&make_overdue).await;
                    *status = "expired".into();
                    continue;
                }
                (4..6, _) => instance.check_out(&self.product_ids.map(|id| (id, quantity)), token),
                _ => instance.purchase(self.sale_id, token).json(json!({"quantity": quantity})),
            };
            let response = match rng.random_range(0..12) {
                key @ 0..4 => request.idempotency_key(&format!("{seed}-{key}")).await,
                _ => request.await,
            };
            match &*response.outcome() {
                "201" => {
                    let is_replay = response.header("Idempotent-Replayed") == "true";
                    assert_eq!(statuses.contains_key(&response.get_string("id")), is_replay);
                    statuses.entry(response.get_string("id")).or_insert("pending".into());
                }
                "sold_out" | "limit_reached" | "key_reused" => {}
                _ => panic!("seed {seed}: unexpected response {response:?}"),
            }
        }
        statuses
    }
}

#[tokio::test]
async fn random_purchases_payments_cancels_and_expiries_keep_the_audit_balanced() {
    let env = TestEnvironment::new().await;
    let instances = env.start_two_instances().await;
    let (a, tokens) = (&instances[0], env.create_buyer_tokens(BUYER_COUNT).await);
    let mut expected_statuses = BTreeMap::new();

    for (strategy, first_seed) in STRATEGIES.into_iter().zip((0..).step_by(BUYER_COUNT)) {
        let sale_id =
            a.create_sale(STOCK, json!({"strategy": strategy, "per_user_limit": 4})).await;
        // Checkouts include the sale's product, whose stock row a cancelled sale order also locks.
        let sale_product_id = a.get(&format!("sales/{sale_id}")).await.get_u64("product_id");
        a.restock_product(sale_product_id, STOCK).await.assert_status(200);
        let product_ids = [a.create_product(STOCK).await, sale_product_id];
        let workload = Workload { env: &env, instances: &instances, sale_id, product_ids };

        let is_finished = Cell::new(false);
        let buyers = async {
            let seeded_tokens = tokens.iter().zip(first_seed..);
            let runs = seeded_tokens.map(|(token, seed)| workload.run_buyer(token, seed));
            let statuses = join_all(runs).await;
            is_finished.set(true);
            statuses
        };
        let audits = wait_until("every buyer has finished", async || {
            env.assert_audit_balanced().await;
            is_finished.get()
        });
        expected_statuses.extend(tokio::join!(buyers, audits).0.into_iter().flatten());
    }

    wait_until("MySQL has the expected statuses", async || {
        env.get_order_statuses().await == expected_statuses
    })
    .await;
    for status in ["pending", "paid", "cancelled", "expired"] {
        assert!(expected_statuses.values().any(|each| each == status), "no order is {status}");
    }
    env.assert_audit_balanced().await;
}
