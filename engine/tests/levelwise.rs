//! Joins of large tables without indexes, while all are sampled, and when they do not fit in memory.

use dbo_engine::{Database, Interval, Options, Snapshot, State};

use crate::support::{
    Scratch, assert_same_rows, exact, limited, run, run_online, seeded, small_tpch, texts,
};

const SEEDS: u64 = 400;

fn first_number(snapshot: &Snapshot) -> f64 {
    snapshot.numbers(0).unwrap().value(0)
}

fn unindexed(seed: u64) -> Options {
    Options { no_index: true, ..seeded(seed) }
}

/// Three tables of 70,000 rows, and six of 12,000, whose keys are scrambled row numbers.
fn tables() -> Scratch {
    let database = Scratch::new();
    let large = ["a", "b", "c"].map(|name| (name.to_owned(), 70_000));
    let small = (1..=6).map(|number| (format!("t{number}"), 12_000));
    let factors =
        [7919, 104_729, 1_299_709, 611_953, 15_485_863, 224_737, 350_377, 479_909, 746_773];
    for ((name, rows), factor) in large.into_iter().chain(small).zip(factors) {
        let other = format!("(value * {factor} % {rows})");
        let select = format!(
            "SELECT value AS id, {other} AS other, {other} % 9000 AS shared, {other} // 2 AS pair,
                    CAST(floor(exp({other} / {rows} * ln({rows}))) AS BIGINT) AS zipf, 1 + value % 97 AS amount,
                    'key ' || {other} AS label
             FROM range({rows})"
        );
        database.load_query(&name, &select);
    }
    database
}

/// Intervals, beside the truth that they are meant to hold.
#[derive(Default)]
struct Tally {
    intervals: f64,
    held: f64,
    reported_variance: f64,
    observed_variance: f64,
}

impl Tally {
    fn add(&mut self, estimate: f64, bounds: Option<Interval>, truth: f64) {
        let Some(bounds) = bounds else { return };
        self.intervals += 1.0;
        self.held += f64::from(bounds.contains(truth));
        self.reported_variance += (bounds.reach_from(estimate) / 2.045).powi(2);
        self.observed_variance += (estimate - truth).powi(2);
    }

    fn check(&self, what: &str, sql: &str) {
        let (coverage, ratio) =
            (self.held / self.intervals, self.reported_variance / self.observed_variance);
        println!(
            "{:5.1}% of {:6}, {ratio:.2} times the variance: {what} of {sql}",
            100.0 * coverage,
            self.intervals
        );
        assert!(
            self.intervals >= SEEDS as f64 / 2.0 && coverage >= 0.93 && ratio <= 2.0,
            "{what} of {sql}"
        );
    }
}

#[test]
fn the_ripple_join_has_bounds_that_hold_and_are_not_much_too_wide() {
    let database = tables();
    for sql in [
        "SELECT sum(a.amount) FROM a JOIN b ON a.other = b.id",
        "SELECT avg(a.amount + b.amount) FROM a JOIN b ON a.other = b.id WHERE b.amount > 20",
        "SELECT count(*) FROM a JOIN b ON a.shared = b.shared",
        "SELECT sum(c.amount) FROM a JOIN b ON a.shared = b.shared JOIN c ON b.shared = c.shared",
        "SELECT sum(twin.amount) FROM a JOIN a twin ON a.id = twin.id",
        "SELECT sum(b.amount) FROM a JOIN b ON a.zipf = b.id",
        "SELECT sum(a.amount) FROM a JOIN b ON a.id = b.zipf",
    ] {
        let (truth, mut tally) = (first_number(&run(&database, sql, &exact())), Tally::default());
        for seed in 0..SEEDS {
            let second = database.query(sql, &unindexed(seed)).unwrap().nth(1).unwrap().unwrap();
            assert!(
                second.steps.len() == 1 && second.progress < 0.15,
                "the ripple join had ended\n{sql}"
            );
            tally.add(first_number(&second), second.cell_bounds(0, 0), truth);
        }
        tally.check("the ripple join", sql);
    }
}

