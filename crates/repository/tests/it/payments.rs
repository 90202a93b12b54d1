//! Payments and refunds in the order transaction, with each race forced by the fault proxy.

use flashmart_domain::{
    Order, OrderId, OrderStatus, PaymentNotification, RefundReason, StatusTransition,
};
use flashmart_repository::order_batch::{CommandResult, OrderCommand};
use flashmart_stack::wait_until;

use crate::{
    fixture::{BUYER, DatabaseFixture, build_checkout, build_purchase},
    races::{COUNT_LOCK_WAITERS, interleave},
};

/// Builds a payment of 1,000 cents, the price of the fixture's products.
pub fn build_payment(payment_id: &str, order_id: OrderId) -> OrderCommand {
    OrderCommand::RecordPayment(PaymentNotification {
        payment_id: payment_id.to_owned().try_into().unwrap(),
        order_id: Some(order_id),
        amount_cents: 1000.try_into().unwrap(),
    })
}

/// A command's result, reduced to what these tests compare.
#[derive(Debug, PartialEq)]
enum Summary {
    Recorded(Option<RefundReason>),
    Replayed(Option<RefundReason>),
    Transitioned(OrderStatus),
    Unchanged(OrderStatus),
}
use Summary::{Recorded, Replayed, Transitioned, Unchanged};

fn summarize_results(results: Vec<CommandResult>) -> Vec<Summary> {
    let summarize = |result| match result {
        CommandResult::PaymentRecorded(payment) => Recorded(payment.reason),
        CommandResult::PaymentReplayed(payment) => Replayed(payment.reason),
        CommandResult::Transitioned(order) => Transitioned(order.status),
        CommandResult::Unchanged(order) => Unchanged(order.status),
        other => panic!("unexpected result {other:?}"),
    };
    results.into_iter().map(summarize).collect()
}

/// Starts `second` once `first` has decided but not yet written, and lets `first` write once
/// `second` waits for a row lock.
async fn race_for_row_lock(
    fixture: &DatabaseFixture,
    first: OrderCommand,
    second: OrderCommand,
) -> Vec<Summary> {
    let mut observer = fixture.connect_sql().await;
    let first_commit = fixture.proxy.hold(";COMMIT");
    let run_second = async {
        first_commit.wait_until_reached().await;
        let release_when_blocked = async {
            wait_until("the second transaction waits for the row lock", async || {
                let count = sqlx::query_scalar::<_, i64>(COUNT_LOCK_WAITERS);
                count.fetch_one(&mut observer).await.unwrap() == 1
            })
            .await;
            first_commit.release();
        };
        tokio::join!(fixture.execute_batch([second]), release_when_blocked).0
    };
    let (first, second) = tokio::join!(fixture.execute_batch([first]), run_second);
    summarize_results([first, second].concat())
}

fn build_transition(order: &Order, transition: StatusTransition) -> OrderCommand {
    OrderCommand::Transition(order.clone(), transition)
}

#[tokio::test]
async fn payment_racing_with_a_redelivery_a_payment_or_a_cancellation_has_one_winner() {
    use RefundReason::{AlreadyPaid, OrderCancelled};
    let fixture = DatabaseFixture::new().await;
    let product_id = fixture.create_product(10).await;
    let create_order = || fixture.create_order(build_checkout(BUYER, product_id));
    let race = |first, second| race_for_row_lock(&fixture, first, second);
    let cancel = |order| build_transition(order, StatusTransition::Cancel);

    let id = create_order().await.id;
    let results = race(build_payment("a", id), build_payment("a", id)).await;
    assert_eq!(results, [Recorded(None), Replayed(None)]);

    let id = create_order().await.id;
    let results = race(build_payment("b", id), build_payment("c", id)).await;
    assert_eq!(results, [Recorded(None), Recorded(Some(AlreadyPaid))]);

    let order = create_order().await;
    let results = race(build_payment("d", order.id), cancel(&order)).await;
    assert_eq!(results, [Recorded(None), Unchanged(OrderStatus::Paid)]);

    let order = create_order().await;
    let results = race(cancel(&order), build_payment("e", order.id)).await;
    assert_eq!(results, [Transitioned(OrderStatus::Cancelled), Recorded(Some(OrderCancelled))]);

    assert_eq!(fixture.products.get_available_stock(product_id).await.unwrap(), Some(7));
    fixture.assert_audit_balanced().await;
}

