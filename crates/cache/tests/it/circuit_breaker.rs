use std::thread::sleep;
use std::time::Duration;

use flashmart_cache::CircuitState::{Closed, HalfOpen, Open};
use flashmart_cache::{CircuitBreaker, CircuitBreakerConfig};

const UNREACHABLE_TIMEOUT: Duration = Duration::from_secs(3600);
const SHORT_DURATION: Duration = Duration::from_millis(20);

/// No duration takes effect unless a test shortens it.
const CONFIG: CircuitBreakerConfig = CircuitBreakerConfig {
    enabled: true,
    window: UNREACHABLE_TIMEOUT,
    min_calls: 10,
    failure_ratio: 0.5,
    min_failure_duration: Duration::ZERO,
    slow_call_threshold: UNREACHABLE_TIMEOUT,
    open_duration: UNREACHABLE_TIMEOUT,
    half_open_calls: 2,
};

fn record_calls(breaker: &CircuitBreaker, success_count: u32, failure_count: u32) {
    (0..success_count).for_each(|_| breaker.try_call().expect("a permit").success());
    (0..failure_count).for_each(|_| breaker.try_call().expect("a permit").failure());
}

fn create_half_open_breaker() -> CircuitBreaker {
    let breaker = CircuitBreaker::new(
        "test",
        CircuitBreakerConfig { open_duration: Duration::ZERO, ..CONFIG },
    );
    breaker.trip();
    assert_eq!(breaker.state(), HalfOpen);
    breaker
}

#[test]
fn opens_at_the_failure_ratio() {
    let breaker = CircuitBreaker::new("test", CONFIG);
    record_calls(&breaker, 20, 19);
    assert_eq!(breaker.state(), Closed);
    record_calls(&breaker, 0, 1);
    assert_eq!(breaker.state(), Open);
    assert!(breaker.try_call().is_err());
}

#[test]
fn disabled_breaker_admits_every_call() {
    let breaker = CircuitBreaker::new("test", CircuitBreakerConfig { enabled: false, ..CONFIG });
    record_calls(&breaker, 0, 100);
    breaker.trip();
    assert_eq!(breaker.state(), Closed);
}

#[test]
fn stays_closed_below_min_calls() {
    let breaker = CircuitBreaker::new("test", CONFIG);
    record_calls(&breaker, 0, 9);
    assert_eq!(breaker.state(), Closed);
}

#[test]
fn failures_expire_from_the_sliding_window() {
    let breaker =
        CircuitBreaker::new("test", CircuitBreakerConfig { window: SHORT_DURATION, ..CONFIG });
    for _ in 0..3 {
        record_calls(&breaker, 0, 9);
        sleep(SHORT_DURATION * 2);
    }
    assert_eq!(breaker.state(), Closed);
}

#[test]
fn stays_closed_below_min_failure_duration() {
    let breaker = CircuitBreaker::new(
        "test",
        CircuitBreakerConfig { min_failure_duration: UNREACHABLE_TIMEOUT, ..CONFIG },
    );
    record_calls(&breaker, 0, 256);
    assert_eq!(breaker.state(), Closed);
}

#[test]
fn opens_after_min_failure_duration() {
    let breaker = CircuitBreaker::new(
        "test",
        CircuitBreakerConfig { min_failure_duration: SHORT_DURATION, ..CONFIG },
    );
    record_calls(&breaker, 0, 9);
    sleep(SHORT_DURATION);
    record_calls(&breaker, 0, 1);
    assert_eq!(breaker.state(), Open);
}

#[test]
fn slow_calls_count_as_failures_unless_allowed() {
    for (allow_slow, state) in [(false, Open), (true, Closed)] {
        let breaker = CircuitBreaker::new(
            "test",
            CircuitBreakerConfig { slow_call_threshold: SHORT_DURATION, ..CONFIG },
        );
        let permits: Vec<_> = (0..10).map(|_| breaker.try_call().unwrap()).collect();
        sleep(SHORT_DURATION * 2);
        for permit in permits {
            if allow_slow { permit.allow_slow_call() } else { permit }.success();
        }
        assert_eq!(breaker.state(), state);
    }
}

#[test]
fn half_open_admits_only_probe_calls_and_closes_when_all_succeed() {
    let breaker = create_half_open_breaker();
    let (first, second) = (breaker.try_call().unwrap(), breaker.try_call().unwrap());
    assert!(breaker.try_call().is_err());
    first.success();
    assert_eq!(breaker.state(), HalfOpen);
    second.success();
    assert_eq!(breaker.state(), Closed);
}

#[test]
fn failed_probe_resets_the_success_count() {
    let breaker = create_half_open_breaker();
    record_calls(&breaker, 1, 1);
    record_calls(&breaker, 1, 0);
    assert_eq!(breaker.state(), HalfOpen);
    record_calls(&breaker, 1, 0);
    assert_eq!(breaker.state(), Closed);
}

#[test]
fn cancelled_probe_returns_its_permit() {
    let breaker = create_half_open_breaker();
    (0..10).for_each(|_| drop(breaker.try_call().unwrap()));
    record_calls(&breaker, 2, 0);
    assert_eq!(breaker.state(), Closed);
}

#[test]
fn calls_from_an_earlier_generation_do_not_count_as_probes() {
    let breaker = CircuitBreaker::new(
        "test",
        CircuitBreakerConfig { open_duration: Duration::ZERO, ..CONFIG },
    );
    let earlier = [breaker.try_call().unwrap(), breaker.try_call().unwrap()];
    breaker.trip();
    assert_eq!(breaker.state(), HalfOpen);
    earlier.into_iter().for_each(|permit| permit.success());
    assert_eq!(breaker.state(), HalfOpen);
}
