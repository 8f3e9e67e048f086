//! Skipping, records, access paths and load order, beside a plain DataFusion that has the same rows in
//! memory and knows nothing of zones.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use datafusion::datasource::MemTable;
use datafusion::prelude::SessionContext;
use dbo_engine::{Database, Handle, Load, LoadMode, Options, State};

use crate::support::{Scratch, assert_same_rows, exact, explain, run, run_as_asked, seeded, texts};

/// 400,000 rows over 4.6 years. `id` is sorted and `ts` nearly so, and `amount` has a tail.
const LOG: &str = "SELECT value AS id,
    CAST(to_timestamp_seconds(value * 360 + value * 7500 % 1009 - 30000000) AS TIMESTAMP) AS ts,
    value * 7919 % 100003 AS visitor, 'v' || value * 104729 % 400009 AS token,
    CASE WHEN value // 1000 = 250 THEN 'outage' WHEN value % 3 = 0 THEN 'a' ELSE 'z' END AS kind,
    CASE WHEN value // 70000 <> 2 AND value % 11 > 0 THEN value // 90000 END AS phase,
    CASE WHEN value % 40009 = 7 THEN 1000000 ELSE value % 977 END AS amount, value % 13 * 2.5e-1 AS ratio
    FROM range(400000) ORDER BY 1";

const CONDITIONS: [&str; 20] = [
    "true",
    "false",
    "ts >= TIMESTAMP '1970-03-01' AND ts < TIMESTAMP '1971-09-17 12:00:00'",
    "ts < TIMESTAMP '1969-12-31 23:59:59' OR ts > TIMESTAMP '1973-01-01'",
    "CAST(ts AS DATE) = DATE '1969-05-05'",
    "CAST(ts AS DATE) >= DATE '1969-12-31' AND amount > 900",
    "extract(year FROM ts) = 1971",
    "extract(month FROM ts) IN (2, 7)",
    "date_trunc('quarter', ts) = TIMESTAMP '1969-10-01'",
    "id = 123456",
    "id IN (0, 65535, 65536, 200000, 399999, 400000, 7)",
    "id BETWEEN 131000 AND 131200",
    "id * 2 + 1 > 700001",
    "visitor IN (5, 77777, 100002, 3, 99, 1000)",
    "token = 'v104729' OR token IN ('v0', 'none')",
    "kind = 'outage'",
    "phase IS NULL",
    "phase IS NOT NULL AND phase <> 1",
    "amount > 5000",
    "CASE WHEN id < 100000 THEN phase ELSE amount END = 0",
];

const QUERIES: [&str; 8] = [
    "SELECT count(*), count(phase), sum(amount), sum(ratio), min(ts), max(amount), max(kind) FROM log WHERE ?",
    "SELECT phase, count(*), sum(amount), min(id) FROM log WHERE ? GROUP BY ROLLUP (phase)",
    "SELECT CAST(date_trunc('year', ts) AS DATE), count(*), max(phase) FROM log WHERE ? GROUP BY 1",
    "SELECT CAST(ts AS DATE), CAST(extract(hour FROM ts) AS BIGINT), count(*) FROM log WHERE (?) AND id % 50 = 0 GROUP BY 1, 2",
    "SELECT id, token FROM log WHERE ? ORDER BY ts DESC, id LIMIT 7",
    "SELECT id FROM log WHERE ? ORDER BY phase NULLS LAST, id DESC LIMIT 3 OFFSET 2",
    "SELECT count(*), sum(b.amount) FROM (SELECT * FROM log WHERE ?) a JOIN log b ON a.visitor = b.id",
    "SELECT count(*), sum(b.amount) FROM (SELECT * FROM log WHERE (?) AND id % 5 = 0) a LEFT JOIN log b ON 'v' || a.visitor = b.token",
];

fn log() -> Scratch {
    let database = Scratch::new();
    for sql in [
        &format!("CREATE TABLE log AS {LOG}"),
        "CREATE INDEX visitors ON log (visitor)",
        "CREATE INDEX tokens ON log (token)",
    ] {
        run(&database, sql, &seeded(1));
    }
    database
}

/// A DataFusion whose table `log` has the rows of `sql`, which reads no stored table.
struct Model(SessionContext, tokio::runtime::Runtime);

impl Model {
    fn new(database: &Database, sql: &str) -> Self {
        let rows = run(database, sql, &exact()).rows;
        let context = SessionContext::new();
        let table = MemTable::try_new(rows.schema(), vec![vec![rows]]).unwrap();
        context.register_table("log", Arc::new(table)).unwrap();
        Self(context, tokio::runtime::Runtime::new().unwrap())
    }

