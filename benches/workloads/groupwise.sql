The two examples of the manual, on 100 groups and on a million, beside window and join formulations.
-- tables
CREATE TABLE part AS SELECT value AS p_partkey, 'part ' || md5(value::VARCHAR) AS p_name,
  (900 + value * 7919 % 1000003 / 100)::DECIMAL(15, 2) AS p_retailprice FROM range(ROWS_ // 10);
CREATE TABLE partsupp AS SELECT value // 10 AS ps_partkey, floor(random() * 100)::BIGINT AS few,
  floor(random() * 1000000)::BIGINT AS many FROM range(ROWS_);
CREATE TABLE supplies AS SELECT floor(random() * 100)::BIGINT AS few, floor(random() * 1000000)::BIGINT AS many,
  (random() * 100)::DECIMAL(9, 2) AS price, floor(random() * 1000)::INTEGER AS sales FROM range(ROWS_);
-- dbo top 3 above the mean, 100 groups
SELECT gapply(SELECT p_name, p_retailprice FROM g WHERE p_retailprice > (SELECT avg(p_retailprice) FROM g)
              ORDER BY p_retailprice DESC LIMIT 3)
FROM partsupp, part WHERE ps_partkey = p_partkey GROUP BY few : g
-- duckdb
SELECT few, p_name, p_retailprice FROM partsupp, part WHERE ps_partkey = p_partkey
QUALIFY p_retailprice > avg(p_retailprice) OVER (PARTITION BY few)
  AND row_number() OVER (PARTITION BY few ORDER BY p_retailprice DESC) <= 3
-- duckdb
WITH g AS NOT MATERIALIZED (FROM partsupp, part WHERE ps_partkey = p_partkey)
SELECT few, p_name, p_retailprice FROM g JOIN (SELECT few, avg(p_retailprice) AS mean FROM g GROUP BY 1) USING (few)
WHERE p_retailprice > mean QUALIFY row_number() OVER (PARTITION BY few ORDER BY p_retailprice DESC) <= 3
-- duckdb
WITH g AS MATERIALIZED (SELECT few, p_name, p_retailprice FROM partsupp, part WHERE ps_partkey = p_partkey)
SELECT few, p_name, p_retailprice FROM g JOIN (SELECT few, avg(p_retailprice) AS mean FROM g GROUP BY 1) USING (few)
WHERE p_retailprice > mean QUALIFY row_number() OVER (PARTITION BY few ORDER BY p_retailprice DESC) <= 3
-- dbo sales at the lowest price, 100 groups
SELECT few, min(price), sum(r.sales) FROM supplies GROUP BY few : r SUCH THAT r.price = min(price)
-- duckdb
SELECT few, least, sum(sales) FROM supplies JOIN (SELECT few, min(price) AS least FROM supplies GROUP BY 1) USING (few)
WHERE price = least GROUP BY ALL
-- duckdb
SELECT few, price, sum(sales) FROM (FROM supplies QUALIFY price = min(price) OVER (PARTITION BY few)) GROUP BY ALL
-- dbo top 3 above the mean, 1,000,000 groups
SELECT gapply(SELECT p_name, p_retailprice FROM g WHERE p_retailprice > (SELECT avg(p_retailprice) FROM g)
              ORDER BY p_retailprice DESC LIMIT 3)
FROM partsupp, part WHERE ps_partkey = p_partkey GROUP BY many : g
-- duckdb
SELECT many, p_name, p_retailprice FROM partsupp, part WHERE ps_partkey = p_partkey
QUALIFY p_retailprice > avg(p_retailprice) OVER (PARTITION BY many)
  AND row_number() OVER (PARTITION BY many ORDER BY p_retailprice DESC) <= 3
-- duckdb
WITH g AS NOT MATERIALIZED (FROM partsupp, part WHERE ps_partkey = p_partkey)
SELECT many, p_name, p_retailprice FROM g JOIN (SELECT many, avg(p_retailprice) AS mean FROM g GROUP BY 1) USING (many)
WHERE p_retailprice > mean QUALIFY row_number() OVER (PARTITION BY many ORDER BY p_retailprice DESC) <= 3
-- duckdb
WITH g AS MATERIALIZED (SELECT many, p_name, p_retailprice FROM partsupp, part WHERE ps_partkey = p_partkey)
SELECT many, p_name, p_retailprice FROM g JOIN (SELECT many, avg(p_retailprice) AS mean FROM g GROUP BY 1) USING (many)
WHERE p_retailprice > mean QUALIFY row_number() OVER (PARTITION BY many ORDER BY p_retailprice DESC) <= 3
-- dbo sales at the lowest price, 1,000,000 groups
SELECT many, min(price), sum(r.sales) FROM supplies GROUP BY many : r SUCH THAT r.price = min(price)
-- duckdb
SELECT many, least, sum(sales) FROM supplies JOIN (SELECT many, min(price) AS least FROM supplies GROUP BY 1) USING (many)
WHERE price = least GROUP BY ALL
-- duckdb
SELECT many, price, sum(sales) FROM (FROM supplies QUALIFY price = min(price) OVER (PARTITION BY many)) GROUP BY ALL
