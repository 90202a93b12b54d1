use flashmart_cache::stock_gate::ReserveResult::{Admitted, LimitReached, SoldOut, Unknown};
use flashmart_cache::stock_gate::{Reservation, ReserveResult, StockGate};
use flashmart_stack::{self as stack, Proxy, wait_until};
use futures_util::future::join_all;
use redis::cmd;

use crate::connections::{assert_every_key_expires, connect};

const SALE: &str = "spring {sale}";

fn build_reservation(id: u32, buyer: u32, quantity: u32) -> Reservation {
    Reservation { id: id.to_string(), buyer: buyer.to_string(), quantity }
}

async fn create_gate(url: &str, stock: u64) -> StockGate {
    let gate = StockGate::new(connect(url).await, "test");
    assert_eq!(gate.reconcile(SALE, stock).await.expect("reconcile succeeds"), stock);
    gate
}

async fn reserve(gate: &StockGate, reservation: &Reservation, limit: u32) -> ReserveResult {
    gate.reserve(SALE, reservation, limit).await.expect("reserve succeeds")
}

async fn count_admitted(gate: &StockGate, reservations: Vec<Reservation>) -> usize {
    let results =
        join_all(reservations.iter().map(|reservation| reserve(gate, reservation, 1))).await;
    results.into_iter().filter(|result| *result == Admitted).count()
}

#[tokio::test]
async fn check_then_decrement_oversells() {
    let server = stack::Redis::start().await;
    let redis = connect(&server.url()).await;
    server.command::<()>(&["SET", "stock", "1"]).await.unwrap();
    let after_both_reads = tokio::sync::Barrier::new(2);
    let buy = async || {
        let stock: i64 = redis.query(cmd("GET").arg("stock")).await.unwrap();
        after_both_reads.wait().await;
        stock > 0 && redis.query::<()>(cmd("DECR").arg("stock")).await.is_ok()
    };
    assert_eq!(tokio::join!(buy(), buy()), (true, true));
}

#[tokio::test]
async fn admits_100_of_1000_buyers_for_100_units() {
    let server = stack::Redis::start().await;
    let gate = create_gate(&server.url(), 100).await;
    assert_eq!(
        count_admitted(&gate, (0..1000).map(|n| build_reservation(n, n, 1)).collect()).await,
        100
    );
    assert_every_key_expires(&connect(&server.url()).await).await;
}

#[tokio::test]
async fn repeated_requests_of_one_buyer_reserve_one_unit() {
    let server = stack::Redis::start().await;
    let gate = create_gate(&server.url(), 10).await;
    assert_eq!(
        count_admitted(&gate, (0..100).map(|n| build_reservation(n, 0, 1)).collect()).await,
        1
    );
    assert_eq!(
        count_admitted(&gate, (100..200).map(|n| build_reservation(n, n, 1)).collect()).await,
        9
    );
}

#[tokio::test]
async fn retry_after_lost_reply_deducts_once() {
    let server = stack::Redis::start().await;
    let proxy = Proxy::start(server.port()).await;
    let gate = create_gate(&proxy.url(&server.url()), 10).await;
    assert_eq!(reserve(&gate, &build_reservation(0, 0, 1), 9).await, Admitted);

    let lost = proxy.lose_reply_to("3:1");
    assert!(gate.reserve(SALE, &build_reservation(1, 1, 3), 9).await.is_err());
    assert!(lost.has_fired());
    let get_stock = async || {
        server.command::<i64>(&["GET", "test:gate:{spring %7Bsale%7D}:stock"]).await.unwrap()
    };
    assert_eq!(get_stock().await, 6);
    wait_until("the retry is admitted", async || {
        matches!(gate.reserve(SALE, &build_reservation(1, 1, 3), 9).await, Ok(Admitted))
    })
    .await;
    assert_eq!(get_stock().await, 6);
}

#[tokio::test]
async fn release_restores_stock_and_limit_once() {
    let server = stack::Redis::start().await;
    let gate = create_gate(&server.url(), 2).await;
    assert_eq!(reserve(&gate, &build_reservation(1, 7, 2), 2).await, Admitted);
    gate.release(SALE, &[build_reservation(1, 7, 2), build_reservation(1, 7, 2)]).await.unwrap();
    assert_eq!(reserve(&gate, &build_reservation(2, 7, 2), 2).await, Admitted);
    assert_eq!(reserve(&gate, &build_reservation(3, 8, 1), 2).await, SoldOut);
}

#[tokio::test]
async fn reconcile_subtracts_pending_but_not_confirmed_reservations() {
    let server = stack::Redis::start().await;
    let gate = create_gate(&server.url(), 10).await;
    reserve(&gate, &build_reservation(1, 1, 3), 9).await;
    reserve(&gate, &build_reservation(2, 2, 2), 9).await;
    assert_eq!(gate.reconcile(SALE, 10).await.unwrap(), 5);
    let committed_but_not_confirmed = gate.reconcile(SALE, 7).await.unwrap();
    assert_eq!(committed_but_not_confirmed, 5);
    gate.confirm(SALE, &[build_reservation(1, 1, 3)]).await.unwrap();
    assert_eq!(gate.reconcile(SALE, 7).await.unwrap(), 5);
}

#[tokio::test]
async fn reservations_of_a_crashed_instance_expire_under_traffic() {
    let server = stack::Redis::start().await;
    let gate = create_gate(&server.url(), 10).await;
    assert_eq!(reserve(&gate, &build_reservation(0, 0, 8), 9).await, Admitted);
    let mut buyer_id = 0;
    wait_until("the reservation has expired", async || {
        buyer_id += 1;
        reserve(&gate, &build_reservation(buyer_id, buyer_id, 1), 9).await;
        gate.release(SALE, &[build_reservation(buyer_id, buyer_id, 1)]).await.unwrap();
        gate.reconcile(SALE, 10).await.unwrap() == 10
    })
    .await;
}

#[tokio::test]
async fn buyer_is_admitted_again_after_cancellation() {
    let server = stack::Redis::start().await;
    let gate = create_gate(&server.url(), 10).await;
    assert_eq!(reserve(&gate, &build_reservation(1, 7, 1), 1).await, Admitted);
    gate.confirm(SALE, &[build_reservation(1, 7, 1)]).await.unwrap();
    assert_eq!(reserve(&gate, &build_reservation(2, 7, 1), 1).await, LimitReached);
    wait_until("the buyer is admitted", async || {
        gate.reconcile(SALE, 10).await.unwrap();
        reserve(&gate, &build_reservation(2, 7, 1), 1).await == Admitted
    })
    .await;
}

#[tokio::test]
async fn stock_expires_without_reconciliation() {
    let server = stack::Redis::start().await;
    let gate = create_gate(&server.url(), 0).await;
    assert_eq!(reserve(&gate, &build_reservation(1, 1, 1), 1).await, SoldOut);
    wait_until("the stock has expired", async || {
        reserve(&gate, &build_reservation(1, 1, 1), 1).await == Unknown
    })
    .await;
}
