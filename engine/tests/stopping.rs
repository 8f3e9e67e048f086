//! Stop rules, cancellation, seeds and the twin.

use std::time::Duration;

use dbo_engine::{Comparison, Error, Options, Snapshot, State, Statement};

use crate::support::{Scratch, exact, run, seeded, small_tpch};

const BY_FLAG: &str = "SELECT l_returnflag, sum(l_extendedprice) AS total FROM lineitem GROUP BY 1";

#[test]
fn a_seed_repeats_every_snapshot_on_any_number_of_threads() {
    let doubles = "SELECT l_suppkey, sum(l_extendedprice / l_quantity) FROM lineitem GROUP BY 1";
    let many_groups = "SELECT l_orderkey, l_shipmode, count(*) FROM lineitem GROUP BY ROLLUP (l_orderkey, l_shipmode)";
    let nested = dbo_tpch::query(13, 0.1).unwrap();
    let databases = [1, 2, 5].map(small_tpch);
    for sql in dbo_tpch::DEMO_QUERIES.map(|(_, sql)| sql).into_iter().chain([
        doubles,
        many_groups,
        &nested,
    ]) {
        let history = |database: usize, seed| -> Vec<_> {
            let snapshots =
                databases[database].query(sql, &seeded(seed)).unwrap().map(Result::unwrap);
            snapshots.map(|snapshot| (snapshot.progress, snapshot.rows, snapshot.bounds)).collect()
        };
        let first = history(0, 7);
        assert!(first == history(1, 7) && first == history(2, 7), "{sql}");
        assert!(first != history(0, 8), "{sql}");
    }
}

#[test]
fn the_error_rule_stops_at_the_first_snapshot_that_meets_it() {
    let (database, sql) = (small_tpch(2), format!("{BY_FLAG} ERROR WITHIN 2%"));
    let mut snapshots: Vec<_> =
        database.query(&sql, &seeded(3)).unwrap().map(Result::unwrap).collect();
    let last = snapshots.pop().unwrap();
    assert!(
        snapshots.iter().all(|snapshot| snapshot.relative_error().is_none_or(|error| error > 0.02))
    );
    assert!(
        last.state == State::Stopped && (0.018..=0.02).contains(&last.relative_error().unwrap())
    );
    assert_eq!(run(&database, &sql, &seeded(3)).bounds, last.bounds);
}

#[test]
fn the_first_rule_that_is_met_wins() {
    let database = small_tpch(2);
    let by_fraction =
        run(&database, BY_FLAG, &Options { fraction: Some(0.05), error: Some(1e-6), ..seeded(1) });
    assert!(by_fraction.state == State::Stopped && (0.05..0.051).contains(&by_fraction.progress));
    let by_time = run(
        &database,
        BY_FLAG,
        &Options { time: Some(Duration::ZERO), fraction: Some(0.5), ..seeded(1) },
    );
    assert!(
        by_time.state == State::Stopped
            && by_time.progress < 0.01
            && by_time.relative_error().is_some()
    );
    assert_eq!(
        run(&database, BY_FLAG, &Options { fraction: Some(1.0), ..seeded(1) }).state,
        State::Exact
    );
}

#[test]
fn set_lasts_for_the_script_and_a_clause_for_its_statement() {
    let script = format!(
        "SET error = '5%'; SET seed = 7; SET confidence TO 0.9;
         {BY_FLAG} at confidence 99.9% error within 3% WITHIN 1.5 SECONDS; {BY_FLAG}; RESET error; {BY_FLAG} WITHIN 20 milliseconds"
    );
    let (database, mut options) = (small_tpch(1), Options::default());
    let statements = Statement::split(&script).unwrap();
    let queries = statements
        .iter()
        .filter_map(|statement| database.execute(statement, &mut options).unwrap());
    let found: Vec<_> = queries.map(|query| query.options().clone()).collect();
    let set = Options { error: Some(0.05), confidence: 0.9, ..seeded(7) };
    let clauses = Options {
        error: Some(0.03),
        confidence: 0.999,
        time: Some(Duration::from_millis(1500)),
        ..seeded(7)
    };
    assert_eq!(
        found,
        [
            clauses,
            set.clone(),
            Options { error: None, time: Some(Duration::from_millis(20)), ..set }
        ]
    );
}

#[test]
fn settings_out_of_range_are_refused() {
    for (name, value) in [
        ("error", "5"),
        ("error", "0%"),
        ("error", "nan"),
        ("confidence", "100%"),
        ("fraction", "-1%"),
        ("time", "5"),
        ("seed", "-1"),
        ("twin", "maybe"),
        ("erorr", "1%"),
    ] {
        let mut options = Options::default();
        assert!(
            matches!(options.set(name, value), Err(Error::Setting(message)) if message.contains(name)),
            "{name} {value}"
        );
        assert_eq!(options, Options::default());
    }
}

