//! `dbo query`.

use std::io::{self, BufWriter, IsTerminal, Read, Write};

use anyhow::{Context, Result, anyhow, ensure};
use clap::CommandFactory;
use clap::error::ErrorKind;
use dbo_engine::export::{write_csv, write_json};
use dbo_engine::{Database, Error, Query, Snapshot, Statement};

use crate::arguments::{self, Arguments, Format, Source};
use crate::interrupt;
use crate::view::{self, status};
use crate::watch::watch;

/// More than the engine takes, so that it is the one to name its limit.
const MAX_READ_BYTES: u64 = 64 << 20;

pub fn run(database: &Database, arguments: &arguments::Query) -> Result<()> {
    if arguments.snapshots && arguments.format != Format::Json {
        Arguments::command()
            .error(ErrorKind::ArgumentConflict, "--snapshots needs --format json")
            .exit();
    }
    let sql = read(&arguments.source, database)?;
    run_script(database, &sql, arguments).map_err(|error| match error.downcast_ref() {
        Some(Error::Sql { location, .. }) => {
            let excerpt = location.map(|at| view::excerpt(&sql, at)).unwrap_or_default();
            anyhow!("{error}{excerpt}{}", hint(database, &error))
        }
        _ => error,
    })
}

fn read(source: &Source, database: &Database) -> Result<String> {
    let (reader, name): (Box<dyn Read>, _) = match source {
        Source { sql: Some(sql), .. } => return Ok(sql.clone()),
        Source { demo: Some(number), .. } => {
            return Ok(dbo_tpch::DEMO_QUERIES[number - 1].1.to_owned());
        }
        Source { tpch: Some(number), .. } => {
            let scale = dbo_tpch::loaded_scale(database.store())?.unwrap_or(1.0);
            return dbo_tpch::query(*number, scale).context("there is no such query");
        }
        Source { file: Some(path), .. } => {
            let name = path.display().to_string();
            (Box::new(std::fs::File::open(path).context(name.clone())?), name)
        }
        _ => (Box::new(io::stdin()), "standard input".to_owned()),
    };
    let mut bytes = Vec::new();
    reader.take(MAX_READ_BYTES).read_to_end(&mut bytes).context(name.clone())?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "{name} is not UTF-8 text; save it as UTF-8");
    Ok(text.into_owned())
}

fn run_script(database: &Database, sql: &str, arguments: &arguments::Query) -> Result<()> {
    let mut options = arguments.options();
    for (statement, number) in Statement::split(sql)?.iter().zip(1..) {
        if let Some(query) = database.execute(statement, &mut options)? {
            print(query, number, arguments)?;
        }
        if interrupt::was_pressed() {
            break;
        }
    }
    Ok(())
}

fn print(query: Query, number: usize, arguments: &arguments::Query) -> Result<()> {
    let has_stop_rule = query.options().has_stop_rule();
    let is_live = arguments.format == Format::Table && io::stdout().is_terminal();
    let mut out = BufWriter::new(io::stdout());
    let mut print_running = |snapshot: &Snapshot| {
        write_json(&mut out, number, snapshot, None)?;
        Ok(out.flush()?)
    };
    let outcome = watch(query, is_live, arguments.snapshots.then_some(&mut print_running))?;
    if outcome.last.rows.num_columns() == 0 {
        return Ok(outcome
            .last
            .notes
            .iter()
            .try_for_each(|note| writeln!(io::stderr(), "{}", view::printable(note)))?);
    }
    match arguments.format {
        Format::Table => view::table::write_result(&mut out, &outcome, is_live)?,
        Format::Csv => write_csv(&mut out, &outcome.last, has_stop_rule)?,
        Format::Json => {
            let twin = outcome.twin.as_ref().map(|(exact, comparison)| (exact, comparison));
            write_json(&mut out, number, &outcome.last, twin)?;
        }
    }
    out.flush()?;
    if arguments.format != Format::Json {
        writeln!(io::stderr(), "{}", status::summary(&outcome))?;
    }
    Ok(())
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
