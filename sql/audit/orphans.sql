-- Each order line and idempotency key belongs to an order, and each row of sale stock to a sale.
SELECT CONCAT('order ', LOWER(HEX(order_id)), ': is missing, but has ', part)
FROM (
    SELECT order_id, 'a line' AS part FROM order_lines
    UNION ALL
    SELECT order_id, 'an idempotency key' FROM idempotency_keys
) AS parts
WHERE NOT EXISTS (SELECT 1 FROM orders WHERE orders.id = order_id)
UNION ALL
SELECT CONCAT('sale ', sale_id, ': is missing, but has a stock row with ', remaining, ' units')
FROM sale_stock
WHERE NOT EXISTS (SELECT 1 FROM sales WHERE sales.id = sale_id)
LIMIT 100
