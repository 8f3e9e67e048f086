//! Printing the result of one statement in the chosen format, part by part as it comes.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::{Result, anyhow};
use console::Term;
use dbo_engine::display::numbers::counted;
use dbo_engine::display::printable;
use dbo_engine::export::{CsvOutput, JsonOutput, formula_note, write_json};
use dbo_engine::{Error, Output, Query, Snapshot, State};

use crate::arguments::Format;
use crate::view::table::TableOutput;
use crate::watch::{Estimates, Outcome, watch};

/// How results are printed.
#[derive(Clone, Copy)]
pub struct Style {
    pub format: Format,
    /// Whether JSON has a line for each snapshot, and not only for the last.
    pub snapshots: bool,
    /// Whether an exact answer has a line on its time. An estimate always has one.
    pub shows_time: bool,
}

impl Default for Style {
    fn default() -> Self {
        Self { format: Format::Table, snapshots: false, shows_time: true }
    }
}

/// Runs statement number `statement`. Its rows go to standard output, and all else to standard error.
pub fn print(query: Query, statement: usize, style: Style) -> Result<()> {
    let is_live = style.format == Format::Table && io::stdout().is_terminal();
    let estimates = match style.snapshots {
        _ if is_live => Estimates::Drawn,
        true => Estimates::Observed,
        false => Estimates::Skipped,
    };
    let wants_bounds = query.options().has_stop_rule();
    let mut out = BufWriter::new(io::stdout());
    let mut printer = match style.format {
        Format::Table => Printer::Table(TableOutput::new(&mut out, is_live)),
        Format::Csv => Printer::Csv(CsvOutput::new(&mut out, wants_bounds)),
        Format::VerbatimCsv => Printer::Csv(CsvOutput::verbatim(&mut out, wants_bounds)),
        Format::Json => Printer::Json(JsonOutput::new(&mut out, statement)),
    };

    let mut printed_rows = 0;
    let outcome = watch(query, estimates, |output| match output {
        Output::Part(part) => {
            printed_rows += if is_live { 0 } else { part.rows.num_rows() };
            printer.write_part(part)
        }
        Output::Snapshot(running) if style.snapshots => print_estimate(statement, running),
        Output::Snapshot(_) => Ok(()),
    });
    let outcome = match outcome {
        Ok(outcome) => outcome,
        Err(error) => return Err(printer.fail(error, printed_rows)),
    };
    if outcome.last.rows.num_columns() == 0 {
        return print_messages(outcome.last.notes.iter().map(|note| printable(note)));
    }
    let has_guarded_text = printer.finish(&outcome)?;
    out.flush()?;
    print_messages(has_guarded_text.then(|| formula_note("--format")))?;
    if style.format == Format::Json {
        return Ok(());
    }
    print_messages(outcome.plot.line(Term::stderr().size().1.into()))?;
    let hides_time = !style.shows_time && outcome.last.state == State::Exact;
    print_messages(outcome.summary().lines().skip(usize::from(hides_time)))
}

fn print_estimate(statement: usize, running: &Snapshot) -> Result<()> {
    let mut out = BufWriter::new(io::stdout());
    write_json(&mut out, statement, running, None)?;
    Ok(out.flush()?)
}

fn print_messages(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
    for line in lines {
        writeln!(io::stderr(), "{}", line.as_ref())?;
    }
    Ok(())
}

enum Printer<W> {
    Table(TableOutput<W>),
    Csv(CsvOutput<W>),
    Json(JsonOutput<W>),
}

impl<W: Write> Printer<W> {
    fn write_part(&mut self, part: &Snapshot) -> Result<()> {
        match self {
            Self::Table(table) => table.write_part(part),
            Self::Csv(csv) => Ok(csv.write_part(part)?),
            Self::Json(json) => Ok(json.write_part(part)?),
        }
    }

    /// Writes the last rows, and tells whether any text in CSV got an apostrophe.
    fn finish(self, outcome: &Outcome) -> Result<bool> {
        let last = &outcome.last;
        match self {
            Self::Table(table) => {
                // An exact answer has no errors to show beside it.
                let comparison = outcome.twin().filter(|_| last.bounds.is_some());
                table.finish(last, comparison.map(|(_, comparison)| comparison))?;
            }
            Self::Csv(csv) => return Ok(csv.finish(last)?),
            Self::Json(json) => json.finish(last, outcome.twin())?,
        }
        Ok(false)
    }

    /// Gives the `error` to report, which says so if the query failed after rows were printed.
    fn fail(self, error: anyhow::Error, printed_rows: usize) -> anyhow::Error {
        let cause = match error.downcast_ref() {
            Some(Error::Cancelled) if printed_rows > 0 => "cancelled".to_owned(),
            Some(cause) if printed_rows > 0 => cause.to_string(),
            _ => return error,
        };
        if let Self::Json(json) = self {
            // The failure of the query is the one to report, even if the output is closed too.
            let _ = json.fail(&cause);
        }
        anyhow!("the output is incomplete after {}: {cause}", counted(printed_rows as f64, "row"))
    }
}
