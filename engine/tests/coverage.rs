//! 95% bounds hold the truth about 95% of the time. `dbo-bench coverage` does the same at length.

use dbo_engine::{Comparison, Database, Options, State};

use crate::support::{exact, run, seeded, small_tpch};

const SEEDS: u64 = 400;

fn assert_covered(
    database: &Database,
    sql: &str,
    rule: impl Fn(Options) -> Options,
    accepted: std::ops::Range<f64>,
) {
    let truth = run(database, sql, &exact());
    let (mut held, mut cells) = (0, 0);
    for seed in 0..SEEDS {
        let last = run(database, sql, &rule(seeded(seed)));
        assert_eq!(last.state, State::Stopped, "{sql}");
        let coverage = Comparison::new(&last, &truth).unwrap().coverage();
        (held, cells) = (held + coverage.0, cells + coverage.1);
    }
    assert!(cells >= 3 * SEEDS as usize, "only {cells} cells had bounds\n{sql}");
    assert!(accepted.contains(&(held as f64 / cells as f64)), "{held} of {cells} held\n{sql}");
}

const QUERIES: [&str; 4] = [
    dbo_tpch::DEMO_QUERIES[0].1,
    dbo_tpch::DEMO_QUERIES[4].1,
    // Ratios, differences and rounding of totals, through two joins.
    "SELECT c_mktsegment, avg(l_quantity), round(100 * sum(l_tax) / nullif(sum(l_discount), 0), 2),
            count(*) - count(*) FILTER (WHERE l_returnflag = 'R')
     FROM lineitem JOIN orders ON l_orderkey = o_orderkey JOIN customer ON o_custkey = c_custkey GROUP BY 1",
    // Each streamed row becomes many tuples, or a NULL.
    "SELECT c_mktsegment, count(o_orderkey), sum(o_totalprice), count(*) FILTER (WHERE o_orderkey IS NULL)
     FROM customer LEFT JOIN orders ON c_custkey = o_custkey GROUP BY 1",
];

#[test]
fn bounds_hold_at_fixed_fractions() {
    let database = small_tpch(1);
    for sql in QUERIES {
        for fraction in [0.2, 0.6] {
            assert_covered(
                &database,
                sql,
                |options| Options { fraction: Some(fraction), ..options },
                0.93..0.99,
            );
        }
    }
}

#[test]
fn bounds_hold_where_the_error_rule_stops() {
    let database = small_tpch(1);
    for sql in QUERIES {
        assert_covered(
            &database,
            sql,
            |options| Options { error: Some(0.15), ..options },
            0.93..0.99,
        );
    }
}

#[test]
fn a_lower_confidence_covers_less() {
    let rule = |options| Options { fraction: Some(0.1), confidence: 0.8, ..options };
    assert_covered(&small_tpch(1), QUERIES[0], rule, 0.77..0.85);
}

#[test]
fn a_divisor_near_zero_widens_the_bounds() {
    let sql = "SELECT o_orderstatus, sum(o_totalprice / c_acctbal), avg(o_totalprice / c_acctbal)
               FROM orders JOIN customer ON c_custkey = o_custkey WHERE c_acctbal > 0 GROUP BY 1";
    assert_covered(
        &small_tpch(1),
        sql,
        |options| Options { fraction: Some(0.05), ..options },
        0.93..f64::INFINITY,
    );
}