#[test]
fn what_cannot_be_bounded_never_meets_the_error_rule() {
    let database = small_tpch(2);
    for sql in [
        "SELECT CASE WHEN count(*) > 5 THEN 1 ELSE 0 END FROM lineitem",
        "SELECT coalesce(nullif(round(avg(l_quantity)), 26), 0) FROM lineitem",
        "SELECT sum(1 / (l_extendedprice::double - 20000.005)) FROM lineitem",
        "SELECT count(*) FROM lineitem WHERE l_orderkey = 7",
        "SELECT count(*) FROM lineitem WHERE l_orderkey < 0",
        "SELECT l_shipmode FROM lineitem GROUP BY 1 HAVING count(*) > 5",
    ] {
        let snapshots: Vec<Snapshot> = database
            .query(sql, &Options { error: Some(0.5), ..seeded(1) })
            .unwrap()
            .map(Result::unwrap)
            .collect();
        assert_eq!(snapshots.last().unwrap().state, State::Exact, "{sql}");
        assert!(snapshots.iter().all(|snapshot| {
            (0..snapshot.rows.num_rows()).all(|row| snapshot.cell_bounds(row, 0).is_none())
        }));
    }
}

#[test]
fn undecided_rows_hold_back_the_error_rule() {
    // Returned and accepted lines are about equally many; lines not yet returned are twice as many.
    let database = small_tpch(2);
    let stop = |tail: &str| {
        let sql = format!(
            "SELECT l_returnflag, count(*) AS n FROM lineitem GROUP BY 1 {tail} ERROR WITHIN 20%"
        );
        run(&database, &sql, &seeded(1)).progress
    };
    assert!(stop("ORDER BY n DESC LIMIT 1") < 0.01 && stop("HAVING n > 220000") < 0.01);
    assert!(stop("ORDER BY n DESC LIMIT 2") > 0.3 && stop("HAVING n > 148000") > 0.3);
    let sql = "SELECT l_returnflag, count(*) AS n FROM lineitem GROUP BY 1 ORDER BY n DESC LIMIT 2";
    assert_eq!(run(&database, sql, &Options { fraction: Some(0.02), ..seeded(1) }).undecided, [1]);
}

#[test]
fn cancelling_keeps_the_last_estimate() {
    let database = small_tpch(2);
    let mut query = database.query(BY_FLAG, &seeded(1)).unwrap();
    let before = query.nth(3).unwrap().unwrap();
    query.handle().cancel();
    let last = query.next().unwrap().unwrap();
    assert_eq!((last.state, last.rows, last.bounds), (State::Stopped, before.rows, before.bounds));
    assert!(query.next().is_none());
}

#[test]
fn cancelling_ends_a_query_that_would_run_for_days_on_either_engine() {
    let database = small_tpch(2);
    let endless = "SELECT sum(a.l_tax * b.l_tax * c.l_tax) FROM lineitem a, lineitem b, lineitem c";
    for options in [Options::default(), exact()] {
        let query = database.query(endless, &options).unwrap();
        let handle = query.handle();
        std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(100));
            handle.cancel();
        });
        assert!(matches!(
            query.finish(),
            Err(Error::Cancelled) | Ok(dbo_engine::Snapshot { state: State::Stopped, .. })
        ));
    }
}

#[test]
fn the_twin_gives_the_truth_beside_a_stopped_estimate() {
    let database = small_tpch(2);
    let mut query =
        database.query(BY_FLAG, &Options { twin: true, fraction: Some(0.2), ..seeded(1) }).unwrap();
    let (estimate, twin) = (query.next_final().unwrap().unwrap(), query.twin().unwrap().unwrap());
    let truth = run(&database, &format!("{BY_FLAG} ORDER BY 1"), &exact()).numbers(1).unwrap();
    let comparison = Comparison::new(&estimate, &twin).unwrap();
    assert_eq!(
        comparison.cells.iter().map(|cell| cell.truth).collect::<Vec<_>>(),
        truth.values().to_vec()
    );
    assert!(comparison.worst_error().is_some_and(|error| 0.0 < error && error < 0.05));
}

#[test]
fn a_running_query_keeps_its_version_of_a_table() {
    let database = Scratch::new();
    database.load_query("t", "SELECT value AS x FROM range(50000)");
    let mut query = database.query("SELECT count(*) FROM t WHERE x % 7 < 7", &seeded(1)).unwrap();
    query.next().unwrap().unwrap();
    database.load_query("t", "SELECT 1 AS x");
    assert_eq!(query.finish().unwrap().numbers(0).unwrap().value(0), 50_000.0);
    assert_eq!(
        run(&database, "SELECT count(*) FROM t", &seeded(1)).numbers(0).unwrap().value(0),
        1.0
    );
}