    fn run(&self, sql: &str) -> RecordBatch {
        let frame =
            self.1.block_on(self.0.sql(sql)).unwrap_or_else(|error| panic!("{error}\n{sql}"));
        let schema = frame.schema().inner().clone();
        let batches = self.1.block_on(frame.collect()).unwrap();
        concat_batches(batches.first().map_or(&schema, RecordBatch::schema_ref), &batches).unwrap()
    }

    /// Each query runs in turn with and without estimates, and with and without indexes.
    fn check(&self, database: &Database) {
        let all = QUERIES
            .iter()
            .flat_map(|query| CONDITIONS.map(|condition| query.replace('?', condition)));
        let sampled = Options { fraction: Some(1.0), ..seeded(1) };
        let options = [seeded(1), sampled, Options { no_index: true, ..seeded(1) }];
        for (sql, options) in all.zip(options.iter().cycle()) {
            assert_same_rows(&run(database, &sql, options).rows, &self.run(&sql), &sql);
        }
        for sql in CONDITIONS.map(|condition| QUERIES[0].replace('?', condition)) {
            assert_same_rows(&run(database, &sql, &exact()).rows, &self.run(&sql), &sql);
        }
    }
}

#[test]
fn skipping_changes_no_answer() {
    let database = log();
    Model::new(&database, LOG).check(&database);
}

#[test]
fn no_query_sees_a_deleted_row() {
    const DELETED: &str =
        "id % 9 = 4 AND id < 150000 OR id IN (0, 123456, 399999) OR amount > 5000 AND id > 200000";
    let database = log();
    run(&database, &format!("DELETE FROM log WHERE {DELETED}"), &seeded(1));
    run(&database, "UPDATE log SET amount = -amount, kind = 'b' WHERE id % 40 = 1", &seeded(1));
    let model = Model::new(&database, &format!(
        "SELECT id, ts, visitor, token, CASE WHEN id % 40 = 1 THEN 'b' ELSE kind END AS kind, phase,
                CASE WHEN id % 40 = 1 THEN -amount ELSE amount END AS amount, ratio FROM ({LOG}) WHERE NOT ({DELETED})"
    ));
    model.check(&database);
    let windows = "SELECT sum(n * amount) FROM (SELECT amount, CAST(row_number() OVER (? ORDER BY ts, id) AS BIGINT) AS n FROM log)";
    for sql in ["", "PARTITION BY visitor", "PARTITION BY kind"]
        .map(|partition| windows.replace('?', partition))
    {
        assert_same_rows(&run_as_asked(&database, &sql, &seeded(1)).rows, &model.run(&sql), &sql);
    }

    run(&database, "VACUUM log", &seeded(1));
    assert!(database.store().catalog().unwrap().table("log").unwrap().is_compact());
    assert_eq!(
        texts(&run(&database, "SELECT count(*) FROM log WHERE rowid <> id", &seeded(1)).rows),
        [["0"]]
    );
    assert_same_rows(
        &run(&database, "FROM log", &seeded(1)).rows,
        &model.run("SELECT * FROM log"),
        "all rows",
    );
}

#[test]
fn a_plan_reads_only_what_it_must() {
    let database = log();
    for (sql, expected) in [
        ("SELECT avg(amount + 1) FROM log WHERE year(ts) = 1971", "of its 8 zones are skipped"),
        ("SELECT avg(amount + 1) FROM log WHERE kind = 'outage'", "of its 8 zones are skipped"),
        ("SELECT count(*), max(ts) FROM log", "8 of its 8 zones answer from their records"),
        ("SELECT * FROM log WHERE visitor = 5", "only 4 rows, found by its index on visitor"),
        ("SELECT * FROM log WHERE token = 'v0'", "only 1 rows, found by its index on token"),
        (
            "SELECT * FROM log WHERE id BETWEEN 10 AND 19",
            "only 10 rows, found by its load order on id",
        ),
        (
            "SELECT count(*) FROM log a JOIN log b ON 'v' || a.visitor = b.token",
            "by its index on token",
        ),
        ("SELECT * FROM log WHERE id >= 200000 ORDER BY id LIMIT 5", "of its 8 zones are skipped"),
        ("SELECT sums(amount) FROM log ASSUMING ORDER id", "in load order"),
        ("SELECT sums(amount) FROM log ASSUMING ORDER ts", "zone by zone"),
        (
            "SELECT id, rank() OVER (PARTITION BY ts ORDER BY amount) FROM log",
            "in whole groups zone by zone",
        ),
    ] {
        let plan = explain(&database, sql);
        assert!(plan.contains(expected), "{sql}\n{plan}");
    }
    let mut query = database.query("SELECT count(*), max(amount) FROM log", &seeded(1)).unwrap();
    assert_eq!(query.next().unwrap().unwrap().state, State::Exact);
}

