-- per_user_limit can change during a sale, so the audit needs the limit that applied to each buyer.
ALTER TABLE sale_buyers ADD COLUMN applied_limit INT UNSIGNED NULL
    COMMENT 'The per_user_limit at the latest purchase of this buyer. NULL in rows of version 0.1.0.';
ALTER TABLE sales ADD COLUMN initial_per_user_limit INT UNSIGNED NULL
    COMMENT 'The per_user_limit before its first change through the API. NULL if it has not changed.';

-- An adjustment changes received and available by the same delta, so taken is unaffected.
CREATE TABLE IF NOT EXISTS stock_adjustments (
    id                 BIGINT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY COMMENT 'The id of the adjustment.',
    product_id         BIGINT UNSIGNED NOT NULL COMMENT 'The product whose stock was adjusted.',
    product_generation BIGINT UNSIGNED NOT NULL COMMENT 'The generation of that product.',
    delta              INT             NOT NULL COMMENT 'The units added (positive) or removed (negative).',
    reason             VARCHAR(200)    NOT NULL COMMENT 'The reason that the admin gave.',
    user_id            BIGINT UNSIGNED NOT NULL COMMENT 'The admin who made the adjustment.',
    created_at         DATETIME(3)     NOT NULL COMMENT 'The time of the adjustment, in UTC.',
    KEY by_product (product_id, product_generation, id)
) ENGINE = InnoDB CHARACTER SET utf8mb4 COLLATE utf8mb4_unicode_ci
  COMMENT 'Manual corrections of the stock of products. Append-only.';
ALTER TABLE product_stock
    ADD COLUMN adjusted BIGINT NOT NULL DEFAULT 0
        COMMENT 'The sum of stock_adjustments.delta for adjusted_generation. Included in received.',
    ADD COLUMN adjusted_generation BIGINT UNSIGNED NULL
        COMMENT 'The product generation of the latest adjustment. NULL before the first.';
