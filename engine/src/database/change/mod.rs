//! Statements that change the database or write a file, and loading files.
//!
//! Each is one transaction. Any query within it sees the version that the transaction began with,
//! and runs to its exact answer.

mod copy;
mod define;
mod load;
mod modify;
mod unique;
mod writer;

use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_common::options::Options;
use sqlparser::ast::Statement;

pub use self::load::{Load, LoadMode, Loaded};
use self::writer::Writer;
use crate::database::Database;

/// A statement that changes the database or writes a file, ready to be run.
pub(crate) struct Change {
    database: Database,
    statement: Statement,
    /// The statement as it was written.
    text: String,
    options: Options,
}

impl Change {
    pub fn new(
        database: &Database,
        statement: Statement,
        text: &str,
        options: Options,
    ) -> Result<Self> {
        use Statement::{
            Copy, CreateIndex, CreateTable, CreateView, Delete, Drop, Insert, Update, Vacuum,
        };
        match statement {
            Copy { .. }
            | CreateIndex(_)
            | CreateTable(_)
            | CreateView(_)
            | Delete(_)
            | Drop { .. }
            | Insert(_)
            | Update(_)
            | Vacuum(_) => {
                Ok(Self { database: database.clone(), statement, text: text.to_owned(), options })
            }
            _ => Err(Error::refused(
                "this kind of statement is not supported; dbo runs queries, EXPLAIN, DESCRIBE, SHOW TABLES, SET, CREATE, DROP, INSERT, UPDATE, DELETE, COPY and VACUUM",
            )),
        }
    }

    /// Runs the statement, and returns the sentences that tell the user what was done.
    pub fn run(self, handle: &Handle) -> Result<Vec<String>> {
        // The statement waits for queries, so it must not run on a worker, but it needs as deep a
        // stack.
        let outcome = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new()
                .stack_size(self.database.workers.threads.stack_bytes)
                .spawn_scoped(scope, || self.apply(handle));
            let thread = thread
                .map_err(|error| Error::Execution(format!("cannot start a thread: {error}")))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        outcome.map_err(|error| match error {
            Error::Cancelled => Error::Execution("cancelled; nothing was changed".into()),
            other => other,
        })
    }

    fn apply(self, handle: &Handle) -> Result<Vec<String>> {
        let Self { database, statement, text, options } = self;
        if let Statement::Copy { source, to, target, options: settings, legacy_options, .. } =
            statement
        {
            return copy::run(
                &database,
                copy::Copy { source, to, target, settings, legacy_options },
                &options,
                handle,
            );
        }
        let mut writer = Writer::begin(&database, &options, handle)?;
        let done = match statement {
            Statement::CreateTable(create) => writer.create_table(create),
            Statement::CreateView(create) => writer.create_view(create, text),
            Statement::CreateIndex(create) => writer.create_index(create),
            Statement::Drop {
                object_type, if_exists, names, cascade: false, table: None, ..
            } => writer.drop(object_type, &names, if_exists),
            Statement::Insert(insert) => writer.insert(insert),
            Statement::Update(update) => writer.update(update),
            Statement::Delete(delete) => writer.delete(delete),
            Statement::Vacuum(vacuum) => writer.vacuum(vacuum),
            _ => Err(Error::refused("CASCADE and ON are not supported in DROP")),
        }?;
        Ok([vec![done], writer.commit()?].concat())
    }
}

/// Takes the named fields out of a statement, and refuses it if it has any other clause. What is
/// left must equal the statement of this `form`, which has only those that are supported.
macro_rules! take_supported {
    ($given:ident as $variant:ident like $form:literal: $($field:ident),+) => {
        let sqlparser::ast::Statement::$variant(plain) = dbo_sql::parse_text($form)? else { unreachable!("the form is of its kind") };
        let mut rest = $given;
        $(let $field = std::mem::replace(&mut rest.$field, plain.$field.clone());)+
        if rest != plain {
            return Err(dbo_common::error::Error::refused(concat!("a clause of this statement is not supported; its form is ", $form)));
        }
    };
}
use take_supported;

fn rows_text(rows: u64) -> String {
    format!("{rows} row{}", if rows == 1 { "" } else { "s" })
}
