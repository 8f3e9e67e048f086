//! Groupwise queries, against running the inner query once for each group.

use dbo_engine::{Database, Options};

use crate::support::{
    assert_same_rows, exact, explain, keyed_tables, run, run_as_asked, seeded, texts,
};

const INNER_QUERIES: [&str; 30] = [
    "SELECT id, x FROM g",
    "SELECT count(*), sum(y), min(s) FROM g",
    "SELECT count(*), sum(y), count(x) FROM g WHERE x > 9",
    "SELECT count(*) FROM g WHERE x > 99",
    "SELECT x, count(*) FROM g WHERE y > 500 GROUP BY x HAVING count(*) > 1",
    "SELECT id, y FROM g WHERE y > (SELECT avg(y) FROM g) ORDER BY y DESC, id LIMIT 3",
    "SELECT id FROM g ORDER BY x NULLS FIRST, s DESC, id LIMIT 2 OFFSET 1",
    "SELECT id FROM g ORDER BY y, id",
    "SELECT id FROM g LIMIT 0",
    "SELECT DISTINCT x % 3 FROM g",
    "SELECT DISTINCT ON (x) x, id FROM g ORDER BY x, id DESC",
    "SELECT count(DISTINCT x), count(*) FROM g",
    "SELECT id, (SELECT count(*) FROM g WHERE x > 9) FROM g WHERE x < 4",
    "SELECT (SELECT max(x) FROM g), (SELECT id FROM g WHERE x = 5 ORDER BY id LIMIT 1)",
    "SELECT id FROM g WHERE x IN (SELECT x + 1 FROM g WHERE y < 300)",
    "SELECT id FROM g WHERE x NOT IN (SELECT x + 1 FROM g WHERE y < 100 AND x > 0)",
    "SELECT id FROM g WHERE NOT EXISTS (SELECT 1 FROM g WHERE x = 2) AND y < 200",
    "SELECT id FROM g a WHERE y = (SELECT max(y) FROM g b WHERE b.x = a.x)",
    "SELECT x FROM g WHERE y < 100 UNION ALL SELECT count(*) FROM g UNION ALL SELECT 77",
    "SELECT x FROM g WHERE y < 300 UNION SELECT f FROM g",
    "SELECT x FROM g EXCEPT SELECT x FROM g WHERE y < 500",
    "SELECT a.id, b.id FROM g a JOIN g b ON a.x = b.x AND a.y < b.y - 900",
    "SELECT u.id, count(g.id) FROM u LEFT JOIN g ON g.x = u.id WHERE u.id < 5 GROUP BY u.id",
    "SELECT a.x, b.x FROM (SELECT DISTINCT x FROM g WHERE y < 200) a FULL JOIN (SELECT DISTINCT x FROM g WHERE y > 800) b ON a.x = b.x",
    "SELECT id, lag(x) OVER (ORDER BY id), rank() OVER (PARTITION BY x % 2 ORDER BY y), sum(y) OVER (ORDER BY id ROWS 2 PRECEDING) FROM g",
    "SELECT id FROM g SKYLINE OF x MIN, y MAX",
    "SELECT id FROM g ASSUMING ORDER y SKYLINE OF DISTINCT x MAX, f DIFF OVER LAST 2 TO 6 ROWS",
    "SELECT id FROM g SKYLINE OF x MIN, y MIN OVER LAST 3 ROWS EMIT CHANGES",
    "SELECT x % 2, sum(y) FROM g GROUP BY ROLLUP (x % 2)",
    "SELECT gapply(SELECT id FROM h WHERE y >= (SELECT avg(y) FROM h) ORDER BY id LIMIT 1) FROM g GROUP BY x % 2 : h",
];

