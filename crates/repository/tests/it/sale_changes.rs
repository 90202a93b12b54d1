//! Sale changes and stock adjustments: forced races, the audit, and bounded pages.

use chrono::{SubsecRound, TimeDelta, Utc};
use flashmart_domain::{
    NewStockAdjustment, Outcome, RejectionReason, SaleChange, SaleChangeError, SaleId, SaleStatus,
    StatusTransition, UserId,
};
use flashmart_repository::stock_adjustment::StockAdjustmentRepository;
use flashmart_stack::wait_until;

use crate::fixture::{BUYER, DatabaseFixture, build_purchase};

/// Starts `second` while `first` holds its locks, and commits `first` once `second` waits for one.
async fn run_behind_lock<A, B>(
    fixture: &DatabaseFixture,
    commit_pattern: &str,
    first: impl Future<Output = A>,
    second: impl Future<Output = B>,
) -> (A, B) {
    let commit = fixture.proxy.hold(commit_pattern);
    let mut observer = fixture.connect_sql().await;
    let count_waiters = "SELECT COUNT(*) FROM information_schema.processlist \
        WHERE db = DATABASE() AND info LIKE '%FOR UPDATE%' AND id <> CONNECTION_ID()";
    tokio::join!(first, async {
        commit.wait_until_reached().await;
        let release_when_blocked = async {
            wait_until("the second transaction waits for a row lock", async || {
                let count = sqlx::query_scalar::<_, i64>(count_waiters);
                count.fetch_one(&mut observer).await.unwrap() == 1
            })
            .await;
            commit.release();
        };
        tokio::join!(second, release_when_blocked).0
    })
}

#[tokio::test]
async fn change_and_purchase_serialize_on_the_stock_row() {
    let fixture = DatabaseFixture::new().await;
    let sale_id = fixture.create_sale(5).await;
    fixture.create_order(build_purchase(BUYER, sale_id, None)).await;

    let purchase = fixture.create_order(build_purchase(UserId(2), sale_id, None));
    let change = SaleChange { stock: 1.try_into().ok(), ..SaleChange::default() };
    let update = fixture.sales.update(sale_id, change);
    let (_, result) = run_behind_lock(&fixture, ";COMMIT", purchase, update).await;
    let expected_error = SaleChangeError::StockBelowOrdered { stock: 1, ordered: 2 };
    assert_eq!(result.unwrap(), Some(Err(expected_error)));

    let change = SaleChange { price_cents: 700.try_into().ok(), ..SaleChange::default() };
    let update = fixture.sales.update(sale_id, change);
    let purchase = fixture.create_order(build_purchase(UserId(3), sale_id, None));
    let (_, order) = run_behind_lock(&fixture, "\x03COMMIT", update, purchase).await;
    assert_eq!(order.total_cents.get(), 700);

    let purchase = fixture.place_orders([build_purchase(UserId(4), sale_id, None)]);
    let end = fixture.sales.end(sale_id);
    let (_, outcomes) = run_behind_lock(&fixture, "\x03COMMIT", end, purchase).await;
    assert_eq!(outcomes, [Outcome::Rejected(RejectionReason::SaleNotOpen(sale_id))]);
    fixture.assert_audit_balanced().await;
}

#[tokio::test]
async fn settlement_skips_a_sale_that_was_extended_after_it_was_listed() {
    let fixture = DatabaseFixture::new().await;
    let sale_id = fixture.create_sale(5).await;
    let after_hours = |hours| Utc::now().trunc_subsecs(0) + TimeDelta::hours(hours);
    let listed = fixture.sales.list_unsettled_ended(Some(after_hours(2))).await.unwrap();
    assert_eq!(listed[0].0, sale_id);

    let change = SaleChange { ends_at: Some(after_hours(3)), ..SaleChange::default() };
    let (update, settle) = (fixture.sales.update(sale_id, change), fixture.sales.settle(sale_id));
    let (updated, settled) = run_behind_lock(&fixture, "\x03COMMIT", update, settle).await;

    settled.unwrap();
    let sales = fixture.sales.list(SaleId(0), 1).await.unwrap().items;
    assert_eq!(sales, [updated.unwrap().unwrap().unwrap()]);
}

