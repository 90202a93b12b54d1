-- Each statement is atomic and safe to repeat, so an interrupted migration can be run again.
-- A statement ends with a semicolon at the end of a line.

-- Revocable tokens and look-alike usernames.
--   token_nonce  is copied into each token; replacing it revokes them.
--   skeleton     is equal for names that look alike. The program computes it after this script.
ALTER TABLE users
    ADD COLUMN disabled    BOOLEAN         NOT NULL DEFAULT FALSE,
    ADD COLUMN token_nonce BIGINT UNSIGNED NOT NULL DEFAULT 0,
    ADD COLUMN skeleton    VARBINARY(2048) NULL;
ALTER TABLE users ADD UNIQUE KEY by_skeleton (skeleton);
ALTER TABLE users ALTER COLUMN token_nonce SET DEFAULT (FLOOR(1 + RAND() * 9007199254740990));
UPDATE users SET token_nonce = FLOOR(1 + RAND() * 9007199254740990) WHERE token_nonce = 0;

-- A product's generation tells it apart from a deleted product that had the same id. Stock, sales
-- and order lines record the generation that they belong to; NULL matches every generation.
-- Existing rows are generation 0.
ALTER TABLE products ADD COLUMN generation BIGINT UNSIGNED NOT NULL DEFAULT 0;
ALTER TABLE product_stock ADD COLUMN product_generation BIGINT UNSIGNED NULL DEFAULT 0;
ALTER TABLE product_stock ALTER COLUMN product_generation SET DEFAULT NULL;
ALTER TABLE sales ADD COLUMN product_generation BIGINT UNSIGNED NULL DEFAULT 0;
ALTER TABLE sales ALTER COLUMN product_generation SET DEFAULT NULL;
ALTER TABLE order_lines ADD COLUMN product_generation BIGINT UNSIGNED NULL DEFAULT 0;
ALTER TABLE order_lines ALTER COLUMN product_generation SET DEFAULT NULL;
ALTER TABLE products ALTER COLUMN generation SET DEFAULT (FLOOR(1 + RAND() * 9007199254740990));

-- A sale's order holds its own product and unit price, so editing or deleting the sale does not
-- change it. While product_id has no default, no order can be inserted without it.
-- An order whose sale was already deleted gets product 0, and the audit reports it.
ALTER TABLE orders
    ADD COLUMN product_id         BIGINT UNSIGNED NULL,
    ADD COLUMN product_generation BIGINT UNSIGNED NULL,
    ADD COLUMN price_cents        BIGINT UNSIGNED NULL;
ALTER TABLE orders ALTER COLUMN product_id DROP DEFAULT;
UPDATE orders
SET product_id         = COALESCE((SELECT product_id FROM sales WHERE id = orders.sale_id), 0),
    product_generation = 0,
    price_cents        = total_cents DIV NULLIF(sale_quantity, 0)
WHERE sale_id IS NOT NULL AND product_id IS NULL;
ALTER TABLE orders ADD CONSTRAINT sale_order_has_product CHECK (sale_id IS NULL OR product_id IS NOT NULL);
ALTER TABLE orders ALTER COLUMN product_id SET DEFAULT NULL;

-- Idempotency keys are stored without the optional double quotes of their header.
UPDATE IGNORE idempotency_keys
SET idempotency_key = SUBSTRING(idempotency_key, 2, LENGTH(idempotency_key) - 2)
WHERE idempotency_key LIKE '"_%"';

-- The idempotency keys of restocks and of created products and sales.
CREATE TABLE IF NOT EXISTS admin_idempotency_keys (
    user_id         BIGINT UNSIGNED NOT NULL,
    idempotency_key VARBINARY(128)  NOT NULL,
    request_hash    BINARY(32)      NOT NULL,
    -- JSON. NULL only inside the transaction that inserts the row.
    result          MEDIUMBLOB      NULL,
    PRIMARY KEY (user_id, idempotency_key)
) ENGINE = InnoDB;

-- An upper bound on each buyer's units in pending checkouts. Only checkouts update it; when it
-- reaches the limit, the orders from oldest_order_id on are counted again.
CREATE TABLE IF NOT EXISTS unpaid_checkouts (
    user_id         BIGINT UNSIGNED NOT NULL PRIMARY KEY,
    units           BIGINT UNSIGNED NOT NULL,
    oldest_order_id BINARY(16)      NOT NULL
) ENGINE = InnoDB;
REPLACE INTO unpaid_checkouts (user_id, units, oldest_order_id)
SELECT orders.user_id, SUM(order_lines.quantity), MIN(orders.id)
FROM orders JOIN order_lines ON order_lines.order_id = orders.id
WHERE orders.status = 'pending'
GROUP BY orders.user_id;

-- A dump restores tables in name order, so these two come first and last. The shop advances both
-- together every second. While the first is behind the last, a restore is in progress.
CREATE TABLE IF NOT EXISTS aa_restore_marker (marker BIGINT NOT NULL PRIMARY KEY) ENGINE = InnoDB;
CREATE TABLE IF NOT EXISTS zz_restore_marker (marker BIGINT NOT NULL PRIMARY KEY) ENGINE = InnoDB;
INSERT IGNORE INTO aa_restore_marker (marker) VALUES (0);
INSERT IGNORE INTO zz_restore_marker (marker) VALUES (0);
