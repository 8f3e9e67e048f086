//! Subqueries, inner aggregates and windows on the online pipeline: its answers against the twin's, and its bounds.

use dbo_engine::{Comparison, Database, Options, Resources, State};

use crate::support::{
    Scratch, assert_same_rows, exact, explain, keyed_tables, run, run_as_asked, seeded, small_tpch,
    texts,
};

/// `KEY` stands for each kind of key in turn.
const QUERIES: [&str; 33] = [
    "SELECT f, count(*), sum(y) FROM t a WHERE y > (SELECT avg(y) FROM t b WHERE b.KEY = a.KEY) GROUP BY f",
    "SELECT count(*) FROM t a WHERE x < 3 AND (SELECT count(*) FROM t b WHERE b.KEY = a.KEY AND b.x > 10) = 0",
    "SELECT id, (SELECT count(x) + max(x) FROM t b WHERE b.KEY = a.KEY AND y < 50), (SELECT count(*) FROM t b WHERE b.KEY = a.KEY AND y < 50) FROM t a WHERE y < 20",
    "SELECT count(*) FROM t a WHERE y < 5 AND EXISTS (SELECT 1 FROM t b WHERE b.KEY = a.KEY AND b.id <> a.id AND b.y < a.y)",
    "SELECT x, count(*) FROM t a WHERE NOT EXISTS (SELECT 1 FROM t b WHERE b.KEY = a.KEY AND b.y > 990) GROUP BY x",
    "SELECT count(*) FROM t WHERE KEY IN (SELECT KEY FROM t WHERE y < 3)",
    "SELECT count(*) FROM t WHERE KEY NOT IN (SELECT KEY FROM t WHERE y < 30)",
    "SELECT count(*) FROM t WHERE KEY NOT IN (SELECT KEY FROM t WHERE y < 1 AND KEY IS NOT NULL)",
    "SELECT count(*) FROM t WHERE KEY NOT IN (SELECT KEY FROM t WHERE y < 0)",
    "SELECT count(*) FROM t WHERE x = 2 OR NOT KEY IN (SELECT KEY FROM t WHERE y < 1 AND x > 0)",
    "SELECT count(*), sum(y) FROM t WHERE KEY IN (SELECT KEY FROM t GROUP BY KEY HAVING sum(x) > 70)",
    "SELECT sum(y) FROM t a LEFT SEMI JOIN (SELECT * FROM t WHERE y < 2) b ON a.KEY = b.KEY",
    "SELECT sum(y) FROM t a LEFT ANTI JOIN (SELECT * FROM t WHERE y < 2) b ON a.KEY = b.KEY",
    "SELECT KEY FROM t WHERE y < 40 INTERSECT SELECT KEY FROM t WHERE y > 960",
    "SELECT count(*), avg(total), max(rows) FROM (SELECT sum(y) AS total, count(*) AS rows FROM t GROUP BY KEY)",
    "SELECT rows, count(*) FROM (SELECT count(x) AS rows FROM t WHERE y < 500 GROUP BY KEY HAVING min(y) > 10) GROUP BY rows",
    "SELECT avg(most) FROM (SELECT max(total) AS most FROM (SELECT KEY, sum(y) AS total FROM t GROUP BY KEY, x) GROUP BY KEY)",
    "SELECT avg(most) FROM (SELECT max(total) AS most FROM (SELECT x, sum(y) AS total FROM t GROUP BY KEY, x) GROUP BY x)",
    "SELECT count(DISTINCT KEY) FROM t WHERE y < 100",
    "SELECT x, count(DISTINCT KEY), sum(y), count(DISTINCT KEY) FILTER (WHERE y < 50) FROM t GROUP BY x",
    "SELECT KEY, count(DISTINCT x), sum(DISTINCT x), median(y) FROM t GROUP BY KEY",
    "SELECT DISTINCT KEY, x % 2 FROM t",
    "SELECT avg(abs(y - before)), count(before) FROM (SELECT y, lag(y) OVER (PARTITION BY KEY ORDER BY id) AS before FROM t) WHERE y > 100",
    "SELECT id, lead(x, 2, -1) OVER w, dense_rank() OVER v, rank() OVER v, sum(x) OVER v, ntile(3) OVER w FROM t
     WINDOW w AS (PARTITION BY KEY ORDER BY y DESC, id), v AS (PARTITION BY KEY ORDER BY x)",
    "SELECT sum(y) FROM (SELECT y, row_number() OVER (PARTITION BY KEY ORDER BY s DESC, x, id) AS place FROM t) WHERE place < 3",
    "SELECT x, count(*) FROM (SELECT x, y, avg(y) OVER (PARTITION BY KEY) AS mean, count(*) OVER (PARTITION BY KEY, x) AS rows FROM t) WHERE y > mean + rows GROUP BY x",
    "SELECT count(*), sum(a.y) FROM t a JOIN (SELECT KEY, max(y) AS most FROM t GROUP BY KEY) b ON a.KEY = b.KEY AND y = most",
    "SELECT z, sum(total) FROM u JOIN (SELECT k, sum(y) AS total FROM t GROUP BY k, KEY) ON id = k WHERE f < 3 GROUP BY z",
    "SELECT rows, count(*) FROM (SELECT count(t.KEY) AS rows FROM u LEFT JOIN t ON k = u.id AND y < 200 GROUP BY u.id) GROUP BY rows",
    "SELECT count(*), count(most) FROM u LEFT JOIN (SELECT k, max(y) AS most FROM t WHERE y < 50 GROUP BY k, KEY) ON id = k",
    "SELECT id, KEY, y FROM t WHERE y > (SELECT max(y) - 30 FROM t) ORDER BY KEY DESC, id LIMIT 40 OFFSET 5",
    "SELECT t.id, u.z, t.KEY FROM t JOIN u ON u.id = n WHERE x = 4 AND u.id IN (SELECT k FROM t b WHERE y < 99 AND EXISTS (SELECT 1 FROM u c WHERE c.id = b.n AND z = 2))",
    "SELECT KEY, id, sum(y) FROM t GROUP BY KEY, id HAVING sum(y) > (SELECT avg(y) FROM t) ORDER BY 3, 2 LIMIT 7",
];

