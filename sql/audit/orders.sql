-- Each order has valid values, a user, its sale if it has one, and a total that matches its lines.
-- A sale's order is in the range of ids that sale_stock has, where the list of orders looks for it.
SELECT CONCAT('order ', LOWER(HEX(id)), ': costs ', total_cents, ', its lines add up to ',
              COALESCE(lines_cents, 'nothing'),
              IF(is_valid, '', ', and it has an invalid value'),
              IF(has_user, '', CONCAT(', and its user ', user_id, ' is missing')),
              IF(has_sale, '', CONCAT(', and its sale ', sale_id, ' is missing')),
              IF(is_in_range, '', ', and it is not between first_order_id and last_order_id of sale_stock'))
FROM (
    SELECT orders.id, orders.user_id, orders.sale_id, orders.total_cents,
           users.id IS NOT NULL AS has_user,
           orders.sale_id IS NULL OR sales.id IS NOT NULL AS has_sale,
           (orders.id BETWEEN first_order_id AND last_order_id) IS NOT FALSE AS is_in_range,
           orders.status <> '' AND MONTH(orders.expires_at) * DAY(orders.expires_at) > 0
               AND orders.total_cents <= 9007199254740991
               AND COALESCE(orders.sale_quantity, 1) BETWEEN 1 AND 1000000000 AS is_valid,
           IF(orders.sale_id IS NULL,
              (SELECT SUM(CAST(quantity AS DECIMAL(20)) * price_cents) FROM order_lines WHERE order_id = orders.id),
              CAST(orders.sale_quantity AS DECIMAL(20)) * orders.price_cents) AS lines_cents
    FROM orders
    LEFT JOIN sales ON sales.id = orders.sale_id
    LEFT JOIN sale_stock ON sale_stock.sale_id = orders.sale_id
    LEFT JOIN users ON users.id = orders.user_id
) AS checked
WHERE NOT (lines_cents <=> total_cents AND is_valid AND has_user AND has_sale AND is_in_range)
LIMIT 100
