//! Each rule is checked on a history that violates it, and on one at the boundary of what it allows.

use std::ops::{Deref, DerefMut};

use flashmart_domain::{OrderId, OrderStatus, PaymentStatus};

use super::{
    rule::Promise::{self, *},
    *,
};
use crate::{
    chaos::{fault::*, history::*, report::Report},
    payment_provider::{Charge, NotifiedCharge},
};

const KEY: Key = Key::Product(1);
const SALE: StockRowId = StockRowId::Sale(1);

/// The promises that are violated by the history that `build` creates.
fn find_violated(build: impl FnOnce(&mut HistoryBuilder)) -> Vec<Promise> {
    find_violated_with(CheckOptions::default(), build)
}

fn find_violated_with(
    options: CheckOptions,
    build: impl FnOnce(&mut HistoryBuilder),
) -> Vec<Promise> {
    let mut builder = HistoryBuilder(History::default());
    build(&mut builder);
    let rules = check_history(&builder, options).into_iter();
    let violated = rules.filter(|rule| !rule.violations.is_empty());
    let mut promises: Vec<_> = violated.map(|rule| rule.promise).collect();
    promises.dedup();
    promises
}

/// A span of 10 ms.
fn span_at(start: Seconds) -> Span {
    Span::new(start, start + 0.01)
}

struct HistoryBuilder(History);

impl Deref for HistoryBuilder {
    type Target = History;

    fn deref(&self) -> &History {
        &self.0
    }
}

impl DerefMut for HistoryBuilder {
    fn deref_mut(&mut self) -> &mut History {
        &mut self.0
    }
}

impl HistoryBuilder {
    /// Adds a write of `price` at the time `price` seconds.
    fn add_write(&mut self, price: u64, via_api: bool) -> &mut Write {
        let Span { start: started_at, end } = span_at(price as f64);
        let (value, acknowledged_at) = (Value::Price(price), Some(end));
        self.writes.push_mut(Write { key: KEY, value, started_at, acknowledged_at, via_api })
    }

    fn add_read(&mut self, start: Seconds, price: Option<u64>) -> &mut Read {
        let (value, span) = (price.map(Value::Price), span_at(start));
        self.reads.push_mut(Read {
            key: KEY,
            value,
            instance: 0,
            span,
            stale: false,
            micro_cached: false,
        })
    }

    /// Adds healthy samples of two instances, from 9 s to 11 s.
    fn add_healthy_samples(&mut self) {
        for (tenth, instance) in (90..110).flat_map(|tenth| [(tenth, 0), (tenth, 1)]) {
            let span = span_at(f64::from(tenth) / 10.0);
            self.health_samples.push(HealthSample {
                instance,
                span,
                mysql_up: true,
                redis_up: true,
                feed_current: true,
            });
        }
    }

    fn add_fault(&mut self, fault: Fault, start: Seconds, end: Seconds) {
        let span = Span::new(start, end);
        self.faults.push(InjectedFault {
            fault,
            instance: None,
            span,
            active_span: span,
            took_effect: true,
        });
    }

    /// Adds a locked row from 10 s to 13 s.
    fn add_isolation_fault(&mut self) {
        let (fault, span) = (IsolationFault::LockRow, Span::new(10.0, 13.0));
        self.isolation_faults.push(InjectedIsolationFault { fault, strategy: None, span });
    }

    fn add_call(&mut self, operation: Operation, start: Seconds, status: u16) -> &mut Call {
        let (path, span, status) = ("products/1".into(), span_at(start), Some(status));
        self.calls.push_mut(Call { operation, instance: 0, path, span, status, stale: false })
    }

    /// Adds `count` successful calls that each take `latency_ms`.
    fn add_calls(&mut self, operation: Operation, start: Seconds, count: usize, latency_ms: f64) {
        for _ in 0..count {
            self.add_call(operation, start, 200).span.end = start + latency_ms / 1000.0;
        }
    }

    fn add_order_row(&mut self, buyer_id: u64, quantity: u64, status: OrderStatus) -> OrderId {
        let (order_id, lines) = (OrderId::generate(), vec![(SALE, quantity)]);
        self.final_state
            .orders
            .insert(order_id, OrderRow { buyer_id, lines, status, overdue_by: 0.0 });
        order_id
    }

