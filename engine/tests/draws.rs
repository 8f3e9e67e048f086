//! `random()` under a seed.

use crate::support::{Scratch, run, seeded, texts};

#[test]
fn a_seed_repeats_the_values_that_each_row_draws() {
    let database = Scratch::new();
    run(&database, "CREATE TABLE t AS SELECT value AS n FROM range(100000)", &seeded(1));
    let draw = |seed| {
        run(
            &database,
            "CREATE OR REPLACE TABLE drawn AS SELECT n, random() AS r FROM t",
            &seeded(seed),
        );
        let sql = "SELECT (SELECT sum(n) FROM drawn WHERE r < 0.5), sum(n), min(uuid()) FROM t WHERE random() < 0.5";
        texts(&run(&database, sql, &seeded(seed)).rows).concat()
    };
    let (first, other) = (draw(7), draw(8));
    assert_eq!(first, draw(7));
    assert!(first.iter().zip(&other).all(|(a, b)| a != b), "{first:?} {other:?}");
}
