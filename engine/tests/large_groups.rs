//! Windows, vectors, skylines and aggregates on groups that do not fit in memory.
//!
//! With a small limit our executor takes these groups piece by piece. DataFusion, with no such limit,
//! takes each at once and gives the expected rows.

use std::num::NonZeroUsize;
use std::sync::LazyLock;

use dbo_engine::{Database, Options, Resources};

use crate::support::{Scratch, assert_same_rows, exact, run, run_as_asked, seeded, texts};

/// In the table `t`, two values of `k` have 40,000 rows each, one of which is NULL, and 20,000 rows are
/// in small groups. `i` is such a key with an index. `tie` has two common values and many rare ones.
static TABLES: LazyLock<Scratch> = LazyLock::new(|| {
    let database = Scratch::new();
    let rows = "SELECT value AS id, value * 7919 % 100003 AS u,
                       CASE WHEN value % 5 < 2 THEN 7 WHEN value % 5 = 2 THEN value % 3001 END AS k,
                       CASE WHEN value % 2 = 0 THEN 7 ELSE value % 3001 END AS i,
                       CASE WHEN value % 7 < 3 THEN 500 WHEN value % 7 < 6 THEN NULL ELSE value % 1009 END AS tie,
                       nullif(value * value % 997, 4) AS x, value * 31 % 1013 * 0.5e0 AS y,
                       'some text ' || (value * 104729 % 50021) AS s
                FROM range(100000)";
    database.load("t", &run(&database, rows, &exact()).rows, &["i", "u"]);
    database.load_query("twice", "SELECT value // 2 AS x, value % 2 AS side FROM range(2000)");
    database
});

fn tight(database: &Database) -> Database {
    let threads = NonZeroUsize::new(2).unwrap();
    let resources = Resources { memory_bytes: 8 << 20, threads };
    Database::open_with(database.store().directory(), resources).unwrap()
}

fn check(sql: &str) {
    let found = run_as_asked(&tight(&TABLES), sql, &seeded(1));
    assert_same_rows(&found.rows, &run(&TABLES, sql, &exact()).rows, sql);
}

/// Compares a checksum of each of the `values`, which ties it to its row.
fn check_values(values: &[String], rest: &str) {
    let named = values.iter().enumerate().map(|(number, value)| format!("{value} AS v{number}"));
    let sums = (0..values.len()).map(|v| format!("count(v{v}), sum(v{v} * (id % 89 + 1))"));
    let [named, sums] = [named.collect::<Vec<_>>(), sums.collect()].map(|list| list.join(", "));
    check(&format!("SELECT count(*), {sums} FROM (SELECT id, {named} FROM {rest})"));
}

fn check_window(calls: &[(&str, &str)], window: &str) {
    let values = calls.iter().map(|(call, frame)| format!("{call} OVER ({window} {frame})"));
    check_values(&values.collect::<Vec<_>>(), "t");
}

const WHOLE: &str = "ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING";

#[test]
fn functions_carry_over_from_piece_to_piece() {
    let calls = [
        ("row_number()", ""),
        ("lag(x)", ""),
        ("lag(x, 9000, -1)", ""),
        ("lead(x, 2)", ""),
        ("lead(x, 9000, -1)", ""),
        ("lag(x) IGNORE NULLS", ""),
        ("sum(x)", "ROWS UNBOUNDED PRECEDING"),
        ("avg(y)", "ROWS BETWEEN 3 PRECEDING AND 5 FOLLOWING"),
        ("max(x) FILTER (WHERE y > 9)", "ROWS BETWEEN 20 PRECEDING AND 2 PRECEDING"),
        ("nth_value(x, 3)", "ROWS BETWEEN 1 PRECEDING AND 4 FOLLOWING"),
    ];
    for window in ["ORDER BY s, id", "ORDER BY u DESC", "PARTITION BY k ORDER BY tie DESC, s, id"] {
        check_window(&calls, window);
    }
}

#[test]
fn peers_may_fill_many_pieces() {
    let ranks = [("rank()", ""), ("dense_rank()", "")];
    let others = [
        ("percent_rank()", ""),
        ("cume_dist()", ""),
        ("sum(x)", ""),
        ("count(*) FILTER (WHERE x > 500)", "GROUPS UNBOUNDED PRECEDING"),
        ("last_value(tie)", ""),
    ];
    check_window(&ranks, "ORDER BY tie");
    for window in ["ORDER BY tie NULLS FIRST", "PARTITION BY i ORDER BY tie DESC, k"] {
        check_window(&[&ranks[..], &others].concat(), window);
    }
}

#[test]
fn functions_may_need_the_size_or_the_end_of_a_partition() {
    let calls = [
        ("ntile(7)", ""),
        ("ntile(70000)", ""),
        ("avg(x)", WHOLE),
        ("median(y)", WHOLE),
        ("last_value(x) IGNORE NULLS", WHOLE),
        ("nth_value(id, 30000)", WHOLE),
        ("sum(x)", "RANGE BETWEEN 50 PRECEDING AND 10 FOLLOWING"),
    ];
    check_window(&calls, "ORDER BY u");
    check_window(&calls, "PARTITION BY k ORDER BY u");
    let rest = "ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING";
    check_window(&[("sum(x)", rest), ("max(y)", rest)], "ORDER BY s, id");
    check_window(
        &[("sum(x)", "RANGE BETWEEN 2 FOLLOWING AND UNBOUNDED FOLLOWING"), ("rank()", "")],
        "ORDER BY x",
    );
    check_window(&[("sum(x)", rest), ("row_number()", "")], "PARTITION BY k ORDER BY u");
}

