//! Bounds and decisions where a few rows, or a group that is still unseen, decide the answer.

use dbo_engine::{Database, Options, State};

use crate::rare_cases::{CASES, ZONED_CASES};
use crate::support::{Scratch, exact, run, seeded, small_tpch, texts};

const ROWS: usize = 200_000;
const SEEDS: u64 = 100;

/// Each case must also have bounds at the `fraction`, and its own rule must read at most `max_read`.
fn assert_covered(cases: &[(usize, Option<f64>, f64)]) {
    for &(number, fraction, max_read) in cases {
        let (case, scratch) = (&CASES[number], Scratch::new());
        let database = case.load(&scratch, ROWS).unwrap();
        let outcome = case.run(&database, case.fraction, SEEDS).unwrap();
        assert!(
            outcome.is_covered() && outcome.read <= max_read + 1e-9,
            "{}: {outcome:?}",
            case.name
        );
        let early = match fraction {
            None => continue,
            _ if fraction == case.fraction => outcome,
            _ => case.run(&database, fraction, SEEDS).unwrap(),
        };
        assert!(early.is_covered() && early.bounded >= 0.9, "{}: {early:?}", case.name);
    }
}

#[test]
fn bounds_hold_where_zones_differ() {
    for case in &ZONED_CASES {
        let scratch = Scratch::new();
        let database = case.load(&scratch, 2 * ROWS).unwrap();
        for fraction in [None, Some(0.2)] {
            let outcome = case.run(&database, fraction, 2 * SEEDS).unwrap();
            assert!(outcome.is_covered() && outcome.bounded >= 0.9, "{}: {outcome:?}", case.name);
        }
    }
}

#[test]
fn windows_and_limits_wait_for_unseen_groups() {
    assert_covered(&[
        (0, Some(0.5), 0.5),
        (1, None, 1.0),
        (2, Some(0.5), 0.6),
        (3, Some(0.1), 0.6),
    ]);
}

#[test]
fn tails_of_durations_fields_and_lengths_are_in_the_head() {
    assert_covered(&[(4, Some(0.02), 0.05), (5, Some(0.02), 0.05), (6, Some(0.02), 0.05)]);
}

#[test]
fn inner_aggregates_and_windows_allow_for_a_rare_long_group() {
    assert_covered(&[(7, Some(0.2), 1.0), (8, Some(0.2), 1.0)]);
}

#[test]
fn extremes_and_quantiles_allow_for_rounding_fan_outs_and_ties() {
    assert_covered(&[(9, Some(0.05), 0.06), (10, Some(0.02), 0.03), (11, Some(0.1), 1.0)]);
}

#[test]
fn the_last_level_allows_for_keys_that_it_has_not_met() {
    assert_covered(&[(12, Some(0.7), 0.8)]);
}

#[test]
fn head_rows_do_not_raise_a_quantile_after_a_join() {
    let scratch = Scratch::new();
    let database = CASES[10].load(&scratch, ROWS).unwrap();
    let sql = "SELECT quantile_cont(x, 0.9) FROM t JOIN pairs ON t.k = pairs.k";
    let [estimate, truth] = [Options { fraction: Some(0.02), ..seeded(1) }, exact()]
        .map(|options| run(&database, sql, &options).numbers(0).unwrap().value(0));
    assert!((estimate / truth - 1.0).abs() < 0.2, "{estimate} for {truth}");
}

fn stop(database: &Database, sql: &str) -> (State, f64) {
    let last = run(database, sql, &Options { error: Some(0.2), ..seeded(1) });
    (last.state, last.progress)
}

