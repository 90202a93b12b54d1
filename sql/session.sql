-- Runs on every new connection, and sets each variable that the shop's results depend on, so that
-- no server default and no init_connect can change them.
ROLLBACK AND NO CHAIN NO RELEASE;
SET NAMES utf8mb4 COLLATE utf8mb4_unicode_ci;
-- Under REPEATABLE READ, a plain read made before a row lock was granted would hide the orders
-- committed in the meantime, and gap locks would cause deadlocks between unrelated sales.
SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;
SET SESSION
    autocommit = 1,
    completion_type = 'NO_CHAIN',
    sql_mode = 'STRICT_ALL_TABLES,NO_ZERO_IN_DATE,NO_ZERO_DATE,ERROR_FOR_DIVISION_BY_ZERO,NO_ENGINE_SUBSTITUTION',
    time_zone = '+00:00',
    timestamp = DEFAULT,
    sql_auto_is_null = 0,
    sql_safe_updates = 0,
    sql_select_limit = 18446744073709551615,
    max_join_size = 18446744073709551615,
    sql_big_selects = 1,
    unique_checks = 1,
    foreign_key_checks = 1,
    -- The server closes an idle session, so a paused instance cannot hold a row lock indefinitely.
    wait_timeout = 4
    /*!80000 , max_execution_time = 0 */
    /*M! , max_statement_time = 0, check_constraint_checks = 1 */
    -- MariaDB would rewrite an IN list of 1,000 ids as a join, and might then scan the table.
    /*M! , in_predicate_conversion_threshold = 0 */