#[tokio::test]
async fn audit_checks_each_buyer_against_the_limit_at_their_latest_purchase() {
    let fixture = DatabaseFixture::new().await;
    let sale_id = fixture.create_sale(20).await;
    let set_limit = async |limit: u64| {
        let change = SaleChange { per_user_limit: limit.try_into().ok(), ..SaleChange::default() };
        fixture.sales.update(sale_id, change).await.unwrap().unwrap().unwrap();
    };
    let buy = |buyer| fixture.create_order(build_purchase(buyer, sale_id, None));
    fixture.execute_sql("UPDATE sales SET per_user_limit = 2").await;
    // User 3 stands for a buyer from 0.1.0, whose row has no applied limit.
    tokio::join!(buy(UserId(3)), buy(UserId(3)));
    fixture.execute_sql("UPDATE sale_buyers SET applied_limit = NULL").await;
    set_limit(4).await;
    let (order, ..) = tokio::join!(buy(BUYER), buy(BUYER), buy(BUYER), buy(BUYER));

    set_limit(1).await;
    fixture.apply_transition(&order, StatusTransition::Cancel).await;
    let limit_reached = Outcome::Rejected(RejectionReason::LimitReached { quantity: 1, limit: 1 });
    assert_eq!(fixture.place_orders([build_purchase(BUYER, sale_id, None)]).await, [limit_reached]);
    fixture.assert_audit_balanced().await;

    // User 2 exceeds the new limit while the counter is hidden, but stays within both earlier ones.
    buy(UserId(2)).await;
    fixture.execute_sql("UPDATE sale_buyers SET units = 0 WHERE user_id = 2").await;
    buy(UserId(2)).await;
    fixture.execute_sql("UPDATE sale_buyers SET units = 2 WHERE user_id = 2").await;
    let expected = "sale 1, user 2: has 2 in live orders, is counted with 2, and the limit is 1";
    assert_eq!(fixture.run_audit().await, [expected]);
}

#[tokio::test]
async fn audit_reports_an_edited_or_deleted_stock_adjustment() {
    let fixture = DatabaseFixture::new().await;
    let product_id = fixture.create_product(10).await;
    let adjustment =
        NewStockAdjustment { product_id, delta: -3, reason: "Lost".into(), admin: BUYER };
    let adjustments = StockAdjustmentRepository::new(fixture.pool.clone());
    assert_eq!(adjustments.create(adjustment, None).await.unwrap(), Outcome::Created(7));
    fixture.assert_audit_balanced().await;

    for (corruption, total) in
        [("UPDATE stock_adjustments SET delta = -1", -1), ("DELETE FROM stock_adjustments", 0)]
    {
        fixture.execute_sql(corruption).await;
        let expected = format!(
            "product 1: its stock was adjusted by -3, but its stock adjustments add up to {total}"
        );
        assert_eq!(fixture.run_audit().await, [expected]);
    }
}

#[tokio::test]
async fn filtered_list_continues_past_pages_without_a_match() {
    let fixture = DatabaseFixture::new().await;
    fixture.create_product(0).await;
    let ids: Vec<_> = (1..=4500).collect();
    // All are scheduled, apart from those on either side of each page's last examined sale.
    let statements = format!(
        "INSERT INTO sales (id, product_id, price_cents, stock, starts_at, ends_at, per_user_limit, strategy)
             SELECT id, 1, 1, 1, IF(id IN (4000, 4001), '2020-01-01', '2998-01-01'),
                    IF(id IN (2000, 2001), '2020-01-02', '2999-01-01'), 1, 'batch'
             FROM JSON_TABLE('{ids:?}', '$[*]' COLUMNS (id INT PATH '$')) AS ids;
         INSERT INTO sale_stock (sale_id, remaining) SELECT id, 1 FROM sales"
    );
    fixture.execute_sql(&statements).await;

    for (status, expected_pages) in [
        (SaleStatus::Open, [&[][..], &[4000], &[4001]]),
        (SaleStatus::Ended, [&[2000], &[2001], &[]]),
    ] {
        let (mut pages, mut after) = (Vec::<Vec<u64>>::new(), Some(SaleId(0)));
        while let Some(id) = after {
            let page = fixture.sales.list_by_status(status, id, 100).await.unwrap();
            pages.push(page.items.iter().map(|details| details.sale.id.0).collect());
            after = page.next;
        }
        assert_eq!(pages, expected_pages);
    }
}
