//! TPC-H against its published answers, and online against the twin.

use dbo_engine::{Options, State};

use crate::support::{
    Scratch, assert_same_rows, exact, load_tpch, run, run_as_asked, run_online, seeded, small_tpch,
    texts,
};

#[test]
fn all_22_queries_give_the_published_answers_on_both_engines() {
    let database = Scratch::new();
    load_tpch(&database, 1.0);
    for number in 1..=dbo_tpch::QUERY_COUNT {
        let (sql, published) =
            (dbo_tpch::query(number, 1.0).unwrap(), dbo_tpch::published_answer(number).unwrap());
        if [2, 3, 10, 18, 20, 21].contains(&number) {
            let mut snapshots = database.query(&sql, &seeded(1)).unwrap().map(Result::unwrap);
            assert_eq!(
                snapshots.find(|snapshot| snapshot.rows.num_rows() > 0).unwrap().state,
                State::Running,
                "Q{number}"
            );
        }
        for options in [Options::default(), exact()] {
            let rows = texts(&run_as_asked(&database, &sql, &options).rows);
            assert_eq!(rows.len(), published.len(), "Q{number}");
            for (row, expected) in rows.iter().zip(&published) {
                assert_eq!(row.len(), expected.len(), "Q{number}");
                for (column, (found, expected)) in row.iter().zip(expected).enumerate() {
                    let agrees = match (found.parse::<f64>(), expected.parse::<f64>()) {
                        _ if (number, column) == (11, 0) => found.starts_with(expected),
                        (Ok(found), Ok(expected)) => (found - expected).abs() <= 0.00505,
                        _ => found.trim() == *expected,
                    };
                    assert!(agrees, "Q{number} has {found} for {expected} in {row:?}");
                }
            }
        }
    }
}

#[test]
fn the_demo_and_nine_tpch_queries_run_online_with_any_parameters() {
    let other_parameters: [(usize, &[&str]); 11] = [
        (1, &["61"]),
        (5, &["AFRICA", "1997-01-01"]),
        (5, &["ATLANTIS", "1993-01-01"]),
        (6, &["1996-01-01", "0.02", "25"]),
        (7, &["JAPAN", "PERU"]),
        (8, &["CHINA", "ASIA", "SMALL PLATED TIN"]),
        (9, &["ivory"]),
        (12, &["AIR", "TRUCK", "1997-01-01"]),
        (14, &["1993-02-01"]),
        (14, &["2020-02-01"]),
        (19, &["Brand#55", "Brand#11", "Brand#11", "7", "15", "26"]),
    ];
    let demo = dbo_tpch::DEMO_QUERIES.map(|(_, sql)| sql.to_owned());
    let validation =
        [1, 5, 6, 7, 8, 9, 12, 14, 19].map(|number| dbo_tpch::query(number, 0.1).unwrap());
    let others = other_parameters
        .map(|(number, parameters)| dbo_tpch::query_with(number, parameters).unwrap());
    let database = small_tpch(2);
    for sql in demo.iter().chain(&validation).chain(&others) {
        let first = database.query(sql, &seeded(1)).unwrap().next().unwrap().unwrap();
        // No zone is in play for a region or a year that no row has.
        let is_skipped =
            first.state == State::Exact && (sql.contains("ATLANTIS") || sql.contains("2020"));
        assert!(is_skipped || first.state == State::Running && first.progress < 0.01, "{sql}");
        assert_same_rows(
            &run_online(&database, sql, &seeded(1)).rows,
            &run(&database, sql, &exact()).rows,
            sql,
        );
    }
}
