//! Vector functions and their rewrites, against a model that computes each value by itself.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use dbo_engine::{Comparison, Database, Options, Resources};
use rand::prelude::*;

use crate::support::{Scratch, assert_same_rows, exact, explain, run, run_as_asked, seeded, texts};

type Vector = Vec<Option<f64>>;

#[derive(Clone, Copy)]
struct Row {
    group: Option<i64>,
    time: i64,
    x: Option<i64>,
}

/// With ties, NULLs, and groups of one row.
fn rows(len: usize, seed: u64) -> Vec<Row> {
    let mut random = StdRng::seed_from_u64(seed);
    let mut row = |_| Row {
        group: random
            .random_bool(0.95)
            .then(|| (random.random::<f64>().powi(4) * len as f64 / 4.0) as i64),
        time: random.random_range(0..len as i64),
        x: random.random_bool(0.8).then(|| random.random_range(-9..30)),
    };
    (0..len).map(&mut row).collect()
}

/// The tables `plain`, `indexed`, and `appended`, whose last rows are still in the buffer.
fn tables(rows: &[Row]) -> Scratch {
    let column = |value: fn(&Row) -> Option<i64>| {
        Arc::new(rows.iter().map(value).collect::<Int64Array>()) as ArrayRef
    };
    let batch = RecordBatch::try_from_iter([
        ("g", column(|row| row.group)),
        ("t", column(|row| Some(row.time))),
        ("x", column(|row| row.x)),
    ])
    .unwrap();
    let (database, old) = (Scratch::new(), rows.len() - rows.len().min(3000) / 3);
    database.load("plain", &batch, &[]);
    database.load("indexed", &batch, &["t"]);
    database.load("appended", &batch.slice(0, old), &["t"]);
    run(
        &database,
        &format!(
            "INSERT INTO appended SELECT g, t, x FROM plain WHERE rowid >= {old} ORDER BY rowid"
        ),
        &seeded(1),
    );
    database
}

fn moving(x: &Vector, earlier: impl Fn(usize) -> usize, statistic: fn(&[f64]) -> f64) -> Vector {
    let window = |row: usize| {
        x[row.saturating_sub(earlier(row))..=row].iter().flatten().copied().collect::<Vec<_>>()
    };
    (0..x.len())
        .map(window)
        .map(|values| (!values.is_empty()).then(|| statistic(&values)))
        .collect()
}

fn sum(values: &[f64]) -> f64 {
    values.iter().sum()
}

fn mean(values: &[f64]) -> f64 {
    sum(values) / values.len() as f64
}

fn variance(values: &[f64]) -> f64 {
    mean(&values.iter().map(|value| (value - mean(values)).powi(2)).collect::<Vec<_>>())
}

fn least(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::INFINITY, f64::min)
}

