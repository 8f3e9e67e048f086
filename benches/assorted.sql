SELECT l_shipdate, sum(l_quantity) FROM lineitem GROUP BY 1;
SELECT l_suppkey, sum(l_extendedprice) AS s FROM lineitem GROUP BY 1 ORDER BY s DESC LIMIT 10;
SELECT l_partkey, count(*) AS c, avg(l_quantity) FROM lineitem GROUP BY 1 ORDER BY c DESC, 1 LIMIT 10;
SELECT l_orderkey, sum(l_quantity) AS s FROM lineitem GROUP BY 1 ORDER BY s DESC, 1 LIMIT 10;
SELECT count(*) FROM orders WHERE o_comment LIKE '%special%requests%';
SELECT avg(l_extendedprice / l_quantity) FROM lineitem WHERE l_shipmode <> 'AIR';
SELECT o_orderpriority, sum(l_extendedprice) FROM lineitem JOIN orders ON l_orderkey = o_orderkey GROUP BY 1;
SELECT p_brand, c_mktsegment, sum(l_quantity)
FROM lineitem JOIN part ON p_partkey = l_partkey JOIN orders ON o_orderkey = l_orderkey
  JOIN customer ON c_custkey = o_custkey
WHERE p_size < 10 GROUP BY 1, 2;
SELECT c_mktsegment, count(o_orderkey) FROM customer LEFT JOIN orders ON c_custkey = o_custkey GROUP BY 1;
SELECT substr(c_phone, 1, 2), avg(c_acctbal) FROM customer GROUP BY 1;
SELECT sum(l_extendedprice) FROM lineitem WHERE l_orderkey = 12345670;
