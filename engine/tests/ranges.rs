//! Bounds rest on ranges that are derived, and never on a guess unless the user allows one.

use std::path::Path;

use arrow::datatypes::DataType;
use dbo_engine::storage::{FieldPath, Measure, Rows, Store, as_numbers};
use dbo_engine::{Database, Options, Snapshot, State};

use crate::support::{Scratch, exact, run, seeded};

/// Two shuffled segments and one of head alone. The extremes of `x` and `gap` are single rows that are
/// too near the rest to be head.
fn table() -> Scratch {
    let database = Scratch::new();
    let rows = |range: &str| {
        format!(
            "SELECT id, id // 6 AS k, x, CAST(x AS FLOAT) AS f, CAST(x AS DECIMAL(12, 5)) AS d, CAST(x AS DECIMAL(38, 9)) AS wide,
                    id * 7919 % 70001 - 300 AS n, nullif(id % 50000, 7) AS m, to_timestamp_seconds(start) AS t0,
                    to_timestamp_seconds(start + gap) AS t1, CAST(to_timestamp_seconds(start) AS DATE) AS d0,
                    CAST(to_timestamp_seconds(start + 50 * gap) AS DATE) AS d1, 'line ' || id || repeat(' é', id % 9) AS body,
                    named_struct('a', x, 'inner', named_struct('b', id, 'text', 'no. ' || id)) AS s, range(id % 4) AS list
             FROM (SELECT value AS id, CASE value WHEN 5 THEN 59.35e0 WHEN 6 THEN -20.55e0 ELSE value * 104729 % 70001 / 1000 - 15 END AS x,
                          1704067200 + value * 611953 % 30000000 AS start, CASE value WHEN 7 THEN 9000 ELSE value * 31 % 7000 END AS gap
                   FROM range({range}))"
        )
    };
    run(&database, &format!("CREATE TABLE t AS {}", rows("0, 70000")), &seeded(1));
    for range in ["70000, 80000", "80000, 80010"] {
        run(&database, &format!("INSERT INTO t {}", rows(range)), &seeded(1));
    }
    database
}

fn early(database: &Database, sql: &str) -> Snapshot {
    let last = run(database, sql, &Options { fraction: Some(0.2), ..seeded(1) });
    assert_eq!(last.state, State::Stopped, "{sql}");
    last
}

/// The bounds of MIN and MAX show the range, and the exact engine gives the true extremes.
fn assert_has_range(database: &Database, value: &str, rows: &str, is_limited: bool) {
    let sql = format!("SELECT min({value}), max({value}), avg({value}) FROM {rows}");
    let (estimate, truth) = (early(database, &sql), run(database, &sql, &exact()));
    for column in 0..2 {
        let (bounds, truth) =
            (estimate.cell_bounds(0, column).expect(&sql), truth.numbers(column).unwrap().value(0));
        assert!(
            bounds.contains(truth) && (bounds.is_limited() || !is_limited),
            "{bounds:?} for {truth}\n{sql}"
        );
    }
    assert!(estimate.cell_bounds(0, 2).is_some(), "{:?}\n{sql}", estimate.notes);
}

#[test]
fn ranges_hold_the_extremes_of_expressions() {
    let database = table();
    let values = "ceil(x); floor(x); round(x); round(x, 1); round(x, -1); trunc(x, 1); round(d, 1); ceil(wide); CAST(x AS INTEGER);
        CAST(x AS DECIMAL(6, 1)); TRY_CAST(d AS INTEGER); CAST(n / 7 AS FLOAT); f * f; -x; abs(x); signum(x); x % 7; n % 1000; n // 7; n & 255;
        sqrt(x * x + n * n); exp(x / 9); ln(x + 21); log10(n + 301); log(2, x + 21); power(x, 3); power(x + 21, -0.5); power(2, x / 9);
        power(x + 21, x / 50); sin(x); atan(x); cbrt(x); x / nullif(n, 0); CASE WHEN n = 0 THEN 0 ELSE x / n END;
        CASE WHEN x > 1 THEN ln(x) END; coalesce(m, -5) * x; least(m, x); greatest(least(x / n, 5), -5); least(greatest(x / n, -5), 5); wide * 2; CAST(x > n AS INTEGER);
        s.a; s.inner.b + s.a; length(s.inner.text); length(body); octet_length(upper(body) || 'x'); strpos(body, 'é');
        length(body) - length(replace(body, ' ', '')); array_length(list); extract(epoch FROM t1 - t0); extract(epoch FROM t0 - t1);
        extract(epoch FROM t1) - extract(epoch FROM t0); extract(hour FROM t1 - t0); extract(epoch FROM t1 - d0); d1 - d0;
        extract(epoch FROM t0 - TIMESTAMP '2024-01-01 00:00:00'); CAST(t1 AS DATE) - CAST(t0 AS DATE); d1 + 3 - d0; hour(t0); year(t1);
        extract(epoch FROM t0 + INTERVAL '90 minutes'); extract(epoch FROM date_trunc('month', t0)); to_unixtime(t0)";
    let long_sum = ["length(body)"; 40].join(" + ");
    for value in values.split(';').chain([long_sum.as_str()]) {
        assert_has_range(&database, value, "t", true);
    }
    for (value, condition) in
        [("x / n", "n <> 0"), ("ln(n)", "n > 0"), ("1 / x", "x BETWEEN 0.5 AND 9")]
    {
        assert_has_range(&database, value, &format!("t WHERE {condition}"), true);
    }
}

