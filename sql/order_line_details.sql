-- One row per order line, with readable ids and times, for reports in a SQL client. The shop does
-- not read it. Times are in UTC. INVOKER keeps the view usable on a server that lacks its definer.
CREATE SQL SECURITY INVOKER VIEW order_line_details AS
SELECT LOWER(CONCAT_WS('-', HEX(SUBSTRING(orders.id, 1, 4)), HEX(SUBSTRING(orders.id, 5, 2)),
                       HEX(SUBSTRING(orders.id, 7, 2)), HEX(SUBSTRING(orders.id, 9, 2)),
                       HEX(SUBSTRING(orders.id, 11, 6)))) AS order_id,
       -- The first 48 bits of a UUIDv7 are Unix time in milliseconds.
       CAST(TIMESTAMPADD(MICROSECOND, CAST(CONV(HEX(SUBSTRING(orders.id, 1, 6)), 16, 10) AS UNSIGNED) * 1000,
                         CAST('1970-01-01' AS DATETIME(3))) AS DATETIME(3)) AS created_at,
       orders.status,
       orders.user_id,
       users.username,
       orders.sale_id,
       COALESCE(order_lines.product_id, orders.product_id) AS product_id,
       products.name AS product_name,
       COALESCE(order_lines.quantity, orders.sale_quantity) AS quantity,
       COALESCE(order_lines.price_cents, orders.price_cents) AS price_cents,
       COALESCE(CAST(order_lines.quantity AS DECIMAL(20)) * order_lines.price_cents, orders.total_cents) AS line_total_cents,
       orders.paid_at,
       orders.expires_at,
       -- The primary key of `orders`: filter and join on this, because order_id has no index.
       orders.id AS binary_order_id
FROM orders
LEFT JOIN order_lines ON order_lines.order_id = orders.id
LEFT JOIN users ON users.id = orders.user_id
LEFT JOIN products ON products.id = COALESCE(order_lines.product_id, orders.product_id)
    AND products.generation = COALESCE(order_lines.product_generation, orders.product_generation, products.generation)
