-- There are no foreign keys: each costs a look-up per inserted order, and a product may be deleted
-- while its orders stay. `flashmart audit` checks what they would.

CREATE TABLE users (
    id            BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
    username      VARCHAR(64)     NOT NULL,
    -- The name with case and width folded. Bytes, because collations differ between servers.
    login         VARBINARY(256)  NOT NULL UNIQUE,
    -- NULL for load-test users, who cannot log in.
    password_hash VARCHAR(255)    NULL,
    is_admin      BOOLEAN         NOT NULL DEFAULT FALSE
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci;

-- Operators may edit this table with any SQL client; the caches follow.
CREATE TABLE products (
    id          BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
    name        VARCHAR(200)    NOT NULL,
    description VARCHAR(10000)  NOT NULL DEFAULT '',
    price_cents BIGINT UNSIGNED NOT NULL CHECK (price_cents <= 9007199254740991)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci;

-- Apart from products, so that an order does not make the cached product old.
-- A product without a row has no stock.
CREATE TABLE product_stock (
    product_id BIGINT UNSIGNED NOT NULL PRIMARY KEY,
    received   BIGINT          NOT NULL,
    available  BIGINT          NOT NULL CHECK (available >= 0),
    -- The highest fencing token that has written this row.
    fence      BIGINT UNSIGNED NOT NULL DEFAULT 0,
    -- Units in orders or in sales. Its index finds the best-sellers without reading any order.
    taken      BIGINT AS (received - available) STORED,
    KEY by_taken (taken)
) ENGINE = InnoDB;

CREATE TABLE sales (
    id             BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY,
    product_id     BIGINT UNSIGNED NOT NULL,
    price_cents    BIGINT UNSIGNED NOT NULL,
    stock          INT UNSIGNED    NOT NULL,
    starts_at      DATETIME(3)     NOT NULL,
    ends_at        DATETIME(3)     NOT NULL,
    per_user_limit INT UNSIGNED    NOT NULL,
    strategy       ENUM ('batch', 'lock', 'lua', 'sql') NOT NULL,
    KEY by_start (starts_at)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci;

CREATE TABLE sale_stock (
    sale_id   BIGINT UNSIGNED NOT NULL PRIMARY KEY,
    remaining BIGINT          NOT NULL CHECK (remaining >= 0),
    -- The sale has ended, and what it did not sell is back with the product.
    settled   BOOLEAN         NOT NULL DEFAULT FALSE,
    fence     BIGINT UNSIGNED NOT NULL DEFAULT 0,
    KEY by_settled (settled)
) ENGINE = InnoDB;

-- What each buyer has in pending and paid orders of a sale. Summing the orders would do, but
-- would get slower with each order that the buyer has.
CREATE TABLE sale_buyers (
    sale_id BIGINT UNSIGNED NOT NULL,
    user_id BIGINT UNSIGNED NOT NULL,
    units   BIGINT          NOT NULL,
    PRIMARY KEY (sale_id, user_id)
) ENGINE = InnoDB;

-- A sale's order has exactly one line, which is here: (sale_id, sale_quantity).
-- A checkout's lines are in order_lines.
CREATE TABLE orders (
    id            BINARY(16)      NOT NULL PRIMARY KEY,
    user_id       BIGINT UNSIGNED NOT NULL,
    status        ENUM ('pending', 'paid', 'cancelled', 'expired') NOT NULL DEFAULT 'pending',
    sale_id       BIGINT UNSIGNED NULL,
    sale_quantity INT UNSIGNED    NULL,
    total_cents   BIGINT UNSIGNED NOT NULL,
    expires_at    DATETIME(3)     NOT NULL,
    KEY by_user (user_id),
    KEY by_expiry (status, expires_at)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci;

CREATE TABLE order_lines (
    order_id    BINARY(16)      NOT NULL,
    product_id  BIGINT UNSIGNED NOT NULL,
    quantity    INT UNSIGNED    NOT NULL,
    price_cents BIGINT UNSIGNED NOT NULL,
    PRIMARY KEY (order_id, product_id)
) ENGINE = InnoDB;

-- Apart from orders, so that an order without a key does not pay for this index.
CREATE TABLE idempotency_keys (
    user_id         BIGINT UNSIGNED NOT NULL,
    idempotency_key VARBINARY(128)  NOT NULL,
    order_id        BINARY(16)      NOT NULL,
    PRIMARY KEY (user_id, idempotency_key)
) ENGINE = InnoDB;

CREATE TABLE switches (
    id        TINYINT UNSIGNED NOT NULL PRIMARY KEY CHECK (id = 1),
    read_only BOOLEAN          NOT NULL
) ENGINE = InnoDB;

INSERT INTO switches (id, read_only) VALUES (1, FALSE);
