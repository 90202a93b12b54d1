-- A comment on every table and column, for SQL clients and diagram tools.
-- MODIFY must repeat each definition. MariaDB, unlike MySQL, would drop an inline CHECK that is not
-- repeated, and only MariaDB executes the comments that begin with M!.

ALTER TABLE clock COMMENT 'One row that every instance updates and reads back from the binlog: the heartbeat of CDC.',
    MODIFY id TINYINT UNSIGNED NOT NULL
        COMMENT 'Always 1.' /*M! CHECK (id = 1) */,
    MODIFY tick BIGINT UNSIGNED NOT NULL
        COMMENT 'A logical clock that only increases. Read together with a row, it is the version of the cache entry.',
    MODIFY previous BIGINT UNSIGNED NOT NULL DEFAULT 0
        COMMENT 'The previous tick. A reader that saw another value detects a restore.',
    MODIFY database_id BIGINT UNSIGNED NOT NULL
        COMMENT 'Random, and part of every cache key. Replaced after a restore.',
    MODIFY sender BIGINT UNSIGNED NOT NULL DEFAULT 0
        COMMENT 'The id of the process that wrote this heartbeat.',
    MODIFY serial BIGINT UNSIGNED NOT NULL DEFAULT 0
        COMMENT 'The sequence number of this heartbeat within its sender.',
    MODIFY read_up_to BIGINT UNSIGNED NOT NULL DEFAULT 0
        COMMENT 'The highest tick that the sender has applied to its caches.',
    MODIFY asks BOOLEAN NOT NULL DEFAULT FALSE
        COMMENT 'Whether the sender requests an acknowledgement from the other instances.',
    MODIFY present BOOLEAN NOT NULL DEFAULT FALSE
        COMMENT 'Whether this heartbeat renews the lease of the sender, which makes writers wait for it.';

ALTER TABLE users COMMENT 'Buyers and admins.',
    MODIFY id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT
        COMMENT 'The id of the user.',
    MODIFY username VARCHAR(64) NOT NULL
        COMMENT 'The name as entered at sign-up.',
    MODIFY login VARBINARY(256) NOT NULL
        COMMENT 'The username with case and width folded, in UTF-8. Logins look this up.',
    MODIFY password_hash VARCHAR(255) NULL
        COMMENT 'An Argon2id hash. NULL for load-test users, who cannot log in.',
    MODIFY is_admin BOOLEAN NOT NULL DEFAULT FALSE
        COMMENT 'Whether the user may call the admin routes.',
    MODIFY disabled BOOLEAN NOT NULL DEFAULT FALSE
        COMMENT 'A disabled user cannot log in, and has no valid token.',
    MODIFY token_nonce BIGINT UNSIGNED NOT NULL DEFAULT (FLOOR(1 + RAND() * 9007199254740990))
        COMMENT 'Copied into each token. Replacing it revokes them.',
    MODIFY skeleton VARBINARY(2048) NULL
        COMMENT 'Equal for usernames that look alike. NULL for load-test users and some users of version 0.1.0.';

ALTER TABLE products COMMENT 'The catalogue. Any SQL client may edit it: CDC invalidates the caches.',
    MODIFY id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT
        COMMENT 'The id of the product.',
    MODIFY name VARCHAR(200) NOT NULL
        COMMENT 'The display name, which search matches.',
    MODIFY description VARCHAR(10000) NOT NULL DEFAULT ''
        COMMENT 'Plain text.',
    MODIFY price_cents BIGINT UNSIGNED NOT NULL
        COMMENT 'The list price of one unit, in cents.' /*M! CHECK (price_cents <= 9007199254740991) */,
    MODIFY generation BIGINT UNSIGNED NOT NULL DEFAULT (FLOOR(1 + RAND() * 9007199254740990))
        COMMENT 'Distinguishes this product from a deleted one that had the same id.';

ALTER TABLE product_stock COMMENT 'The stock of each product, kept apart so that an order does not invalidate the cached product.',
    MODIFY product_id BIGINT UNSIGNED NOT NULL
        COMMENT 'The product. A product without a row has no stock.',
    MODIFY received BIGINT NOT NULL
        COMMENT 'All units ever stocked.',
    MODIFY available BIGINT NOT NULL
        COMMENT 'The units that a checkout or a new sale can take.' /*M! CHECK (available >= 0) */,
    MODIFY fence BIGINT UNSIGNED NOT NULL DEFAULT 0
        COMMENT 'The highest fencing token that has written this row.',
    MODIFY taken BIGINT AS (received - available) STORED
        COMMENT 'The units in orders or sales. Its index ranks the best-sellers.',
    MODIFY product_generation BIGINT UNSIGNED NULL
        COMMENT 'The generation of that product. NULL matches every generation.';

ALTER TABLE sales COMMENT 'Flash sales. Their changing stock is in sale_stock.',
    MODIFY id BIGINT UNSIGNED NOT NULL AUTO_INCREMENT
        COMMENT 'The id of the sale.',
    MODIFY product_id BIGINT UNSIGNED NOT NULL
        COMMENT 'The product on sale.',
    MODIFY price_cents BIGINT UNSIGNED NOT NULL
        COMMENT 'The sale price of one unit, in cents.',
    MODIFY stock INT UNSIGNED NOT NULL
        COMMENT 'The units allocated to the sale.',
    MODIFY starts_at DATETIME(3) NOT NULL
        COMMENT 'The start of the sale, in UTC.',
    MODIFY ends_at DATETIME(3) NOT NULL
        COMMENT 'The end of the sale, in UTC.',
    MODIFY per_user_limit INT UNSIGNED NOT NULL
        COMMENT 'The maximum units for one buyer.',
    MODIFY strategy ENUM ('batch', 'lock', 'lua', 'sql') NOT NULL
        COMMENT 'How concurrent purchases are coordinated.',
    MODIFY product_generation BIGINT UNSIGNED NULL
        COMMENT 'The generation of that product. NULL matches every generation.';

