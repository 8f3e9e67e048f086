Ticks and packets, with and without an index on their times. The peers have the rows in order already.
-- tables
CREATE TABLE ticks AS SELECT value * 10 + floor(random() * 10)::BIGINT AS time, 'S' || floor(random() * 1000)::INTEGER AS symbol,
  round(100 + 20 * sin(value / 100000) + random(), 2) AS price FROM range(ROWS_);
CREATE TABLE packets AS SELECT value AS time, floor(random() * 100)::INTEGER AS src, floor(random() * 10)::INTEGER AS dest,
  40 + floor(random() * 1460)::INTEGER AS len FROM range(ROWS_);
-- dbo best profit per symbol
SELECT symbol, max(price - mins(price)) FROM ticks ASSUMING ORDER time GROUP BY symbol
-- polars
frame("ticks").lazy().group_by("symbol").agg((pl.col("price") - pl.col("price").cum_min()).max()).collect()
-- duckdb
SELECT symbol, max(gain) FROM (SELECT symbol, price - min(price) OVER (PARTITION BY symbol ORDER BY time) AS gain FROM ticks) GROUP BY 1
-- dbo moving average over a time range
SELECT time, avgs(range(3600, time), price) FROM ticks ASSUMING ORDER time
-- polars
frame("ticks").lazy().set_sorted("time").select("time", pl.col("price").rolling_mean_by("time", "3600i", closed="both")).collect()
-- duckdb
SELECT time, avg(price) OVER (ORDER BY time RANGE 3600 PRECEDING) FROM ticks
-- dbo moving deviation per symbol
SELECT symbol, stddevs(20, price) FROM ticks ASSUMING ORDER time GROUP BY symbol
-- polars
frame("ticks").lazy().group_by("symbol").agg(pl.col("price").rolling_std(20, min_samples=1, ddof=0)).collect()
-- duckdb
SELECT symbol, list(deviation ORDER BY time) FROM
  (SELECT symbol, time, stddev_pop(price) OVER (PARTITION BY symbol ORDER BY time ROWS 19 PRECEDING) AS deviation FROM ticks) GROUP BY 1
-- dbo flows
SELECT src, dest, count(*), sum(len) FROM packets ASSUMING ORDER src, dest, time GROUP BY src, dest, sums(deltas(time) > 2000)
-- polars
frame("packets").lazy().with_columns(flow=(pl.col("time").diff().fill_null(0) > 2000).cum_sum().over("src", "dest"))
  .group_by("src", "dest", "flow").agg(n=pl.len(), total=pl.col("len").sum()).drop("flow").collect()
-- duckdb
SELECT src, dest, count(*), sum(len) FROM (SELECT *, count(*) FILTER (gap > 2000) OVER (PARTITION BY src, dest ORDER BY time) AS flow
  FROM (SELECT *, time - lag(time) OVER (PARTITION BY src, dest ORDER BY time) AS gap FROM packets)) GROUP BY src, dest, flow
-- dbo best profit per symbol, no index
SET no_index = on; SELECT symbol, max(price - mins(price)) FROM ticks ASSUMING ORDER time GROUP BY symbol
-- polars
frame("ticks").lazy().group_by("symbol").agg((pl.col("price") - pl.col("price").cum_min()).max()).collect()
-- dbo moving average over a time range, no index
SET no_index = on; SELECT time, avgs(range(3600, time), price) FROM ticks ASSUMING ORDER time
-- polars
frame("ticks").lazy().set_sorted("time").select("time", pl.col("price").rolling_mean_by("time", "3600i", closed="both")).collect()
-- dbo moving deviation per symbol, no index
SET no_index = on; SELECT symbol, stddevs(20, price) FROM ticks ASSUMING ORDER time GROUP BY symbol
-- polars
frame("ticks").lazy().group_by("symbol").agg(pl.col("price").rolling_std(20, min_samples=1, ddof=0)).collect()
-- dbo flows, no index
SET no_index = on; SELECT src, dest, count(*), sum(len) FROM packets ASSUMING ORDER src, dest, time GROUP BY src, dest, sums(deltas(time) > 2000)
-- polars
frame("packets").lazy().with_columns(flow=(pl.col("time").diff().fill_null(0) > 2000).cum_sum().over("src", "dest"))
  .group_by("src", "dest", "flow").agg(n=pl.len(), total=pl.col("len").sum()).drop("flow").collect()
