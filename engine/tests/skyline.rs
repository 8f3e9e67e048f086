//! SKYLINE OF against its definition in plain SQL.

use std::collections::BTreeSet;

use dbo_engine::{Database, Options, State};

use crate::support::{
    assert_same_rows, exact, explain, keyed_tables, run, run_as_asked, seeded, texts,
};

/// The ids of the `rows` that no other dominates.
fn by_definition(rows: &str, dimensions: &[(&str, &str)], is_distinct: bool) -> String {
    let covers = |a: &str, b: &str| {
        let test = |(name, goal): &(&str, &str)| match *goal {
            "MIN" => format!("({b}.{name} IS NULL OR coalesce({a}.{name} <= {b}.{name}, false))"),
            "MAX" => format!("({b}.{name} IS NULL OR coalesce({a}.{name} >= {b}.{name}, false))"),
            _ => format!("({a}.{name} IS NOT DISTINCT FROM {b}.{name})"),
        };
        dimensions.iter().map(test).collect::<Vec<_>>().join(" AND ")
    };
    format!(
        "WITH r AS ({rows}) SELECT id FROM r b ANTI JOIN r a ON {} AND (NOT ({}) OR {is_distinct} AND a.id > b.id)",
        covers("a", "b"),
        covers("b", "a")
    )
}

const CRITERIA: [&[(&str, &str)]; 5] = [
    &[("x", "MIN")],
    &[("x", "MAX"), ("y", "MIN"), ("n", "MAX")],
    &[("s", "MAX"), ("y", "MAX"), ("f", "DIFF")],
    &[("x", "MIN"), ("f", "MIN"), ("k", "DIFF")],
    &[("n", "MIN"), ("s", "MIN"), ("k", "MAX"), ("x", "MAX"), ("id", "MIN")],
];

fn clause(dimensions: &[(&str, &str)], is_distinct: bool) -> String {
    let list: Vec<_> = dimensions.iter().map(|(name, goal)| format!("{name} {goal}")).collect();
    format!("SKYLINE OF {} {}", if is_distinct { "DISTINCT" } else { "" }, list.join(", "))
}

fn check(database: &Database, sql: &str, definition: &str) {
    let expected = run(database, definition, &exact()).rows;
    for options in [seeded(1), Options { no_index: true, ..seeded(2) }, exact()] {
        assert_same_rows(&run_as_asked(database, sql, &options).rows, &expected, sql);
    }
}

#[test]
fn a_skyline_is_what_its_definition_gives() {
    let database = keyed_tables(1500, 1);
    for (dimensions, is_distinct) in
        CRITERIA.iter().flat_map(|criteria| [(criteria, false), (criteria, true)])
    {
        let clause = clause(dimensions, is_distinct);
        let definition = |rows: &str| by_definition(rows, dimensions, is_distinct);
        check(
            &database,
            &format!("SELECT id FROM t WHERE y > 5 {clause}"),
            &definition("SELECT * FROM t WHERE y > 5"),
        );
        check(
            &database,
            &format!("SELECT id FROM t WHERE y > 5 {clause} OVER LAST 30 TO 400 ROWS"),
            &definition("SELECT * FROM t WHERE y > 5 ORDER BY id DESC LIMIT 371 OFFSET 29"),
        );
        for rows in [
            "SELECT t.id, t.k, u.z AS n, u.f, s, x, y FROM t JOIN u ON t.k = u.id",
            "SELECT min(id) AS id, k, count(n) AS n, max(f) AS f, min(s) AS s, sum(x) AS x, avg(y) AS y FROM t GROUP BY k ORDER BY 1",
        ] {
            check(&database, &format!("SELECT id FROM ({rows}) {clause}"), &definition(rows));
        }
    }
}

#[test]
fn many_slices_give_the_skyline_of_the_twin() {
    let database = keyed_tables(120_000, 2);
    for dimensions in CRITERIA {
        let clause = clause(dimensions, true);
        for sql in [
            format!("SELECT * FROM t {clause}"),
            format!("SELECT count(*), sum(y) FROM (SELECT y FROM t {clause})"),
        ] {
            assert!(!explain(&database, &sql).contains("no estimate and"), "{sql}");
            check(&database, &sql, &sql);
        }
    }
}

#[test]
fn replaying_the_changes_gives_the_one_time_answer() {
    let database = keyed_tables(1500, 3);
    let windows = ["1 ROW", "200 ROWS", "20 TO 150 ROWS", "5000 ROWS", "INTERVAL '3 hours'"];
    for ((dimensions, window), number) in
        CRITERIA.iter().flat_map(|criteria| windows.map(|window| (criteria, window))).zip(0..)
    {
        let query = |rows: i64, emit: &str| {
            let clause = clause(dimensions, number % 2 == 0);
            let sql = format!(
                "SELECT id FROM t ASSUMING ORDER to_timestamp(id // 3 * 300) WHERE id < {rows} {clause} OVER LAST {window} {emit}"
            );
            // Only the exact engine replays changes.
            let runner = if emit.is_empty() { run_as_asked } else { run };
            texts(&runner(&database, &sql, &seeded(1)).rows)
        };
        let changes = query(1500, "EMIT CHANGES");
        for rows in [1, 90, 777, 1500] {
            let mut members = BTreeSet::new();
            for change in
                changes.iter().take_while(|change| change[0].parse::<i64>().unwrap() <= rows)
            {
                let id: i64 = change[2].parse().unwrap();
                assert!(if change[1] == "+" { members.insert(id) } else { members.remove(&id) });
            }
            assert_eq!(
                members.iter().map(i64::to_string).collect::<Vec<_>>(),
                query(rows, "").concat(),
                "{dimensions:?} {window}"
            );
        }
    }
}

#[test]
fn a_skyline_of_estimates_leaves_its_rows_undecided() {
    let database = keyed_tables(120_000, 4);
    let sql = "SELECT f, x, sum(y) AS total FROM t GROUP BY f, x SKYLINE OF total MAX, avg(n) MIN";
    let early = run(&database, sql, &Options { fraction: Some(0.1), ..seeded(1) });
    assert!(
        early.state == State::Stopped
            && early.rows.num_rows() > 0
            && early.undecided.len() == early.rows.num_rows()
    );
    check(&database, sql, sql);
}
