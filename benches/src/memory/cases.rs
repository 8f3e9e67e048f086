//! The cases that run through `dbo query`, and the tables that they need besides TPC-H.

use std::time::Duration;

use anyhow::{Context, Result};

use super::process::{Dbo, Digest, Measurement};
use super::{Case, Data};

pub const WRONG_ANSWER: &str = "wrong answer";
const INTERRUPTED_STATUS: i32 = 130;
const NESTING: usize = 30;
const UNION_BRANCHES: usize = 340;
const COLUMNS: usize = 5000;
/// This statement is slow to bind and plan, as its table has [`COLUMNS`] columns.
pub const WIDE_DISTINCT: &str = "SELECT DISTINCT * FROM columns";

/// Gives the path of a file in the scratch folder as a literal of SQL.
fn file(data: &Data, name: &str) -> String {
    format!("'{}'", data.folder.join(name).display().to_string().replace('\'', "''"))
}

pub fn make_tables(data: &Data) -> Result<()> {
    let scaled = |rows: f64| (rows * data.scale).ceil();
    let documents = scaled(40_000.0);
    let events = scaled(50e6);
    let groups = file(data, "groups.parquet");
    let columns = (0..COLUMNS).map(|column| format!("i % {} AS c{column}", 2 + column % 3));
    let columns = columns.collect::<Vec<_>>().join(", ");
    data.scratch.unlimited(&format!(
        "COPY (SELECT i AS id, i % 4000 AS k, repeat(md5(i::VARCHAR), 32) AS s, i * 7919 % 1000 AS x
               FROM range(8000) t(i)) TO {groups};
         CREATE TABLE documents AS
           SELECT i AS id, 0 AS edits, repeat(md5(i::VARCHAR), 320) AS s FROM range({documents}) t(i);
         CREATE TABLE events AS
           SELECT DATE '2022-01-01' + (i * 1000 // {events})::INTEGER AS day,
                  i * 2654435761 % 4294967291 % ({events} // 10 + 1) AS visitor
           FROM range({events}) t(i);
         CREATE TABLE columns AS SELECT {columns} FROM range(20) t(i)"
    ))?;
    Ok(())
}

/// Runs `sql` under a limit, and compares its answer with that of `truth` without a limit.
fn answers_as(dbo: Dbo, limit_mb: u64, sql: &str, truth: &str) -> Result<Measurement> {
    let (measured, answer) = dbo.query(Some(limit_mb), sql, u64::MAX)?;
    let is_right = measured.problem.is_some() || answer == dbo.unlimited(truth)?;
    Ok(measured.check(is_right, WRONG_ANSWER))
}

/// Runs a `change` under a limit. Afterwards `check` must give what `truth` gave before it.
fn leaves(dbo: Dbo, limit_mb: u64, change: &str, check: &str, truth: &str) -> Result<Measurement> {
    let expected = dbo.unlimited(truth)?;
    let (measured, _) = dbo.query(Some(limit_mb), change, u64::MAX)?;
    let is_right = measured.problem.is_some() || dbo.unlimited(check)? == expected;
    Ok(measured.check(is_right, WRONG_ANSWER))
}

/// A query on TPC-H, which must give the same answer as without a limit.
fn tpch(name: &'static str, limit_mb: u64, sql: &str) -> Case {
    rewritten(name, limit_mb, sql, sql)
}

/// A query on TPC-H, which must give the answer of the simpler query `truth`.
fn rewritten(name: &'static str, limit_mb: u64, sql: &str, truth: &str) -> Case {
    let (sql, truth) = (sql.to_owned(), truth.to_owned());
    Case::new(name, limit_mb, move |data, limit| answers_as(data.tpch, limit, &sql, &truth))
}

pub fn all() -> Vec<Case> {
    [small_groups(), long_text(), spilling(), large_results(), planning(), responsiveness()]
        .into_iter()
        .flatten()
        .collect()
}

fn small_groups() -> Vec<Case> {
    vec![
        Case::new("`min(struct(s, id))` in 4,000 groups", 64, |data, limit| {
            let groups = file(data, "groups.parquet");
            let sql = format!(
                "SELECT k, m['c0'] AS s FROM (SELECT k, min(struct(s, id)) AS m FROM {groups} GROUP BY k)"
            );
            let truth = format!("SELECT k, min(s) AS s FROM {groups} GROUP BY k");
            answers_as(data.scratch, limit, &sql, &truth)
        }),
        Case::new("`max(mins(x))` in 4,000 groups, in an order of text", 64, |data, limit| {
            let groups = file(data, "groups.parquet");
            let sql =
                format!("SELECT k, max(mins(x)) AS x FROM {groups} ASSUMING ORDER s GROUP BY k");
            // A running minimum is greatest at its start.
            let truth = format!(
                "SELECT k, x FROM (SELECT k, x, row_number() OVER (PARTITION BY k ORDER BY s) AS n FROM {groups}) WHERE n = 1"
            );
            answers_as(data.scratch, limit, &sql, &truth)
        }),
    ]
}

fn long_text() -> Vec<Case> {
    let fingerprint = |table: &str| format!("SELECT id, edits, md5(s) AS hash FROM {table}");
    vec![
        Case::new("long text: UPDATE of one row", 64, move |data, limit| {
            let change = "UPDATE documents SET edits = edits + 1 WHERE id = 0";
            let truth =
                "SELECT id, edits + (id = 0)::BIGINT AS edits, md5(s) AS hash FROM documents";
            leaves(data.scratch, limit, change, &fingerprint("documents"), truth)
        }),
        Case::new("long text: `count(DISTINCT s)`", 64, |data, limit| {
            let sql = "SELECT count(DISTINCT s) AS n FROM documents";
            answers_as(data.scratch, limit, sql, "SELECT count(*) AS n FROM documents")
        }),
        Case::new("long text: CREATE TABLE AS", 64, move |data, limit| {
            let change = "CREATE TABLE copied AS FROM documents";
            leaves(data.scratch, limit, change, &fingerprint("copied"), &fingerprint("documents"))
        }),
        Case::new("long text: COPY TO", 64, move |data, limit| {
            let copy = file(data, "documents.parquet");
            let change = format!("COPY documents TO {copy}");
            leaves(data.scratch, limit, &change, &fingerprint(&copy), &fingerprint("documents"))
        }),
    ]
}

fn spilling() -> Vec<Case> {
    vec![
        tpch(
            "`max(price - mins(price))` in three groups",
            64,
            "SELECT l_returnflag, max(l_extendedprice - mins(l_extendedprice)) FROM lineitem
             ASSUMING ORDER l_shipdate, l_orderkey, l_linenumber GROUP BY l_returnflag",
        ),
        tpch(
            "three medians over a FULL JOIN",
            32,
            "SELECT median(l_extendedprice), median(l_quantity), median(o_totalprice)
             FROM lineitem FULL JOIN orders ON l_orderkey = o_orderkey",
        ),
        tpch(
            "a skyline `OVER LAST 100000 ROWS EMIT CHANGES`",
            32,
            "SELECT l_orderkey, l_linenumber FROM lineitem
             SKYLINE OF l_extendedprice MIN, l_quantity MAX OVER LAST 100000 ROWS EMIT CHANGES",
        ),
        tpch(
            "two distinct counts",
            256,
            "SELECT count(DISTINCT l_comment), count(DISTINCT l_orderkey) FROM lineitem",
        ),
        Case::new("`ORDER BY l_comment LIMIT 2 OFFSET 1000000`", 256, |data, limit| {
            let offset = (1e6 * data.scale).ceil();
            let sql = format!("SELECT l_comment FROM lineitem ORDER BY l_comment LIMIT 2 OFFSET {offset}");
            answers_as(data.tpch, limit, &sql, &sql)
        }),
        tpch(
            "`row_number()` by text",
            64,
            "SELECT count(*), sum(n * l_linenumber) FROM (
               SELECT l_linenumber, row_number() OVER (ORDER BY l_comment, l_orderkey, l_linenumber) AS n
               FROM lineitem)",
        ),
        Case::new("Q4 with no index", 16, |data, limit| {
            let sql = dbo_tpch::query(4, data.scale).context("no Q4")?;
            answers_as(data.tpch, limit, &format!("SET no_index = on; {sql}"), &sql)
        }),
    ]
}

