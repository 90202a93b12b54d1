-- For each product: received = available + remaining in sales + ordered (pending and paid).
-- Sales and orders of a deleted product whose id was reused have another generation, and are left out.
SELECT CONCAT('product ', product_id, ': received ', SUM(counts.received), ', but ',
              SUM(counts.available), ' are available, ', SUM(in_sales), ' in sales and ',
              SUM(ordered), ' in live orders')
FROM (
    SELECT product_id, product_generation, received, available, 0 AS in_sales, 0 AS ordered
    FROM product_stock
    UNION ALL
    SELECT sales.product_id, sales.product_generation, 0, 0, sale_stock.remaining, 0
    FROM sale_stock JOIN sales ON sales.id = sale_stock.sale_id
    UNION ALL
    SELECT product_id, product_generation, 0, 0, 0, SUM(sale_quantity)
    FROM orders IGNORE INDEX (by_expiry)
    WHERE sale_id IS NOT NULL AND status IN ('pending', 'paid')
    GROUP BY product_id, product_generation
    UNION ALL
    SELECT order_lines.product_id, order_lines.product_generation, 0, 0, 0, SUM(order_lines.quantity)
    FROM order_lines STRAIGHT_JOIN orders ON orders.id = order_lines.order_id
    WHERE orders.status IN ('pending', 'paid')
    GROUP BY order_lines.product_id, order_lines.product_generation
) AS counts
LEFT JOIN product_stock USING (product_id)
WHERE (counts.product_generation <> product_stock.product_generation) IS NOT TRUE
GROUP BY product_id
HAVING SUM(counts.received) <> SUM(counts.available) + SUM(in_sales) + SUM(ordered)
LIMIT 100