#[test]
fn nested_queries_equal_the_twin() {
    let database = keyed_tables(40_000, 1);
    let tight = Database::open_with(
        database.store().directory(),
        Resources { memory_bytes: 16 << 20, ..Resources::default() },
    )
    .unwrap();
    for sql in
        QUERIES.iter().flat_map(|sql| ["k", "n", "f", "s"].map(|key| sql.replace("KEY", key)))
    {
        let expected = run(&database, &sql, &exact()).rows;
        let last = run_as_asked(&database, &sql, &seeded(1));
        assert_same_rows(&last.rows, &expected, &sql);
        assert_same_rows(
            &run_as_asked(&tight, &sql, &Options { no_index: true, ..seeded(2) }).rows,
            &expected,
            &sql,
        );
    }
}

#[test]
fn a_correlated_first_row_equals_a_window() {
    let database = keyed_tables(40_000, 2);
    let sql = "SELECT id, (SELECT x FROM t WHERE k = u.id AND y > 800 ORDER BY y DESC, id LIMIT 1) FROM u";
    let window = "SELECT u.id, x FROM u LEFT JOIN (SELECT k, x FROM t WHERE y > 800 QUALIFY row_number() OVER (PARTITION BY k ORDER BY y DESC, id) = 1) ON k = u.id";
    assert_same_rows(
        &run_as_asked(&database, sql, &seeded(1)).rows,
        &run(&database, window, &exact()).rows,
        sql,
    );
}

#[test]
fn only_a_shared_key_makes_a_query_groupwise() {
    let database = keyed_tables(40_000, 3);
    let key_of = |sql: &str| {
        let plan = explain(&database, sql);
        // A subquery that is computed beforehand has a plan of its own, which is indented below it.
        let mut is_materialised = false;
        let is_own = |line: &&str| {
            if !line.starts_with(' ') {
                is_materialised = line.contains("is computed once");
            }
            !is_materialised
        };
        let plan: String = plan.lines().filter(is_own).collect();
        // Our engine has no window over all the groups of a subquery.
        let runner = if sql.contains("OVER (ORDER BY") { run } else { run_as_asked };
        assert_same_rows(
            &runner(&database, sql, &seeded(1)).rows,
            &run(&database, sql, &exact()).rows,
            sql,
        );
        Some(plan.split_once("groupwise on ")?.1.split(',').next()?.to_owned())
    };
    for (sql, key) in [
        ("SELECT avg(total) FROM (SELECT sum(y) AS total FROM t GROUP BY x, k)", Some("t.k")),
        (
            "SELECT count(*) FROM (SELECT count(*) FROM t JOIN u ON u.id = k GROUP BY k)",
            Some("u.id"),
        ),
        ("SELECT count(*) FROM u WHERE EXISTS (SELECT 1 FROM t WHERE n = u.id)", Some("t.n")),
        (
            "SELECT sum(place) FROM (SELECT rank() OVER (ORDER BY sum(y)) AS place FROM t GROUP BY k)",
            None,
        ),
        (
            "SELECT sum(place) FROM (SELECT rank() OVER (PARTITION BY n ORDER BY sum(y)) AS place FROM t GROUP BY k, n) WHERE place > 1",
            Some("t.n"),
        ),
        (
            "SELECT max(rows) FROM (SELECT count(*) AS rows FROM (SELECT min(n) AS least FROM t GROUP BY k) GROUP BY least)",
            None,
        ),
        (
            "SELECT sum(total) FROM (SELECT sum(y) AS total FROM t GROUP BY k ORDER BY 1 LIMIT 2000)",
            None,
        ),
        ("SELECT sum(total) FROM (SELECT sum(y) AS total FROM t GROUP BY ROLLUP (k))", None),
        (
            "SELECT count(*) FROM u WHERE z < 3 AND EXISTS (SELECT 1 FROM t WHERE y = 7 AND n < u.id)",
            None,
        ),
    ] {
        assert_eq!(key_of(sql).as_deref(), key, "{sql}");
    }
}

