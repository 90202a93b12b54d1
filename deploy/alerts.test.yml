# Unit tests of alerts.yml: promtool test rules deploy/alerts.test.yml
# Each test asserts the complete set of firing alerts. Samples are one minute apart.
rule_files: [alerts.yml]

tests:
  - name: no alert is pending or firing on a healthy instance
    interval: 1m
    input_series:
      - { series: 'up{instance="a",job="flashmart"}', values: 1x30 }
      - { series: 'flashmart_http_requests_total{instance="a",status="200"}', values: 0+60000x30 }
      - { series: 'flashmart_http_requests_total{instance="a",status="409"}', values: 0+60000x30 }
      - { series: 'flashmart_http_requests_total{instance="a",status="503"}', values: 0+60x30 }
      - { series: 'flashmart_breaker_state{instance="a",name="redis"}', values: 0x30 }
      - { series: 'flashmart_job_failures_total{instance="a",exported_job="expiry"}', values: 1x30 }
      - { series: 'flashmart_mysql_degraded{instance="a"}', values: 0x30 }
      - { series: 'flashmart_restore_in_progress{instance="a"}', values: 0x30 }
      - { series: 'flashmart_bad_rows_total{instance="a",table="sales"}', values: 0x30 }
      - { series: 'flashmart_mysql_clock_jumps_total{instance="a"}', values: 0x30 }
      - { series: 'flashmart_feed_current{instance="a"}', values: 1x30 }
      - { series: 'flashmart_mysql_calls_total{instance="a",work="read"}', values: 0+6000x30 }
      - { series: 'flashmart_mysql_calls_total{instance="a",work="write"}', values: 0+90000x30 }
      - { series: 'flashmart_redis_degraded{instance="a",name="redis"}', values: 0x30 }
      - { series: 'flashmart_redis_failures_total{instance="a",name="redis"}', values: 0+1x30 }
      - { series: 'flashmart_redis_connects_total{instance="a",name="redis"}', values: 1x30 }
      - { series: 'flashmart_selling_fenced_total{instance="a"}', values: 0x30 }
      - { series: 'flashmart_selling_without_lock_total{instance="a"}', values: 0x30 }
      - { series: 'flashmart_locks_lost_total{instance="a"}', values: 0x30 }
    promql_expr_test:
      - { expr: "count_over_time(ALERTS[30m])", eval_time: 30m, exp_samples: [] }
      - &firing
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: the scrape fails
    interval: 1m
    input_series:
      - { series: 'up{instance="a",job="flashmart"}', values: 1 0x5 }
    promql_expr_test:
      - { <<: *firing, eval_time: 1m, exp_samples: [] }
      - <<: *firing
        eval_time: 3m
        exp_samples: [{ labels: '{alertname="FlashmartInstanceDown"}', value: 1 }]

  - name: 5% of the responses are 503
    interval: 1m
    input_series:
      - { series: 'flashmart_http_requests_total{instance="a",status="200"}', values: 0+950x10 }
      - { series: 'flashmart_http_requests_total{instance="a",status="503"}', values: 0+50x10 }
    promql_expr_test:
      - <<: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="FlashmartHighErrorRate"}', value: 1 }]

  - name: a breaker alternates between open and half open, then closes
    interval: 1m
    input_series:
      - { series: 'flashmart_breaker_state{instance="a",name="mysql"}', values: 0 2 1 2 0 }
    promql_expr_test:
      - <<: *firing
        eval_time: 3m
        exp_samples: [{ labels: '{alertname="FlashmartCircuitBreakerOpen"}', value: 1 }]
      - { <<: *firing, eval_time: 4m, exp_samples: [] }

  - name: a job fails on every run
    interval: 1m
    input_series:
      - { series: 'flashmart_job_failures_total{instance="a",exported_job="expiry"}', values: 0+60x10 }
    promql_expr_test:
      - { <<: *firing, eval_time: 2m, exp_samples: [] }
      - <<: *firing
        eval_time: 8m
        exp_samples: [{ labels: '{alertname="FlashmartJobFailing"}', value: 1 }]

  - name: MySQL is degraded, then recovers
    interval: 1m
    input_series:
      - { series: 'flashmart_mysql_degraded{instance="a"}', values: 0 1 1 0 }
    promql_expr_test:
      - <<: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="FlashmartMysqlDegraded"}', value: 1 }]
      - { <<: *firing, eval_time: 3m, exp_samples: [] }

  - name: a restore starts and completes
    interval: 1m
    input_series:
      - { series: 'flashmart_restore_in_progress{instance="a"}', values: 0 1 1 1 0 }
    promql_expr_test:
      - <<: *firing
        eval_time: 3m
        exp_samples: [{ labels: '{alertname="FlashmartRestoreInProgress"}', value: 1 }]
      - { <<: *firing, eval_time: 4m, exp_samples: [] }

  - name: an invalid row is read for the first time, and again later
    interval: 1m
    input_series:
      - { series: 'flashmart_bad_rows_total{instance="a",table="sales"}', values: _x9 1x10 2x10 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="FlashmartBadRows"}', value: 1 }]
      - { <<: *firing, eval_time: 18m, exp_samples: [] }
      - <<: *firing
        eval_time: 21m
        exp_samples: [{ labels: '{alertname="FlashmartBadRows"}', value: 1 }]

  - name: MySQL's clock jumps for the first time, and again later
    interval: 1m
    input_series:
      - { series: 'flashmart_mysql_clock_jumps_total{instance="a"}', values: _x9 1x10 2x10 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="FlashmartMysqlClockJump"}', value: 1 }]
      - { <<: *firing, eval_time: 18m, exp_samples: [] }
      - <<: *firing
        eval_time: 21m
        exp_samples: [{ labels: '{alertname="FlashmartMysqlClockJump"}', value: 1 }]

  - name: a lock is lost for the first time, and again later
    interval: 1m
    input_series:
      - { series: 'flashmart_locks_lost_total{instance="a"}', values: _x9 1x10 2x10 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="FlashmartLocksLost"}', value: 1 }]
      - { <<: *firing, eval_time: 18m, exp_samples: [] }
      - <<: *firing
        eval_time: 21m
        exp_samples: [{ labels: '{alertname="FlashmartLocksLost"}', value: 1 }]

  - name: a fencing token is rejected for the first time, and again later
    interval: 1m
    input_series:
      - { series: 'flashmart_selling_fenced_total{instance="a"}', values: _x9 1x10 2x10 }
      - { series: 'flashmart_breaker_state{instance="a",name="redis"}', values: 0x30 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="FlashmartFencingTokenRejected"}', value: 1 }]
      - { <<: *firing, eval_time: 18m, exp_samples: [] }
      - <<: *firing
        eval_time: 21m
        exp_samples: [{ labels: '{alertname="FlashmartFencingTokenRejected"}', value: 1 }]

  - name: orders are placed without the lock for the first time, and again later
    interval: 1m
    input_series:
      - { series: 'flashmart_selling_without_lock_total{instance="a"}', values: _x9 1x10 2x10 }
      - { series: 'flashmart_breaker_state{instance="a",name="redis"}', values: 0x30 }
    promql_expr_test:
      - <<: *firing
        eval_time: 10m
        exp_samples: [{ labels: '{alertname="FlashmartOrdersWithoutLock"}', value: 1 }]
      - { <<: *firing, eval_time: 18m, exp_samples: [] }
      - <<: *firing
        eval_time: 21m
        exp_samples: [{ labels: '{alertname="FlashmartOrdersWithoutLock"}', value: 1 }]

  - name: a Redis outage suppresses the two checkout alerts
    interval: 1m
    input_series:
      - { series: 'flashmart_breaker_state{instance="a",name="lock_redis"}', values: 0 2 2 0x10 }
      - { series: 'flashmart_selling_fenced_total{instance="a"}', values: 0 0 0 1x10 }
      - { series: 'flashmart_selling_without_lock_total{instance="a"}', values: 0 5 9x10 }
    promql_expr_test:
      - <<: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="FlashmartCircuitBreakerOpen"}', value: 1 }]
      - { <<: *firing, eval_time: 4m, exp_samples: [] }

  - name: the change feed lags, then catches up
    interval: 1m
    input_series:
      - { series: 'flashmart_feed_current{instance="a"}', values: 1 0 0 1 }
    promql_expr_test:
      - <<: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="FlashmartChangeFeedLagging"}', value: 1 }]
      - { <<: *firing, eval_time: 3m, exp_samples: [] }

  - name: most requests query MySQL
    interval: 1m
    input_series:
      - { series: 'flashmart_http_requests_total{instance="a",status="200"}', values: 0+12000x20 }
      - { series: 'flashmart_mysql_calls_total{instance="a",work="read"}', values: 0+9000x20 }
    promql_expr_test:
      - { <<: *firing, eval_time: 5m, exp_samples: [] }
      - <<: *firing
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="FlashmartCacheIneffective"}', value: 1 }]

  - name: every request queries MySQL, at one request per second
    interval: 1m
    input_series:
      - { series: 'flashmart_http_requests_total{instance="a",status="200"}', values: 0+60x20 }
      - { series: 'flashmart_mysql_calls_total{instance="a",work="read"}', values: 0+60x20 }
    promql_expr_test:
      - { <<: *firing, eval_time: 15m, exp_samples: [] }

  - name: Redis is degraded, then recovers
    interval: 1m
    input_series:
      - { series: 'flashmart_redis_degraded{instance="a",name="redis"}', values: 0 1 1 0 }
    promql_expr_test:
      - <<: *firing
        eval_time: 2m
        exp_samples: [{ labels: '{alertname="FlashmartRedisDegraded"}', value: 1 }]
      - { <<: *firing, eval_time: 3m, exp_samples: [] }

  - name: one Redis command per second fails
    interval: 1m
    input_series:
      - { series: 'flashmart_redis_failures_total{instance="a",name="redis"}', values: 0+60x10 }
    promql_expr_test:
      - { <<: *firing, eval_time: 2m, exp_samples: [] }
      - <<: *firing
        eval_time: 8m
        exp_samples: [{ labels: '{alertname="FlashmartRedisCommandsFailing"}', value: 1 }]

  - name: the Redis client reconnects every 20 s
    interval: 1m
    input_series:
      - { series: 'flashmart_redis_connects_total{instance="a",name="redis"}', values: 1+3x10 }
    promql_expr_test:
      - <<: *firing
        eval_time: 5m
        exp_samples: [{ labels: '{alertname="FlashmartRedisReconnecting"}', value: 1 }]
