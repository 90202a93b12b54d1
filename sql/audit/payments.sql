-- An order has at most one applied payment, which equals its total, and is then paid or refunded.
-- A payment has a reason exactly if its refund is due. Only paid and refunded orders have paid_at.
SELECT CONCAT('order ', COALESCE(LOWER(HEX(order_id)), 'NULL'), ': has ', payment_count,
              ' applied payment(s) of ', paid_cents, ' cents, and is ',
              COALESCE(CONCAT(orders.status, ' with a total of ', orders.total_cents), 'missing'))
FROM (
    SELECT order_id, COUNT(*) AS payment_count, SUM(amount_cents) AS paid_cents
    FROM payments IGNORE INDEX (by_status)
    WHERE status = 'applied'
    GROUP BY order_id
) AS applied
LEFT JOIN orders ON orders.id = order_id
WHERE (payment_count = 1 AND paid_cents = orders.total_cents AND orders.status IN ('paid', 'refunded')) IS NOT TRUE
UNION ALL
SELECT CONCAT('payment ', id, ': has an invalid value among status ''', status, ''', reason ''',
              COALESCE(reason, ''), ''', amount_cents ', amount_cents, ', received_at ', received_at)
FROM payments
WHERE status = '' OR reason = '' OR (status = 'applied') <> (reason IS NULL)
   OR amount_cents > 9007199254740991 OR MONTH(received_at) * DAY(received_at) = 0
UNION ALL
SELECT CONCAT('order ', LOWER(HEX(id)), ': is ', status, ', but has paid_at ', paid_at)
FROM orders IGNORE INDEX (by_expiry)
WHERE paid_at IS NOT NULL AND (status NOT IN ('paid', 'refunded') OR MONTH(paid_at) * DAY(paid_at) = 0)
LIMIT 100