fn large_results() -> Vec<Case> {
    const HEAD_LINES: u64 = 10;
    vec![
        tpch("`SELECT * FROM lineitem` into a pipe", 64, "SELECT * FROM lineitem"),
        Case::new("`SELECT * FROM lineitem` into `head`", 64, |data, limit| {
            let (measured, head) = data.tpch.query(Some(limit), "FROM lineitem", HEAD_LINES)?;
            Ok(measured.check(head.lines == HEAD_LINES, "too few lines"))
        })
        .within_ms(1000),
    ]
}

/// Gives `innermost`, wrapped [`NESTING`] times.
fn nested(innermost: &str, wrap: impl Fn(String) -> String) -> String {
    (0..NESTING).fold(innermost.to_owned(), |inner, _| wrap(inner))
}

fn planning() -> Vec<Case> {
    let coalesces = nested("nullif(n_regionkey, 1)", |inner| {
        format!("coalesce({inner}, nullif(n_nationkey, 1))")
    });
    let subqueries = nested("SELECT n_nationkey FROM nation WHERE n_regionkey = 1", |inner| {
        format!("SELECT n_nationkey FROM nation WHERE n_nationkey IN ({inner})")
    });
    let filter = "n_regionkey + 1 > 1 AND n_name <> 'PERU' AND n_nationkey < 20";
    let branch = |number| format!("SELECT n_nationkey + {number} AS x FROM nation WHERE {filter}");
    let branches: Vec<_> = (0..UNION_BRANCHES).map(branch).collect();
    vec![
        rewritten(
            "a LEFT JOIN `ON ... AND 1 = 0`",
            64,
            "SELECT count(*) AS n, count(c_name) AS m FROM orders LEFT JOIN customer ON o_custkey = c_custkey AND 1 = 0",
            "SELECT count(*) AS n, 0 AS m FROM orders",
        )
        .within_ms(1000),
        rewritten(
            "`coalesce` nested 30 deep",
            64,
            &format!("SELECT {coalesces} AS x FROM nation"),
            "SELECT coalesce(nullif(n_regionkey, 1), nullif(n_nationkey, 1)) AS x FROM nation",
        )
        .within_ms(1000),
        rewritten(
            "`IN (SELECT ...)` nested 30 deep",
            64,
            &subqueries,
            "SELECT n_nationkey FROM nation WHERE n_regionkey = 1",
        )
        .within_ms(1000),
        Case::new("`SELECT DISTINCT *` of 5,000 columns", 256, |data, limit| {
            // The columns count modulo 2, 3 and 4, so the rows repeat after 12.
            answers_as(data.scratch, limit, WIDE_DISTINCT, "SELECT * FROM columns WHERE rowid < 12")
        })
        .within_ms(5000),
        rewritten(
            "340 SELECTs under UNION ALL",
            64,
            &branches.join(" UNION ALL "),
            &format!("SELECT n_nationkey + i AS x FROM nation, range({UNION_BRANCHES}) t(i) WHERE {filter}"),
        )
        .within_ms(2000),
    ]
}

