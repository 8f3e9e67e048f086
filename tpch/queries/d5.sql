SELECT l_shipmode, extract(year FROM l_shipdate) AS l_year, count(*) AS late_lines
FROM orders, lineitem
WHERE o_orderkey = l_orderkey AND o_orderpriority > '1-URGENT'
  AND l_receiptdate > '1993-12-31' AND l_receiptdate < '1995-01-01'
  AND l_commitdate < l_receiptdate AND l_shipdate < l_commitdate
GROUP BY l_shipmode, l_year