#[test]
fn aggregates_take_a_large_group_among_small_ones() {
    for key in ["k", "i", "CAST(k AS VARCHAR), i = 7"] {
        check(&format!(
            "SELECT {key}, count(*), sum(x), bit_xor(u), max(s), count(DISTINCT s), sum(DISTINCT tie) FILTER (WHERE x > 3),
                    median(y), quantile_cont(u, 0.37), quantile_disc(s, 0.9), median(x) FILTER (WHERE id < 0)
             FROM t GROUP BY {key}"
        ));
    }
}

#[test]
fn later_stages_take_the_pieces_of_earlier_ones() {
    for sql in [
        "SELECT avg(n), max(n), max(s) FROM (
           SELECT count(*) AS n, max(before) AS s FROM (
             SELECT k, x, lag(s) OVER (PARTITION BY k ORDER BY u) AS before, avg(x) OVER (PARTITION BY k) AS mean FROM t)
           WHERE x > mean GROUP BY k)",
        "SELECT count(*), sum(n * n) FROM (
           SELECT count(*) AS n FROM (SELECT i, x, max(x) OVER (PARTITION BY i) AS most FROM t) WHERE x = most GROUP BY i)",
        "SELECT sum(a * b), count(*) FROM (
           SELECT row_number() OVER (ORDER BY s, id) AS a, rank() OVER (ORDER BY x) AS b FROM t)",
        "SELECT sum(n * id) FROM (
           SELECT id, row_number() OVER (PARTITION BY i ORDER BY side, u) AS n FROM t JOIN twice USING (x))",
        "SELECT sum(n * id) FROM (
           SELECT id, row_number() OVER (ORDER BY tie, side, u) AS n FROM t JOIN twice USING (x))",
        "SELECT id FROM t QUALIFY row_number() OVER (PARTITION BY i ORDER BY s, id) <= 2",
        "SELECT sum(id) FROM (SELECT id FROM t QUALIFY row_number() OVER (PARTITION BY i ORDER BY s, id) <= 30000)",
        "SELECT k, count(*), sum(x) FROM t ASSUMING ORDER k, u GROUP BY k, sums(deltas(u) > 9)",
    ] {
        check(sql);
    }
}

#[test]
fn vector_programs_read_a_long_vector_in_passes() {
    let of_groups = [
        "max(y - mins(y))",
        "sum(x - first(x) > avg(x - min(x)))",
        "last(sums(x)) + k",
        "sum(next(3000, x) * prev(2, y))",
        "sum(drop(5000, x) - drop(-5000, x))",
        "x[count(x) // 2]",
        "last(3, avgs(5000, x))",
        "first(2, fills(s))",
        "id[index(x = 9 AND prev(x) > 900) - 1]",
    ];
    for values in [&of_groups.join(", "), "first(s), last(2, x)"] {
        check(&format!("SELECT k, {values} FROM t ASSUMING ORDER s GROUP BY k"));
    }
    for filter in ["", "WHERE x < 0"] {
        check(&format!(
            "SELECT last(sums(x)), count(drop(9, s)), count(*) FROM t ASSUMING ORDER s {filter}"
        ));
    }
    check("SELECT last(3, maxs(x)) FROM t ASSUMING ORDER s");
    for values in [&["next(5000, x) - prev(x)", "sums(x)"], &["x - last(x)", "sums(x) / sum(x)"]] {
        check_values(&values.map(str::to_owned), "t ASSUMING ORDER tie");
    }
}

#[test]
fn skylines_take_large_groups() {
    for sql in [
        "SELECT id FROM t SKYLINE OF DISTINCT x MIN, y MAX, tie MIN, i DIFF",
        "SELECT id, s FROM t SKYLINE OF x MIN, y MAX OVER LAST 20000 ROWS EMIT CHANGES",
        "SELECT id FROM t ASSUMING ORDER tie SKYLINE OF s MAX, x MIN OVER LAST 3000 TO 9000 ROWS EMIT CHANGES",
        "SELECT id FROM t ASSUMING ORDER u SKYLINE OF DISTINCT x MAX, y MAX, k IS NULL DIFF EMIT CHANGES",
        "SELECT gapply(SELECT id FROM g ASSUMING ORDER u SKYLINE OF x MIN, y MIN OVER LAST 5000 ROWS EMIT CHANGES) FROM t GROUP BY i % 2 : g",
    ] {
        check(sql);
    }
}

#[test]
fn long_text_makes_pieces_shorter() {
    let database = Scratch::new();
    database.load_query(
        "t",
        "SELECT value AS id, repeat('long', 1000) || (19999 - value) AS s FROM range(6000)",
    );
    let sql = "SELECT count(*), min(n + id), max(n + id), sum(before < s) FROM (
                 SELECT *, row_number() OVER (ORDER BY s) AS n, lag(s) OVER (ORDER BY s) AS before FROM t)";
    let rows = run_as_asked(&tight(&database), sql, &seeded(1)).rows;
    assert_eq!(texts(&rows), [["6000", "6000", "6000", "5999"]]);
}

#[test]
fn a_function_that_must_hold_a_large_group_is_named() {
    let sql = "SELECT max(length(texts)) FROM (SELECT string_agg(repeat(s, 20), '') AS texts FROM t GROUP BY i)";
    let outcome = tight(&TABLES).query(sql, &Options::default()).and_then(|query| query.finish());
    let message = outcome.map(drop).unwrap_err().to_string();
    assert!(message.contains("string_agg() must hold"), "{message}");
}
