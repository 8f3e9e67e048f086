SELECT n_name, sum(l_extendedprice * (1 - l_discount)) AS revenue
FROM customer, orders, lineitem, nation
WHERE c_custkey = o_custkey AND l_orderkey = o_orderkey AND c_nationkey = n_nationkey
  AND l_returnflag = 'R' AND o_orderdate > '1993-09-30' AND o_orderdate < '1994-01-01'
GROUP BY n_name
