//! COPY to a file, and from one.

use std::path::Path;

use dbo_storage::files::{FileOptions, Format};
use sqlparser::ast::{CopyLegacyOption, CopyOption, CopySource, CopyTarget};

use super::{Load, LoadMode, query_of, rows_text};
use crate::database::Database;
use crate::error::{Error, Result};
use crate::export::{FileWriter, with_bounds};
use crate::handle::Handle;
use crate::options::Options;
use crate::snapshot::State;
use crate::sql::table_name;

const VERBATIM: &str = "verbatim_csv";

pub(super) struct Copy {
    pub source: CopySource,
    pub to: bool,
    pub target: CopyTarget,
    pub settings: Vec<CopyOption>,
    pub legacy_options: Vec<CopyLegacyOption>,
}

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
                .ok_or_else(|| Error::refused(format!("table '{name}' not found")))?;
            let load = Load {
                paths: vec![filename.into()],
                table: Some(name),
                mode: LoadMode::Append,
                files,
                seed: options.seed,
                keys: Vec::new(),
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
        CopySource::Table { table_name, columns } => {
            let names: Vec<_> = columns.iter().map(ToString::to_string).collect();
            query_of(&format!(
                "SELECT {} FROM {table_name}",
                if names.is_empty() { "*".into() } else { names.join(", ") }
            ))?
        }
        CopySource::Query(query) => query,
    };

    let catalog = database.store().catalog()?;
    let bound =
        database.with_threads(|| database.binder(&catalog).seeded(options.seed).bind(query))?;
    let (mut notes, mut file) =
        (bound.notes.clone(), FileWriter::create(Path::new(filename), files, is_verbatim)?);
    if options.has_stop_rule() {
        let last = database.query_of(bound, options, handle)?.finish()?;
        handle.interrupt(None).check()?;
        let caveat = if last.is_estimated.contains(&true) {
            "These are estimates, each followed by its bounds."
        } else {
            "A stop rule ended the query, so these are only the rows found so far."
        };
        notes.extend((last.state != State::Exact).then(|| caveat.to_owned()));
        file.write(&with_bounds(&last, true)?)?;
    } else {
        file.expect(bound.plan.schema().inner().clone());
        database.for_each_batch(bound, handle, |batch| file.write(&batch))?;
    }
    if file.has_guarded {
        notes.push(format!("Text that a spreadsheet would run as a formula got a leading apostrophe. FORMAT {VERBATIM} leaves it as it is."));
    }
    Ok([vec![format!("Wrote {} to {filename}.", rows_text(file.finish()?))], notes].concat())
}

/// With them, whether the format is [`VERBATIM`].
fn file_options(settings: &[CopyOption]) -> Result<(FileOptions, bool)> {
    let (mut options, mut is_verbatim) = (FileOptions::default(), false);
    for setting in settings {
        match setting {
            CopyOption::Format(name) if name.value.eq_ignore_ascii_case(VERBATIM) => {
                (options.format, is_verbatim) = (Some(Format::Csv), true)
            }
            CopyOption::Format(name) if let Some(format) = Format::named(&name.value) => {
                options.format = Some(format)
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
