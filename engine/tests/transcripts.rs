//! The transcripts in `sql/`, each run online to the end and on the twin.

use dbo_engine::{Database, Error, Options};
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
        let rows = self.database.query(sql, &self.options)?.finish()?.rows;
        if rows.num_columns() == 0 {
            return Ok(DBOutput::StatementComplete(0));
        }
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; rows.num_columns()],
            rows: texts(&rows),
        })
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