fn greatest(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

fn running(x: &Vector, combine: fn(f64, f64) -> f64) -> Vector {
    let step = |all: &mut Option<f64>, value: &Option<f64>| {
        *all = all.zip(*value).map(|(all, value)| combine(all, value)).or(*all).or(*value);
        Some(*all)
    };
    x.iter().scan(None, step).collect()
}

fn near(t: &[i64], row: usize) -> usize {
    t[..row].iter().rev().take_while(|earlier| (*earlier - t[row]).abs() <= 7).count()
}

fn at(x: &Vector, position: usize) -> Option<f64> {
    x.get(position).copied().flatten()
}

fn against_previous(x: &Vector, first: f64, operate: fn(f64, f64) -> f64) -> Vector {
    (0..x.len())
        .map(|row| if row == 0 { Some(first) } else { Some(operate(x[row]?, x[row - 1]?)) })
        .collect()
}

type Model = fn(&Vector, &[i64]) -> Vector;

const FUNCTIONS: [(&str, Model); 26] = [
    ("sums(x)", |x, _| running(x, |a, b| a + b)),
    ("mins(x * 0.5)", |x, _| running(x, f64::min).iter().map(|x| x.map(|x| x / 2.0)).collect()),
    ("maxs(x)", |x, _| running(x, f64::max)),
    ("avgs(x)", |x, _| {
        running(x, |a, b| a + b)
            .iter()
            .zip(running(&x.iter().map(|x| x.map(|_| 1.0)).collect(), |a, b| a + b))
            .map(|(sum, count)| Some((*sum)? / count?))
            .collect()
    }),
    ("sums(3, x > 9)", |x, _| {
        moving(&x.iter().map(|x| x.map(|x| f64::from(x > 9.0))).collect(), |_| 2, sum)
    }),
    ("sums(1, x * 1e0)", |x, _| x.clone()),
    ("prds(4, x)", |x, _| moving(x, |_| 3, |values| values.iter().product())),
    ("avgs(50, x)", |x, _| moving(x, |_| 49, mean)),
    ("mins(5, x * 1e0)", |x, _| moving(x, |_| 4, least)),
    ("maxs(range(7, t), x)", |x, t| moving(x, |row| near(t, row), greatest)),
    ("vars(range(7.5, t), x)", |x, t| moving(x, |row| near(t, row), variance)),
    ("stddevs(6, x)", |x, _| moving(x, |_| 5, |values| variance(values).sqrt())),
    ("range(7, t * 1e0)", |_, t| (0..t.len()).map(|row| Some(near(t, row) as f64)).collect()),
    ("deltas(x)", |x, _| against_previous(x, 0.0, |a, b| a - b)),
    ("deltas(x * 1.0)", |x, _| against_previous(x, 0.0, |a, b| a - b)),
    ("ratios(x + 10)", |x, _| against_previous(x, 1.0, |a, b| (a + 10.0) / (b + 10.0))),
    ("prev(x)", |x, _| (0..x.len()).map(|row| at(x, row.wrapping_sub(1))).collect()),
    ("prev(3, CAST(x AS VARCHAR))", |x, _| {
        (0..x.len()).map(|row| at(x, row.wrapping_sub(3))).collect()
    }),
    ("next(2, x)", |x, _| (0..x.len()).map(|row| at(x, row + 2)).collect()),
    ("sums(2, fills(x))", |x, _| moving(&running(x, |_, later| later), |_| 1, sum)),
    ("x - first(x) + count(x)", |x, _| {
        let count = x.iter().flatten().count() as f64;
        x.iter().map(|value| Some((*value)? - x[0]? + count)).collect()
    }),
    ("first(3, x)", |x, _| x.iter().take(3).copied().collect()),
    ("last(2, x)", |x, _| x[x.len().saturating_sub(2)..].to_vec()),
    ("drop(-1, drop(2, x))", |x, _| x.get(2..x.len() - 1).unwrap_or_default().to_vec()),
    ("index(x > 25)", |x, _| {
        (0..x.len()).filter(|&row| x[row] > Some(25.0)).map(|row| Some(row as f64 + 1.0)).collect()
    }),
    ("x[index(x > 25) + 1]", |x, _| {
        (0..x.len()).filter(|&row| x[row] > Some(25.0)).map(|row| at(x, row + 1)).collect()
    }),
];

fn assert_values(database: &Database, sql: &str, options: &Options, expected: &Vector) {
    // Without groups, these need the whole vector at once, which only the exact engine holds.
    let whole = ["next(", "x - first(x)", "first(3", "last(2", "drop(", "index(", "x[index"];
    let is_exact = whole.iter().any(|start| sql["SELECT ".len()..].starts_with(start));
    let runner = if is_exact { run } else { run_as_asked };
    let found = texts(&runner(database, sql, options).rows).concat();
    assert_eq!(found.len(), expected.len(), "{sql}");
    for (row, (found, expected)) in found.iter().zip(expected).enumerate() {
        let is_close = |(a, b): (f64, f64)| (a - b).abs() <= 1e-7 * (1.0 + b.abs());
        assert!(
            found
                .parse()
                .ok()
                .zip(*expected)
                .map_or(found == "NULL" && expected.is_none(), is_close),
            "row {row} is {found}, not {expected:?}\n{sql}\n{options:?}"
        );
    }
}

/// `stride` says how many of the ways to run each function are left out.
fn check_functions(len: usize, seed: u64, stride: usize) {
    let rows = rows(len, seed);
    let database = tables(&rows);
    let ways = ["plain", "indexed", "appended"]
        .into_iter()
        .flat_map(|table| [(table, false), (table, true)]);
    let cases = FUNCTIONS.iter().flat_map(|function| ways.clone().map(move |way| (function, way)));
    for ((expr, model), (table, descends)) in cases.step_by(stride) {
        let mut sorted = rows.clone();
        sorted.sort_by_key(|row| if descends { -row.time } else { row.time });
        let apply = |rows: &[Row]| {
            model(
                &rows.iter().map(|row| row.x.map(|x| x as f64)).collect(),
                &rows.iter().map(|row| row.time).collect::<Vec<_>>(),
            )
        };
        let (mut places, mut groups) = (std::collections::HashMap::new(), Vec::<Vec<Row>>::new());
        for row in &sorted {
            let place = *places.entry(row.group).or_insert(groups.len());
            groups.resize(groups.len().max(place + 1), Vec::new());
            groups[place].push(*row);
        }
        let sql = format!(
            "SELECT {expr} FROM {table} ASSUMING ORDER t {}",
            if descends { "DESC" } else { "" }
        );
        for options in [seeded(1), exact()] {
            assert_values(&database, &sql, &options, &apply(&sorted));
            assert_values(
                &database,
                &format!("SELECT * FROM FLATTEN({sql} GROUP BY g)"),
                &options,
                &groups.iter().flat_map(|group| apply(group)).collect(),
            );
        }
    }
}

#[test]
fn functions_equal_the_model_on_a_few_rows() {
    check_functions(1, 0, 5);
    check_functions(60, 1, 1);
}

#[test]
fn functions_equal_the_model_across_slices() {
    check_functions(60_000, 2, 5);
}

#[test]
fn rewrites_keep_the_answers() {
    let database = tables(&rows(60_000, 3));
    let numbered = "(SELECT *, row_number() OVER (ORDER BY g, t, rowid) AS i, coalesce(t - lag(t) OVER (ORDER BY g, t, rowid) > 900, false) AS cut FROM plain)";
    for (sql, plain, remark) in [
        (
            "SELECT g, count(*), sum(x) FROM indexed ASSUMING ORDER g, t GROUP BY g, sums(deltas(t) > 900)",
            format!("SELECT g, count(*), sum(x) FROM (SELECT *, sum(cut) OVER (ORDER BY i) AS flow FROM {numbered}) GROUP BY g, flow ORDER BY min(i)"),
            "groupwise on indexed.g",
        ),
        (
            "SELECT sums(deltas(t) > 900), last(t) FROM indexed ASSUMING ORDER g, t GROUP BY g, 1",
            format!("SELECT flow, max(t) FROM (SELECT *, sum(cut) OVER (ORDER BY i) AS flow FROM {numbered}) GROUP BY g, flow ORDER BY min(i)"),
            "groupwise on subquery",
        ),
        ("SELECT t, x FROM indexed ASSUMING ORDER t LIMIT 50", "SELECT t, x FROM plain ORDER BY t, rowid LIMIT 50".into(), "no sort: the tuples come in the order of indexed.t"),
        ("SELECT count(*) FROM (SELECT x FROM plain ASSUMING ORDER t)", "SELECT count(*) FROM plain".into(), "streamed in random order"),
        ("SELECT g, last(t) FROM plain ASSUMING ORDER t GROUP BY g ORDER BY g", "SELECT g, max(t) FROM plain GROUP BY g ORDER BY g".into(), "only the first 0 and last 1"),
        ("SELECT g, max(maxs(x)) FROM indexed ASSUMING ORDER t GROUP BY g ORDER BY g", "SELECT g, max(x) FROM plain GROUP BY g ORDER BY g".into(), "no sort: the tuples come"),
        (
            "SELECT prev(a) FROM (SELECT t, sums(x) AS a FROM plain ASSUMING ORDER t) ASSUMING ORDER t",
            "SELECT sum(x) OVER (ORDER BY t, rowid ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) FROM plain ORDER BY t, rowid".into(),
            "no sort: the tuples come",
        ),
        (
            "SELECT a.x, prev(b.t) FROM indexed a JOIN appended b ON a.t = b.t ASSUMING ORDER a.x WHERE b.x = 3",
            "SELECT a.x, lag(b.t) OVER (ORDER BY a.x, a.rowid, b.rowid) FROM plain a JOIN plain b ON a.t = b.t WHERE b.x = 3 ORDER BY a.x, a.rowid, b.rowid".into(),
            "in the order of a.x",
        ),
    ] {
        let (plan, expected) = (explain(&database, sql), texts(&run(&database, &plain, &exact()).rows));
        assert!(plan.contains(remark), "{sql}\n{plan}");
        assert!([seeded(1), exact()].iter().all(|options| texts(&run_as_asked(&database, sql, options).rows) == expected), "{sql}");
    }
}

#[test]
fn one_long_vector_needs_little_memory() {
    let database = Scratch::new();
    run(
        &database,
        "CREATE TABLE t AS SELECT value * 7919 % 2000003 / 2 AS t, value % 10 AS x FROM range(2000000)",
        &seeded(1),
    );
    let tight = Database::open_with(
        database.store().directory(),
        Resources { memory_bytes: 16 << 20, ..Resources::default() },
    )
    .unwrap();
    let last = run(
        &tight,
        "SELECT max(sums(x)), count(*) FROM t ASSUMING ORDER t WHERE mins(3, x) >= 0",
        &seeded(1),
    );
    assert_eq!(
        (texts(&last.rows).concat(), last.notes),
        (vec!["9000000".to_owned(), "2000000".to_owned()], Vec::new())
    );
}

#[test]
fn band_joins_equal_the_cross_product() {
    let database = tables(&rows(3000, 4));
    run(
        &database,
        "CREATE TABLE times AS SELECT g, x, t * 0.1e0 AS f, t * 0.01 AS d, DATE '2020-01-01' + t AS day, to_timestamp_seconds(t * 3600) AS at FROM plain",
        &seeded(1),
    );
    for (table, band) in [
        ("plain", "abs(a.t - b.t) <= 3 AND a.g <> b.g"),
        ("plain", "b.t BETWEEN a.t + 2 AND a.t + 3"),
        ("plain", "a.t - b.t < 10 AND 5 > b.t - a.t AND a.x % 2 = b.x % 2"),
        ("times", "distance(a.f, b.f) <= 0.3"),
        ("times", "a.d - 0.02 <= b.d AND b.d <= a.d"),
        ("times", "b.day - a.day BETWEEN -1 AND 4"),
        ("times", "b.at >= a.at - INTERVAL '1 day' AND b.at - a.at <= INTERVAL '2 hours'"),
    ] {
        for join in ["JOIN", "LEFT JOIN"] {
            let sql = format!(
                "SELECT count(*), sum(a.x), sum(b.x) FROM {table} a {join} {table} b ON {band}"
            );
            assert!(explain(&database, &sql).contains("bands"), "{sql}");
            assert_same_rows(
                &run_as_asked(&database, &sql, &seeded(1)).rows,
                &run(&database, &sql, &exact()).rows,
                &sql,
            );
        }
    }
}

#[test]
fn bounds_hold_above_an_ordered_query() {
    let database = tables(&rows(40_000, 5));
    for sql in [
        "SELECT avg(best) FROM (SELECT max(x - mins(x)) AS best FROM plain ASSUMING ORDER t WHERE g > 20 GROUP BY g)",
        "SELECT avg(len) FROM (SELECT count(*) AS len FROM plain ASSUMING ORDER g, t WHERE g > 20 GROUP BY g, sums(deltas(t) > 5000))",
    ] {
        let truth = run(&database, sql, &exact());
        let holds = |&seed: &u64| {
            Comparison::new(
                &run(&database, sql, &Options { fraction: Some(0.3), ..seeded(seed) }),
                &truth,
            )
            .unwrap()
            .coverage()
                == (1, 1)
        };
        let held = (0..400).filter(holds).count();
        assert!(held >= 372, "{held} of 400 held\n{sql}");
    }
}

#[test]
fn groups_keep_only_their_own_text() {
    let database = Scratch::new();
    // The rows of group g are g and g + 4000, and the later one has the lesser text.
    database.load_query(
        "t",
        "SELECT value AS id, value % 4000 AS g, repeat('text ', 20) || (19999 - value) AS s FROM range(8000)",
    );
    let resources = Resources { memory_bytes: 64 << 20, ..Resources::default() };
    let tight = Database::open_with(database.store().directory(), resources).unwrap();
    for (inner, expected) in [
        ("SELECT g, min(struct(s, id))['c1'] AS id FROM t GROUP BY g", 4000),
        ("SELECT g, max(struct(s, id))['c1'] AS id FROM t GROUP BY g", 0),
        (
            "SELECT g, (min(struct(make_array(s), id)) FILTER (WHERE id < 4000))['c1'] AS id FROM t GROUP BY g",
            0,
        ),
        ("SELECT g, min(struct(nullif(id // 4000, 1), id, s))['c1'] AS id FROM t GROUP BY g", 0),
        ("SELECT g, max(mins(id)) AS id FROM t ASSUMING ORDER s GROUP BY g", 4000),
    ] {
        let sql = format!("SELECT id - g, count(*) FROM ({inner}) GROUP BY 1");
        for options in [seeded(1), exact()] {
            let rows = texts(&run_as_asked(&tight, &sql, &options).rows);
            assert_eq!(rows, [[expected.to_string(), "4000".into()]], "{sql}");
        }
    }
}
