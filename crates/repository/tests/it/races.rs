//! Concurrent transactions, with the harmful interleaving forced by the fault proxy.

use flashmart_domain::{
    Order, OrderId, OrderRequest, OrderStatus, Outcome, Quantity, RejectionReason, SaleId,
    StatusTransition, StockRowId, UserId,
};
use flashmart_repository::order_search::{OrderFilter, OrderSearchRepository};
use flashmart_stack::{Hold, wait_until};
use uuid::Uuid;

use crate::fixture::{BUYER, DatabaseFixture, build_checkout, build_purchase};

pub const COUNT_LOCK_WAITERS: &str = "SELECT COUNT(*) FROM information_schema.processlist \
    WHERE db = DATABASE() AND info LIKE '%FOR UPDATE%' AND id <> CONNECTION_ID()";

/// Runs `second` to completion while `first` is blocked at `hold`.
pub async fn interleave<A, B>(
    hold: Hold,
    first: impl Future<Output = A>,
    second: impl Future<Output = B>,
) -> (A, B) {
    tokio::join!(first, async move {
        hold.wait_until_reached().await;
        second.await
    })
}

#[tokio::test]
async fn second_purchase_waits_for_the_row_lock_and_sees_the_first_order() {
    let fixture = DatabaseFixture::new().await;
    let mut observer = fixture.connect_sql().await;
    let (last_unit_sale, limited_sale) =
        (fixture.create_sale(1).await, fixture.create_sale(5).await);

    for (sale_id, second_buyer, expected_reason) in [
        (last_unit_sale, UserId(2), RejectionReason::SoldOut(StockRowId::Sale(last_unit_sale))),
        (limited_sale, BUYER, RejectionReason::LimitReached { quantity: 1, limit: 1 }),
    ] {
        let first_commit = fixture.proxy.hold(";COMMIT");
        let first = fixture.create_order(build_purchase(BUYER, sale_id, None));
        let second = async {
            first_commit.wait_until_reached().await;
            let release_when_blocked = async {
                wait_until("the second transaction waits for the row lock", async || {
                    let count = sqlx::query_scalar::<_, i64>(COUNT_LOCK_WAITERS);
                    count.fetch_one(&mut observer).await.unwrap() == 1
                })
                .await;
                first_commit.release();
            };
            let purchase = fixture.place_orders([build_purchase(second_buyer, sale_id, None)]);
            tokio::join!(purchase, release_when_blocked).0
        };
        assert_eq!(tokio::join!(first, second).1, [Outcome::Rejected(expected_reason)]);
    }
    fixture.assert_audit_balanced().await;
}

#[tokio::test]
async fn one_key_in_two_concurrent_sales_creates_one_order_and_fails_no_other_request() {
    let fixture = DatabaseFixture::new().await;
    let (x, y) = (fixture.create_sale(5).await, fixture.create_sale(5).await);

    let batch = fixture.place_orders([BUYER, UserId(2)].map(|id| build_purchase(id, x, Some("k"))));
    let same_key = fixture.create_order(build_purchase(BUYER, y, Some("k")));
    let (outcomes, _) = interleave(fixture.proxy.hold(";COMMIT"), batch, same_key).await;

    assert!(
        matches!(
            outcomes[..],
            [Outcome::Rejected(RejectionReason::KeyReused), Outcome::Created(_)]
        ),
        "{outcomes:?}"
    );
    assert_eq!(fixture.sales.get_remaining_stock(x).await.unwrap(), 4);
    fixture.assert_audit_balanced().await;
}

