//! The transcripts in `sql/`, each run online to the end and on the twin.
//!
//! A query on stored tables must run on our own engine, unless it ends in the comment `-- no estimate`.

use dbo_engine::{Database, Engine, Error, Options, Snapshot};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::support::{Scratch, exact, texts};

struct Session {
    database: Database,
    options: Options,
}

impl DB for Session {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let last = self.database.query(sql, &self.options)?.finish()?;
        check_engine(sql, &last, &self.options);
        let rows = last.rows;
        if rows.num_columns() == 0 {
            return Ok(DBOutput::StatementComplete(0));
        }
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; rows.num_columns()],
            rows: texts(&rows),
        })
    }
}

/// Without this, a query that fell back on the exact engine would pass twice on that alone.
fn check_engine(sql: &str, last: &Snapshot, options: &Options) {
    let reason = last.notes.iter().find(|note| note.contains("has no estimate"));
    let lacks_tables = reason.is_some_and(|reason| {
        reason.contains("reads no table") || reason.contains("is not a stored table")
    });
    let first_word = sql.split_whitespace().next().unwrap_or_default().to_uppercase();
    let is_query = ["SELECT", "WITH", "FROM", "VALUES", "SUMMARIZE"].contains(&&*first_word);
    if is_query && !lacks_tables {
        let is_exact = options.exact || sql.trim_end().ends_with("-- no estimate");
        let expected = if is_exact { Engine::Exact } else { Engine::Online };
        assert_eq!(last.engine, expected, "{reason:?}\n{sql}");
    }
}

/// Runs the transcript with this name on the `database`.
pub fn replay(name: &str, database: &Database, options: &Options) {
    let mut runner = Runner::new(|| async {
        Ok::<_, Error>(Session { database: database.clone(), options: options.clone() })
    });
    let outcome = runner.run_file(format!("{}/tests/sql/{name}.slt", env!("CARGO_MANIFEST_DIR")));
    outcome
        .unwrap_or_else(|error| panic!("with exact = {}: {}", options.exact, error.display(false)));
}

fn check(name: &str) {
    for options in [Options::default(), exact()] {
        replay(name, &Scratch::new(), &options);
    }
}

#[test]
fn dialect() {
    check("dialect");
}

#[test]
fn aggregates() {
    check("aggregates");
}

#[test]
fn refusals() {
    check("refusals");
}

#[test]
fn changes() {
    check("changes");
}

#[test]
fn skyline() {
    check("skyline");
}

#[test]
fn ordered() {
    check("ordered");
}

#[test]
fn joins_by_name() {
    check("joins_by_name");
}

#[test]
fn equality() {
    check("equality");
}

#[test]
fn numbers() {
    check("numbers");
}

#[test]
fn times() {
    check("times");
}

#[test]
fn subqueries() {
    check("subqueries");
}