    /// Adds a purchase that got no 201.
    fn add_purchase(&mut self, started_at: Seconds, buyer_id: u64, quantity: u64) -> &mut Purchase {
        let (lines, confirmations) = (vec![(SALE, quantity)], Vec::new());
        self.purchases.push_mut(Purchase {
            buyer_id,
            lines,
            started_at,
            confirmations,
            indeterminate: false,
        })
    }

    /// Adds a purchase, its 201 and its row.
    fn add_order(
        &mut self,
        start: Seconds,
        buyer_id: u64,
        quantity: u64,
        status: OrderStatus,
    ) -> &mut Purchase {
        let order_id = self.add_order_row(buyer_id, quantity, status);
        let purchase = self.add_purchase(start, buyer_id, quantity);
        purchase.confirmations.push(Confirmation {
            order_id,
            received_at: start + 0.01,
            in_mysql: Some(true),
        });
        purchase
    }

    /// Sets a product of 5 units, 3 of which were allocated to the sale.
    fn set_stock_rows(&mut self, sale_remaining: i64) {
        let row = |id, initial, remaining| StockRow { id, product_id: 1, initial, remaining };
        self.final_state.stock_rows =
            vec![row(StockRowId::Product(1), 5, 2), row(SALE, 3, sale_remaining)];
    }

    fn add_stampede(&mut self, load_counts: [usize; 2]) -> &mut Stampede {
        self.add_healthy_samples();
        self.stampedes.push_mut(Stampede {
            span: span_at(10.05),
            load_counts: load_counts.into(),
            redis_failed: false,
        })
    }
}

#[test]
fn confirmed_order_must_be_in_mysql_immediately_and_at_the_end() {
    let check = |in_mysql, modify: fn(&mut FinalState)| {
        find_violated(|history| {
            history.add_order(1.0, 7, 1, OrderStatus::Paid).confirmations[0].in_mysql = in_mysql;
            modify(&mut history.final_state);
        })
    };
    assert_eq!(check(Some(true), |_| ()), []);
    assert_eq!(check(None, |_| ()), []);
    assert_eq!(check(Some(false), |_| ()), [Durable]);
    assert_eq!(check(Some(true), |final_state| final_state.orders.clear()), [Durable]);
    let change_buyer = |final_state: &mut FinalState| {
        final_state.orders.values_mut().for_each(|row| row.buyer_id = 8)
    };
    assert_eq!(check(Some(true), change_buyer), [Durable]);
}

#[test]
fn retry_may_return_the_same_order_but_not_create_another() {
    let check = |creates_another: bool| {
        find_violated(|history| {
            let another = creates_another.then(|| history.add_order_row(7, 1, OrderStatus::Paid));
            let confirmations = &mut history.add_order(1.0, 7, 1, OrderStatus::Paid).confirmations;
            let order_id = another.unwrap_or(confirmations[0].order_id);
            confirmations.push(Confirmation { order_id, ..confirmations[0] });
        })
    };
    assert_eq!(check(false), []);
    assert_eq!(check(true), [Exact]);
}

#[test]
fn indeterminate_purchase_explains_one_order_and_rejected_purchase_none() {
    let check = |indeterminate, order_count| {
        find_violated(|history| {
            history.add_purchase(1.0, 7, 1).indeterminate = indeterminate;
            (0..order_count).for_each(|_| _ = history.add_order_row(7, 1, OrderStatus::Expired));
        })
    };
    assert_eq!(check(true, 0), []);
    assert_eq!(check(true, 1), []);
    assert_eq!(check(true, 2), [Exact]);
    assert_eq!(check(false, 1), [Exact]);
}

#[test]
fn overselling_or_exceeded_limit_is_detected_after_the_orders_expire() {
    let check = |start, buyer, units| {
        find_violated(|history| {
            history.set_stock_rows(3);
            history.add_order(1.0, 7, 2, OrderStatus::Expired);
            history.add_order(start, buyer, units, OrderStatus::Expired);
        })
    };
    assert_eq!(check(2.0, 8, 1), []);
    assert_eq!(check(2.0, 8, 2), [Exact]);
    assert_eq!(check(2.0, 7, 1), [Exact]);
    assert_eq!(check(4.1, 7, 2), []);
}

