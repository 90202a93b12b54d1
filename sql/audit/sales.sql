-- For each sale: stock = remaining + ordered (pending and paid). A settled sale has none remaining.
SELECT CONCAT('sale ', sales.id, IF(sale_stock.settled, ' (settled)', ''), ': began with ', sales.stock,
              ', but ', COALESCE(sale_stock.remaining, 0), ' remain and ', COALESCE(sold.units, 0),
              ' are in live orders')
FROM sales
LEFT JOIN sale_stock ON sale_stock.sale_id = sales.id
LEFT JOIN (
    SELECT sale_id, SUM(sale_quantity) AS units
    FROM orders IGNORE INDEX (by_expiry)
    WHERE sale_id IS NOT NULL AND status IN ('pending', 'paid')
    GROUP BY sale_id
) AS sold ON sold.sale_id = sales.id
WHERE IF(sale_stock.settled,
         sale_stock.remaining <> 0 OR sold.units > sales.stock,
         COALESCE(sold.units, 0) + COALESCE(sale_stock.remaining, 0) <> sales.stock)
LIMIT 100
