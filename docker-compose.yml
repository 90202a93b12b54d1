# MySQL, Redis and two instances behind nginx, with demo data: docker compose up
# Then open http://127.0.0.1:8080/docs. The profiles are described in docs/installation.md.
name: flashmart

x-shop: &shop
  build: { context: ., target: shop }
  entrypoint: [sh, /scripts/with-secrets.sh]
  volumes:
    - secrets:/secrets
    - ./deploy/docker:/scripts:ro

x-instance: &instance
  <<: *shop
  command: [flashmart, serve]
  environment:
    REDIS_TOPOLOGY: ${REDIS_TOPOLOGY:-single}
    FLASHMART_PAYMENT_WEBHOOK_SECRET: ${FLASHMART_PAYMENT_WEBHOOK_SECRET:-}
    # Docker allocates its subnet from these ranges. Instances publish no port, so external traffic comes only via nginx.
    FLASHMART_TRUSTED_PROXIES: 10.0.0.0/8,172.16.0.0/12,192.168.0.0/16
  depends_on:
    first-start: { condition: service_completed_successfully }
  # Graceful shutdown: drains in-flight orders.
  stop_grace_period: 30s
  restart: unless-stopped

x-needs-secrets: &needs-secrets
  make-secrets: { condition: service_completed_successfully }

x-redis: &redis
  image: redis:7.2-bookworm
  user: redis
  entrypoint: [sh, /scripts/start.sh]
  volumes:
    - secrets:/secrets:ro
    - ./deploy/redis:/scripts:ro
  depends_on: *needs-secrets
  healthcheck:
    test: REDISCLI_AUTH=$$(cat /secrets/redis_password) redis-cli ping | grep -q PONG
    interval: 2s
    start_period: 30s

services:
  make-secrets:
    <<: *shop
    entrypoint: [sh, /scripts/make-secrets.sh]

  # The defaults meet the requirements: binlog_format=ROW and sync_binlog=1.
  mysql:
    image: mysql:8.4
    environment:
      MYSQL_ROOT_PASSWORD_FILE: /secrets/mysql_root_password
      MYSQL_DATABASE: flashmart
      MYSQL_USER: flashmart
      MYSQL_PASSWORD_FILE: /secrets/mysql_password
    volumes:
      - mysql:/var/lib/mysql
      - secrets:/secrets:ro
      - ./sql/grants.sql:/docker-entrypoint-initdb.d/grants.sql:ro
    depends_on: *needs-secrets
    healthcheck:
      # Uses TCP, because the temporary server that initializes the data directory listens only on a socket.
      test: [CMD, mysqladmin, ping, --host=127.0.0.1, --silent]
      interval: 2s
      start_period: 5m

  redis:
    <<: *redis
    command: [cache]

  redis-locks:
    <<: *redis
    command: [locks]

  first-start:
    <<: *shop
    command: [sh, /scripts/first-start.sh]
    depends_on:
      mysql: { condition: service_healthy }
      redis: { condition: service_healthy }
      redis-locks: { condition: service_healthy }

  shop-a: *instance
  shop-b: *instance

  nginx:
    image: nginx:1.28-alpine
    user: nginx
    entrypoint: [nginx, -p, /tmp, -e, stderr, -c, /etc/nginx/nginx.conf]
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/nginx.conf:ro
    ports:
      - 127.0.0.1:${FLASHMART_PORT:-8080}:8080
    depends_on:
      # nginx resolves upstream addresses only at startup.
      shop-a: { condition: service_healthy, restart: true }
      shop-b: { condition: service_healthy, restart: true }
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8080/health/ready"]
      interval: 5s
    restart: unless-stopped

  sentinel:
    <<: *redis
    profiles: [sentinel]
    command: [sentinel]
    healthcheck:
      test: redis-cli -p 7005 sentinel ckquorum flashmart | grep -q ^OK
      interval: 2s
      start_period: 30s

  cluster:
    <<: *redis
    profiles: [cluster]
    command: [cluster]
    healthcheck:
      test: REDISCLI_AUTH=$$(cat /secrets/redis_password) redis-cli -p 7006 cluster info | grep -q state:ok
      interval: 2s
      start_period: 30s

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
    ports:
      - 127.0.0.1:${PROMETHEUS_PORT:-9090}:9090

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.1.0
    environment:
      # Anonymous read-only access on loopback; no admin account is created.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/flashmart.json
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/flashmart.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/flashmart.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/flashmart.json:ro
    ports:
      - 127.0.0.1:${GRAFANA_PORT:-3000}:3000
    depends_on: [prometheus]

  k6:
    profiles: [k6]
    image: grafana/k6:1.2.3
    working_dir: /k6
    command: [run, rush.js]
    environment:
      ENV_FILE: /secrets/k6.env
      SUMMARY: /tmp/summary.json
      K6_NO_USAGE_REPORT: "true"
    volumes:
      - secrets:/secrets:ro
      - ./k6:/k6:ro
    depends_on:
      nginx: { condition: service_healthy }

  lab:
    profiles: [lab]
    build: { context: ., target: lab }
    init: true

volumes:
  mysql:
  secrets:
