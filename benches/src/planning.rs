//! How the time to plan a statement grows with its nesting, its branches and its columns.
//!
//! The tables have a few rows, so the time of the whole query is that of planning it.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use dbo_engine::{Database, Options, Resources};

const DEPTHS: [usize; 4] = [12, 24, 48, 96];
const RELATIONS: [usize; 4] = [120, 240, 480, 960];
const TERMS: [usize; 4] = [240, 480, 960, 1920];
const COLUMNS: [usize; 4] = [625, 1250, 2500, 5000];
const ITEMS: [usize; 4] = [12_500, 25_000, 50_000, 100_000];
/// A kind of statement is not made larger once it has taken this long.
const MAX_SECONDS: f64 = 10.0;

/// A kind of statement, which is written for each of several sizes.
struct Kind {
    name: &'static str,
    sizes: [usize; 4],
    /// The statement, with `$` for the part that grows and `#` for the size.
    frame: &'static str,
    growth: Growth,
}

enum Growth {
    /// A form is put in the place of its own `@`, around the innermost text.
    Nested { form: &'static str, innermost: &'static str },
    /// A term is repeated, with `#` for its number and `%` for the next.
    Listed { term: &'static str, separator: &'static str },
}

impl Kind {
    fn statement(&self, size: usize) -> String {
        let part = match self.growth {
            Growth::Nested { form, innermost } => {
                (0..size).fold(innermost.to_owned(), |inner, _| form.replace('@', &inner))
            }
            Growth::Listed { term, separator } => {
                let numbered =
                    |n: usize| term.replace('#', &n.to_string()).replace('%', &(n + 1).to_string());
                (0..size).map(numbered).collect::<Vec<_>>().join(separator)
            }
        };
        self.frame.replace('#', &size.to_string()).replace('$', &part)
    }
}

fn kinds() -> Vec<Kind> {
    let nested = |name, frame, form, innermost| Kind {
        name,
        sizes: DEPTHS,
        frame,
        growth: Growth::Nested { form, innermost },
    };
    let expression = |name, form| nested(name, "SELECT max($) FROM t", form, "x");
    let query =
        |name, form| nested(name, "SELECT max(x) FROM ($)", form, "SELECT max(x) AS x FROM t");
    let listed = |name, sizes, frame, term, separator| Kind {
        name,
        sizes,
        frame,
        growth: Growth::Listed { term, separator },
    };
    let with = "WITH c0 AS (SELECT x FROM t), $ SELECT sum(x) FROM c#";
    vec![
        expression("coalesce", "coalesce(@, y)"),
        expression("coalesce of sums", "coalesce(@ + 1, y)"),
        expression("nvl", "nvl(@, y)"),
        expression("nullif", "nullif(@, y)"),
        expression("greatest", "greatest(@, y)"),
        expression("CASE in WHEN", "CASE WHEN @ > 1 THEN x ELSE y END"),
        expression("CASE in ELSE", "CASE WHEN y > 1 THEN 1 ELSE @ + 1 END"),
        expression("BETWEEN", "(@ BETWEEN 0 AND y)::INTEGER"),
        query("IN subqueries", "SELECT x FROM t WHERE x IN (@)"),
        query("scalar subqueries", "SELECT (@) + 1 AS x"),
        query("EXISTS", "SELECT x FROM t WHERE EXISTS (@)"),
        query("derived tables", "SELECT x + x - x AS x FROM (@) WHERE x > 0"),
        listed("WITH queries", RELATIONS, with, "c% AS (SELECT x + 1 AS x FROM c#)", ", "),
        listed(
            "WITH queries used twice",
            DEPTHS,
            with,
            "c% AS (SELECT x FROM c# a JOIN c# b USING (x))",
            ", ",
        ),
        listed("joins", DEPTHS, "SELECT count(*) FROM t t0 $", "JOIN t t% ON t%.x = t#.x", " "),
        listed("UNION ALL", COLUMNS, "$", "SELECT #, x FROM t WHERE x = #", " UNION ALL "),
        listed("sum", TERMS, "SELECT sum($) FROM t", "x", " + "),
        listed("IN list", ITEMS, "SELECT count(*) FROM t WHERE x IN ($)", "#", ", "),
        listed("VALUES", ITEMS, "SELECT count(*) FROM (VALUES $)", "(#, 1.5)", ", "),
        listed("columns", COLUMNS, "SELECT $ FROM w#", "c# + 1", ", "),
        listed("DISTINCT", COLUMNS, "SELECT DISTINCT $ FROM w#", "c#", ", "),
        listed("GROUP BY ALL", COLUMNS, "SELECT $, count(*) FROM w# GROUP BY ALL", "c#", ", "),
        listed("ORDER BY", COLUMNS, "SELECT * FROM w# ORDER BY $", "c#", ", "),
    ]
}

/// Prints a table of times for the kinds whose names hold `only`.
pub fn run(data: &Path, resources: Resources, only: Option<&str>) -> Result<()> {
    let database = Database::open_with(data.join("dbo-planning"), resources)?;
    let seconds = |sql: &str, exact| -> Result<f64> {
        let started = Instant::now();
        database.query(sql, &Options { exact, ..Options::default() })?.finish()?;
        Ok(started.elapsed().as_secs_f64())
    };
    seconds(
        "CREATE TABLE IF NOT EXISTS t AS SELECT nullif(value, 7) AS x, nullif(value % 5, 0) AS y FROM range(20)",
        false,
    )?;
    let wide = Kind {
        name: "a wide table",
        sizes: COLUMNS,
        frame: "CREATE TABLE IF NOT EXISTS w# AS SELECT $ FROM range(3)",
        growth: Growth::Listed { term: "value + # AS c#", separator: ", " },
    };
    for size in wide.sizes {
        seconds(&wide.statement(size), false)?;
    }
    println!("| Statement | Engine | Size: ms | | | |\n|---|---|---|---|---|---|");
    for kind in kinds().iter().filter(|kind| only.is_none_or(|only| kind.name.contains(only))) {
        for (engine, exact) in [("default", false), ("exact", true)] {
            print!("| {} | {engine} |", kind.name);
            for size in kind.sizes {
                let taken = seconds(&kind.statement(size), exact)?;
                print!(" {size}: {:.0} |", taken * 1e3);
                if taken > MAX_SECONDS {
                    break;
                }
            }
            println!();
        }
    }
    Ok(())
}
