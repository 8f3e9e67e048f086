The group-by and join questions of the h2o benchmark, on ten million rows.
-- files falsa
falsa groupby --path-prefix . --size SMALL --k 100 --seed 1 --data-format PARQUET && mv G1_*.parquet g.parquet
falsa join --path-prefix . --size SMALL --seed 1 --data-format PARQUET
mv J1_1e7_1e1_*.parquet small.parquet
mv J1_1e7_1e4_*.parquet medium.parquet && mv J1_1e7_1e7_*.parquet big.parquet
# Its left table has only ten rows, so another large one stands in.
falsa join --path-prefix . --size SMALL --seed 2 --data-format PARQUET && mv J1_1e7_1e7_*.parquet x.parquet && rm J1_*
-- dbo 100 groups
SELECT id1, sum(v1) FROM g GROUP BY id1
-- dbo six million groups
SELECT id1, id2, sum(v1) FROM g GROUP BY id1, id2
-- dbo 100,000 groups of text
SELECT id3, sum(v1), avg(v3) FROM g GROUP BY id3
-- dbo three means
SELECT id4, avg(v1), avg(v2), avg(v3) FROM g GROUP BY id4
-- dbo 100,000 groups of integers
SELECT id6, sum(v1), sum(v2), sum(v3) FROM g GROUP BY id6
-- dbo median and deviation
SELECT id4, id5, median(v3), stddev(v3) FROM g GROUP BY id4, id5
-- dbo range
SELECT id3, max(v1) - min(v2) FROM g GROUP BY id3
-- dbo largest two
SELECT id6, v3 FROM (SELECT id6, v3, row_number() OVER (PARTITION BY id6 ORDER BY v3 DESC) AS place FROM g WHERE v3 IS NOT NULL) WHERE place <= 2
-- dbo regression
SELECT id2, id4, pow(corr(v1, v2), 2) FROM g GROUP BY id2, id4
-- dbo ten million groups
SELECT id1, id2, id3, id4, id5, id6, sum(v3), count(*) FROM g GROUP BY id1, id2, id3, id4, id5, id6
-- dbo small join
SELECT x.*, small.id4 AS small_id4, small.v2 AS v FROM x JOIN small USING (id1)
-- dbo medium join
SELECT x.*, medium.id1 AS m1, medium.id4 AS m4, medium.id5 AS m5, medium.v2 AS v FROM x JOIN medium USING (id2)
-- dbo medium left join
SELECT x.*, medium.id1 AS m1, medium.id4 AS m4, medium.id5 AS m5, medium.v2 AS v FROM x LEFT JOIN medium USING (id2)
-- dbo medium join on text
SELECT x.*, medium.id1 AS m1, medium.id2 AS m2, medium.id4 AS m4, medium.v2 AS v FROM x JOIN medium USING (id5)
-- dbo big join
SELECT x.*, big.id1 AS b1, big.id2 AS b2, big.id4 AS b4, big.id5 AS b5, big.id6 AS b6, big.v2 AS v FROM x JOIN big USING (id3)
