A web server's requests over a year, nearly in time order, and questions about times and keys. No keys are declared.
-- files duckdb
python -c "import duckdb; duckdb.sql('''
COPY (SELECT i AS id, TIMESTAMP '2025-01-01' + to_milliseconds((i * (31536000000 / ROWS_))::BIGINT + (hash(i, 1) % 2000)::BIGINT) AS received,
  (hash(i, 2) % (1 + hash(i, 3) % 2000000))::INTEGER AS account, (i * 40 // ROWS_)::INTEGER AS release,
  '/page/' || (hash(i, 4) % (1 + hash(i, 5) % 3000)) AS path,
  CASE WHEN i * 500 // ROWS_ = 321 AND i % 3 = 0 THEN 503 WHEN hash(i, 6) % 25 = 0 THEN 404 ELSE 200 END AS status,
  (200 + pow(hash(i, 7) % 1000, 2) / 20)::INTEGER AS bytes, (hash(i, 8) % 90000 / 100)::DECIMAL(8, 2) AS took
FROM range(ROWS_) t(i)) TO 'requests.parquet' ''')"
-- dbo ten minutes
SELECT count(*), max(took) FROM requests WHERE received BETWEEN '2025-03-14 15:00' AND '2025-03-14 15:10'
-- dbo one day, by status
SELECT status, count(*), sum(bytes) FROM requests WHERE received::DATE = DATE '2025-07-04' GROUP BY 1
-- dbo one month, top paths
SELECT path, count(*) AS n FROM requests WHERE date_trunc('month', received) = DATE '2025-10-01' GROUP BY 1 ORDER BY n DESC, 1 LIMIT 10
-- dbo the last week, by hour
SELECT date_trunc('hour', received), avg(took) FROM requests WHERE received >= (SELECT max(received) FROM requests) - INTERVAL 7 DAY GROUP BY 1
-- dbo half a year
SELECT count(*), sum(bytes), min(took) FROM requests WHERE received < '2025-07-01'
-- dbo by month
SELECT month(received), count(*), avg(bytes) FROM requests GROUP BY 1
-- dbo by weekday and hour
SELECT extract(dow FROM received), hour(received), count(*) FROM requests GROUP BY 1, 2
-- dbo by release
SELECT release, avg(took), max(bytes) FROM requests GROUP BY 1
-- dbo an outage
SELECT count(*), min(id), max(id) FROM requests WHERE status = 503
-- dbo the count
SELECT count(*) FROM requests
-- dbo the first rows after a time
SELECT * FROM requests WHERE received >= '2025-05-05' ORDER BY received, id LIMIT 50
-- dbo the latest errors
SELECT id, path FROM requests WHERE status = 404 ORDER BY received DESC, id LIMIT 10
-- dbo one id
SELECT * FROM requests WHERE id = 1234567
-- dbo a list of ids
SELECT * FROM requests WHERE id IN (17, 99001, 512345, 2000003, 3141592, 4444444, 7000001, 9876543)
-- dbo one account
SELECT count(*), sum(bytes) FROM requests WHERE account = 1500007
-- dbo one account in a month
SELECT * FROM requests WHERE account = 4242 AND received >= '2025-02-01' AND received < '2025-03-01'
