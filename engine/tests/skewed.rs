//! Bounds on data that is not even, and for aggregates other than sums. `dbo-bench skewed` does the
//! first at length.

use dbo_engine::{Comparison, Database, Options, Snapshot, State};

use crate::support::{Scratch, assert_same_rows, exact, run, run_online, seeded, texts};

const SEEDS: u64 = 400;

/// 200,000 rows, in which `u` and `v` are evenly spread between 0 and 1, and 5,000 that they refer to.
fn tables() -> Scratch {
    let database = Scratch::new();
    let facts = "
        SELECT id, u, 1 / power(u, 1 / 1.2) AS pareto, -exp(6 * power(v, 8)) AS negative, CASE id WHEN 77 THEN 200000 ELSE 1 END AS half,
               CASE WHEN u < 0.02 THEN 10 * v ELSE 0 END AS zeros, CASE WHEN v > 0.1 THEN 3 * u + v END AS y, 1e9 + u AS far,
               CAST(v * 1000 AS DECIMAL(9, 2)) AS price, id % 4 AS g, id % 3 AS h, id % 5000 AS other, 'text ' || id AS label,
               CASE WHEN id < 3 THEN 'rare' WHEN id % 2 = 0 THEN 'even' ELSE 'odd' END AS kind
        FROM (SELECT value AS id, (value * 104729 % 200000 + 0.5) / 200000 AS u, (value * value * 7919 + value) % 200003 / 200003 AS v FROM range(200000))";
    run(&database, &format!("CREATE TABLE t AS {facts}"), &seeded(1));
    let dimension = "SELECT value AS id, 5000 / (value + 1) AS weight, CAST(floor(exp(value / 5000 * ln(5000))) AS BIGINT) AS zipf FROM range(5000)";
    run(&database, &format!("CREATE TABLE d AS {dimension}"), &seeded(1));
    database
}

fn assert_covered(database: &Database, sql: &str, rule: &Options, least: f64) {
    let truth = run(database, sql, &exact());
    let mut held = vec![(0, 0); truth.rows.num_columns()];
    for seed in 0..SEEDS {
        let last = run(database, sql, &Options { seed: Some(seed), ..rule.clone() });
        assert_eq!(last.state, State::Stopped, "{sql}");
        for cell in Comparison::new(&last, &truth).unwrap().cells {
            let (hits, cells) = &mut held[cell.column];
            (*hits, *cells) = (*hits + u32::from(cell.holds.expect(sql)), *cells + 1);
        }
    }
    assert!(
        held.iter().all(|&(hits, cells)| f64::from(hits) >= least * f64::from(cells)),
        "{held:?}\n{sql}"
    );
    assert!(held.iter().any(|&(_, cells)| cells > 0), "{sql}");
}

fn at(fraction: f64) -> Options {
    Options { fraction: Some(fraction), ..Options::default() }
}

fn within(error: f64) -> Options {
    Options { error: Some(error), ..Options::default() }
}

#[test]
fn heavy_tails_are_covered_wherever_they_come_from() {
    let database = tables();
    for sql in [
        "SELECT sum(pareto), avg(negative), sum(half), sum(zeros), sum(pareto * u) FROM t",
        "SELECT sum(pareto), avg(negative) FROM t WHERE id % 20 = 3",
        "SELECT sum(weight) FROM t JOIN d ON other = d.id",
        "SELECT sum(u) FROM t JOIN d ON other = zipf",
    ] {
        assert_covered(&database, sql, &at(0.05), 0.93);
        assert_covered(&database, sql, &within(0.25), 0.93);
    }
    assert!(
        run(
            &database,
            "SELECT sum(2 * pareto), sum(2 * half) FROM t",
            &Options { seed: Some(1), ..within(0.05) }
        )
        .progress
            < 0.04
    );
}

const BEYOND_SUMS: [&str; 9] = [
    "SELECT g, var_samp(u), stddev(y), stddev_pop(price), var_pop(far), covar_samp(u, y), corr(y, u) FROM t GROUP BY g",
    "SELECT regr_slope(y, u), regr_intercept(y, far), regr_r2(y, price), regr_count(y, u), regr_avgx(y, far), regr_sxy(y, u) FILTER (WHERE g = 1) FROM t",
    "SELECT g, median(pareto), quantile_disc(price, 0.9), quantile_cont(y, 0.25), median(h) FROM t GROUP BY g",
    "SELECT g, min(y), max(price), max(pareto) FROM t GROUP BY g",
    "SELECT g, sqrt(sum(u)), ln(avg(y)), exp(avg(u)), power(avg(u), 2), abs(sum(negative)), count(*) FILTER (WHERE u < 0.3) FROM t GROUP BY g",
    "SELECT g, h, grouping(g, h), sum(u), avg(y) FROM t GROUP BY CUBE (g, h)",
    "SELECT g, sum(u) / sum(sum(u)) OVER (), sum(count(*)) OVER (ORDER BY g ROWS 1 PRECEDING), avg(y) - lag(avg(y)) OVER (ORDER BY g) FROM t GROUP BY g",
    "SELECT g, h, count(*) / sum(count(*)) OVER (PARTITION BY g) FROM t JOIN d ON other = d.id // 2 GROUP BY g, h",
    "SELECT 'u' AS what, avg(u) FROM t UNION ALL SELECT 'g' || g, sum(price) FROM t GROUP BY g UNION ALL SELECT 'd', count(*) FROM d ORDER BY what",
];

