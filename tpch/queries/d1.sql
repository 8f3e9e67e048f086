SELECT l_returnflag, l_linestatus,
       sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS charge
FROM lineitem
WHERE l_shipdate < '1998-09-01'
GROUP BY l_returnflag, l_linestatus