/// Checks each level's own estimate, and the combined one while that level runs.
fn assert_each_level_covers(sql: &str, levels: usize, seeds: u64) {
    let tables = tables();
    let (database, truth) = (limited(&tables, 850_000), first_number(&run(&tables, sql, &exact())));
    let mut tallies: Vec<[Tally; 2]> = (0..levels).map(|_| Default::default()).collect();
    for seed in 0..seeds {
        // The first snapshot comes before heavy keys are known, and has wide bounds.
        for snapshot in database.query(sql, &unindexed(seed)).unwrap().map(Result::unwrap).skip(1) {
            assert_eq!(snapshot.levels, levels, "{sql}");
            let [own, combined] = &mut tallies[snapshot.level - 1];
            combined.add(first_number(&snapshot), snapshot.cell_bounds(0, 0), truth);
            for step in snapshot.steps.iter().filter(|step| step.level == snapshot.level) {
                step.cells[0][0]
                    .into_iter()
                    .for_each(|cell| own.add(cell.estimate, cell.bounds, truth));
            }
            assert!(snapshot.state == State::Running || first_number(&snapshot) == truth, "{sql}");
        }
    }
    for ([own, combined], level) in tallies.iter().zip(1..) {
        own.check(&format!("N{level}"), sql);
        combined.check(&format!("level {level}"), sql);
    }
}

#[test]
fn each_level_covers_joins_of_two_to_four_tables() {
    assert_chains_are_covered(2..=4, SEEDS);
}

#[test]
#[ignore = "takes five minutes"]
fn each_level_covers_joins_of_five_and_six_tables() {
    assert_chains_are_covered(5..=6, 5 * SEEDS);
}

fn assert_chains_are_covered(lengths: std::ops::RangeInclusive<usize>, seeds: u64) {
    for tables in lengths {
        let joins: String =
            (2..=tables).map(|n| format!(" JOIN t{n} ON t{}.id // 2 = t{n}.pair", n - 1)).collect();
        assert_each_level_covers(
            &format!("SELECT sum(t1.amount + t{tables}.amount) FROM t1{joins}"),
            tables,
            seeds,
        );
    }
}

#[test]
fn each_level_covers_self_joins_and_zipf_keys() {
    for (joins, levels) in [
        ("t1 x JOIN t1 y ON x.id = y.id", 2),
        ("t1 x JOIN t1 y ON x.other = y.id JOIN t1 z ON y.pair = z.pair", 3),
        ("t1 x JOIN t2 y ON x.zipf = y.id", 2),
        ("t1 x JOIN t2 y ON x.id = y.zipf", 2),
        ("t1 x JOIN t2 y ON x.zipf = y.id JOIN t3 z ON y.other = z.id", 3),
        ("t1 x JOIN t2 y ON x.other = y.id JOIN t3 z ON y.zipf = z.id", 3),
        ("t1 x JOIN t2 y ON x.other = y.id JOIN t3 z ON y.id = z.zipf", 3),
        ("t1 x JOIN t2 y ON x.other = y.id JOIN t3 z ON x.id = z.zipf", 3),
    ] {
        assert_each_level_covers(
            &format!("SELECT sum(x.amount + y.amount) FROM {joins}"),
            levels,
            SEEDS,
        );
    }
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
    limited(database, 1 << 20)
}

