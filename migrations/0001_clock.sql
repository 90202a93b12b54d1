-- The clock: one row that every instance updates and reads back from the binlog.
-- The binlog has no column names, so the reader relies on this order: add columns at the end.
CREATE TABLE clock (
    id          TINYINT UNSIGNED NOT NULL PRIMARY KEY CHECK (id = 1),
    -- Only ever rises. A SELECT that reads it beside a row gives that row its stamp.
    tick        BIGINT UNSIGNED  NOT NULL,
    -- The tick before this one. If a reader saw another, the database was restored.
    previous    BIGINT UNSIGNED  NOT NULL DEFAULT 0,
    -- Random, and part of every cache key. Replaced after a restore.
    database_id BIGINT UNSIGNED  NOT NULL,
    -- The rest is a message from the process that ticked to all the others.
    sender      BIGINT UNSIGNED  NOT NULL DEFAULT 0,
    serial      BIGINT UNSIGNED  NOT NULL DEFAULT 0,
    read_up_to  BIGINT UNSIGNED  NOT NULL DEFAULT 0,
    asks        BOOLEAN          NOT NULL DEFAULT FALSE,
    present     BOOLEAN          NOT NULL DEFAULT FALSE
) ENGINE = InnoDB;

INSERT INTO clock (id, tick, database_id)
VALUES (1, 1, CAST(CONV(LEFT(SHA2(CONCAT(UUID(), RAND()), 256), 15), 16, 10) AS UNSIGNED));