#[test]
fn rows_that_are_found_early_are_exact() {
    let database = small_tpch(2);
    for number in [2, 3, 10, 18] {
        let sql = dbo_tpch::query(number, 0.1).unwrap().replace("> 300", "> 250");
        let all = texts(&run(&database, sql.split("\nlimit").next().unwrap(), &exact()).rows);
        let early = database
            .query(&sql, &seeded(1))
            .unwrap()
            .map(Result::unwrap)
            .find(|snapshot| snapshot.rows.num_rows() > 0)
            .unwrap();
        assert!(
            early.state == State::Running && early.notes[0].contains("found so far"),
            "Q{number}"
        );
        assert!(texts(&early.rows).iter().all(|row| all.contains(row)), "Q{number}");
        assert_eq!(
            run(&database, &sql, &Options { error: Some(0.5), ..seeded(1) }).state,
            State::Exact
        );
    }
}

/// Over 400 seeds, at a fixed fraction and where the error rule stops.
fn assert_covered(database: &Database, sql: &str, no_index: bool) {
    let truth = run(database, sql, &exact());
    for rule in [
        Options { fraction: Some(0.3), no_index, ..Options::default() },
        Options { error: Some(0.2), fraction: Some(0.8), no_index, ..Options::default() },
    ] {
        let (mut held, mut cells) = (0, 0);
        for seed in 0..400 {
            let last = run(database, sql, &Options { seed: Some(seed), ..rule.clone() });
            let coverage = Comparison::new(&last, &truth).unwrap().coverage();
            assert_eq!(last.state, State::Stopped, "{sql}");
            (held, cells) = (held + coverage.0, cells + coverage.1);
        }
        assert!(
            cells >= 380 && held as f64 >= 0.93 * cells as f64,
            "{held} of {cells} held\n{sql}\n{rule:?}"
        );
    }
}

#[test]
fn bounds_hold_on_nested_tpch_queries() {
    let database = small_tpch(1);
    let few_parts =
        dbo_tpch::query(17, 0.1).unwrap().replace("p_container = 'MED BOX'", "p_size < 20");
    for sql in
        [4, 13, 22].map(|number| dbo_tpch::query(number, 0.1).unwrap()).iter().chain([&few_parts])
    {
        assert_covered(&database, sql, false);
    }
}

#[test]
fn bounds_hold_on_very_uneven_groups() {
    let database = Scratch::new();
    // The group of rank r has about r^-1.4 of the rows, and values are heavy-tailed too.
    let rows = "SELECT value AS id, floor(power((value + 1) / 100000.0e0, -2.5)) % 1e15 AS k, power((value * 7919 % 100003 + 1) / 100003.0e0, -0.6) AS y FROM range(100000)";
    run(
        &database,
        &format!("CREATE TABLE t AS SELECT id, CAST(k AS BIGINT) AS k, y FROM ({rows})"),
        &seeded(1),
    );
    run(&database, "CREATE INDEX keys ON t (k)", &seeded(1));
    let database = Database::open_with(
        database.store().directory(),
        Resources { threads: 1.try_into().unwrap(), ..Resources::default() },
    )
    .unwrap();
    for (sql, no_index) in [
        ("SELECT count(DISTINCT k) FROM t WHERE y > 2", true),
        ("SELECT avg(total) FROM (SELECT sum(y) AS total FROM t GROUP BY k)", false),
        ("SELECT avg(total) FROM (SELECT sum(y) AS total FROM t GROUP BY k)", true),
        (
            "SELECT avg(abs(y - before)) FROM (SELECT y, lag(y) OVER (PARTITION BY k ORDER BY id) AS before FROM t WHERE k > 20)",
            false,
        ),
        (
            "SELECT sum(y) FROM (SELECT gapply(SELECT y FROM g ORDER BY y DESC LIMIT 3) FROM t WHERE k > 20 GROUP BY k : g)",
            true,
        ),
    ] {
        assert_covered(&database, sql, no_index);
    }
}

#[test]
fn a_sum_over_a_subquery_allows_for_a_huge_group_that_few_rows_ask_for() {
    let database = crate::support::Scratch::new();
    database.load_query("b", "SELECT CASE WHEN value % 3 = 0 THEN 7 ELSE value * 31 % 20000 END AS k, value * 7919 % 10000 AS j, value % 5 AS x FROM range(100000)");
    let sql = "SELECT sum(v) FROM (SELECT (SELECT sum(x) FROM b z WHERE z.k = b.j) AS v FROM b)";
    let (truth, early) =
        (run(&database, sql, &exact()), |seed| Options { fraction: Some(0.05), ..seeded(seed) });
    let held = (0..100).filter(|&seed| {
        Comparison::new(&run(&database, sql, &early(seed)), &truth).unwrap().coverage() == (1, 1)
    });
    assert!(held.count() >= 93);
}
