//! Running statements and printing what they give, for `dbo query` and the shell.

use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use console::Term;
use dbo_engine::display::{printable, status};
use dbo_engine::export::{formula_note, write_csv, write_json, write_verbatim_csv};
use dbo_engine::{Database, Error, Options, Query, Snapshot, State, Statement};

use crate::arguments::Format;
use crate::watch::watch;
use crate::{interrupt, view};

/// More than the engine takes, so that it is the one to name its limit.
const MAX_READ_BYTES: u64 = 64 << 20;

pub struct Session<'a> {
    pub database: &'a Database,
    /// SET changes them.
    pub options: Options,
    pub format: Format,
    /// Whether JSON has a line for each snapshot.
    pub snapshots: bool,
    /// Without it, only an estimate has a line on its time.
    pub shows_time: bool,
}

/// From standard input if there is no file.
pub fn read(file: Option<&Path>) -> Result<String> {
    let (reader, name) = open(file)?;
    let mut bytes = Vec::new();
    reader.take(MAX_READ_BYTES).read_to_end(&mut bytes).context(name.clone())?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "{name} is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}

/// A file or standard input, and what to call it.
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
        Self {
            database,
            options: Options::default(),
            format: Format::Table,
            snapshots: false,
            shows_time: true,
        }
    }

    /// It ends at the first failure, or at Ctrl-C.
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
            if let Some(query) = self.database.execute(statement, &mut self.options)? {
                self.print(query, number)?;
            }
            if interrupt::was_pressed() {
                break;
            }
        }
        Ok(())
    }

    fn print(&self, query: Query, number: usize) -> Result<()> {
        let has_stop_rule = query.options().has_stop_rule();
        let is_live = self.format == Format::Table && io::stdout().is_terminal();
        let mut out = BufWriter::new(io::stdout());
        let mut print_running = |snapshot: &Snapshot| {
            write_json(&mut out, number, snapshot, None)?;
            Ok(out.flush()?)
        };
        let outcome = watch(query, is_live, self.snapshots.then_some(&mut print_running))?;
        let (last, twin) = (&outcome.last, outcome.twin());
        if last.rows.num_columns() == 0 {
            return Ok(last
                .notes
                .iter()
                .try_for_each(|note| writeln!(io::stderr(), "{}", printable(note)))?);
        }
        let mut has_guarded = false;
        match self.format {
            Format::Table => {
                let comparison =
                    twin.map(|(_, comparison)| comparison).filter(|_| last.bounds.is_some());
                view::table::write_snapshot(&mut out, last, comparison, is_live)?
            }
            Format::Csv => has_guarded = write_csv(&mut out, last, has_stop_rule)?,
            Format::VerbatimCsv => write_verbatim_csv(&mut out, last, has_stop_rule)?,
            Format::Json => write_json(&mut out, number, last, twin)?,
        }
        out.flush()?;
        if has_guarded {
            writeln!(io::stderr(), "{}", formula_note("--format"))?;
        }
        if self.format != Format::Json {
            let (plot, summary) =
                (outcome.plot.line(Term::stderr().size().1.into()), status::summary(last, twin));
            let lines =
                summary.lines().skip(usize::from(!self.shows_time && last.state == State::Exact));
            plot.as_deref()
                .into_iter()
                .chain(lines)
                .try_for_each(|line| writeln!(io::stderr(), "{line}"))?;
        }
        Ok(())
    }
}

/// What to do about a missing table.
fn hint(database: &Database, error: &anyhow::Error) -> String {
    let (message, store) = (error.to_string(), database.store());
    let Some(catalog) = store.catalog().ok().filter(|_| message.starts_with("table '")) else {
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