#[test]
fn ranges_hold_the_extremes_of_nested_queries() {
    let database = table();
    for (value, rest, is_limited) in [
        ("max(x) - min(x)", "GROUP BY k", true),
        ("avg(ceil(x))", "GROUP BY k", true),
        ("stddev(x)", "GROUP BY k", true),
        ("sum(x) / count(*)", "GROUP BY k", false),
        ("count(*)", "GROUP BY k", false),
        ("lag(x, 1, 100) OVER (PARTITION BY k ORDER BY id)", "", true),
        ("sum(x) OVER (PARTITION BY k ORDER BY id)", "", false),
        ("rank() OVER (PARTITION BY k ORDER BY x)", "", false),
        ("max(x - mins(x))", "ASSUMING ORDER id GROUP BY k", true),
        ("max(deltas(d0))", "ASSUMING ORDER id GROUP BY k", true),
        ("last(sums(x))", "ASSUMING ORDER id GROUP BY k", false),
        ("(SELECT max(ceil(x)) FROM t other WHERE other.k = t.n)", "", true),
    ] {
        assert_has_range(
            &database,
            "v",
            &format!("(SELECT {value} AS v FROM t {rest})"),
            is_limited,
        );
    }
    // A window sees the rows that a later condition rejects.
    let before = "(SELECT x, lag(x) OVER (PARTITION BY k ORDER BY x) AS v FROM t) WHERE x > 0";
    assert_has_range(&database, "v", before, true);
}

#[test]
fn without_a_range_there_are_bounds_only_if_it_is_assumed() {
    let database = table();
    // The divisor `n` may be zero, which would make the sum infinite or NaN.
    for value in [
        "CAST(split_part(body, ' ', 2) AS INTEGER)",
        "tan(x / 100)",
        "x / n",
        "sin(x / n)",
        "atan(x / n)",
        "exp(-abs(x / n))",
        "x / n % 3",
    ] {
        let sql = format!("SELECT sum({value}) AS total, sum(x) FROM t WHERE n * n > 10000");
        let strict = early(&database, &sql);
        assert!(strict.cell_bounds(0, 0).is_none() && strict.cell_bounds(0, 1).is_some(), "{sql}");
        assert!(
            strict.notes[0]
                .starts_with("total has no bounds, because its values have no known range")
        );

        let mut options = Options { fraction: Some(0.2), ..seeded(1) };
        options.set("assume_range", "on").unwrap();
        let assumed = run(&database, &sql, &options);
        assert!(
            assumed.cell_bounds(0, 0).is_some()
                && assumed.cell_bounds(0, 1) == strict.cell_bounds(0, 1)
        );
        assert!(assumed.notes[0].starts_with("The bounds of total assume"), "{:?}", assumed.notes);
    }
}

#[test]
fn a_tail_of_wide_decimals_is_in_the_head() {
    let database = Scratch::new();
    let rows = "SELECT CAST(CASE WHEN value % 10000 = 0 THEN 1000000 ELSE value % 997 END AS DECIMAL(38, 9)) AS x FROM range(200000)";
    database.load_query("t", rows);
    assert!(run(&database, "SELECT sum(x) FROM t ERROR WITHIN 5%", &seeded(1)).progress < 0.05);
}

#[test]
fn a_segment_of_format_1_has_ranges_only_where_it_recorded_them() {
    let store = Store::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format1/database"));
    let catalog = store.catalog().unwrap();
    let mut wide_columns = 0;
    for name in catalog.table_names() {
        let table = catalog.find(name).unwrap().unwrap();
        for (column, field) in
            table.schema().fields().iter().enumerate().filter(|_| table.rows() > 0)
        {
            let path = FieldPath { column, fields: Vec::new() };
            if field.data_type().is_string() {
                let range = table.range_of(&Measure::Length(path), false);
                assert_eq!(range, Some((f64::NEG_INFINITY, f64::INFINITY)));
            } else if matches!(field.data_type(), DataType::Decimal128(19.., _)) {
                let (low, high) = table.range_of(&Measure::Value(path), false).unwrap();
                let values =
                    table.column(column).unwrap().read(&Rows::Range(0..table.rows())).unwrap();
                assert!(
                    as_numbers(&values)
                        .unwrap()
                        .iter()
                        .flatten()
                        .all(|value| low <= value && value <= high)
                );
                wide_columns += usize::from(high.is_finite());
            }
        }
    }
    assert!(wide_columns > 0);
}