#[test]
fn a_tail_of_wide_decimals_is_covered() {
    let database = tables();
    let wide = "CREATE TABLE w AS SELECT CAST(pareto AS DECIMAL(38, 9)) AS many, CAST(half + g AS DECIMAL(38, 0)) AS few FROM t";
    run(&database, wide, &seeded(1));
    assert_covered(&database, "SELECT sum(many), avg(few) FROM w", &at(0.05), 0.93);
}

#[test]
fn other_aggregates_have_bounds_that_hold() {
    let database = tables();
    for sql in BEYOND_SUMS {
        assert_covered(&database, sql, &at(0.05), 0.93);
    }
}

#[test]
fn they_end_in_the_answer_of_the_twin_in_every_plan_shape() {
    let database = tables();
    let cramped = Database::open_with(
        database.store().directory(),
        dbo_engine::Resources { memory_bytes: 300_000, ..database.resources() },
    )
    .unwrap();
    let more = [
        "SELECT kind, min(label), max(label), min(kind), quantile_disc(kind, 0.5), stddev(g), corr(g, h) FROM t GROUP BY ROLLUP (kind)",
        "SELECT substr(label, 1, 6), g, count(*), max(u) FROM t GROUP BY GROUPING SETS ((substr(label, 1, 6)), (g), ())",
        "SELECT label, count(*), min(u), median(u), var_pop(u), var_samp(u) FROM t WHERE u > 2 GROUP BY ROLLUP (label)",
        "SELECT g, var_samp(g), corr(g, u), regr_slope(u, g), median(u), max(weight) FROM t JOIN d ON other = d.id GROUP BY g",
        "SELECT g, h, rank() OVER (PARTITION BY g ORDER BY sum(u) DESC) AS place FROM t GROUP BY g, h QUALIFY place < 3 ORDER BY g, place LIMIT 5",
        "SELECT id, g, median(u) FROM t GROUP BY ROLLUP (g, id) HAVING median(u) > 0.9999 OR count(*) > 1",
        "SUMMARIZE SELECT kind, label, y, price, g FROM t",
    ];
    for sql in BEYOND_SUMS.into_iter().chain(more) {
        // The twin's running means lose the last digits of a large number with a small spread.
        let truth = run(&database, &sql.replace("far", "(far - 1e9)"), &exact()).rows;
        let sql = sql.replace("(y, far)", "(y, far - 1e9)");
        assert_same_rows(&run_online(&database, &sql, &seeded(1)).rows, &truth, &sql);
        assert_same_rows(
            &run_online(&cramped, &sql, &Options { no_index: true, ..seeded(2) }).rows,
            &truth,
            &sql,
        );
    }
}

#[test]
fn a_rare_value_has_its_exact_group_from_the_first_snapshot() {
    let (database, sql) = (
        tables(),
        "SELECT kind, count(*), avg(id), median(id), max(id) FROM t GROUP BY 1 ORDER BY 1",
    );
    let first = database.query(sql, &seeded(1)).unwrap().next().unwrap().unwrap();
    assert_eq!(texts(&first.rows)[2], ["rare", "3", "1.0", "1.0", "2"]);
    assert!((1..5).all(|column| {
        first.cell_bounds(2, column).is_some_and(|bounds| bounds.high - bounds.low < 1e-9)
    }));
    assert!(
        run(
            &database,
            "SELECT kind, count(*) FROM t GROUP BY 1",
            &Options { seed: Some(1), ..within(0.1) }
        )
        .progress
            < 0.05
    );
}

#[test]
fn a_few_matching_rows_never_pass_for_precise() {
    let database = tables();
    for (matches, seed) in (0..=5).flat_map(|matches| (0..10).map(move |seed| (matches, seed))) {
        let sql = format!(
            "SELECT count(*), sum(u), avg(u), stddev(u), median(u) FROM t WHERE id >= 1000 AND id < 1000 + {matches}"
        );
        for snapshot in database
            .query(&sql, &Options { seed: Some(seed), ..within(0.5) })
            .unwrap()
            .map(Result::unwrap)
        {
            assert!(
                snapshot.state != State::Stopped
                    && snapshot.bounds.iter().flatten().flatten().all(Option::is_none),
                "{snapshot:?}"
            );
            assert!(snapshot.numbers(0).unwrap().value(0) >= 0.0);
        }
    }
}

#[test]
fn anytime_bounds_hold_at_all_snapshots_at_once() {
    let (database, sql) = (tables(), "SELECT avg(2 * pareto) FROM t");
    let truth = run(&database, sql, &exact()).numbers(0).unwrap().value(0);
    let runs_that_hold = |anytime| {
        let holds = |snapshot: Snapshot| {
            snapshot.cell_bounds(0, 0).is_none_or(|bounds| bounds.contains(truth))
        };
        (0..SEEDS)
            .filter(|&seed| {
                database
                    .query(sql, &Options { anytime, ..seeded(seed) })
                    .unwrap()
                    .map(Result::unwrap)
                    .all(holds)
            })
            .count() as f64
    };
    assert!(
        runs_that_hold(true) >= 0.95 * SEEDS as f64 && runs_that_hold(false) < 0.9 * SEEDS as f64
    );
}
