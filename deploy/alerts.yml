# Prometheus alert rules for Flashmart. Unit tests: promtool test rules deploy/alerts.test.yml
#
# A counter of rare events has no series until its first increment, which increase() cannot see.
# `counter > 0 unless counter offset 5m` covers that case.
groups:
  - name: flashmart-requests
    rules:
      - alert: FlashmartInstanceDown
        expr: up{job="flashmart"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."
          action: Check that the process is running, and that Prometheus connects directly from a private address.

      - alert: FlashmartHighErrorRate
        expr: |
          sum by (instance) (rate(flashmart_http_requests_total{status=~"5.."}[5m]))
            / sum by (instance) (rate(flashmart_http_requests_total[5m])) > 0.01
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of the responses of {{ $labels.instance }} are 5xx."
          action: Search the log for the 5xx responses; each line has the request id and the cause.

      - alert: FlashmartCircuitBreakerOpen
        expr: flashmart_breaker_state > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The {{ $labels.name }} circuit breaker of {{ $labels.instance }} is not closed."
          action: Check that server and the network path to it.

      - alert: FlashmartJobFailing
        expr: increase(flashmart_job_failures_total[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          # Prometheus renames the metric's `job` label, which collides with the scrape job.
          summary: "The scheduled job {{ $labels.exported_job }} keeps failing on {{ $labels.instance }}."
          action: The log has the error. While order expiry fails, unpaid orders keep their stock.

  - name: flashmart-mysql
    rules:
      - alert: FlashmartMysqlDegraded
        expr: flashmart_mysql_degraded == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "MySQL rejects or stalls the connections or commits of {{ $labels.instance }}."
          action: The log has MySQL's error. Check its disk space, connection limits and credentials.

      - alert: FlashmartRestoreInProgress
        expr: flashmart_restore_in_progress == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} detected a database restore and rejects all writes."
          action: If no restore is running, it was interrupted. Run it again, or disable read-only mode to keep the data.

      - alert: FlashmartBadRows
        expr: |
          increase(flashmart_bad_rows_total[5m]) > 0
            or (flashmart_bad_rows_total > 0 unless flashmart_bad_rows_total offset 5m)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} read an invalid row from the table {{ $labels.table }}."
          action: The log names the row's id. Run `flashmart audit`, then correct the row.

      - alert: FlashmartMysqlClockJump
        expr: |
          increase(flashmart_mysql_clock_jumps_total[5m]) > 0
            or (flashmart_mysql_clock_jumps_total > 0 unless flashmart_mysql_clock_jumps_total offset 5m)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} observed a jump of MySQL's clock."
          action: Check time synchronization on the MySQL host. Order expiry and sale settlement pause for a minute.

      - alert: FlashmartChangeFeedLagging
        expr: flashmart_feed_current == 0
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "The change feed (CDC) of {{ $labels.instance }} is not current, so reads bypass Redis."
          action: The log has the error of the binlog reader or the heartbeat writer.

      # Below 50 queries per second the ratio is noise, and MySQL is not at risk.
      - alert: FlashmartCacheIneffective
        expr: |
          (sum by (instance) (rate(flashmart_mysql_calls_total{work="read"}[5m])) > 50)
            / sum by (instance) (rate(flashmart_http_requests_total[5m])) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} sends {{ $value | humanize }} MySQL reads per request."
          action: Compare the hit ratios in GET /api/v1/admin/cache with the cache sizes and TTLs.

  - name: flashmart-redis
    rules:
      - alert: FlashmartRedisDegraded
        expr: flashmart_redis_degraded == 1
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.name }} fails or rejects the commands of {{ $labels.instance }}."
          action: The log has Redis's error. Check maxmemory, the eviction policy and the ACL.

      - alert: FlashmartRedisCommandsFailing
        expr: rate(flashmart_redis_failures_total[2m]) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Commands from {{ $labels.instance }} to {{ $labels.name }} keep failing."
          action: Check SLOWLOG, and the round-trip time against FLASHMART_REDIS_TIMEOUT_MS.

      - alert: FlashmartRedisReconnecting
        expr: increase(flashmart_redis_connects_total[5m]) > 5
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} reconnected to {{ $labels.name }} more than 5 times in 5 minutes."
          action: Check for failovers, restarts and an idle timeout in the network path.

      # Both are expected during and shortly after a Redis outage, which has its own alert.
      - alert: FlashmartFencingTokenRejected
        expr: |
          (increase(flashmart_selling_fenced_total[5m]) > 0
            or (flashmart_selling_fenced_total > 0 unless flashmart_selling_fenced_total offset 5m))
          unless on (instance) max_over_time(flashmart_breaker_state{name=~".*redis"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "MySQL rejected a fencing token of {{ $labels.instance }} while Redis was up."
          action: A lock had two holders. Check for process pauses and evicted lock keys. Stock is unaffected.

      - alert: FlashmartOrdersWithoutLock
        expr: |
          (increase(flashmart_selling_without_lock_total[5m]) > 0
            or (flashmart_selling_without_lock_total > 0 unless flashmart_selling_without_lock_total offset 5m))
          unless on (instance) max_over_time(flashmart_breaker_state{name=~".*redis"}[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} placed orders without the Redis lock while Redis was up."
          action: Check flashmart_lock_attempts_total by outcome. Stock is unaffected.

      - alert: FlashmartLocksLost
        expr: |
          increase(flashmart_locks_lost_total[5m]) > 0
            or (flashmart_locks_lost_total > 0 unless flashmart_locks_lost_total offset 5m)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} lost a Redis lock before releasing it."
          action: Check for a failover, a process pause or eviction. See FLASHMART_LOCK_REDIS_URL.
