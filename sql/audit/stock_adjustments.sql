-- For each product: the stored adjustments add up to the total that was applied to its stock.
SELECT CONCAT('product ', product_stock.product_id, ': its stock was adjusted by ', adjusted,
              ', but its stock adjustments add up to ', COALESCE(totals.delta, 0))
FROM product_stock
LEFT JOIN (
    SELECT product_id, product_generation, SUM(delta) AS delta
    FROM stock_adjustments
    GROUP BY product_id, product_generation
) AS totals
    ON totals.product_id = product_stock.product_id
    AND totals.product_generation = COALESCE(adjusted_generation, product_stock.product_generation)
WHERE adjusted <> COALESCE(totals.delta, 0)
LIMIT 100
