//! Huge statements get an answer or a refusal that names the limit, never a crash.

use dbo_engine::{Database, Error, Handle, Options, Resources, SqlErrorKind, Statement};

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
        chain(2000, " EXCEPT ", |_| "SELECT 1".into()),
        format!("SELECT {} FROM t", nest(40, "((", "true", ", x) < (true, 1))")),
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
                chain(3000, " UNION ALL ", |n| format!("SELECT {n}"))
            ),
            "3000",
        ),
    ] {
        for options in [Options::default(), exact()] {
            assert_eq!(texts(&run(&database, &sql, &options).rows), [[answer]], "{}", &sql[..40]);
        }
    }
}

/// Puts `inner` in the place of the `@` in `form`, so many times over.
fn nested(depth: usize, form: &str, inner: &str) -> String {
    (0..depth).fold(inner.to_owned(), |inner, _| form.replace('@', &inner))
}

fn few_numbers() -> Scratch {
    let database = Scratch::new();
    database
        .load_query("t", "SELECT nullif(value, 0) AS x, nullif(value % 2, 1) AS y FROM range(4)");
    database
}

fn assert_answer(database: &Database, sql: &str, answer: &str) {
    for options in [Options::default(), exact()] {
        assert_eq!(
            texts(&run(database, sql, &options).rows),
            [[answer]],
            "{}",
            &sql[..sql.len().min(90)]
        );
    }
}

/// Each of these would take 2^40 steps if its planning doubled at each level.
#[test]
fn deeply_nested_expressions_equal_a_model() {
    type Step = fn(Option<i64>, Option<i64>) -> Option<i64>;
    let forms: [(&str, Step); 11] = [
        ("coalesce(@, y)", |inner, y| inner.or(y)),
        ("coalesce(@ + 1, y, 7)", |inner, y| inner.map(|inner| inner + 1).or(y).or(Some(7))),
        ("coalesce(y, @ + 1, 7)", |inner, y| y.or(inner.map(|inner| inner + 1)).or(Some(7))),
        ("ifnull(nullif(@ + 1, 9), y)", |inner, y| {
            inner.map(|inner| inner + 1).filter(|&sum| sum != 9).or(y)
        }),
        ("nvl2(@, y, 5)", |inner, y| if inner.is_some() { y } else { Some(5) }),
        ("coalesce(y, abs(@))", |inner, y| y.or(inner)),
        ("CASE WHEN y = 0 THEN 5 ELSE @ + 1 END", |inner, y| {
            if y == Some(0) { Some(5) } else { inner.map(|inner| inner + 1) }
        }),
        (
            "CASE y WHEN 0 THEN abs(@) ELSE 4 END",
            |inner, y| if y == Some(0) { inner } else { Some(4) },
        ),
        ("greatest(@, y)", |inner, y| inner.max(y)),
        ("CASE WHEN @ > 1 THEN y ELSE 2 END", |inner, y| if inner > Some(1) { y } else { Some(2) }),
        ("CAST(@ BETWEEN 1 AND 2 AS INTEGER)", |inner, _| {
            inner.map(|inner| i64::from((1..=2).contains(&inner)))
        }),
    ];
    let database = few_numbers();
    let rows = [(None, Some(0)), (Some(1), None), (Some(2), Some(0)), (Some(3), None)];
    for (form, step) in forms {
        let values = rows.iter().filter_map(|&(x, y)| (0..40).fold(x, |inner, _| step(inner, y)));
        let sum = values.sum::<i64>().to_string();
        assert_answer(&database, &format!("SELECT sum({}) FROM t", nested(40, form, "x")), &sum);
        let level = format!("SELECT {} AS x, y FROM (@)", form.replace('@', "x"));
        assert_answer(
            &database,
            &format!("SELECT sum(x) FROM ({})", nested(40, &level, "SELECT * FROM t")),
            &sum,
        );
    }
}

