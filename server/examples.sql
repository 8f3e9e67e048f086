-- Demo: A join without indexes, level by level
SET no_index = on;
SELECT n_name, sum(l_extendedprice * (1 - l_discount)) AS revenue
FROM lineitem, orders, customer, nation
WHERE l_orderkey = o_orderkey AND o_custkey = c_custkey AND c_nationkey = n_nationkey AND n_regionkey = 3
GROUP BY n_name ORDER BY revenue DESC
-- Ordered: Daily revenue and its moving average
SELECT day, revenue, avgs(28, revenue) AS four_weeks
FROM (SELECT o_orderdate AS day, sum(o_totalprice) AS revenue FROM orders GROUP BY 1)
ASSUMING ORDER day
-- Ordered: Mean best rise between a customer's orders
SELECT avg(rise) AS mean_rise
FROM (SELECT max(o_totalprice - mins(o_totalprice)) AS rise
      FROM orders ASSUMING ORDER o_orderdate GROUP BY o_custkey)
-- Groupwise: Each supplier's dearest parts
SELECT gapply(SELECT p_name, p_retailprice FROM g
              WHERE p_retailprice > (SELECT avg(p_retailprice) FROM g)
              ORDER BY p_retailprice DESC LIMIT 3)
FROM partsupp, part WHERE ps_partkey = p_partkey
GROUP BY ps_suppkey : g
-- Groupwise: Stock at each part's lowest cost
SELECT ps_partkey, min(ps_supplycost) AS cost, sum(r.ps_availqty) AS stock
FROM partsupp GROUP BY ps_partkey : r SUCH THAT r.ps_supplycost = min(ps_supplycost)
-- Skyline: Cheap and plentiful offers
SELECT ps_partkey, ps_suppkey, ps_supplycost, ps_availqty
FROM partsupp WHERE ps_partkey <= 400
SKYLINE OF ps_supplycost MIN, ps_availqty MAX
-- Skyline: The best among the latest offers
SELECT ps_partkey, ps_suppkey, ps_supplycost, ps_availqty
FROM partsupp ASSUMING ORDER ps_partkey
SKYLINE OF ps_supplycost MIN, ps_availqty MAX OVER LAST 200 ROWS
