//! Every kind of query under a memory limit that it outgrows, beside DataFusion with no limit.

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use dbo_engine::{Database, Engine, Options, Output};

use crate::support::{Scratch, assert_same_rows, exact, limited, run, seeded, small_tpch, texts};

const LIMIT: usize = 1 << 20;
/// No part of a result may be larger than this, however large its rows are.
const MAX_PART_BYTES: usize = 32 << 20;

/// The rows of all the parts of a result from our own engine.
fn streamed(database: &Database, sql: &str, options: &Options) -> Vec<RecordBatch> {
    let mut query = limited(database, LIMIT).query(sql, options).unwrap();
    let parts = std::iter::from_fn(|| query.next_output(true)).map(|output| {
        let (Output::Part(part) | Output::Snapshot(part)) =
            output.unwrap_or_else(|error| panic!("{error}\n{sql}"));
        assert_eq!(part.engine, Engine::Online, "{:?}\n{sql}", part.notes);
        part.rows
    });
    parts.collect()
}

/// The order counts if the query ends in one.
fn check(database: &Database, sql: &str, options: &Options) {
    let parts = streamed(database, sql, options);
    let found = concat_batches(parts[0].schema_ref(), &parts).unwrap();
    let expected = run(database, sql, &exact()).rows;
    if sql.rsplit(')').next().unwrap().contains("ORDER BY") {
        assert!(texts(&found) == texts(&expected), "{sql}");
    } else {
        assert_same_rows(&found, &expected, sql);
    }
}

#[test]
fn sorts_of_rows_groups_and_unions_go_to_disk() {
    let database = small_tpch(2);
    for sql in [
        "SELECT l_comment FROM lineitem ORDER BY l_comment LIMIT 2 OFFSET 400000",
        "SELECT o_comment, l_tax FROM lineitem JOIN orders ON l_orderkey = o_orderkey ORDER BY l_quantity + o_totalprice DESC, 1, 2",
        "SELECT [l_comment, NULL] AS a, struct(nullif(l_tax, 0), l_shipmode) AS b FROM lineitem, region WHERE l_linenumber = 1 AND r_regionkey = 0 ORDER BY l_orderkey * -1 + r_regionkey",
        "SELECT l_comment, count(*) FROM lineitem GROUP BY ROLLUP (l_comment) ORDER BY 2 DESC, 1 LIMIT 300000 OFFSET 7",
        "SELECT l_comment FROM lineitem UNION ALL SELECT o_comment FROM orders ORDER BY 1 DESC",
    ] {
        check(&database, sql, &seeded(1));
    }
}

#[test]
fn hash_tables_of_row_queries_and_subqueries_go_to_disk() {
    let database = small_tpch(2);
    for sql in [
        "SELECT l_orderkey, o_clerk FROM lineitem LEFT JOIN orders ON l_orderkey = o_orderkey AND o_orderstatus = 'F' WHERE l_tax = 0",
        "SELECT a.o_orderkey, b.o_orderkey FROM orders a JOIN orders b ON a.o_comment = b.o_comment WHERE a.o_totalprice < 9000",
        "SELECT count(*) FROM orders WHERE EXISTS (SELECT * FROM lineitem WHERE l_orderkey = o_orderkey AND l_extendedprice * 3 > o_totalprice)",
        "SELECT count(*), count(o_orderkey), count(c_name) FROM orders FULL JOIN customer ON o_custkey = c_custkey AND c_acctbal > 0",
        "SELECT sum(a.n * b.n) FROM (SELECT l_orderkey AS k, count(*) AS n FROM lineitem GROUP BY 1) a JOIN (SELECT o_orderkey AS k, count(*) AS n FROM orders GROUP BY 1) b USING (k)",
    ] {
        check(&database, sql, &Options { no_index: true, ..seeded(1) });
    }
}

#[test]
fn groups_distinct_counts_and_quantiles_go_to_disk() {
    let database = small_tpch(2);
    for sql in [
        "SELECT first, count(*), sum(n) FROM (SELECT min(l_comment) AS first, count(*) AS n FROM lineitem GROUP BY l_orderkey) GROUP BY 1",
        "SELECT l_returnflag, count(DISTINCT l_comment), count(DISTINCT l_partkey), sum(l_tax) FROM lineitem GROUP BY 1",
        "SELECT median(l_extendedprice), quantile_disc(l_orderkey, 0.99), median(l_partkey + ps_availqty) FROM lineitem JOIN partsupp ON l_partkey = ps_partkey",
        "SELECT median(l_extendedprice), median(o_totalprice), median(l_partkey) FROM lineitem FULL JOIN orders ON l_orderkey = o_orderkey AND l_tax > 0",
    ] {
        check(&database, sql, &seeded(1));
    }
}

#[test]
fn windows_over_very_many_groups_go_to_disk() {
    let database = small_tpch(2);
    for sql in [
        "SELECT l_comment, rank() OVER (ORDER BY sum(l_quantity) DESC) FROM lineitem GROUP BY 1",
        "SELECT l_comment, sum(count(*)) OVER (PARTITION BY min(l_shipmode)) FROM lineitem GROUP BY 1",
    ] {
        check(&database, sql, &seeded(1));
    }
}

#[test]
fn one_morsel_may_make_more_rows_than_fit() {
    let sql = "SELECT r_regionkey, l_orderkey, l_linenumber FROM region, lineitem, nation WHERE n_nationkey < 2 AND r_regionkey < 1";
    check(&small_tpch(2), sql, &seeded(1));
}

#[test]
fn long_rows_come_in_short_parts() {
    let database = Scratch::new();
    let text = "repeat(md5(value::VARCHAR), CASE WHEN value < 300 THEN 10000 ELSE 1 END)";
    run(
        &database,
        &format!("CREATE TABLE t AS SELECT value AS id, {text} AS s FROM range(100000)"),
        &seeded(1),
    );
    for (sql, rows) in [
        ("SELECT s FROM t", 100_000),
        ("SELECT repeat('x', 20000 + id % 2) FROM t WHERE id < 9000", 9000),
    ] {
        let parts = streamed(&database, sql, &seeded(1));
        assert_eq!(parts.iter().map(RecordBatch::num_rows).sum::<usize>(), rows);
        let text_bytes =
            |part: &RecordBatch| texts(part).iter().map(|row| row[0].len()).sum::<usize>();
        assert!(parts.iter().all(|part| text_bytes(part) <= MAX_PART_BYTES), "{sql}");
    }
}
