//! CSV, in which an estimate never passes for exact, and text never for NULL or a formula.
//!
//! Arrow's writer cannot put quotes around one chosen cell, and they are what tells empty text from NULL.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, RecordBatch};
use arrow::error::ArrowError;
use arrow::util::display::ArrayFormatter;
use dbo_storage::files::{DELIMITERS, Format};

use super::portable::portable;
use crate::display::TEXT_FORMAT;
use crate::snapshot::{Snapshot, State};

/// The name of the format in which no text gets an apostrophe.
pub const VERBATIM_CSV: &str = "verbatim_csv";
const BYTES_PER_WRITE: usize = 1 << 16;

/// Writes a header and the rows. Each estimated column is followed by `NAME_low` and `NAME_high`
/// if the snapshot is an estimate, or if `wants_bounds` asks for them so that the header is the same
/// however the query ended.
///
/// Text that a spreadsheet would run as a formula gets a leading apostrophe. True if any did.
pub fn write_csv(
    out: &mut impl Write,
    snapshot: &Snapshot,
    wants_bounds: bool,
) -> io::Result<bool> {
    write_snapshot(out, snapshot, wants_bounds, Style::default())
}

/// As [`write_csv`], with all text as it is.
pub fn write_verbatim_csv(
    out: &mut impl Write,
    snapshot: &Snapshot,
    wants_bounds: bool,
) -> io::Result<()> {
    let style = Style { is_verbatim: true, ..Style::default() };
    write_snapshot(out, snapshot, wants_bounds, style).map(drop)
}

/// What to tell a user whose text got an apostrophe. `option` is how the format is chosen.
pub fn formula_note(option: &str) -> String {
    format!(
        "Text that a spreadsheet would run as a formula got a leading apostrophe. {option} {VERBATIM_CSV} leaves it as it is."
    )
}

fn write_snapshot(
    out: &mut impl Write,
    snapshot: &Snapshot,
    wants_bounds: bool,
    style: Style,
) -> io::Result<bool> {
    let rows = with_bounds(snapshot, wants_bounds).and_then(|rows| portable(&rows, Format::Csv));
    let mut writer = CsvWriter::new(style);
    writer.write(out, &rows.map_err(io::Error::other)?)?;
    // More may follow on a terminal or in a pipe, so the last line always ends.
    out.write_all(&writer.text)?;
    Ok(writer.has_guarded)
}

#[derive(Clone)]
pub(crate) struct Style {
    pub delimiter: u8,
    pub null: String,
    pub has_header: bool,
    /// Whether text stays as it is even if a spreadsheet would run it.
    pub is_verbatim: bool,
    /// Whether all text has quotes if it is the only column, which tells readers that `""` is not NULL.
    pub quotes_lone_text: bool,
}

impl Default for Style {
    fn default() -> Self {
        Self {
            delimiter: b',',
            null: String::new(),
            has_header: true,
            is_verbatim: false,
            quotes_lone_text: false,
        }
    }
}

pub(super) struct CsvWriter {
    style: Style,
    has_begun: bool,
    /// Whether some text was given an apostrophe.
    pub has_guarded: bool,
    /// The lines that are yet to be written, which include the last, and where that one starts.
    text: Vec<u8>,
    last_line: usize,
    ends_with_nulls: bool,
}