#[test]
fn a_deep_coalesce_evaluates_only_the_arguments_that_it_needs() {
    let value = nested(10, "coalesce(@ + 0, 1 // (x - x))", "x");
    assert_answer(&few_numbers(), &format!("SELECT sum({value}) FROM t WHERE x > 0"), "6");
}

#[test]
fn deeply_nested_queries_are_answered() {
    let database = few_numbers();
    for (form, inner, sum) in [
        ("SELECT x FROM t WHERE x IN (@)", "SELECT 2", "2"),
        ("SELECT x FROM t WHERE EXISTS (@)", "SELECT 2", "6"),
        ("SELECT max(x) AS x FROM t WHERE x <= (@)", "SELECT 2", "2"),
        ("SELECT (@) + 1 AS x", "SELECT max(x) FROM t", "43"),
        ("SELECT x + x - x AS x FROM (@) WHERE x > 1", "SELECT x FROM t", "5"),
    ] {
        assert_answer(&database, &format!("SELECT sum(x) FROM ({})", nested(40, form, inner)), sum);
    }
}

#[test]
fn a_chain_of_with_queries_that_are_each_used_twice_is_answered() {
    let link =
        |n| format!("c{} AS (SELECT a.x + b.x AS x FROM c{n} a JOIN c{n} b USING (x))", n + 1);
    // The UNION changes its type after it is bound, and every later link must follow.
    let first = "c0 AS (SELECT x FROM t UNION ALL SELECT 5e-1)";
    let sql =
        format!("WITH {first}, {} SELECT sum(x) / pow(2, 40) FROM c40", chain(40, ", ", link));
    assert_answer(&few_numbers(), &sql, "6.5");
}

#[test]
fn a_long_chain_of_joins_is_answered() {
    let joins = chain(150, " ", |n| format!("JOIN t t{} USING (x)", n + 1));
    assert_answer(&few_numbers(), &format!("SELECT sum(x) FROM t {joins}"), "6");
}

#[test]
fn a_long_union_keeps_its_operators_apart() {
    let branches = |separator| chain(50, separator, |n| format!("SELECT {} AS x", n % 20));
    let union =
        format!("{} EXCEPT SELECT 3 UNION ALL {}", branches(" UNION "), branches(" UNION ALL "));
    assert_answer(&few_numbers(), &format!("SELECT count(*) FROM ({union})"), "69");
}

#[test]
fn the_plan_of_a_nested_statement_grows_with_its_text() {
    let database = few_numbers();
    for form in ["coalesce(@ + 1, y)", "CAST(@ BETWEEN 1 AND 2 AS INTEGER)"] {
        let size = |depth| {
            let sql = format!("EXPLAIN SELECT {} AS v FROM t", nested(depth, form, "x"));
            texts(&run(&database, &sql, &exact()).rows).concat().concat().len()
        };
        assert!(size(40) < 3 * size(20), "{form}");
    }
}

#[test]
fn a_statement_that_is_cancelled_beforehand_is_not_bound() {
    let database = few_numbers();
    let statement = &Statement::split("SELECT no_such_column FROM t").unwrap()[0];
    let handle = Handle::default();
    handle.cancel();
    let outcome = database.execute_with(statement, &mut Options::default(), handle);
    assert!(matches!(outcome, Err(Error::Cancelled)));
}

#[test]
fn errors_in_a_statement_have_kinds() {
    let database = few_numbers();
    for (sql, expected) in [
        ("SELECT (1", SqlErrorKind::Syntax),
        ("SELECT 1 FROM t WHERE x IN (SELECT 1 FROM absent)", SqlErrorKind::UnknownTable),
        ("SELECT absent FROM t", SqlErrorKind::Other),
    ] {
        let error = database.query(sql, &Options::default()).err();
        assert!(matches!(error, Some(Error::Sql { kind, .. }) if kind == expected), "{error:?}");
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