/// Checks the groups of `key` that pass `condition`, among the rows that pass `selection`.
fn check(database: &Database, inner: &str, key: &str, selection: &str, condition: &str) {
    let keys = run(
        database,
        &format!("SELECT DISTINCT {key} FROM t WHERE {selection} AND ({condition})"),
        &exact(),
    )
    .rows;
    let mut expected = Vec::new();
    for value in texts(&keys).concat() {
        let value = if value.starts_with("key") { format!("'{value}'") } else { value };
        let sql = format!(
            "WITH g AS (SELECT * FROM t WHERE {selection} AND {key} IS NOT DISTINCT FROM {value}) {inner}"
        );
        expected.extend(
            texts(&run(database, &sql, &exact()).rows)
                .into_iter()
                .map(|row| [vec![value.replace('\'', "")], row].concat()),
        );
    }
    expected.sort();
    let sql = format!("SELECT gapply({inner}) FROM t WHERE {selection} GROUP BY {key} : g");
    // Our engine leaves these to the exact one, so only their rewriting is checked.
    let is_exact = ["FULL JOIN", "UNION ALL"].iter().any(|part| inner.contains(part));
    let runner = if is_exact { run } else { run_as_asked };
    let wanted = texts(&keys).concat();
    for options in [seeded(1), Options { no_index: true, ..seeded(2) }, exact()] {
        let mut found = texts(&runner(database, &sql, &options).rows);
        found.retain(|row| wanted.contains(&row[0]));
        found.sort();
        assert_eq!(found, expected, "{sql}\n{options:?}");
    }
}

#[test]
fn few_groups_equal_one_run_each() {
    for seed in 0..2 {
        let database = keyed_tables(200, seed);
        for inner in INNER_QUERIES {
            check(
                &database,
                inner,
                ["f", "s"][seed as usize],
                ["true", "y > 400"][seed as usize],
                "true",
            );
        }
    }
}

#[test]
fn thousands_of_groups_equal_one_run_each() {
    let database = keyed_tables(30_000, 3);
    for (inner, (key, condition)) in INNER_QUERIES.iter().zip(
        [("k", "k < 5"), ("n", "n < 3 OR n IS NULL"), ("s", "s LIKE 'key 11_9'")].iter().cycle(),
    ) {
        check(&database, inner, key, "y < 990", condition);
    }
}

#[test]
fn such_that_equals_joins_to_the_groups() {
    let database = keyed_tables(30_000, 4);
    for key in ["k", "n", "f"] {
        let sql = format!(
            "SELECT {key}, min(x), sum(r.y), count(r.*), max(q.id) FILTER (WHERE q.id % 2 = 0) FROM t WHERE y > 10
             GROUP BY {key} : r, q SUCH THAT r.x = min(x), q.y > avg(r.y) AND q.x < 9 HAVING count(q.id) <> 1"
        );
        let same = |table: &str| format!("coalesce(t.{key}, -1) = coalesce({table}.{key}, -1)");
        let joins = format!(
            "WITH t AS (SELECT * FROM t WHERE y > 10), a AS (SELECT {key}, min(x) AS least FROM t GROUP BY 1),
             r AS (SELECT t.{key}, sum(y) AS total, count(*) AS rows, avg(y) AS mean FROM t JOIN a ON {} AND x = least GROUP BY 1),
             q AS (SELECT t.{key}, max(id) FILTER (WHERE id % 2 = 0) AS last, count(*) AS rows FROM t JOIN r ON {} AND y > mean AND x < 9 GROUP BY 1)
             SELECT t.{key}, least, total, coalesce(r.rows, 0), last FROM a t LEFT JOIN r ON {} LEFT JOIN q ON {} WHERE coalesce(q.rows, 0) <> 1",
            same("a"), same("r"), same("r"), same("q")
        );
        let expected = run(&database, &joins, &exact()).rows;
        for options in [seeded(1), exact()] {
            assert_same_rows(&run_as_asked(&database, &sql, &options).rows, &expected, &sql);
        }
    }
}

#[test]
fn filters_are_pushed_in_and_aggregates_become_a_group_by() {
    let database = keyed_tables(30_000, 5);
    let plan = explain(
        &database,
        "SELECT * FROM (SELECT gapply(SELECT id FROM g ORDER BY y LIMIT 2) FROM t GROUP BY k : g) WHERE k > 900",
    );
    let (before, _) = plan.split_once("stage 1").expect(&plan);
    assert!(before.contains("groupwise on g.k") && before.contains("g.k > 900"), "{plan}");
    let plan = explain(&database, "SELECT gapply(SELECT sum(y) FROM g) FROM t GROUP BY f : g");
    assert!(
        plan.contains("group by g.f") && plan.contains("with bounds") && !plan.contains("stage"),
        "{plan}"
    );
}