impl CsvWriter {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            has_begun: false,
            has_guarded: false,
            text: Vec::new(),
            last_line: 0,
            ends_with_nulls: false,
        }
    }

    /// The batch must be [`portable`].
    pub fn write(&mut self, out: &mut impl Write, batch: &RecordBatch) -> io::Result<()> {
        let is_alone = batch.num_columns() == 1;
        self.style.quotes_lone_text &= is_alone && batch.column(0).data_type().is_string();
        if !std::mem::replace(&mut self.has_begun, true) && self.style.has_header {
            for field in batch.schema_ref().fields() {
                self.push_value(field.name(), true, is_alone);
            }
            self.end_line();
        }
        let columns = batch.columns().iter().map(|values| {
            let formatter =
                ArrayFormatter::try_new(values, &TEXT_FORMAT).map_err(io::Error::other)?;
            Ok((formatter, values.logical_nulls(), values.data_type().is_string()))
        });
        let (columns, mut cell) = (columns.collect::<io::Result<Vec<_>>>()?, String::new());
        for row in 0..batch.num_rows() {
            if self.text.len() >= BYTES_PER_WRITE {
                out.write_all(&self.text)?;
                self.text.clear();
            }
            (self.last_line, self.ends_with_nulls) = (self.text.len(), true);
            for (formatter, nulls, is_text) in &columns {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    self.push_null(*is_text, is_alone);
                } else {
                    cell.clear();
                    formatter.value(row).write(&mut cell).map_err(io::Error::other)?;
                    self.push_value(&cell, *is_text, is_alone);
                    self.ends_with_nulls = false;
                }
            }
            self.end_line();
        }
        Ok(())
    }

    /// Readers drop blank lines, and lines of bare delimiters, from the end of a file. A last row of
    /// NULLs is told from those by having no line end.
    pub fn finish(&mut self, out: &mut impl Write) -> io::Result<()> {
        if self.ends_with_nulls && self.style.null.is_empty() {
            self.text.pop();
            if self.text.len() == self.last_line {
                self.text.extend(b"\"\"");
            }
        }
        out.write_all(&self.text)
    }

    /// Each cell is followed by a delimiter, and the last of those becomes the line end.
    fn end_line(&mut self) {
        self.text.pop();
        self.text.push(b'\n');
    }

    fn push_null(&mut self, is_text: bool, is_alone: bool) {
        // Many readers skip blank lines. Only in a column of text would the quotes mean a value.
        let avoids_blank_line = is_alone && !is_text && self.style.null.is_empty();
        self.text.extend(if avoids_blank_line { "\"\"" } else { &self.style.null }.as_bytes());
        self.text.push(self.style.delimiter);
    }

    fn push_value(&mut self, value: &str, is_text: bool, is_alone: bool) {
        let Style { delimiter, ref null, is_verbatim, .. } = self.style;
        let is_guarded = is_text && !is_verbatim && looks_like_formula(value);
        // With one column, nothing else shows a reader what the delimiter is.
        let is_special = |byte: u8| {
            byte == delimiter
                || matches!(byte, b'"' | b'\r' | b'\n')
                || is_alone && DELIMITERS.contains(&byte)
        };
        let has_quotes = self.style.quotes_lone_text
            || value.is_empty()
            || value == null
            || value.starts_with([' ', '\u{feff}'])
            || value.bytes().any(is_special);
        self.has_guarded |= is_guarded;
        self.text.extend(has_quotes.then_some(b'"'));
        self.text.extend(is_guarded.then_some(b'\''));
        if has_quotes {
            self.text.extend(value.replace('"', "\"\"").as_bytes());
            self.text.push(b'"');
        } else {
            self.text.extend(value.as_bytes());
        }
        self.text.push(delimiter);
    }
}

/// The columns of [`write_csv`].
pub fn with_bounds(snapshot: &Snapshot, wants_bounds: bool) -> Result<RecordBatch, ArrowError> {
    let mut columns = Vec::new();
    for (column, field) in snapshot.rows.schema_ref().fields().iter().enumerate() {
        let (name, values) = (field.name().clone(), snapshot.rows.column(column).clone());
        columns.push((name.clone(), values.clone()));
        if (wants_bounds || snapshot.state != State::Exact) && snapshot.is_estimated[column] {
            let [low, high] = match &snapshot.bounds {
                None => [values.clone(), values],
                Some(bounds) => [false, true].map(|is_high| {
                    let ends = bounds[column].iter().map(|cell| {
                        cell.map(|cell| if is_high { cell.high } else { cell.low })
                            .filter(|end| end.is_finite())
                    });
                    Arc::new(Float64Array::from_iter(ends)) as ArrayRef
                }),
            };
            for (mut name, values) in [(format!("{name}_low"), low), (format!("{name}_high"), high)]
            {
                while snapshot.rows.schema_ref().column_with_name(&name).is_some() {
                    name.push('_');
                }
                columns.push((name, values));
            }
        }
    }
    RecordBatch::try_from_iter(columns)
}

/// Whether a spreadsheet would run this cell. A signed number or a lone sign is harmless.
fn looks_like_formula(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@', '\t', '\r'])
        && text.len() > 1
        && text.parse::<f64>().is_err()
}