#[tokio::test]
async fn second_of_two_concurrent_status_transitions_changes_nothing() {
    use OrderStatus::{Cancelled, Expired, Paid, Pending};
    let fixture = DatabaseFixture::new().await;
    let product_id = fixture.create_product(10).await;
    let create_order = || fixture.create_order(build_checkout(BUYER, product_id));
    let pay =
        async |order: &Order| fixture.apply_transition(order, StatusTransition::Pay).await.status;
    let cancel = async |order: &Order| {
        fixture.apply_transition(order, StatusTransition::Cancel).await.status
    };
    let hold_before_locking = || fixture.proxy.hold("FOR UPDATE");
    let make_overdue = || fixture.execute_sql("UPDATE orders SET expires_at = UTC_TIMESTAMP(3)");

    let order = create_order().await;
    let statuses = interleave(hold_before_locking(), cancel(&order), cancel(&order)).await;
    assert_eq!(statuses, (Cancelled, Cancelled));

    let order = create_order().await;
    assert_eq!(interleave(hold_before_locking(), cancel(&order), pay(&order)).await, (Paid, Paid));

    let order = create_order().await;
    make_overdue().await;
    assert_eq!(pay(&order).await, Pending, "an overdue order cannot be paid");
    // Simulates a payment that started in time, and commits after the expiry has listed its orders.
    let timely_payment = async {
        fixture.execute_sql("UPDATE orders SET expires_at = '2999-01-01'").await;
        pay(&order).await
    };
    let results =
        interleave(hold_before_locking(), fixture.expire_orders(10), timely_payment).await;
    assert_eq!(results, (0, Paid));

    let order = create_order().await;
    let expiry = async {
        make_overdue().await;
        fixture.expire_orders(10).await
    };
    assert_eq!(interleave(hold_before_locking(), pay(&order), expiry).await, (Expired, 1));

    assert_eq!(fixture.products.get_available_stock(product_id).await.unwrap(), Some(8));
    fixture.assert_audit_balanced().await;
}

#[tokio::test]
async fn sale_filter_finds_orders_that_commit_out_of_id_order() {
    let fixture = DatabaseFixture::new().await;
    let sale_ids = [fixture.create_sale(5).await, fixture.create_sale(5).await];
    let build_id = |seconds: u64, sale_id: SaleId| {
        OrderId(Uuid::from_u128(u128::from(seconds * 1000) << 80 | u128::from(sale_id.0)))
    };
    // As if the instances that generated the ids had different clocks.
    for batch in [&[3][..], &[5, 2], &[1], &[4]] {
        let build_requests = |&seconds: &u64| {
            sale_ids.map(|sale_id| OrderRequest {
                id: build_id(seconds, sale_id),
                ..build_purchase(UserId(seconds), sale_id, None)
            })
        };
        fixture.place_orders(batch.iter().flat_map(build_requests)).await;
    }

    for sale_id in sale_ids {
        let filter = OrderFilter { sale_id: Some(sale_id), ..OrderFilter::default() };
        let page = OrderSearchRepository::new(fixture.pool.clone()).search(filter, None, 9).await;
        let ids: Vec<_> = page.unwrap().items.iter().map(|item| item.id).collect();
        assert_eq!(ids, [5, 4, 3, 2, 1].map(|seconds| build_id(seconds, sale_id)));
    }
    fixture.assert_audit_balanced().await;
}

#[tokio::test]
async fn concurrent_settlements_return_unsold_stock_once() {
    let fixture = DatabaseFixture::new().await;
    let sale_id = fixture.create_sale(5).await;
    let order = fixture.create_order(build_purchase(BUYER, sale_id, None)).await;
    fixture.execute_sql("UPDATE sales SET ends_at = UTC_TIMESTAMP(3)").await;

    let settle_sale = async || fixture.sales.settle(sale_id).await.unwrap();
    interleave(fixture.proxy.hold("FOR UPDATE"), settle_sale(), settle_sale()).await;

    let available = fixture.products.get_available_stock(order.items[0].product_id).await;
    assert_eq!(available.unwrap(), Some(4));
    fixture.assert_audit_balanced().await;
}

#[tokio::test]
async fn committed_restock_needs_no_further_query_for_its_result() {
    let fixture = DatabaseFixture::new().await;
    let product_id = fixture.create_product(1).await;
    let commit_reply = fixture.proxy.hold_reply_to("COMMIT");
    let block_later_queries = async {
        commit_reply.wait_until_reached().await;
        let next_request = fixture.proxy.hold("");
        commit_reply.release();
        next_request
    };

    let restock = fixture.products.restock(product_id, Quantity::ONE, None);
    let (outcome, _next_request) = tokio::join!(restock, block_later_queries);

    assert_eq!(outcome.unwrap(), Outcome::Created(2));
}