#[tokio::test]
async fn payment_racing_with_expiry_has_one_winner() {
    let fixture = DatabaseFixture::new().await;
    let product_id = fixture.create_product(10).await;
    let create_order = || fixture.create_order(build_checkout(BUYER, product_id));
    let expire = |order| build_transition(order, StatusTransition::Expire);
    let late = || Recorded(Some(RefundReason::OrderExpired));

    let order = create_order().await;
    let results = race_for_row_lock(&fixture, build_payment("a", order.id), expire(&order)).await;
    assert_eq!(results, [Recorded(None), Unchanged(OrderStatus::Paid)]);

    let order = create_order().await;
    fixture.execute_sql("UPDATE orders SET expires_at = UTC_TIMESTAMP(3)").await;
    let before_expiry_job = fixture.execute_batch([build_payment("b", order.id)]).await;
    assert_eq!(summarize_results(before_expiry_job), [late()]);
    let results = race_for_row_lock(&fixture, expire(&order), build_payment("c", order.id)).await;
    assert_eq!(results, [Transitioned(OrderStatus::Expired), late()]);

    assert_eq!(fixture.products.get_available_stock(product_id).await.unwrap(), Some(9));
    fixture.assert_audit_balanced().await;
}

#[tokio::test]
async fn unique_key_deduplicates_deliveries_that_lock_no_common_row() {
    let fixture = DatabaseFixture::new().await;
    let order = fixture.create_order(build_checkout(BUYER, fixture.create_product(1).await)).await;
    let first_commit = fixture.proxy.hold(";COMMIT");

    let first = fixture.execute_batch([build_payment("a", order.id)]);
    let second = fixture.execute_batch([build_payment("a", OrderId::generate())]);
    let (first, second) = interleave(first_commit, first, second).await;

    let reason = Some(RefundReason::UnknownOrder);
    assert_eq!(summarize_results([first, second].concat()), [Replayed(reason), Recorded(reason)]);
    let orders = fixture.orders.load_orders(&[order.id]).await.unwrap().rows;
    assert_eq!(orders[0].1.status, OrderStatus::Pending);
}

#[tokio::test]
async fn one_batch_decides_payments_and_refunds_as_if_they_ran_serially() {
    let fixture = DatabaseFixture::new().await;
    let order = fixture.create_order(build_checkout(BUYER, fixture.create_product(1).await)).await;
    let refund = || build_transition(&order, StatusTransition::Refund);
    let pay = |payment_id| build_payment(payment_id, order.id);

    let results =
        fixture.execute_batch([refund(), pay("a"), pay("a"), refund(), refund(), pay("b")]);

    let expected = [
        Unchanged(OrderStatus::Pending),
        Recorded(None),
        Replayed(None),
        Transitioned(OrderStatus::Refunded),
        Unchanged(OrderStatus::Refunded),
        Recorded(Some(RefundReason::AlreadyPaid)),
    ];
    assert_eq!(summarize_results(results.await), expected);
    fixture.assert_audit_balanced().await;
}

#[tokio::test]
async fn concurrent_refunds_after_settlement_return_the_unit_to_the_product_once() {
    let fixture = DatabaseFixture::new().await;
    let sale_id = fixture.create_sale(5).await;
    let order = fixture.create_order(build_purchase(BUYER, sale_id, None)).await;
    let order = fixture.apply_transition(&order, StatusTransition::Pay).await;
    fixture.sales.end(sale_id).await.unwrap();

    let refund = || build_transition(&order, StatusTransition::Refund);
    let results = race_for_row_lock(&fixture, refund(), refund()).await;

    assert_eq!(results, [Transitioned(OrderStatus::Refunded), Unchanged(OrderStatus::Refunded)]);
    let available = fixture.products.get_available_stock(order.items[0].product_id).await;
    assert_eq!(available.unwrap(), Some(5));
    fixture.assert_audit_balanced().await;
}
