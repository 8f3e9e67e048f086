//! The twin pairs each of our rows with its own for the same group, and accepts any valid choice of a LIMIT.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use dbo_engine::display::status::summary;
use dbo_engine::{Comparison, Database, Engine, Options, Snapshot, State};

use crate::support::{Scratch, exact, run, seeded, small_tpch, texts};

/// Our last snapshot, the twin's, and their comparison.
fn compared(database: &Database, sql: &str, options: Options) -> (Snapshot, Snapshot, Comparison) {
    let mut query = database.query(sql, &Options { twin: true, ..options }).unwrap();
    let own = query.next_final().unwrap().unwrap_or_else(|error| panic!("{error}\n{sql}"));
    assert_eq!(own.engine, Engine::Online, "{:?}\n{sql}", own.notes);
    let twin = query.twin().unwrap().unwrap_or_else(|error| panic!("{error}\n{sql}"));
    assert_eq!((twin.engine, twin.rows.num_columns()), (Engine::Exact, own.rows.num_columns()));
    let comparison = Comparison::new(&own, &twin).unwrap();
    (own, twin, comparison)
}

fn assert_agree(database: &Database, sql: &str) {
    let (own, twin, comparison) = compared(database, sql, seeded(1));
    let summary = summary(&own, Some((&twin, &comparison)));
    assert!(summary.contains("The answers agree."), "{summary}\n{sql}");
}

#[test]
fn groups_are_paired_though_their_keys_are_not_shown() {
    let database = small_tpch(2);
    for sql in [
        "SELECT sum(l_quantity) FROM lineitem GROUP BY l_returnflag",
        "SELECT l_linestatus, count(*) FROM lineitem GROUP BY l_linenumber, l_linestatus HAVING count(*) > 9",
        "SELECT count(*) FROM lineitem GROUP BY ROLLUP (l_linenumber, l_linestatus)",
        "SELECT 2 * n FROM (SELECT count(*) AS n FROM lineitem GROUP BY l_linenumber % 5 * 0.5e0) q",
        "SELECT count(*) / sum(count(*)) OVER () FROM lineitem GROUP BY l_linenumber",
        "SELECT count(*) FROM lineitem GROUP BY l_linenumber LIMIT 3",
        "SELECT count(*) FROM lineitem GROUP BY l_linenumber ORDER BY l_linenumber % 2 LIMIT 2 OFFSET 1",
        "SELECT count(*) FROM lineitem GROUP BY l_linenumber UNION ALL SELECT count(*) FROM orders GROUP BY o_orderstatus
         UNION ALL SELECT count(*) FROM lineitem WHERE l_tax = 0 UNION ALL SELECT count(*) FROM lineitem WHERE l_tax > 0",
    ] {
        let (own, _, comparison) = compared(&database, sql, Options { fraction: Some(0.5), ..seeded(1) });
        assert_eq!((own.state, own.rows.schema()), (State::Stopped, run(&database, sql, &seeded(1)).rows.schema()));
        assert_eq!(comparison.cells.len(), own.rows.num_rows(), "{sql}");
        assert_eq!((comparison.missing_rows, comparison.extra_rows), (0, 0), "{sql}");
        assert!(comparison.worst_error().unwrap() < 0.05, "{comparison:?}\n{sql}");
        assert_agree(&database, sql);
    }
}

#[test]
fn any_valid_choice_of_a_limit_agrees() {
    // With several threads each, the engines meet the rows in different orders.
    let database = small_tpch(8);
    for sql in [
        "SELECT * FROM lineitem WHERE l_quantity > 20 LIMIT 5",
        "SELECT l_returnflag FROM lineitem LIMIT 3000 OFFSET 70000",
        "SELECT o_orderkey, c_name FROM orders JOIN customer ON c_custkey = o_custkey LIMIT 10",
        "SELECT * FROM (SELECT l_shipmode FROM lineitem ORDER BY l_shipdate LIMIT 60) q",
        "SELECT l_orderkey FROM lineitem ORDER BY l_quantity DESC, l_tax * 1e0 LIMIT 2000 OFFSET 100",
        "SELECT l_orderkey, sum(l_tax * 0.1e0) FROM lineitem GROUP BY 1 LIMIT 20",
        "SELECT o_orderstatus, count(*) FROM orders GROUP BY 1 OFFSET 1",
        "SELECT * FROM nation LIMIT 0",
        "SELECT sum(o_totalprice) FROM orders JOIN (SELECT l_orderkey FROM lineitem WHERE l_tax > 0.07 LIMIT 1000) ON l_orderkey = o_orderkey",
        "SELECT l_tax FROM lineitem WHERE l_orderkey IN (SELECT o_orderkey FROM orders LIMIT 100 OFFSET 50000) LIMIT 20",
        "SELECT count(*) FROM customer WHERE EXISTS (SELECT 1 FROM orders WHERE o_custkey = c_custkey LIMIT 1)",
    ] {
        assert_agree(&database, sql);
    }
}

#[test]
fn all_tpch_queries_agree() {
    let database = small_tpch(2);
    for number in 1..=dbo_tpch::QUERY_COUNT {
        assert_agree(&database, &dbo_tpch::query(number, 0.1).unwrap());
    }
}

#[test]
fn a_row_that_does_not_belong_within_the_limit_is_reported() {
    let database = Scratch::new();
    database.load_query(
        "t",
        "SELECT value % 50 AS k FROM range(100000) UNION ALL VALUES (7), (8), (9)",
    );
    // Three groups tie for the two places, but an early estimate leads with any.
    let sql = "SELECT k, count(*) FROM t GROUP BY k ORDER BY 2 DESC LIMIT 2";
    let (own, twin, comparison) =
        compared(&database, sql, Options { fraction: Some(0.1), ..seeded(1) });
    let is_leader = |row: &Vec<String>| ["7", "8", "9"].contains(&&*row[0]);
    assert!(!texts(&own.rows).iter().all(is_leader) && texts(&twin.rows).iter().all(is_leader));
    assert!(comparison.extra_rows > 0);
}

#[test]
fn exact_answers_may_differ_by_rounding_and_by_nothing_else() {
    let template = run(&Scratch::new(), "SELECT 'a', 1e0", &exact());
    let answer = |text: &str, number: Option<f64>| {
        let text: ArrayRef = Arc::new(StringArray::from(vec![text]));
        let number: ArrayRef = Arc::new(Float64Array::from(vec![number]));
        let rows = RecordBatch::try_from_iter([("min", text), ("sum", number)]).unwrap();
        Snapshot { rows, is_estimated: vec![true; 2], ..template.clone() }
    };
    let extra_rows = |text, number| {
        Comparison::new(&answer(text, number), &answer("a", Some(0.3))).unwrap().extra_rows
    };
    assert_eq!([0.1 + 0.2, 0.3 + 2e-10, 0.3 - 2e-10].map(|sum| extra_rows("a", Some(sum))), [0; 3]);
    assert_eq!(
        [extra_rows("b", Some(0.3)), extra_rows("a", None), extra_rows("a", Some(0.300001))],
        [1; 3]
    );
}