ALTER TABLE sale_stock COMMENT 'The remaining stock of each sale, kept apart so that an order does not invalidate the cached sale.',
    MODIFY sale_id BIGINT UNSIGNED NOT NULL
        COMMENT 'The sale.',
    MODIFY remaining BIGINT NOT NULL
        COMMENT 'The units that can still be purchased.' /*M! CHECK (remaining >= 0) */,
    MODIFY settled BOOLEAN NOT NULL DEFAULT FALSE
        COMMENT 'Whether the sale has ended and returned its unsold units to the product.',
    MODIFY fence BIGINT UNSIGNED NOT NULL DEFAULT 0
        COMMENT 'The highest fencing token that has written this row.';

ALTER TABLE sale_buyers COMMENT 'The counter that enforces per_user_limit without summing orders.',
    MODIFY sale_id BIGINT UNSIGNED NOT NULL
        COMMENT 'The sale.',
    MODIFY user_id BIGINT UNSIGNED NOT NULL
        COMMENT 'The buyer.',
    MODIFY units BIGINT NOT NULL
        COMMENT 'The units in the pending and paid orders of this buyer in this sale.';

ALTER TABLE orders COMMENT 'Sale orders, whose single line is in this row, and checkouts, whose lines are in order_lines.',
    MODIFY id BINARY(16) NOT NULL
        COMMENT 'A UUIDv7, whose first 48 bits are the creation time in milliseconds.',
    MODIFY user_id BIGINT UNSIGNED NOT NULL
        COMMENT 'The buyer.',
    MODIFY sale_id BIGINT UNSIGNED NULL
        COMMENT 'The sale. NULL for a checkout.',
    MODIFY sale_quantity INT UNSIGNED NULL
        COMMENT 'The units purchased in the sale. NULL for a checkout.',
    MODIFY total_cents BIGINT UNSIGNED NOT NULL
        COMMENT 'The amount to pay, in cents.',
    MODIFY expires_at DATETIME(3) NOT NULL
        COMMENT 'When the order expires if it is still pending, in UTC.',
    MODIFY product_id BIGINT UNSIGNED NULL
        COMMENT 'The product purchased in the sale. NULL for a checkout.',
    MODIFY product_generation BIGINT UNSIGNED NULL
        COMMENT 'The generation of that product. NULL for a checkout.',
    MODIFY price_cents BIGINT UNSIGNED NULL
        COMMENT 'The unit price at the time of the purchase, in cents. NULL for a checkout.';

ALTER TABLE order_lines COMMENT 'The lines of checkouts.',
    MODIFY order_id BINARY(16) NOT NULL
        COMMENT 'The order.',
    MODIFY product_id BIGINT UNSIGNED NOT NULL
        COMMENT 'The product.',
    MODIFY quantity INT UNSIGNED NOT NULL
        COMMENT 'The units ordered.',
    MODIFY price_cents BIGINT UNSIGNED NOT NULL
        COMMENT 'The unit price at the time of the checkout, in cents.',
    MODIFY product_generation BIGINT UNSIGNED NULL
        COMMENT 'The generation of that product. NULL matches every generation.';

ALTER TABLE idempotency_keys COMMENT 'The Idempotency-Key of each order that was placed with one.',
    MODIFY user_id BIGINT UNSIGNED NOT NULL
        COMMENT 'The buyer. Keys are scoped by user.',
    MODIFY idempotency_key VARBINARY(128) NOT NULL
        COMMENT 'The value of the header, without double quotes.',
    MODIFY order_id BINARY(16) NOT NULL
        COMMENT 'The order that a retry receives.';

ALTER TABLE admin_idempotency_keys COMMENT 'The Idempotency-Key of each admin write that was sent with one.',
    MODIFY user_id BIGINT UNSIGNED NOT NULL
        COMMENT 'The admin. Keys are scoped by user.',
    MODIFY idempotency_key VARBINARY(128) NOT NULL
        COMMENT 'The value of the header, without double quotes.',
    MODIFY request_hash BINARY(32) NOT NULL
        COMMENT 'The SHA-256 of the request, which detects a key reused for another request.',
    MODIFY result MEDIUMBLOB NULL
        COMMENT 'The JSON that a retry receives. NULL only inside the inserting transaction.';

ALTER TABLE unpaid_checkouts COMMENT 'The counter that enforces the limit on unpaid units.',
    MODIFY user_id BIGINT UNSIGNED NOT NULL
        COMMENT 'The buyer.',
    MODIFY units BIGINT UNSIGNED NOT NULL
        COMMENT 'An upper bound on the units in pending checkouts. It is recounted when it reaches the limit.',
    MODIFY oldest_order_id BINARY(16) NOT NULL
        COMMENT 'The order from which a recount starts.';

ALTER TABLE switches COMMENT 'One row of switches that apply to every instance.',
    MODIFY id TINYINT UNSIGNED NOT NULL
        COMMENT 'Always 1.' /*M! CHECK (id = 1) */,
    MODIFY read_only BOOLEAN NOT NULL
        COMMENT 'Whether the shop is in read-only mode.';

ALTER TABLE aa_restore_marker COMMENT 'The first table of a dump. While it is behind zz_restore_marker, a restore is in progress.',
    MODIFY marker BIGINT NOT NULL
        COMMENT 'Advanced every second, together with zz_restore_marker.';

ALTER TABLE zz_restore_marker COMMENT 'The last table of a dump. See aa_restore_marker.',
    MODIFY marker BIGINT NOT NULL
        COMMENT 'Advanced every second, together with aa_restore_marker.';
