//! Reading scripts and running their statements, for `dbo query` and the shell.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use dbo_engine::{Database, Error, Handle, Options, SqlErrorKind, Statement};

use crate::print::{Style, print};
use crate::{interrupt, view};

/// This is more than the engine takes, so that too long a script gets the engine's own message.
const MAX_READ_BYTES: u64 = 64 << 20;

/// What lasts from one statement to the next.
pub struct Session<'a> {
    pub database: &'a Database,
    /// The options in force, which SET changes.
    pub options: Options,
    pub style: Style,
}

/// Reads a script from a file, or from standard input if there is none.
pub fn read(file: Option<&Path>) -> Result<String> {
    let (reader, name) = open(file)?;
    let mut bytes = Vec::new();
    reader.take(MAX_READ_BYTES).read_to_end(&mut bytes).context(name.clone())?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "{name} is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}

/// Opens a file or standard input, and gives its name for messages.
pub fn open(file: Option<&Path>) -> Result<(Box<dyn Read + Send>, String)> {
    Ok(match file.filter(|path| *path != Path::new("-")) {
        Some(path) => {
            let name = path.display().to_string();
            (Box::new(std::fs::File::open(path).context(name.clone())?), name)
        }
        None => (Box::new(io::stdin()), "standard input".to_owned()),
    })
}

pub fn demo_query(number: usize) -> Result<String> {
    let (_, sql) =
        dbo_tpch::DEMO_QUERIES.get(number.wrapping_sub(1)).context("there is no such query")?;
    Ok((*sql).to_owned())
}

pub fn tpch_query(number: usize, database: &Database) -> Result<String> {
    let scale = dbo_tpch::loaded_scale(database.store())?.unwrap_or(1.0);
    dbo_tpch::query(number, scale).context("there is no such query")
}

impl<'a> Session<'a> {
    pub fn new(database: &'a Database) -> Self {
        Self { database, options: Options::default(), style: Style::default() }
    }

    /// Runs a script up to its end, its first failure, or Ctrl-C.
    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.run_statements(sql).map_err(|error| match error.downcast_ref() {
            Some(Error::Sql { location, .. }) => {
                let excerpt = location.map(|at| view::excerpt(sql, at)).unwrap_or_default();
                anyhow!("{error}{excerpt}{}", hint(self.database, &error))
            }
            _ => error,
        })
    }

    fn run_statements(&mut self, sql: &str) -> Result<()> {
        for (statement, number) in Statement::split(sql)?.iter().zip(1..) {
            let handle = Handle::default();
            let bind = || self.database.execute_with(statement, &mut self.options, handle.clone());
            if let Some(query) = interrupt::cancelling(handle.clone(), bind)? {
                print(query, number, self.style)?;
            }
            if interrupt::was_pressed() {
                break;
            }
        }
        Ok(())
    }
}

/// Gives advice if the `error` is about a missing table, and otherwise nothing.
fn hint(database: &Database, error: &anyhow::Error) -> String {
    let is_unknown_table =
        matches!(error.downcast_ref(), Some(Error::Sql { kind: SqlErrorKind::UnknownTable, .. }));
    let store = database.store();
    let Some(catalog) = store.catalog().ok().filter(|_| is_unknown_table) else {
        return String::new();
    };
    let names: Vec<&str> = catalog
        .tables()
        .map(|table| table.name())
        .chain(catalog.views().keys().map(String::as_str))
        .collect();
    match names[..] {
        [] => format!(
            "\n{} has no tables. Choose another --db, or make some with `dbo load` or `dbo tpch`.",
            store.directory().display()
        ),
        _ => format!("\nThe tables are {}.", names.join(", ")),
    }
}
