//! What every query gains from the one driver: dependencies that run once, parts, and measurements.

use std::time::Duration;

use dbo_engine::{Database, Engine, Error, Options, Output, State};

use crate::support::{
    assert_same_rows, exact, explain, run, run_as_asked, seeded, small_tpch, texts,
};

/// It would take days.
const ENDLESS: &str =
    "SELECT sum(a.l_tax * b.l_tax * c.l_tax) FROM lineitem a, lineitem b, lineitem c";

fn analysed(database: &Database, sql: &str) -> Vec<String> {
    texts(&run(database, &format!("EXPLAIN ANALYZE {sql}"), &seeded(1)).rows).concat()
}

/// The rows that were measured on each line that has this `text`.
fn rows_at(lines: &[String], text: &str) -> Vec<String> {
    let measured = lines
        .iter()
        .filter(|line| line.contains(text))
        .filter_map(|line| line.split_once("[rows: "));
    measured.map(|(_, rest)| rest.split(',').next().unwrap().to_owned()).collect()
}

#[test]
fn explain_runs_no_subquery() {
    let database = small_tpch(2);
    for sql in [
        format!("SELECT count(*) FROM orders WHERE o_totalprice > ({ENDLESS})"),
        format!("SELECT count(*) FROM orders, ({ENDLESS})"),
        format!("WITH w AS ({ENDLESS}) SELECT * FROM w a, w b"),
        format!("SELECT bit_or(o_custkey) FROM orders, ({ENDLESS}) e(s) WHERE s > o_totalprice"),
    ] {
        assert_eq!(explain(&database, &sql).matches("is computed once").count(), 1, "{sql}");
    }
}

#[test]
fn explain_analyze_counts_the_rows_of_each_operator() {
    let database = small_tpch(2);
    let count = |rows: &str| {
        texts(&run(&database, &format!("SELECT count(*) FROM {rows}"), &exact()).rows).concat()
    };
    let join = "orders LEFT JOIN lineitem ON o_orderkey = l_orderkey AND l_tax = 0 WHERE o_orderstatus = 'F'";
    let lines = analysed(
        &database,
        &format!("SELECT o_orderpriority, count(l_tax) FROM {join} GROUP BY 1"),
    );
    assert_eq!(rows_at(&lines, "read orders"), count("orders WHERE o_orderstatus = 'F'"));
    assert_eq!(rows_at(&lines, "left join lineitem"), count(join));
    assert_eq!(rows_at(&lines, "Online aggregation"), ["5"]);

    let lines = analysed(
        &database,
        "SELECT avg(n) FROM (SELECT count(*) AS n FROM orders GROUP BY o_custkey)",
    );
    assert_eq!(rows_at(&lines, "stage 1"), count("(SELECT DISTINCT o_custkey FROM orders)"));
}

#[test]
fn a_with_query_is_computed_once_whatever_its_readers_filter() {
    let database = small_tpch(2);
    let sql = "WITH years AS (SELECT year(o_orderdate) AS y, count(*) AS n FROM orders GROUP BY 1)
        SELECT a.y, b.n - a.n FROM years a JOIN years b ON a.y + 1 = b.y
        WHERE a.y > 1993 AND b.y < 1998 AND a.n > (SELECT min(n) FROM years)";
    assert_eq!(rows_at(&analysed(&database, sql), "read orders"), ["150000"]);
    assert_same_rows(
        &run_as_asked(&database, sql, &seeded(1)).rows,
        &run(&database, sql, &exact()).rows,
        sql,
    );
}

#[test]
fn an_endless_result_gives_its_first_parts() {
    let sql = "SELECT a.l_comment, b.l_orderkey FROM lineitem a, lineitem b";
    for options in [seeded(1), exact()] {
        let mut query = small_tpch(2).query(sql, &options).unwrap();
        for _ in 0..3 {
            assert!(
                matches!(query.next_output(true), Some(Ok(Output::Part(part))) if part.rows.num_rows() > 0)
            );
        }
        query.handle().cancel();
        assert!(
            matches!(query.next_output(true), Some(Ok(Output::Snapshot(last))) if last.state == State::Stopped)
        );
        assert!(query.next_output(true).is_none());
    }
}

#[test]
fn a_time_rule_and_a_cancellation_end_a_subquery() {
    let database = small_tpch(2);
    let sql = format!("SELECT count(*) AS n FROM orders WHERE o_totalprice > ({ENDLESS})");
    let last = run(&database, &sql, &Options { time: Some(Duration::from_millis(1)), ..seeded(1) });
    assert_eq!((last.state, last.rows.num_rows()), (State::Stopped, 0));
    assert_eq!(last.rows.schema().field(0).name(), "n");
    assert!(last.notes[0].contains("time was up"), "{:?}", last.notes);

    let query = database.query(&sql, &seeded(1)).unwrap();
    let handle = query.handle();
    let waiting = std::thread::spawn(|| query.finish());
    // The endless query holds its own threads, so this one ends whether or not that has begun.
    assert_eq!(texts(&run(&database, "SELECT count(*) FROM nation", &seeded(1)).rows), [["25"]]);
    handle.cancel();
    assert!(matches!(waiting.join().unwrap(), Err(Error::Cancelled)));
}

#[test]
fn a_time_rule_ends_a_query_that_has_no_estimate() {
    let sql = ENDLESS.replace("sum(a.l_tax", "bit_or(a.l_partkey").replace("l_tax", "l_linenumber");
    let options = Options { time: Some(Duration::from_millis(1)), ..seeded(1) };
    let last = run(&small_tpch(2), &sql, &options);
    assert_eq!((last.engine, last.state, last.rows.num_rows()), (Engine::Exact, State::Stopped, 0));
    assert!(last.notes.iter().any(|note| note.contains("time was up")), "{:?}", last.notes);
}

#[test]
fn an_outer_join_on_a_false_condition_matches_nothing() {
    let sql = "SELECT count(*), count(b.l_tax) FROM lineitem a LEFT JOIN lineitem b ON a.l_orderkey = b.l_orderkey AND 1 = 0";
    assert_eq!(texts(&run_as_asked(&small_tpch(2), sql, &seeded(1)).rows), [["600572", "0"]]);
}