#[test]
fn lost_or_duplicated_unit_violates_exact() {
    let check = |remaining, audit: &[&str]| {
        find_violated(|history| {
            history.set_stock_rows(remaining);
            history.add_order(1.0, 7, 1, OrderStatus::Paid);
            history.final_state.audit_discrepancies =
                audit.iter().map(ToString::to_string).collect();
        })
    };
    assert_eq!(check(2, &[]), []);
    assert_eq!(check(1, &[]), [Exact]);
    assert_eq!(check(3, &[]), [Exact]);
    assert_eq!(check(2, &["a buyer holds 3 units"]), [Exact]);
}

#[test]
fn order_may_expire_after_failed_payment_but_not_after_acknowledged_payment() {
    let check = |acknowledged| {
        find_violated(|history| {
            let order_id =
                history.add_order(1.0, 7, 1, OrderStatus::Expired).confirmations[0].order_id;
            history.status_changes.push(StatusChange {
                order_id,
                status: OrderStatus::Paid,
                started_at: 2.0,
                acknowledged,
            });
        })
    };
    assert_eq!(check(false), []);
    assert_eq!(check(true), [Exact]);
}

#[test]
fn paid_order_may_be_refunded_only_on_request_and_a_refund_is_final() {
    let check = |final_status, refund_acknowledged: Option<bool>| {
        find_violated(|history| {
            let order_id = history.add_order(1.0, 7, 1, final_status).confirmations[0].order_id;
            let build = |status, acknowledged| StatusChange {
                order_id,
                status,
                started_at: 2.0,
                acknowledged,
            };
            history.status_changes.push(build(OrderStatus::Paid, true));
            history
                .status_changes
                .extend(refund_acknowledged.map(|it| build(OrderStatus::Refunded, it)));
        })
    };
    assert_eq!(check(OrderStatus::Refunded, Some(true)), []);
    assert_eq!(check(OrderStatus::Refunded, Some(false)), []);
    assert_eq!(check(OrderStatus::Paid, Some(false)), []);
    assert_eq!(check(OrderStatus::Refunded, None), [Exact]);
    assert_eq!(check(OrderStatus::Paid, Some(true)), [Exact]);
}

#[test]
fn each_payment_must_be_recorded_once_and_one_must_pay_for_a_paid_order() {
    use PaymentStatus::{Applied, RefundDue};
    // An order of 100 cents has an applied payment and a second one, each acknowledged twice.
    let check = |modify: fn(&mut History)| {
        let options = CheckOptions { has_provider: true, ..CheckOptions::default() };
        find_violated_with(options, |history| {
            let order_id =
                history.add_order(1.0, 7, 1, OrderStatus::Paid).confirmations[0].order_id;
            history.final_state.order_totals.insert(order_id, 100);
            for (payment_id, status) in [("pay_0", Applied), ("pay_1", RefundDue)] {
                let charge = Charge { payment_id: payment_id.into(), order_id, amount_cents: 100 };
                history.final_state.payments.push(PaymentRow { charge: charge.clone(), status });
                history.charges.push(NotifiedCharge { charge, responses: vec![status; 2] });
            }
            modify(history);
        })
    };
    assert_eq!(check(|_| ()), []);
    assert_eq!(check(|history| history.charges[1].responses.clear()), []);
    assert_eq!(check(|history| history.final_state.payments.truncate(1)), [Durable]);
    assert_eq!(check(|history| history.charges.truncate(1)), [Exact]);
    assert_eq!(check(|history| history.charges[0].responses[1] = RefundDue), [Exact]);
    assert_eq!(check(|history| history.charges[1].charge.amount_cents = 99), [Exact]);
    let record_twice = |history: &mut History| {
        let charge = history.charges[1].charge.clone();
        history.final_state.payments.push(PaymentRow { charge, status: RefundDue });
    };
    assert_eq!(check(record_twice), [Exact]);
    let apply_both = |history: &mut History| {
        history.charges[1].responses = vec![Applied];
        history.final_state.payments[1].status = Applied;
    };
    assert_eq!(check(apply_both), [Exact]);
    let raise_total = |history: &mut History| {
        history.final_state.order_totals.values_mut().for_each(|it| *it += 1)
    };
    assert_eq!(check(raise_total), [Exact]);
    let expire = |history: &mut History| {
        history.final_state.orders.values_mut().for_each(|row| row.status = OrderStatus::Expired)
    };
    assert_eq!(check(expire), [Exact]);
}

