//! Results as CSV, in which an estimate never passes for exact.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, RecordBatch};
use arrow::error::ArrowError;
use dbo_formats::{CsvStyle, CsvWriter};

use super::as_part;
use crate::{Interval, Snapshot, State};

/// The name of the format in which no text gets an apostrophe.
pub const VERBATIM_CSV: &str = "verbatim_csv";

/// Writes one result as CSV: a header, the rows of any parts, and those of the last snapshot. The
/// columns are those of [`with_bounds`].
pub struct CsvOutput<W> {
    writer: CsvWriter<W>,
    wants_bounds: bool,
    has_parts: bool,
}

impl<W: Write> CsvOutput<W> {
    /// Makes an output in which text that a spreadsheet would run as a formula gets a leading
    /// apostrophe.
    pub fn new(out: W, wants_bounds: bool) -> Self {
        Self { writer: CsvWriter::new(out, CsvStyle::default()), wants_bounds, has_parts: false }
    }

    /// Makes an output in which all text stays as it is.
    pub fn verbatim(out: W, wants_bounds: bool) -> Self {
        let style = CsvStyle { is_verbatim: true, ..CsvStyle::default() };
        Self { writer: CsvWriter::new(out, style), wants_bounds, has_parts: false }
    }

    pub fn write_part(&mut self, part: &Snapshot) -> io::Result<()> {
        self.has_parts = true;
        self.write(part)
    }

    /// Writes the last rows, and tells whether any text got an apostrophe.
    pub fn finish(mut self, last: &Snapshot) -> io::Result<bool> {
        if self.has_parts {
            // The header is out, so a stop must not add columns now.
            self.write(&as_part(last, last.rows.clone()))?;
        } else {
            self.write(last)?;
        }
        Ok(self.writer.has_guarded())
    }

    fn write(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        self.writer.write(&with_bounds(snapshot, self.wants_bounds).map_err(io::Error::other)?)?;
        self.writer.flush()
    }
}

/// Writes a snapshot that holds a whole result, and tells whether any text got an apostrophe.
pub fn write_csv(
    out: &mut impl Write,
    snapshot: &Snapshot,
    wants_bounds: bool,
) -> io::Result<bool> {
    CsvOutput::new(out, wants_bounds).finish(snapshot)
}

/// The message for a user whose text got an apostrophe. `option` is how that user chooses a format.
pub fn formula_note(option: &str) -> String {
    format!(
        "Text that a spreadsheet would run as a formula got a leading apostrophe. {option} {VERBATIM_CSV} leaves it as it is."
    )
}

/// Gives the rows of a snapshot, with `NAME_low` and `NAME_high` after each estimated column.
///
/// An exact answer has those columns only if `wants_bounds`. That keeps the columns the same,
/// whether or not a stop rule was met.
pub fn with_bounds(snapshot: &Snapshot, wants_bounds: bool) -> Result<RecordBatch, ArrowError> {
    let schema = snapshot.rows.schema_ref();
    if schema.fields().is_empty() {
        return Ok(snapshot.rows.clone());
    }
    let has_bounds = wants_bounds || snapshot.state != State::Exact;
    let mut columns = Vec::new();
    for (column, field) in schema.fields().iter().enumerate() {
        let values = snapshot.rows.column(column);
        columns.push((field.name().clone(), values.clone()));
        if !has_bounds || !snapshot.is_estimated[column] {
            continue;
        }
        let ends = |end: fn(Interval) -> f64| -> ArrayRef {
            let Some(bounds) = &snapshot.bounds else { return values.clone() };
            let ends =
                bounds[column].iter().map(|cell| cell.map(end).filter(|end| end.is_finite()));
            Arc::new(Float64Array::from_iter(ends))
        };
        for (suffix, ends) in [("low", ends(|cell| cell.low)), ("high", ends(|cell| cell.high))] {
            let mut name = format!("{}_{suffix}", field.name());
            while schema.column_with_name(&name).is_some() {
                name.push('_');
            }
            columns.push((name, ends));
        }
    }
    // Every column may hold NULL, so that all parts of a result have one schema.
    RecordBatch::try_from_iter_with_nullable(
        columns.into_iter().map(|(name, values)| (name, values, true)),
    )
}