#[test]
fn queries_stop_early_if_no_unseen_group_can_matter() {
    let database = small_tpch(1);
    for sql in [
        // Only four of the six pairs exist, but a share of the total does not depend on that.
        "SELECT l_returnflag, l_linestatus, 100 * count(*) / sum(count(*)) OVER () FROM lineitem WHERE l_shipmode <> 'AIR' GROUP BY 1, 2",
        "SELECT l_returnflag, l_linestatus, count(*) FROM lineitem GROUP BY 1, 2 ORDER BY 1, 2 LIMIT 10",
        "SELECT l_returnflag, l_linestatus, count(*) FROM lineitem GROUP BY 1, 2 ORDER BY 1, 2 LIMIT 1",
        "SELECT l_shipmode, avg(sum(l_tax)) OVER () FROM lineitem WHERE l_shipmode LIKE '%AI%' GROUP BY 1",
        "SELECT l_shipmode, count(*) FROM lineitem GROUP BY ROLLUP (l_shipmode) ORDER BY 1 LIMIT 2 OFFSET 1",
        "SELECT 'all', CASE WHEN l_tax < l_discount THEN 'low' ELSE 'high' END, avg(count(*)) OVER () FROM lineitem GROUP BY 1, 2",
        "SELECT sum(l_linenumber + 1) // 1000 FROM lineitem",
        "SELECT l_orderkey % 3 AS k, avg(count(*)) OVER () FROM lineitem GROUP BY 1",
        "SELECT y, count(*) / lag(count(*)) OVER (ORDER BY y) FROM (SELECT year(l_shipdate) AS y FROM lineitem WHERE l_shipdate >= '1995-01-01') GROUP BY y",
        "SELECT n_name, avg(l_tax) FROM lineitem, supplier, nation, region
         WHERE l_suppkey = s_suppkey AND s_nationkey = n_nationkey AND n_regionkey = r_regionkey AND r_name = 'ASIA'
         GROUP BY 1 ORDER BY 1 LIMIT 2",
        // The groups cannot be listed, but none that is unseen could have the largest count.
        "SELECT CASE WHEN l_comment < 'r' THEN l_linestatus || l_linestatus ELSE 'z' || l_returnflag END, count(*) FROM lineitem
         WHERE l_linestatus = 'O' GROUP BY 1 ORDER BY 2 DESC LIMIT 1",
    ] {
        let (state, progress) = stop(&database, sql);
        assert!(state == State::Stopped && progress < 0.2, "{progress}\n{sql}");
    }
}

#[test]
fn the_periods_of_a_timestamp_are_known_from_its_range() {
    let scratch = Scratch::new();
    let database = CASES[2].load(&scratch, ROWS).unwrap();
    for key in
        ["date_trunc('quarter', ts)", "to_char(ts, '%Y-%m')", "hour(ts)", "month(CAST(ts AS DATE))"]
    {
        let sql = format!(
            "SELECT {key}, avg(count(*)) OVER () FROM t WHERE ts >= '2024-01-01' AND ts < '2024-07-01' GROUP BY 1"
        );
        let (state, progress) = stop(&database, &sql);
        assert!(state == State::Stopped && progress < 0.2, "{progress}\n{sql}");
    }
}

#[test]
fn conditions_on_the_parts_of_a_timestamp_leave_out_periods() {
    let scratch = Scratch::new();
    let database = CASES[2].load(&scratch, ROWS).unwrap();
    for (key, condition) in
        [("hour(ts)", "hour(ts) BETWEEN 9 AND 17"), ("month(ts)", "month(ts) BETWEEN 7 AND 11")]
    {
        let sql =
            format!("SELECT {key}, avg(count(*)) OVER () FROM t WHERE {condition} GROUP BY 1");
        let (state, progress) = stop(&database, &sql);
        assert!(state == State::Stopped && progress < 0.2, "{progress}\n{sql}");
    }
}

#[test]
fn nothing_is_decided_that_a_single_unseen_row_would_change() {
    let database = Scratch::new();
    database.load_query("t", "SELECT CASE WHEN value = 77 THEN 1500000 ELSE value % 4 * 1000000 END AS k, CASE WHEN value = 77 THEN 9 ELSE value % 4 + value % 3 END AS x FROM range(100000)");
    for sql in [
        "SELECT k, avg(x) FROM t GROUP BY k ORDER BY 2 DESC LIMIT 1",
        "SELECT k, count(*) FROM t GROUP BY k ORDER BY 2 LIMIT 1",
        "SELECT k, count(*) FROM t GROUP BY k ORDER BY k OFFSET 3",
        "SELECT k, sum(count(*)) OVER (ORDER BY k ROWS 1 PRECEDING) FROM t GROUP BY k ORDER BY k",
        "SELECT k, lead(k) OVER (ORDER BY k) FROM t GROUP BY k ORDER BY k",
    ] {
        let last = run(&database, sql, &Options { error: Some(0.2), ..seeded(1) });
        assert_eq!(texts(&last.rows), texts(&run(&database, sql, &exact()).rows), "{sql}");
        let early = run(&database, sql, &Options { fraction: Some(0.05), ..seeded(1) });
        let is_explained = |note: &String| {
            note.contains("depends on which groups") || note.contains("LIMIT or OFFSET")
        };
        assert!(early.notes.iter().any(is_explained), "{:?}\n{sql}", early.notes);
    }
}