fn responsiveness() -> Vec<Case> {
    vec![
        Case::new("from Ctrl-C in planning to the exit", 256, |data, limit| {
            // The statement is repeated, so that the signal finds one being planned however fast that is.
            let script = format!("EXPLAIN {WIDE_DISTINCT};").repeat(1000);
            let (mut process, mut out) = data.scratch.start(Some(limit), &["query"], &script)?;
            std::thread::spawn(move || std::io::copy(&mut out, &mut std::io::sink()));
            process.watch(|| std::thread::sleep(Duration::from_millis(500)));
            process.interrupt()?;
            process.finish(INTERRUPTED_STATUS)
        })
        .within_ms(500),
        Case::new("monthly distinct users with `--time 1s`", 2000, |data, limit| {
            let sql =
                "SELECT date_trunc('month', day), count(DISTINCT visitor) FROM events GROUP BY 1";
            let arguments = ["query", "--format=csv", "--time=1s"];
            let (mut process, out) = data.scratch.start(Some(limit), &arguments, sql)?;
            let answer = process.watch(|| Digest::of(out, u64::MAX))?;
            Ok(process.finish(0)?.check(answer.lines > 1, "no rows"))
        })
        .within_ms(1500),
        Case::new("EXPLAIN of a query with a large subquery", 256, |data, limit| {
            let sql = "EXPLAIN SELECT count(*) FROM orders
                       WHERE o_totalprice > (SELECT count(DISTINCT l_comment) / 100 FROM lineitem)";
            let (measured, plan) = data.tpch.query(Some(limit), sql, u64::MAX)?;
            Ok(measured.check(plan.lines > 1, "no plan"))
        })
        .within_ms(100),
    ]
}
