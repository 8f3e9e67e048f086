CREATE INDEX by_value ON floats (f);

CREATE TABLE sales (id INTEGER PRIMARY KEY, shop INTEGER NOT NULL REFERENCES shops, day DATE, code INTEGER, amount DECIMAL(9, 2), kind VARCHAR);
CREATE INDEX by_day_and_code ON sales (day, code);
INSERT INTO sales SELECT value, value % 20, DATE '2020-01-01' + CAST(value % 80 * 3 AS INTEGER), value % 7 * 9000,
  CASE WHEN value % 1000 = 999 THEN 600 ELSE value % 200 * 0.01 END,
  CASE WHEN value % 900 = 1 THEN 'rare' WHEN value % 3 > 0 THEN 'kind ' || value % 3 END FROM range(0, 13000);
INSERT INTO sales SELECT value, value % 20, DATE '2020-01-01' + CAST(value % 80 * 3 AS INTEGER), value % 7 * 9000,
  CASE WHEN value % 1000 = 999 THEN 600 ELSE value % 200 * 0.01 END,
  CASE WHEN value % 900 = 1 THEN 'rare' WHEN value % 3 > 0 THEN 'kind ' || value % 3 END FROM range(13000, 17200);
INSERT INTO sales SELECT value, value % 20, DATE '2020-01-01' + CAST(value % 80 * 3 AS INTEGER), value % 7 * 9000,
  CASE WHEN value % 1000 = 999 THEN 600 ELSE value % 200 * 0.01 END,
  CASE WHEN value % 900 = 1 THEN 'rare' WHEN value % 3 > 0 THEN 'kind ' || value % 3 END FROM range(17200, 17230);
DELETE FROM sales WHERE id = 17210;

CREATE TABLE users AS SELECT * FROM (VALUES (1, 'a'), (2, 'b')) t(id, name);
CREATE TABLE orders AS SELECT * FROM (VALUES (1, 50)) t(id, total);
CREATE TABLE ticks AS SELECT to_timestamp_seconds(60 * minute) AS at, * FROM (VALUES
  (1, 'ACME', 12), (2, 'BOLT', 30), (3, 'ACME', 9), (4, 'ACME', 10), (6, 'BOLT', 28),
  (7, 'ACME', 15), (9, 'BOLT', 29), (12, 'ACME', 11), (13, 'ACME', 8)) t(minute, symbol, price);
CREATE TABLE hotels AS SELECT * FROM (VALUES
  (1, 5, 9), (2, 9, 9.5), (3, 1, 5), (4, 4, 2), (5, 5, 4), (6, 7, 3), (7, 2, 6), (8, 6, 2.5), (9, 6, 2.5)) t(id, price, distance);

CREATE VIEW plain AS SELECT kind, sum(amount) AS "Total" FROM sales GROUP BY kind;
CREATE VIEW "Odd ""name" (Kind, "The ""sum") AS SELECT * FROM plain WHERE kind = 'rare';
CREATE VIEW joined AS SELECT * FROM users LEFT JOIN orders USING (id);
CREATE VIEW quotes AS SELECT 'it''s' AS a, 'say "hi"' AS b, '"skyline of"(x, ''min'')' AS c, E'a\'b\\' AS d, $$e'; --$$ AS e, 1 AS "such that";
CREATE VIEW listed_quotes (a, b) AS SELECT 'it''s', name FROM users WHERE name <> 'a''s' AND id = 1;

CREATE VIEW applied AS SELECT gapply(SELECT price FROM g ORDER BY price DESC LIMIT 1) FROM ticks GROUP BY symbol : g;
CREATE VIEW applied_named AS SELECT gapply(SELECT min(price), count(*) FROM g) AS (least, "Rows") FROM ticks GROUP BY symbol : g;
CREATE VIEW applied_twice (symbol, parity, price) AS
  SELECT gapply(SELECT gapply(SELECT price FROM h SKYLINE OF price MIN) FROM g GROUP BY minute % 2 : h) FROM ticks GROUP BY symbol : g;
CREATE VIEW variables AS SELECT symbol, min(a.minute) AS cheapest, count(b.*) AS later FROM ticks
  GROUP BY symbol : a, b SUCH THAT a.price = min(price), b.minute > min(a.minute) HAVING count(*) > 1;

CREATE VIEW assumed AS SELECT symbol, max(price - mins(price)) AS profit, price FROM ticks ASSUMING ORDER minute GROUP BY symbol;
CREATE VIEW assumed_backwards AS SELECT minute, sums(price) AS total FROM ticks ASSUMING DESC symbol, DESC minute WHERE minute < 5;
CREATE VIEW flattened AS SELECT * FROM FLATTEN(SELECT symbol, last(2, price) AS price FROM ticks ASSUMING ORDER minute GROUP BY symbol);
CREATE VIEW flattened_by_name AS SELECT symbol, sum(price) AS total FROM FLATTEN(assumed) GROUP BY symbol;
CREATE VIEW stepped AS SELECT symbol, EACH(deltas(price)) AS steps FROM assumed;

CREATE VIEW best AS SELECT * FROM hotels SKYLINE OF price MIN, distance MIN ORDER BY id;
CREATE VIEW best_distinct AS SELECT id FROM hotels SKYLINE OF DISTINCT least(price, 99) MIN, -distance MAX, id > 4 DIFF;
CREATE VIEW best_last AS SELECT id FROM hotels SKYLINE OF price MIN, distance MIN OVER LAST 5 ROWS;
CREATE VIEW best_between AS SELECT id FROM hotels SKYLINE OF price MIN, distance MIN OVER LAST 4 TO 6 ROWS;
CREATE VIEW best_recent AS SELECT minute FROM ticks ASSUMING ORDER at SKYLINE OF price MAX, symbol DIFF OVER LAST INTERVAL '5 minutes';
CREATE VIEW best_changes AS SELECT id FROM hotels WHERE id <= 5 SKYLINE OF price MIN, distance MIN OVER LAST 2 ROWS EMIT CHANGES;
CREATE VIEW best_qualified AS SELECT id FROM hotels QUALIFY row_number() OVER (ORDER BY id) = 2 OR id > 5 SKYLINE OF price MIN, distance MIN;