#[test]
fn an_access_path_whose_rows_fan_out_is_sampled() {
    let database = log();
    run(
        &database,
        "CREATE TABLE tags AS SELECT value % 977 AS amount, value % 7 AS weight FROM range(195400)",
        &seeded(1),
    );
    run(&database, "CREATE INDEX amounts ON tags (amount)", &seeded(1));
    let sql = "SELECT sum(weight) FROM log JOIN tags USING (amount) WHERE id BETWEEN 100 AND 1099";
    let plan = explain(&database, sql);
    assert!(plan.contains("only 1000 rows, found by its load order on id"), "{plan}");
    let last = run(&database, sql, &Options { fraction: Some(0.5), ..seeded(1) });
    assert_eq!(last.state, State::Stopped);
}

#[test]
fn windows_in_load_order_match_those_of_a_sort() {
    let database = log();
    let model = Model::new(&database, LOG);
    for window in [
        "sum(amount) OVER (ORDER BY id ROWS 3 PRECEDING)",
        "sum(amount) OVER (ORDER BY id DESC ROWS UNBOUNDED PRECEDING)",
        "lag(amount) OVER (ORDER BY ts, id)",
        "lag(amount) OVER (ORDER BY ts DESC, id)",
        "lag(amount) OVER (PARTITION BY kind ORDER BY id)",
        "count(*) OVER (PARTITION BY ts)",
    ] {
        let sql = format!("SELECT id, {window} FROM log");
        let found = run_as_asked(&database, &sql, &Options { no_index: true, ..seeded(1) });
        assert_same_rows(&found.rows, &model.run(&sql), &sql);
    }
}

#[test]
fn keys_of_text_and_of_several_columns_stay_unique() {
    let database = Scratch::new();
    let fails = |sql: &str| database.query(sql, &seeded(1)).and_then(|query| query.finish()).err();
    for sql in [
        "CREATE TABLE t (name VARCHAR PRIMARY KEY, a BIGINT, b VARCHAR, UNIQUE (a, b))",
        "INSERT INTO t SELECT 'n' || value, value // 3, 'b' || value % 3 FROM range(50000)",
        "INSERT INTO t VALUES ('new', 7, 'b3'), ('other', 7, NULL), ('third', 7, NULL)",
        "UPDATE t SET b = 'b9' WHERE name = 'n30'",
        "DELETE FROM t WHERE name = 'n40'",
        "INSERT INTO t VALUES ('n40', 10, 'b0')",
    ] {
        assert!(fails(sql).is_none(), "{sql}");
    }
    for (sql, values) in [
        ("INSERT INTO t VALUES ('n49999', -1, 'x')", "(n49999)"),
        ("UPDATE t SET name = 'n40' WHERE name = 'n41'", "(n40)"),
        ("INSERT INTO t VALUES ('fresh', 10, 'b9')", "(10, b9)"),
        ("UPDATE t SET b = 'b1' WHERE name = 'n3000'", "(1000, b1)"),
    ] {
        assert!(fails(sql).is_some_and(|error| error.to_string().contains(values)), "{sql}");
    }
}

#[test]
fn a_load_sorts_its_rows_and_keeps_the_order_of_ties() {
    let database = Scratch::new();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.csv");
    let load = |mode, order_by: &str| {
        let load = Load {
            paths: vec![path.clone()],
            mode,
            order_by: vec![order_by.into()],
            ..Load::default()
        };
        Database::load(&database, &load, &Handle::default())
    };
    std::fs::write(&path, "k,v\n3,a\n,b\n1,c\n3,d\n").unwrap();
    assert!(
        load(LoadMode::Create, "missing")
            .is_err_and(|error| error.to_string().contains("no column missing"))
    );
    assert_eq!(load(LoadMode::Create, "K").unwrap().added_rows, 4);
    load(LoadMode::Append, "k").unwrap();
    let rows = run(&database, "SELECT v FROM t ORDER BY rowid", &seeded(1)).rows;
    assert_eq!(texts(&rows).concat().concat(), "cadbcadb");
    assert_eq!(database.store().catalog().unwrap().table_names().count(), 1);
}
