//! Databases and comparisons that the tests share.

use std::num::NonZeroUsize;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::LazyLock;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use dbo_engine::storage::{LoadOptions, TableDefinition};
use dbo_engine::{Database, Engine, Options, Resources, Snapshot};
use tempfile::TempDir;

const SHUFFLE: LoadOptions = LoadOptions { seed: 1, memory_bytes: 1 << 30 };

/// A database that is removed when it is dropped.
pub struct Scratch {
    database: Database,
    _directory: TempDir,
}

impl Deref for Scratch {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.database
    }
}

impl Scratch {
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        Self { database: Database::open(directory.path()).unwrap(), _directory: directory }
    }

    pub fn load(&self, name: &str, rows: &RecordBatch, key_columns: &[&str]) {
        let key_columns = key_columns.iter().map(ToString::to_string).collect();
        let definition =
            TableDefinition { name: name.into(), schema: rows.schema(), key_columns, origin: None };
        let mut transaction = self.store().begin().unwrap();
        let mut loader = transaction.load(definition, SHUFFLE).unwrap();
        loader.push(rows).unwrap();
        loader.finish(|_| {}).unwrap();
        transaction.commit().unwrap();
    }

    pub fn load_query(&self, name: &str, sql: &str) {
        self.load(name, &run(self, sql, &exact()).rows, &[]);
    }
}

pub fn load_tpch(database: &Database, scale: f64) {
    dbo_tpch::load(database.store(), scale, SHUFFLE).unwrap();
}

/// TPC-H at scale 0.1, made once for all tests, in the build's own scratch directory.
pub fn small_tpch(threads: usize) -> Database {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
        let directory = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("small-tpch");
        let _ = std::fs::remove_dir_all(&directory);
        load_tpch(&Database::open(&directory).unwrap(), 0.1);
        directory
    });
    let resources =
        Resources { threads: NonZeroUsize::new(threads).unwrap(), ..Resources::default() };
    Database::open_with(&*DIRECTORY, resources).unwrap()
}

pub fn exact() -> Options {
    Options { exact: true, ..Options::default() }
}

pub fn seeded(seed: u64) -> Options {
    Options { seed: Some(seed), ..Options::default() }
}

pub fn run(database: &Database, sql: &str, options: &Options) -> Snapshot {
    database
        .query(sql, options)
        .and_then(|query| query.finish())
        .unwrap_or_else(|error| panic!("{error}\n{sql}"))
}

/// Runs a query that must not fall back on the exact engine, where a test would compare that with itself.
pub fn run_as_asked(database: &Database, sql: &str, options: &Options) -> Snapshot {
    let last = run(database, sql, options);
    let asked = if options.exact { Engine::Exact } else { Engine::Online };
    assert_eq!(last.engine, asked, "{:?}\n{sql}", last.notes);
    last
}

/// Runs a query that our own pipeline must estimate.
pub fn run_online(database: &Database, sql: &str, options: &Options) -> Snapshot {
    let last = run_as_asked(database, sql, options);
    assert!(last.is_estimated.contains(&true), "{:?}\n{sql}", last.notes);
    last
}

pub fn texts(rows: &RecordBatch) -> Vec<Vec<String>> {
    let format = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> = rows
        .columns()
        .iter()
        .map(|values| ArrayFormatter::try_new(values, &format).unwrap())
        .collect();
    (0..rows.num_rows())
        .map(|row| columns.iter().map(|column| column.value(row).to_string()).collect())
        .collect()
}

/// The same rows in any order, with every digit the same except in doubles.
pub fn assert_same_rows(found: &RecordBatch, expected: &RecordBatch, sql: &str) {
    let (mut found_rows, mut expected_rows) = (texts(found), texts(expected));
    found_rows.sort();
    expected_rows.sort();
    assert_eq!(found_rows.len(), expected_rows.len(), "{sql}");
    for (found_row, expected_row) in found_rows.iter().zip(&expected_rows) {
        for ((a, b), values) in found_row.iter().zip(expected_row).zip(found.columns()) {
            let is_close = |(a, b): (f64, f64)| {
                values.data_type().is_floating() && (a - b).abs() <= 1e-9 * (1.0 + b.abs())
            };
            assert!(
                a == b || a.parse().ok().zip(b.parse().ok()).is_some_and(is_close),
                "{found_row:?} is not {expected_row:?}\n{sql}"
            );
        }
    }
}

/// A table `t` of several segments with keys of every kind: `k` has an index and uneven groups, `n` and `f` have
/// NULLs, `f` has few values, and `s` is text. Most values of `k` and `n` are an `id` of the table `u`.
pub fn keyed_tables(rows: u64, seed: u64) -> Scratch {
    let (database, keys) = (Scratch::new(), rows / 10);
    let draw = |salt: u64, count: u64| {
        format!(
            "(((value + {seed}) * {} % 1000003) * (value + {salt}) % 999983 % {count})",
            7919 + salt
        )
    };
    let nullable = |salt: u64, count: u64| format!("nullif({}, 1)", draw(salt, count));
    let select = |range: String| {
        format!(
            "SELECT value, CASE WHEN value % 20 = 0 THEN 3 ELSE {} END, CASE WHEN value % 50 > 0 THEN {} END, {}, 'key ' || {}, {}, {} * 0.25 FROM range({range})",
            draw(1, keys),
            draw(2, keys),
            nullable(3, 7),
            nullable(4, keys / 2),
            nullable(5, 12),
            draw(6, 4000)
        )
    };
    let statements = [
        format!("CREATE TABLE u AS SELECT value AS id, {} AS f, {} AS z FROM range(2, {})", draw(7, 5), nullable(8, 9), keys + 50),
        "CREATE TABLE t (id BIGINT PRIMARY KEY, k BIGINT REFERENCES u, n BIGINT, f INTEGER, s VARCHAR, x INTEGER, y DECIMAL(9, 2))".to_owned(),
        format!("INSERT INTO t {}", select(format!("0, {}", rows * 85 / 100))),
        format!("INSERT INTO t {}", select(format!("{}, {}", rows * 85 / 100, rows - 20))),
        format!("INSERT INTO t {}", select(format!("{}, {rows}", rows - 20))),
    ];
    statements.iter().for_each(|sql| drop(run(&database, sql, &seeded(seed))));
    database
}

pub fn explain(database: &Database, sql: &str) -> String {
    texts(&run(database, &format!("EXPLAIN {sql}"), &seeded(1)).rows).concat().join("\n")
}

/// The same tables under another memory limit.
pub fn limited(database: &Database, memory_bytes: usize) -> Database {
    Database::open_with(
        database.store().directory(),
        Resources { memory_bytes, ..database.resources() },
    )
    .unwrap()
}
