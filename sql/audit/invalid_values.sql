-- Rows that fit their column types, but that the shop cannot use. orders.sql checks the orders.
SELECT CONCAT('sale ', id, ': has an invalid value among price_cents ', price_cents, ', stock ', stock,
              ', per_user_limit ', per_user_limit, ', strategy ''', strategy, ''', starts_at ',
              starts_at, ', ends_at ', ends_at)
FROM sales
WHERE price_cents > 9007199254740991 OR strategy = ''
   OR stock NOT BETWEEN 1 AND 1000000000 OR per_user_limit NOT BETWEEN 1 AND 1000000000
   OR MONTH(starts_at) * DAY(starts_at) * MONTH(ends_at) * DAY(ends_at) = 0
UNION ALL
SELECT CONCAT('order ', LOWER(HEX(order_id)), ': has an invalid line with quantity ', quantity,
              ' and price_cents ', price_cents)
FROM order_lines
WHERE quantity NOT BETWEEN 1 AND 1000000000 OR price_cents > 9007199254740991
UNION ALL
SELECT CONCAT('user ', id, ': has a password_hash that is not an Argon2 hash')
FROM users
WHERE password_hash NOT LIKE '$argon2%$%$%$%'
LIMIT 100