#[test]
fn current_applies_to_unmarked_reads_after_an_api_write_while_the_feed_is_current() {
    let check = |modify: fn(&mut HistoryBuilder)| {
        find_violated(|history| {
            history.add_healthy_samples();
            history.add_fault(Fault::Delay(Link::Binlog), 9.0, 11.0);
            history.add_write(1, true);
            history.add_write(10, true);
            history.add_read(10.05, Some(1));
            modify(history);
        })
    };
    assert_eq!(check(|_| ()), [Current]);
    assert_eq!(check(|history| history.reads[0].span = span_at(10.005)), []);
    assert_eq!(check(|history| history.reads[0].stale = true), []);
    assert_eq!(check(|history| history.reads[0].micro_cached = true), []);
    assert_eq!(check(|history| history.writes[1].via_api = false), []);
    assert_eq!(check(|history| history.health_samples[22].feed_current = false), []);
}

#[test]
fn stale_value_or_404_is_allowed_for_at_most_two_seconds() {
    for stale_price in [Some(1), None] {
        let check = |start| {
            find_violated(|history| {
                stale_price.inspect(|&stale_price| _ = history.add_write(stale_price, false));
                history.add_write(10, false);
                history.add_read(start, stale_price);
            })
        };
        assert_eq!(check(12.0), []);
        assert_eq!(check(12.1), [Bounded]);
    }
}

#[test]
fn indeterminate_write_constrains_reads_only_once_observed_in_mysql() {
    let check = |price, observed: bool| {
        find_violated(|history| {
            history.add_write(1, true);
            history.add_write(10, true).acknowledged_at = None;
            let observation = Observation { key: KEY, value: Value::Price(10), observed_at: 11.0 };
            history.observations.extend(observed.then_some(observation));
            history.add_read(20.0, Some(price));
        })
    };
    assert_eq!(check(1, false), []);
    assert_eq!(check(10, false), []);
    assert_eq!(check(10, true), []);
    assert_eq!(check(1, true), [Bounded]);
}

#[test]
fn indeterminate_write_may_commit_after_a_later_write() {
    let violated = find_violated(|history| {
        history.add_write(1, true).acknowledged_at = None;
        history.add_write(10, true);
        history.add_read(20.0, Some(1));
    });
    assert_eq!(violated, []);
}

#[test]
fn value_read_before_its_write_violates_bounded() {
    let check = |start| {
        find_violated(|history| {
            history.add_write(10, true);
            history.add_read(start, Some(10));
        })
    };
    assert_eq!(check(10.0), []);
    assert_eq!(check(9.0), [Bounded]);
}

#[test]
fn stale_marker_requires_a_recent_fault() {
    let check = |start| {
        find_violated(|history| {
            history.add_fault(Fault::Kill(Server::MySql), 1.0, 2.0);
            history.add_read(start, None).stale = true;
        })
    };
    assert_eq!(check(6.9), []);
    assert_eq!(check(7.1), [Bounded]);
}

#[test]
fn stampede_may_cause_one_load_or_one_per_instance_without_redis() {
    assert_eq!(find_violated(|history| _ = history.add_stampede([0, 1])), []);
    assert_eq!(find_violated(|history| _ = history.add_stampede([1, 1])), [Shielded]);
    assert_eq!(find_violated(|history| history.add_stampede([1, 1]).redis_failed = true), []);
    assert_eq!(
        find_violated(|history| history.add_stampede([2, 0]).redis_failed = true),
        [Shielded]
    );
}

#[test]
fn flood_may_reach_the_connection_limit_but_not_exceed_it() {
    let check = |peak_queries| {
        find_violated(|history| {
            history.floods.push(Flood { span: span_at(1.0), peak_queries, max_connections: 8 })
        })
    };
    assert_eq!(check(8), []);
    assert_eq!(check(9), [Shielded]);
}

#[test]
fn errors_are_allowed_until_five_seconds_after_a_mysql_fault_but_never_for_a_redis_fault() {
    let check = |server, start| {
        find_violated(|history| {
            history.add_fault(Fault::Pause(server), 10.0, 12.0);
            history.add_call(Operation::Purchase, start, 503);
        })
    };
    assert_eq!(check(Server::Redis, 11.0), [Available]);
    assert_eq!(check(Server::MySql, 11.0), []);
    assert_eq!(check(Server::MySql, 16.9), []);
    assert_eq!(check(Server::MySql, 17.1), [Available]);
}

