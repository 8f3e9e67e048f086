//! Joins of large tables without indexes, while all are sampled, and when they do not fit in memory.

use dbo_engine::{Comparison, Database, Options, Resources, Snapshot};

use crate::support::{Scratch, assert_same_rows, exact, run, run_online, seeded, small_tpch};

const SEEDS: u64 = 400;

fn unindexed(seed: u64) -> Options {
    Options { no_index: true, ..seeded(seed) }
}

/// The share of bounds that hold at one snapshot, and their mean reported variance over the one
/// observed, for the first cell.
fn measure(database: &Database, sql: &str, snapshot: usize) -> (f64, f64) {
    let truth = run(database, sql, &exact());
    let (mut held, mut reported, mut observed) = (0.0, 0.0, 0.0);
    for seed in 0..SEEDS {
        let estimate: Snapshot =
            database.query(sql, &unindexed(seed)).unwrap().nth(snapshot).unwrap().unwrap();
        assert!(estimate.progress < 0.15, "the ripple join had ended\n{sql}");
        let cell = Comparison::new(&estimate, &truth).unwrap().cells[0];
        held += f64::from(cell.holds.expect("bounds"));
        reported += (estimate.cell_bounds(0, 0).unwrap().reach_from(cell.estimate) / 2.045).powi(2);
        observed += (cell.estimate - cell.truth).powi(2);
    }
    (held / SEEDS as f64, reported / observed)
}

/// Three tables of 70,000 rows, whose keys are scrambled functions of their row numbers.
fn tables() -> Scratch {
    let database = Scratch::new();
    for (name, factor) in [("a", 7919), ("b", 104_729), ("c", 1_299_709)] {
        let select = format!(
            "SELECT value AS id, value * {factor} % 70000 AS other, value * {factor} % 70000 % 9000 AS shared,
                    CAST(floor(exp(value * {factor} % 70000 / 70000 * ln(70000))) AS BIGINT) AS zipf, 1 + value % 97 AS amount
             FROM range(70000)"
        );
        database.load_query(name, &select);
    }
    database
}

#[test]
fn bounds_hold_and_are_not_much_too_wide() {
    let database = tables();
    for sql in [
        "SELECT sum(a.amount) FROM a JOIN b ON a.other = b.id",
        "SELECT avg(a.amount + b.amount) FROM a JOIN b ON a.other = b.id WHERE b.amount > 20",
        "SELECT count(*) FROM a JOIN b ON a.shared = b.shared",
        "SELECT sum(c.amount) FROM a JOIN b ON a.shared = b.shared JOIN c ON b.shared = c.shared",
        "SELECT sum(twin.amount) FROM a JOIN a twin ON a.id = twin.id JOIN b ON a.other = b.id",
    ] {
        let (coverage, variance_ratio) = measure(&database, sql, 1);
        assert!(
            coverage >= 0.93 && variance_ratio <= 2.0,
            "{coverage} held with {variance_ratio} times the variance\n{sql}"
        );
    }
}

#[test]
fn bounds_allow_for_a_heavy_key_that_the_sample_has_missed() {
    let (coverage, _) =
        measure(&tables(), "SELECT sum(b.amount) FROM a JOIN b ON a.zipf = b.id", 1);
    assert!(coverage >= 0.93, "{coverage}");
}

#[test]
fn the_stream_takes_over_and_ends_exact_on_any_number_of_threads() {
    let databases = [1, 3].map(small_tpch);
    let tpch = [3, 5, 9, 12].map(|number| dbo_tpch::query(number, 0.1).unwrap());
    for sql in dbo_tpch::DEMO_QUERIES[1..]
        .iter()
        .map(|(_, sql)| *sql)
        .chain(tpch.iter().map(String::as_str))
    {
        let [one, three] = databases.each_ref().map(|database| {
            let snapshots = database.query(sql, &unindexed(1)).unwrap().map(Result::unwrap);
            snapshots
                .map(|snapshot| (snapshot.progress, snapshot.rows, snapshot.bounds))
                .collect::<Vec<_>>()
        });
        assert!(
            one == three && one[0].0 < 0.02 && one.is_sorted_by_key(|(progress, ..)| *progress),
            "{sql}"
        );
        assert_same_rows(
            &run_online(&databases[0], sql, &unindexed(2)).rows,
            &run(&databases[0], sql, &exact()).rows,
            sql,
        );
    }
}

fn cramped(database: &Database) -> Database {
    Database::open_with(
        database.store().directory(),
        Resources { memory_bytes: 1 << 20, ..database.resources() },
    )
    .unwrap()
}

#[test]
fn joins_that_do_not_fit_run_in_levels_to_the_exact_answer() {
    let (tpch, tables) = (small_tpch(2), tables());
    let one_heavy_key = "SELECT count(*), sum(b.amount) FROM a JOIN b ON a.id = b.id // 60000";
    let no_equality = "SELECT count(*) FROM a, b WHERE a.id < 30 AND a.amount < b.amount";
    let heavy_outer = "SELECT count(*), sum(b.amount) FROM a LEFT JOIN b ON a.id = b.id // 60000 AND a.amount < b.amount";
    let chain = "SELECT a.amount, sum(c.amount) FROM a JOIN b ON a.other = b.id LEFT JOIN c ON b.zipf = c.other + 5 GROUP BY 1";
    let q9 = dbo_tpch::query(9, 0.1).unwrap();
    let synthetic = [(one_heavy_key, 2), (heavy_outer, 2), (no_equality, 2), (chain, 3)];
    let cases = synthetic
        .map(|(sql, levels)| (&*tables, sql, levels))
        .into_iter()
        .chain([(&tpch, &*q9, 2)]);
    for (database, sql, levels) in cases {
        let last = run_online(&cramped(database), sql, &unindexed(1));
        assert!(last.levels >= levels, "{} levels\n{sql}", last.levels);
        assert_same_rows(&last.rows, &run(database, sql, &exact()).rows, sql);
    }
}

#[test]
fn bounds_hold_in_the_last_level() {
    let tables = tables();
    let database = cramped(&tables);
    for key in ["a.other = b.id", "a.shared = b.shared", "a.zipf = b.id", "a.id = b.zipf"] {
        let sql = format!("SELECT sum(a.amount * b.amount) FROM a JOIN b ON {key}");
        let truth = run(&tables, &sql, &exact());
        let holds = |&seed: &u64| {
            let estimate =
                run(&database, &sql, &Options { fraction: Some(0.92), ..unindexed(seed) });
            assert!(estimate.level == 2 && estimate.bounds.is_some());
            Comparison::new(&estimate, &truth).unwrap().cells[0].holds.expect("bounds")
        };
        let held = (0..SEEDS).filter(holds).count();
        assert!(held as f64 >= 0.93 * SEEDS as f64, "{held} held\n{sql}");
    }
}

#[test]
fn the_last_level_takes_over_only_once_it_has_bounds() {
    let (tables, sql) = (tables(), "SELECT sum(a.amount) FROM a JOIN b ON a.other = b.id");
    let snapshots: Vec<_> =
        cramped(&tables).query(sql, &unindexed(1)).unwrap().map(Result::unwrap).collect();
    assert!(
        snapshots[0].level == 1
            && snapshots.iter().filter(|snapshot| snapshot.level == 2).count() > 3
    );
    assert!(snapshots.iter().all(|snapshot| snapshot.relative_error().is_some()));
}