#[test]
fn joins_that_do_not_fit_run_in_levels_to_the_exact_answer() {
    let (tpch, tables) = (small_tpch(2), tables());
    let one_heavy_key = "SELECT count(*), sum(b.amount) FROM a JOIN b ON a.id = b.id // 60000";
    let no_equality = "SELECT count(*) FROM a, b WHERE a.id < 30 AND a.amount < b.amount";
    let heavy_outer = "SELECT count(*), sum(b.amount) FROM a LEFT JOIN b ON a.id = b.id // 60000 AND a.amount < b.amount";
    let chain = "SELECT a.amount, sum(c.amount) FROM a JOIN b ON a.other = b.id LEFT JOIN c ON b.zipf = c.other + 5 GROUP BY 1";
    let q9 = dbo_tpch::query(9, 0.1).unwrap();
    let text_keys = "SELECT count(*), sum(b.amount) FROM a JOIN b ON a.label = b.label AND a.amount % 2 = b.amount % 2";
    let both_skewed = "SELECT count(*), sum(a.amount) FROM a JOIN b ON a.zipf = b.zipf JOIN c ON b.other = c.id WHERE a.id < 300";
    let nothing = "SELECT count(*), sum(b.amount) FROM a JOIN b ON a.other = b.id JOIN c ON b.other = c.id WHERE a.amount + a.id < 0";
    let synthetic = [
        (text_keys, 2),
        (both_skewed, 3),
        (nothing, 3),
        (one_heavy_key, 2),
        (heavy_outer, 2),
        (no_equality, 2),
        (chain, 3),
    ];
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
fn a_seed_repeats_a_run_in_levels_on_any_number_of_threads_and_explain_foresees_them() {
    let q9 = dbo_tpch::query(9, 0.1).unwrap();
    let [one, three] = [1, 3].map(|threads| {
        let snapshots = limited(&small_tpch(threads), 200_000)
            .query(&q9, &unindexed(1))
            .unwrap()
            .map(Result::unwrap);
        snapshots
            .map(|snapshot| (snapshot.progress, snapshot.levels, snapshot.steps, snapshot.rows))
            .collect::<Vec<_>>()
    });
    assert!(one == three && one.is_sorted_by_key(|(progress, ..)| *progress));
    let plan = texts(
        &run(&limited(&small_tpch(1), 200_000), &format!("EXPLAIN {q9}"), &unindexed(1)).rows,
    )
    .concat();
    assert_eq!(
        plan.iter().filter(|line| line.starts_with("Level ")).count(),
        one[one.len() - 1].1,
        "{plan:#?}"
    );
}

#[test]
fn stop_rules_are_met_in_the_levels_before_the_last() {
    let tables = tables();
    let sql = "SELECT sum(a.amount) FROM a JOIN b ON a.other = b.id JOIN c ON b.other = c.id";
    for rule in [
        Options { fraction: Some(0.5), ..unindexed(1) },
        Options { error: Some(0.05), ..unindexed(1) },
    ] {
        let last = run(&cramped(&tables), sql, &rule);
        assert!(last.state == State::Stopped && (last.level, last.levels) == (2, 3), "{last:?}");
        assert!((last.steps.iter().map(|step| step.weight).sum::<f64>() - 1.0).abs() < 1e-12);
    }
}

#[test]
fn groups_that_do_not_fit_go_to_disk() {
    let database = small_tpch(2);
    for sql in [
        "SELECT l_orderkey, l_linenumber, sum(l_extendedprice) AS price FROM lineitem GROUP BY ROLLUP (l_orderkey, l_linenumber) ORDER BY 3 DESC, 1, 2 LIMIT 7 OFFSET 2",
        "SELECT l_comment || r_name, count(*) FROM lineitem JOIN region ON r_regionkey = l_linenumber % 5 GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 5",
        "SELECT l_comment, count(*) FROM lineitem JOIN orders ON l_orderkey = o_orderkey GROUP BY 1 HAVING count(*) > 40",
    ] {
        let last = run_online(&limited(&database, 4 << 20), sql, &unindexed(1));
        assert_same_rows(&last.rows, &run(&database, sql, &exact()).rows, sql);
    }
}

#[test]
fn the_twin_joins_more_than_fits_in_memory() {
    let database = small_tpch(2);
    let sql = "SELECT count(*), max(a.l_comment || b.l_comment) FROM lineitem a JOIN lineitem b USING (l_orderkey, l_linenumber)";
    assert_eq!(
        run(&limited(&database, 16 << 20), sql, &exact()).rows,
        run(&database, sql, &exact()).rows
    );
}

#[test]
fn a_join_of_nearly_all_with_all_has_an_early_estimate() {
    let database = small_tpch(2);
    for sql in [
        "SELECT count(*) FROM lineitem JOIN orders ON o_orderstatus = l_linestatus",
        "SELECT count(*) FROM lineitem LEFT JOIN orders ON o_totalprice < l_extendedprice",
    ] {
        let first = database.query(sql, &seeded(1)).unwrap().next().unwrap().unwrap();
        assert!(first.lucky < 10_000_000 && first.cell_bounds(0, 0).is_some(), "{first:?}");
    }
}