#[test]
fn cached_product_must_be_served_as_stale_during_a_mysql_outage() {
    let check = |was_cached: bool, status, stale| {
        find_violated(|history| {
            history.add_fault(Fault::Kill(Server::MySql), 10.0, 20.0);
            was_cached.then(|| history.add_call(Operation::ReadProduct, 1.0, 200));
            history.add_call(Operation::ReadProduct, 13.0, status).stale = stale;
        })
    };
    assert_eq!(check(true, 200, true), []);
    assert_eq!(check(false, 503, false), []);
    assert_eq!(check(true, 503, false), [Available]);
    assert_eq!(check(true, 200, false), [Available]);
}

#[test]
fn write_may_block_only_in_the_first_three_seconds_of_a_mysql_outage() {
    let check = |start, latency| {
        find_violated(|history| {
            history.add_fault(Fault::Pause(Server::MySql), 10.0, 20.0);
            history.add_call(Operation::Edit, start, 503).span.end = start + latency;
        })
    };
    assert_eq!(check(12.9, 2.0), []);
    assert_eq!(check(13.1, 0.1), []);
    assert_eq!(check(13.1, 2.0), [Available]);
}

#[test]
fn recovered_service_must_report_healthy_and_expire_orders() {
    let check = |modify: fn(&mut HistoryBuilder)| {
        find_violated(|history| {
            history.add_healthy_samples();
            history.add_order(1.0, 7, 1, OrderStatus::Pending);
            modify(history);
        })
    };
    assert_eq!(check(|_| ()), []);
    assert_eq!(check(|history| history.health_samples[3].redis_up = false), [Available]);
    let overdue = |history: &mut HistoryBuilder| {
        history.final_state.orders.values_mut().for_each(|row| row.overdue_by = 6.0)
    };
    assert_eq!(check(overdue), [Available]);
}

#[test]
fn machine_stall_explains_an_error_but_not_a_stale_response() {
    let check = |modify: fn(&mut HistoryBuilder)| {
        find_violated(|history| {
            history.stalls.push(Stall { span: Span::new(11.0, 14.0), kind: StallKind::Commit });
            modify(history);
        })
    };
    assert_eq!(check(|history| _ = history.add_call(Operation::Pay, 13.0, 503)), []);
    assert_eq!(check(|history| _ = history.add_call(Operation::Pay, 20.0, 503)), [Available]);
    let stale_404 = |history: &mut HistoryBuilder| {
        history.add_write(10, true);
        history.add_read(13.0, None);
    };
    assert_eq!(check(stale_404), [Bounded]);
}

#[test]
fn error_during_an_isolation_fault_violates_isolated() {
    let check = |start, status| {
        find_violated(|history| {
            history.add_isolation_fault();
            history.add_call(Operation::Purchase, start, 200).status = status;
        })
    };
    assert_eq!(check(11.0, Some(201)), []);
    assert_eq!(check(11.0, Some(409)), []);
    assert_eq!(check(11.0, Some(500)), [Isolated]);
    assert_eq!(check(11.0, Some(429)), [Isolated]);
    assert_eq!(check(11.0, None), [Isolated]);
    assert_eq!(check(13.1, Some(500)), [Available]);
}

#[test]
fn isolated_does_not_apply_until_the_service_has_recovered_from_other_faults() {
    let check = |outage_end| {
        find_violated(|history| {
            history.add_fault(Fault::Kill(Server::MySql), 1.0, outage_end);
            history.add_isolation_fault();
            history.add_call(Operation::Purchase, 11.0, 503);
        })
    };
    assert_eq!(check(6.1), []);
    assert_eq!(check(5.9), [Isolated]);
}

#[test]
fn median_latency_may_reach_five_times_the_baseline_or_the_floor() {
    let check = |baseline_ms, latency_ms| {
        find_violated(|history| {
            history.add_isolation_fault();
            history.add_calls(Operation::ReadProduct, 1.0, 5, baseline_ms);
            history.add_calls(Operation::ReadProduct, 11.0, 5, latency_ms);
            // Outliers do not move the median.
            history.add_calls(Operation::ReadProduct, 11.0, 2, 1000.0);
        })
    };
    assert_eq!(check(4.0, 19.9), []);
    assert_eq!(check(4.0, 20.1), [Isolated]);
    assert_eq!(check(0.1, 4.9), []);
    assert_eq!(check(0.1, 5.1), [Isolated]);
}

