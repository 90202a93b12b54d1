//! Seeded property tests of [`StockAllocator::allocate`]. Ids are few, so that requests conflict.

use std::collections::HashMap;

use chrono::TimeDelta;
use flashmart_domain::{
    CartLine, Cents, Order, OrderKind, OrderLine, OrderRequest, Outcome, ProductId, ProductStock,
    RejectionReason, SaleId, SaleStock, SaleTerms, StockAllocator, StockDeltas, StockRowId, Time,
    UserId,
};
use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

/// Products and sales have the ids below this one. Requests may also use this id.
const MISSING_ID: u64 = 3;

fn any_price() -> impl Strategy<Value = Cents> {
    prop_oneof![9 => 0..1000u64, 1 => Just(Cents::MAX.get())]
        .prop_map(|cents| cents.try_into().unwrap())
}

fn any_product() -> impl Strategy<Value = ProductStock> {
    (any_price(), 0..15u64).prop_map(|(price, available)| ProductStock { price, available })
}

/// Open at the allocator's time, about to open, or just ended.
fn any_sale() -> impl Strategy<Value = SaleStock> {
    let window = prop_oneof![4 => Just((0, 1)), 1 => Just((1, 2)), 1 => Just((-1, 0))];
    let to_time = |millis| Time::default() + TimeDelta::milliseconds(millis);
    (any_price(), 1..10u64, 1..5u64, window).prop_map(move |(price_cents, stock, limit, window)| {
        let terms = SaleTerms {
            product_id: ProductId(0),
            price_cents,
            stock: stock.try_into().unwrap(),
            starts_at: to_time(window.0),
            ends_at: to_time(window.1),
            per_user_limit: limit.try_into().unwrap(),
            strategy: Default::default(),
        };
        SaleStock { terms, remaining: stock }
    })
}

fn any_allocator() -> impl Strategy<Value = StockAllocator> {
    let count = MISSING_ID as usize;
    (vec(any_product(), count), vec(any_sale(), count)).prop_map(|(products, sales)| {
        StockAllocator {
            products: (0..).map(ProductId).zip(products).collect(),
            sales: (0..).map(SaleId).zip(sales).collect(),
            ..StockAllocator::default()
        }
    })
}

fn any_requests() -> impl Strategy<Value = Vec<OrderRequest>> {
    let any_item =
        || (0..=MISSING_ID, 1..3u64).prop_map(|(id, units)| (id, units.try_into().unwrap()));
    let line =
        any_item().prop_map(|(id, quantity)| CartLine { product_id: ProductId(id), quantity });
    let kind = prop_oneof![
        vec(line, 1..3).prop_map(|lines| OrderKind::Cart(lines.try_into().unwrap())),
        any_item().prop_map(|(id, quantity)| OrderKind::Sale(SaleId(id), quantity)),
    ];
    let key = option::of((0..2u8).prop_map(|byte| [byte][..].try_into().unwrap()));
    let request = (0..4u64, kind, key);
    vec(request.prop_map(|(buyer, kind, key)| OrderRequest::new(UserId(buyer), kind, key)), 0..60)
}

fn place_orders(allocator: &mut StockAllocator, requests: &[OrderRequest]) -> Vec<Order> {
    let order = |request| match allocator.allocate(request) {
        Outcome::Created(order) => Some(order),
        _ => None,
    };
    requests.iter().filter_map(order).collect()
}

fn find_stock_row(order: &Order, line: &OrderLine) -> StockRowId {
    order.sale_id.map_or(StockRowId::Product(line.product_id), StockRowId::Sale)
}

fn get_units_mut(allocator: &mut StockAllocator, row: StockRowId) -> &mut u64 {
    match row {
        StockRowId::Sale(id) => &mut allocator.sales.get_mut(&id).unwrap().remaining,
        StockRowId::Product(id) => &mut allocator.products.get_mut(&id).unwrap().available,
    }
}

