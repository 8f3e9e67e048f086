//! COPY to a file, and from one.

use std::path::Path;

use dbo_common::error::{Error, Result};
use dbo_common::handle::Handle;
use dbo_common::options::Options;
use dbo_executor::snapshot::{Snapshot, State};
use dbo_formats::{FileOptions, FileWriter, Format, WriteError};
use dbo_sql::{Bound, select_from, table_name};
use sqlparser::ast::{CopyLegacyOption, CopyOption, CopySource, CopyTarget};
use sqlparser::tokenizer::Span;

use super::{Load, LoadMode, rows_text};
use crate::database::Database;
use crate::export::{VERBATIM_CSV, formula_note, with_bounds};

/// The clauses of a COPY statement.
pub(super) struct Copy {
    pub source: CopySource,
    pub to: bool,
    pub target: CopyTarget,
    pub settings: Vec<CopyOption>,
    pub legacy_options: Vec<CopyLegacyOption>,
}

/// Runs a COPY, and returns the sentences that tell the user what was done.
pub(super) fn run(
    database: &Database,
    copy: Copy,
    options: &Options,
    handle: &Handle,
) -> Result<Vec<String>> {
    let (CopyTarget::File { filename }, []) = (&copy.target, &copy.legacy_options[..]) else {
        return Err(Error::refused(
            "this is not supported; write COPY (query) TO 'file' (FORMAT csv, HEADER true, DELIMITER ',')",
        ));
    };
    let (files, is_verbatim) = file_options(&copy.settings)?;
    let query = match copy.source {
        CopySource::Table { table_name: name, columns } if !copy.to && columns.is_empty() => {
            let name = table_name(&name)?;
            database
                .store()
                .catalog()?
                .find(&name)?
                .ok_or_else(|| Error::unknown_table(&name, Span::empty().start))?;
            let load = Load {
                paths: vec![filename.into()],
                table: Some(name),
                mode: LoadMode::Append,
                files,
                seed: options.seed,
                ..Load::default()
            };
            let loaded = database.load(&load, handle)?;
            return Ok([vec![format!("Inserted {}.", rows_text(loaded.added_rows))], loaded.notes]
                .concat());
        }
        _ if !copy.to => {
            return Err(Error::refused(
                "COPY FROM matches columns by name, and a list of them is not supported",
            ));
        }
        CopySource::Table { table_name, columns } => select_from(table_name, columns),
        CopySource::Query(query) => query,
    };

    let catalog = database.store().catalog()?;
    let bound = database
        .with_threads(|| database.binder(&catalog, handle).seeded(options.seed).bind(query))?;
    let mut notes = bound.notes.clone();
    let mut file = FileWriter::create(Path::new(filename), files, is_verbatim, database.store())
        .map_err(write_failure)?;
    file.limit_memory(database.resources().memory_bytes);
    let stopped = options.has_stop_rule().then(|| estimate(database, &bound, options, handle));
    if let Some(last) = stopped.transpose()?.flatten() {
        let caveat = "These are estimates, each followed by its bounds.";
        if last.state != State::Exact {
            notes.push(caveat.to_owned());
            notes.extend(last.notes.iter().cloned());
        }
        file.write(&with_bounds(&last, true)?).map_err(write_failure)?;
    } else {
        let caveat = "The stop rule was not applied, as there is nothing to estimate.";
        notes.extend(options.has_stop_rule().then(|| caveat.to_owned()));
        file.set_schema(bound.plan.schema().inner().clone());
        database
            .for_each_batch(bound, handle, |batch| file.write(&batch).map_err(write_failure))?;
    }
    notes.extend(file.has_guarded().then(|| formula_note("FORMAT")));
    let rows = file.finish().map_err(write_failure)?;
    Ok([vec![format!("Wrote {} to {filename}.", rows_text(rows))], notes].concat())
}

fn write_failure(error: WriteError) -> Error {
    Error::Execution(error.to_string())
}

/// Runs the query under its stop rule. Returns `None` if it has no estimates, as stopping it would
/// then only lose rows, and nothing in the file would show that.
fn estimate(
    database: &Database,
    bound: &Bound,
    options: &Options,
    handle: &Handle,
) -> Result<Option<Snapshot>> {
    let mut query = database.query_of(bound.clone(), options, handle)?;
    // Planning alone shows whether the query has estimates, so no other is run and held in memory
    // here.
    if options.exact || !query.has_estimates()? {
        return Ok(None);
    }
    let last = query.finish()?;
    handle.interrupt(None).check()?;
    Ok((last.state == State::Exact || last.is_estimated.contains(&true)).then_some(last))
}

/// Reads the options of a COPY, and tells whether the format is [`VERBATIM_CSV`].
fn file_options(settings: &[CopyOption]) -> Result<(FileOptions, bool)> {
    let mut options = FileOptions::default();
    let mut is_verbatim = false;
    for setting in settings {
        match setting {
            CopyOption::Format(name) if name.value.eq_ignore_ascii_case(VERBATIM_CSV) => {
                options.format = Some(Format::Csv);
                is_verbatim = true;
            }
            CopyOption::Format(name) if let Some(format) = Format::named(&name.value) => {
                options.format = Some(format);
                options.delimiter = options.delimiter.or(Format::delimiter_named(&name.value));
            }
            CopyOption::Delimiter(delimiter) if delimiter.is_ascii() => {
                options.delimiter = Some(*delimiter as u8)
            }
            CopyOption::Header(has_header) => options.header = Some(*has_header),
            CopyOption::Null(text) => options.null = Some(text.clone()),
            other => return Err(Error::refused(format!("the option {other} is not supported"))),
        }
    }
    Ok((options, is_verbatim))
}