/// Order writes take 4 ms in the baseline and 100 ms during the fault. Reads are always fast.
fn add_slow_orders(builder: &mut HistoryBuilder) {
    builder.add_isolation_fault();
    builder.add_calls(Operation::Purchase, 1.0, 5, 4.0);
    builder.add_calls(Operation::Purchase, 11.0, 5, 100.0);
    builder.add_calls(Operation::ReadProduct, 1.0, 50, 1.0);
    builder.add_calls(Operation::ReadProduct, 11.0, 50, 1.0);
}

#[test]
fn fast_reads_and_rejections_do_not_hide_slow_orders() {
    let violated = find_violated(|history| {
        add_slow_orders(history);
        (0..50).for_each(|_| _ = history.add_call(Operation::Purchase, 11.0, 409));
    });
    assert_eq!(violated, [Isolated]);
}

#[test]
fn latency_baseline_excludes_requests_during_and_after_faults() {
    let check = |start| {
        find_violated(|history| {
            add_slow_orders(history);
            history.add_fault(Fault::Delay(Link::MySql), 20.0, 22.0);
            history.add_calls(Operation::Purchase, start, 50, 100.0);
        })
    };
    assert_eq!(check(13.4), [Isolated]);
    assert_eq!(check(21.0), [Isolated]);
    assert_eq!(check(26.9), [Isolated]);
    assert_eq!(check(27.1), []);
}

#[test]
fn skipping_the_latency_rule_still_checks_errors() {
    let options = CheckOptions { skip_latency: true, ..CheckOptions::default() };
    assert_eq!(find_violated_with(options, add_slow_orders), []);
    let violated = find_violated_with(options, |history| {
        add_slow_orders(history);
        history.add_call(Operation::Pay, 11.0, 503);
    });
    assert_eq!(violated, [Isolated]);
}

#[test]
fn empty_history_is_inconclusive() {
    let history = History::default();
    let result =
        Report::new(&history, check_history(&history, CheckOptions::default())).ensure_passed();
    assert!(result.unwrap_err().to_string().contains("too few cases"));
}

#[test]
fn order_must_have_the_current_sale_price_and_keep_it() {
    // The sale's price is 1, then 2 from 2 s, then 3 from 3 s.
    let check = |started_at, confirmed_total, stored_total| {
        find_violated(|history| {
            for price in [2, 3] {
                history.add_write(price, true).key = Key::Sale(1);
            }
            let order_id =
                history.add_order(started_at, 1, 2, OrderStatus::Paid).confirmations[0].order_id;
            history.confirmed_totals.insert(order_id, confirmed_total);
            history.final_state.order_totals.insert(order_id, stored_total);
        })
    };
    for (started_at, total) in [(1.0, 2), (2.5, 4), (3.005, 4), (3.005, 6)] {
        assert_eq!(check(started_at, total, total), []);
    }
    for (started_at, total) in [(2.5, 2), (2.5, 6), (3.5, 4), (3.5, 8)] {
        assert_eq!(check(started_at, total, total), [Exact]);
    }
    assert_eq!(check(2.5, 4, 6), [Exact]);
}

#[test]
fn ended_sale_must_not_sell_or_hold_stock() {
    let check = |ordered_at, quantity| {
        find_violated(|history| {
            history.sale_ends.push(SaleEnd { sale_id: 1, acknowledged_at: 5.0 });
            history.add_order(1.0, 1, 1, OrderStatus::Paid);
            history.add_order(ordered_at, 2, quantity, OrderStatus::Paid);
            history.set_stock_rows(2 - quantity.cast_signed());
        })
    };
    assert_eq!(check(4.999, 2), []);
    assert_eq!(check(5.001, 2), [Exact]);
    assert_eq!(check(4.999, 1), [Exact]);
}

#[test]
fn stock_adjustment_must_be_stored_at_most_once_and_once_if_acknowledged() {
    let check = |acknowledged: Option<bool>, row_count| {
        find_violated(|history| {
            let build = || Adjustment { product_id: 1, delta: -1, reason: "key".into() };
            history.adjustments.extend(acknowledged.map(|acknowledged| (build(), acknowledged)));
            history.final_state.adjustments.resize_with(row_count, build);
        })
    };
    for (acknowledged, row_count) in [(Some(true), 1), (Some(false), 0), (Some(false), 1)] {
        assert_eq!(check(acknowledged, row_count), []);
    }
    for (acknowledged, row_count) in [(Some(true), 0), (Some(false), 2), (None, 1)] {
        assert_eq!(check(acknowledged, row_count), [Exact]);
    }
}