/// Applies `deltas` to `allocator` as a transaction applies them to the database.
fn apply_deltas(allocator: &mut StockAllocator, deltas: &StockDeltas) {
    let add_delta = |count: &mut u64, delta| *count = count.checked_add_signed(delta).unwrap();
    for (&row, &delta) in &deltas.stock_rows {
        add_delta(get_units_mut(allocator, row), delta);
    }
    for (&buyer, &delta) in &deltas.sale_buyers {
        add_delta(allocator.purchased_by_user.entry(buyer).or_default(), delta);
    }
    allocator.purchased_by_user.retain(|_, units| *units > 0);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn each_unit_is_in_stock_or_in_one_order(mut before in any_allocator(), requests in any_requests()) {
        let mut after = before.clone();
        for order in place_orders(&mut after, &requests) {
            for line in &order.items {
                let row = find_stock_row(&order, line);
                prop_assert!(*get_units_mut(&mut before, row) >= line.quantity.get(), "oversold");
                *get_units_mut(&mut before, row) -= line.quantity.get();
            }
        }
        prop_assert_eq!((before.products, before.sales), (after.products, after.sales));
    }

    #[test]
    fn a_purchase_succeeds_exactly_when_the_terms_allow(mut allocator in any_allocator(), requests in any_requests()) {
        let mut purchased_by_user = HashMap::<_, u64>::new();
        for request in requests {
            let OrderKind::Sale(id, quantity) = request.kind else { continue };
            let purchased = purchased_by_user.entry((id, request.buyer)).or_default();
            let allowed = allocator.sales.get(&id).is_some_and(|SaleStock { terms, remaining }| {
                (terms.starts_at..terms.ends_at).contains(&allocator.now)
                    && quantity.get() <= *remaining
                    && *purchased + quantity.get() <= terms.per_user_limit.get()
                    && terms.price_cents.get() * quantity.get() <= Cents::MAX.get()
            });
            let outcome = allocator.allocate(&OrderRequest { idempotency_key: None, ..request });
            prop_assert_eq!(matches!(outcome, Outcome::Created(_)), allowed, "{:?}", outcome);
            *purchased += quantity.get() * u64::from(allowed);
        }
    }

    #[test]
    fn an_order_matches_its_request_and_its_total_matches_its_lines(mut allocator in any_allocator(), requests in any_requests()) {
        for request in &requests {
            let Outcome::Created(order) = allocator.allocate(request) else { continue };
            let lines = order.items.iter().map(|line| line.price_cents.get() * line.quantity.get());
            prop_assert_eq!(order.total_cents.get(), lines.sum::<u64>());
            prop_assert_eq!((order.id, order.user_id), (request.id, request.buyer));
            prop_assert!(request.kind.matches_order(&order));
        }
    }

    #[test]
    fn an_idempotency_key_creates_at_most_one_order_for_each_buyer(mut allocator in any_allocator(), requests in any_requests()) {
        let mut orders_by_key = HashMap::<_, (String, Order)>::new();
        for request in &requests {
            let outcome = allocator.allocate(request);
            let key = request.idempotency_key.clone().map(|key| (request.buyer, key));
            let kind = format!("{:?}", request.kind);
            match (key.as_ref().and_then(|key| orders_by_key.get(key)), outcome) {
                (Some((first, order)), outcome) if *first == kind => {
                    prop_assert_eq!(outcome, Outcome::Replayed(order.clone()));
                }
                (Some(_), outcome) => prop_assert_eq!(outcome, Outcome::Rejected(RejectionReason::KeyReused)),
                (None, Outcome::Created(order)) => orders_by_key.extend(key.map(|key| (key, (kind, order)))),
                (None, outcome) => {
                    let is_rejected = matches!(outcome, Outcome::Rejected(reason) if reason != RejectionReason::KeyReused);
                    prop_assert!(is_rejected, "{:?}", outcome);
                }
            }
        }
    }

    #[test]
    fn a_rejection_or_a_replay_changes_nothing(mut allocator in any_allocator(), requests in any_requests()) {
        for request in &requests {
            let before = allocator.clone();
            if !matches!(allocator.allocate(request), Outcome::Created(_)) {
                prop_assert_eq!(&allocator, &before);
            }
        }
    }

    #[test]
    fn a_batch_is_equivalent_to_serial_transactions(mut stored in any_allocator(), requests in any_requests()) {
        let mut batch = stored.clone();
        for request in &requests {
            let serial_outcome = stored.clone().allocate(request);
            prop_assert_eq!(&batch.allocate(request), &serial_outcome);
            if let Outcome::Created(order) = serial_outcome {
                let mut deltas = StockDeltas::default();
                deltas.deduct(&order);
                apply_deltas(&mut stored, &deltas);
                stored.orders_by_idempotency_key.extend(request.idempotency_key.clone().map(|key| ((request.buyer, key), order)));
            }
        }
        prop_assert_eq!(batch, stored);
    }

    #[test]
    fn restoring_every_order_gives_the_initial_state(before in any_allocator(), requests in any_requests()) {
        let (mut allocator, mut deltas) = (before.clone(), StockDeltas::default());
        for order in place_orders(&mut allocator, &requests) {
            deltas.restore(&order, |line| Some(find_stock_row(&order, line)));
        }
        apply_deltas(&mut allocator, &deltas);
        allocator.orders_by_idempotency_key.clear();
        prop_assert_eq!(allocator, before);
    }

    #[test]
    fn after_settlement_every_unit_returns_to_the_product(mut expected in any_allocator(), requests in any_requests()) {
        let (mut allocator, mut deltas) = (expected.clone(), StockDeltas::default());
        for order in place_orders(&mut allocator, &requests) {
            deltas.restore(&order, |line| Some(StockRowId::Product(line.product_id)));
        }
        for (&id, sale) in &allocator.sales {
            let unsold = sale.remaining.cast_signed();
            *deltas.stock_rows.entry(StockRowId::Sale(id)).or_default() -= unsold;
            *deltas.stock_rows.entry(StockRowId::Product(sale.terms.product_id)).or_default() += unsold;
        }
        apply_deltas(&mut allocator, &deltas);
        allocator.orders_by_idempotency_key.clear();

        let unsold = expected.sales.values_mut().map(|sale| std::mem::take(&mut sale.remaining));
        let in_sales: u64 = unsold.sum();
        *get_units_mut(&mut expected, StockRowId::Product(ProductId(0))) += in_sales;
        prop_assert_eq!(allocator, expected);
    }

    #[test]
    fn unpaid_checkouts_never_exceed_the_limit(mut allocator in any_allocator(), requests in any_requests()) {
        allocator.rules.max_unpaid_units = Some(3.try_into().unwrap());
        let mut unpaid_by_user = HashMap::<_, u64>::new();
        for order in place_orders(&mut allocator, &requests).iter().filter(|order| order.sale_id.is_none()) {
            let unpaid = unpaid_by_user.entry(order.user_id).or_default();
            *unpaid += order.items.iter().map(|line| line.quantity.get()).sum::<u64>();
            prop_assert!(*unpaid <= 3);
        }
    }
}
