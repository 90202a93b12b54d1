-- Each buyer's counter equals the units in their pending and paid orders, and is within the limit.
-- If the sale's limit was changed, that is the limit which applied at the buyer's latest purchase.
SELECT CONCAT('sale ', sale_id, ', user ', user_id, ': has ', ordered, ' in live orders, is counted with ',
              counted, ', and the limit is ', IF(initial_per_user_limit IS NULL, COALESCE(per_user_limit, 0),
                                                COALESCE(applied_limit, initial_per_user_limit)))
FROM (
    SELECT sale_id, user_id, SUM(counted) AS counted, SUM(ordered) AS ordered,
           MAX(applied_limit) AS applied_limit
    FROM (
        SELECT sale_id, user_id, units AS counted, 0 AS ordered, applied_limit FROM sale_buyers
        UNION ALL
        SELECT sale_id, user_id, 0, sale_quantity, NULL
        FROM orders IGNORE INDEX (by_expiry)
        WHERE sale_id IS NOT NULL AND status IN ('pending', 'paid')
    ) AS counts
    GROUP BY sale_id, user_id
) AS buyers
LEFT JOIN sales ON sales.id = sale_id
WHERE counted <> ordered
   OR ordered > IF(initial_per_user_limit IS NULL, COALESCE(per_user_limit, 0),
                   COALESCE(applied_limit, initial_per_user_limit))
LIMIT 100
