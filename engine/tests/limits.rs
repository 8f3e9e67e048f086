//! Huge statements get an answer or a refusal that names the limit, never a crash.

use dbo_engine::{Database, Error, Options, Resources};

use crate::support::{Scratch, exact, run, small_tpch, texts};

fn numbers() -> Scratch {
    let database = Scratch::new();
    database.load_query("t", "SELECT value * 1000 AS x FROM range(20000)");
    database
}

fn chain(terms: usize, separator: &str, term: impl Fn(usize) -> String) -> String {
    (0..terms).map(term).collect::<Vec<_>>().join(separator)
}

fn nest(depth: usize, before: &str, inner: &str, after: &str) -> String {
    format!("{}{inner}{}", before.repeat(depth), after.repeat(depth))
}

#[test]
fn statements_past_a_limit_are_refused_by_name() {
    let database = numbers();
    for sql in [
        format!("SELECT sum({}) FROM t", chain(100_000, " + ", |_| "x".into())),
        format!("SELECT count(*) FROM t WHERE {}", chain(100_000, " OR ", |n| format!("x = {n}"))),
        format!("SELECT {}", nest(100_000, "(", "1", ")")),
        format!("SELECT {}", nest(100_000, "NOT ", "true", "")),
        format!("SELECT 1{}", "::int".repeat(100_000)),
        format!("SELECT {}", nest(50, "(", "1", &format!("{})", " + 1".repeat(1000)))),
        format!("SELECT {}", chain(100_000, " + ", |_| "CASE WHEN true THEN 1 END".into())),
        nest(100_000, "SELECT * FROM (", "SELECT 1", ")"),
        chain(100_000, " UNION ALL ", |_| "SELECT 1, 2".into()),
        format!("SELECT 1 FROM {}", chain(100_000, ", ", |n| format!("t t{n}"))),
        format!("SELECT '{}'", "x".repeat(20 << 20)),
    ] {
        let error = database.query(&sql, &Options::default()).err();
        assert!(
            matches!(&error, Some(Error::Sql { message, .. }) if message.contains("limit of")),
            "{error:?} for {}",
            &sql[..40]
        );
    }
}

#[test]
fn large_statements_within_the_limits_are_answered() {
    let database = numbers();
    for (sql, answer) in [
        (
            format!(
                "SELECT count(*) FROM t WHERE x IN ({})",
                chain(10_000, ", ", |n| format!("{}", n * 500))
            ),
            "5000",
        ),
        (
            format!(
                "SELECT count(*) FROM t WHERE {}",
                chain(900, " OR ", |n| format!("x = {}", n * 500))
            ),
            "450",
        ),
        (
            format!("SELECT sum({}) FROM t WHERE x = 1000", chain(150, " + ", |_| "x".into())),
            "150000",
        ),
        (
            format!("SELECT sum({}) FROM t WHERE x = 1000", chain(900, " + ", |_| "x".into())),
            "900000",
        ),
        (
            format!(
                "SELECT count(CASE {} END) FROM t",
                chain(1000, " ", |n| format!("WHEN x = {} THEN 1", n * 500))
            ),
            "500",
        ),
        (format!("SELECT {}", nest(95, "(1 + ", "1", ")")), "96"),
        (
            format!(
                "SELECT count(*) FROM ({})",
                nest(60, "SELECT x + x - x AS x FROM (", "SELECT x FROM t", ")")
            ),
            "20000",
        ),
        (
            format!(
                "SELECT count(*) FROM ({})",
                chain(300, " UNION ALL ", |n| format!("SELECT {n}"))
            ),
            "300",
        ),
    ] {
        for options in [Options::default(), exact()] {
            assert_eq!(texts(&run(&database, &sql, &options).rows), [[answer]], "{}", &sql[..40]);
        }
    }
}

#[test]
fn a_long_sum_needs_no_deep_stack_of_its_caller() {
    let (database, sum) = (numbers(), chain(1990, " + ", |_| "x".into()));
    let sql = format!("SELECT sum({sum}) FROM t WHERE x = 1000 GROUP BY x LIMIT 5");
    let check = || {
        let mut query =
            database.query(&sql, &Options { twin: true, ..Options::default() }).unwrap();
        for last in [query.next_final(), query.twin()] {
            assert_eq!(texts(&last.unwrap().unwrap().rows), [["1990000"]]);
        }
        assert!(
            run(&database, &format!("EXPLAIN ANALYZE {sql}"), &Options::default()).rows.num_rows()
                > 0
        );
        drop(database.query(&sql, &exact()));
    };
    std::thread::scope(|scope| {
        std::thread::Builder::new().stack_size(1 << 20).spawn_scoped(scope, check).unwrap();
    });
}

#[test]
fn a_result_larger_than_the_memory_limit_is_an_error() {
    let resources = Resources { memory_bytes: 16 << 20, ..Resources::default() };
    let database = Database::open_with(small_tpch(1).store().directory(), resources).unwrap();
    let outcome = database.query("SELECT * FROM lineitem", &Options::default()).unwrap().finish();
    assert!(matches!(outcome, Err(Error::OutOfMemory(_))));
}

#[test]
fn a_result_of_more_groups_than_fit_in_memory_is_an_error() {
    let resources = Resources { memory_bytes: 16 << 20, ..Resources::default() };
    let database = Database::open_with(small_tpch(1).store().directory(), resources).unwrap();
    let sql = "SELECT l_orderkey, l_linenumber, count(*) FROM lineitem GROUP BY 1, 2";
    assert!(matches!(
        database.query(sql, &Options::default()).unwrap().finish(),
        Err(Error::OutOfMemory(_))
    ));
}
