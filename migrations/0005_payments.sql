-- Refunds. Appending an ENUM value changes only metadata, and so does adding a nullable column.
ALTER TABLE orders
    MODIFY COLUMN status ENUM ('pending', 'paid', 'cancelled', 'expired', 'refunded') NOT NULL DEFAULT 'pending'
        COMMENT 'pending becomes paid, cancelled or expired, and paid becomes refunded. Only pending and paid orders hold stock.';
ALTER TABLE orders
    ADD COLUMN paid_at DATETIME(3) NULL
        COMMENT 'The time of payment, in UTC. NULL if unpaid, or paid before this column existed.';

-- A sale's orders are found in a range of the primary key. Unlike an index on orders.sale_id, the
-- range costs nothing per order: each batch locks this row anyway.
ALTER TABLE sale_stock
    ADD COLUMN first_order_id BINARY(16) NULL COMMENT 'The lowest id among the orders of the sale. NULL if it has none.',
    ADD COLUMN last_order_id  BINARY(16) NULL COMMENT 'An upper bound on the ids of the orders of the sale. NULL if it has none.';
UPDATE sale_stock
JOIN (SELECT sale_id, MIN(id) AS min_id, MAX(id) AS max_id FROM orders GROUP BY sale_id) AS ranges USING (sale_id)
SET first_order_id = LEAST(COALESCE(first_order_id, min_id), min_id),
    last_order_id  = GREATEST(COALESCE(last_order_id, max_id), max_id);

CREATE TABLE payments (
    id           BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY COMMENT 'Increases in order of arrival.',
    payment_id   VARBINARY(255)  NOT NULL COMMENT 'The id that the provider gave the payment, in UTF-8. Its unique key deduplicates deliveries.',
    order_id     BINARY(16)      NULL COMMENT 'The order that the provider named, which may not exist. NULL if that was not a UUID.',
    amount_cents BIGINT UNSIGNED NOT NULL COMMENT 'The amount that the provider collected, in cents.',
    status       ENUM ('applied', 'refund_due') NOT NULL COMMENT 'applied: it paid for the order. refund_due: it paid for nothing. Never changes.',
    reason       ENUM ('unknown_order', 'already_paid', 'order_cancelled', 'order_expired', 'wrong_amount') NULL
        COMMENT 'Why a refund is due. NULL if the payment was applied.',
    received_at  DATETIME(3)     NOT NULL COMMENT 'The time of the first delivery, in UTC.',
    UNIQUE KEY by_payment_id (payment_id),
    KEY by_status (status),
    KEY by_order (order_id)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci
  COMMENT 'Every payment that the provider has reported, once each.';
