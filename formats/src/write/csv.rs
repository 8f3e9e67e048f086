//! CSV, in which text never passes for NULL or for a formula.
//!
//! Arrow's writer cannot put quotes around one chosen cell, and quotes are what tells empty text
//! from NULL.

use std::io::{self, Write};

use arrow::array::{Array, RecordBatch};
use arrow::util::display::ArrayFormatter;

use super::portable::portable;
use super::{BYTES_PER_WRITE, TEXT_FORMAT};
use crate::Format;
use crate::read::DELIMITERS;

#[derive(Clone)]
pub struct CsvStyle {
    pub delimiter: u8,
    /// The text that stands for NULL.
    pub null: String,
    pub has_header: bool,
    /// Whether text stays as it is even if a spreadsheet would run it as a formula.
    pub is_verbatim: bool,
    /// Whether all text has quotes if it is the only column, which tells readers that `""` is not NULL.
    pub quotes_lone_text: bool,
}

impl Default for CsvStyle {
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

/// Writes batch after batch as CSV. The first batch, which may be empty, gives the header.
///
/// The last lines are buffered until [`Self::flush`] or [`Self::finish_file`].
pub struct CsvWriter<W> {
    out: W,
    style: CsvStyle,
    has_begun: bool,
    has_guarded: bool,
    /// The lines that are yet to be written. They include the last line, which `finish_file` may change.
    buffer: Vec<u8>,
    last_line_start: usize,
    is_last_row_null: bool,
}

impl<W: Write> CsvWriter<W> {
    pub fn new(out: W, style: CsvStyle) -> Self {
        Self {
            out,
            style,
            has_begun: false,
            has_guarded: false,
            buffer: Vec::new(),
            last_line_start: 0,
            is_last_row_null: false,
        }
    }

    /// Whether some text got a leading apostrophe, so that a spreadsheet does not run it.
    pub fn has_guarded(&self) -> bool {
        self.has_guarded
    }

    pub fn write(&mut self, batch: &RecordBatch) -> io::Result<()> {
        let batch = portable(batch, Format::Csv).map_err(io::Error::other)?;
        let is_only_column = batch.num_columns() == 1;
        self.style.quotes_lone_text &= is_only_column && batch.column(0).data_type().is_string();
        if !std::mem::replace(&mut self.has_begun, true) && self.style.has_header {
            for field in batch.schema_ref().fields() {
                self.push_value(field.name(), true, is_only_column);
            }
            self.end_line();
        }
        let columns = batch.columns().iter().map(|values| {
            let formatter =
                ArrayFormatter::try_new(values, &TEXT_FORMAT).map_err(io::Error::other)?;
            Ok((formatter, values.logical_nulls(), values.data_type().is_string()))
        });
        let columns = columns.collect::<io::Result<Vec<_>>>()?;
        let mut cell = String::new();
        for row in 0..batch.num_rows() {
            if self.buffer.len() >= BYTES_PER_WRITE {
                self.flush()?;
            }
            self.last_line_start = self.buffer.len();
            self.is_last_row_null = true;
            for (formatter, nulls, is_text) in &columns {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    self.push_null(*is_text, is_only_column);
                } else {
                    cell.clear();
                    formatter.value(row).write(&mut cell).map_err(io::Error::other)?;
                    self.push_value(&cell, *is_text, is_only_column);
                    self.is_last_row_null = false;
                }
            }
            self.end_line();
        }
        Ok(())
    }

    /// Passes all lines on to the output, each with its line end, and does not flush the output itself.
    /// This is how to end CSV on a terminal or in a pipe, where more may follow.
    pub fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        self.is_last_row_null = false;
        Ok(())
    }

    /// Ends CSV that is a file of its own, and returns the output.
    ///
    /// Readers drop blank lines, and lines of bare delimiters, from the end of a file. A last row of
    /// NULLs is told from those by having no line end.
    pub fn finish_file(mut self) -> io::Result<W> {
        if self.is_last_row_null && self.style.null.is_empty() {
            self.buffer.pop();
            if self.buffer.len() == self.last_line_start {
                self.buffer.extend(b"\"\"");
            }
        }
        self.flush()?;
        Ok(self.out)
    }

    /// Turns the delimiter that follows the last cell into a line end.
    fn end_line(&mut self) {
        self.buffer.pop();
        self.buffer.push(b'\n');
    }

    fn push_null(&mut self, is_text: bool, is_only_column: bool) {
        // Many readers skip blank lines. Only in a column of text would the quotes mean a value.
        let avoids_blank_line = is_only_column && !is_text && self.style.null.is_empty();
        self.buffer.extend(if avoids_blank_line { "\"\"" } else { &self.style.null }.as_bytes());
        self.buffer.push(self.style.delimiter);
    }

    fn push_value(&mut self, value: &str, is_text: bool, is_only_column: bool) {
        let CsvStyle { delimiter, ref null, is_verbatim, .. } = self.style;
        let is_guarded = is_text && !is_verbatim && looks_like_formula(value);
        // With one column, nothing else shows a reader what the delimiter is.
        let is_special = |byte: u8| {
            byte == delimiter
                || matches!(byte, b'"' | b'\r' | b'\n')
                || is_only_column && DELIMITERS.contains(&byte)
        };
        let has_quotes = self.style.quotes_lone_text
            || value.is_empty()
            || value == null
            || value.starts_with([' ', '\u{feff}'])
            || value.bytes().any(is_special);
        self.has_guarded |= is_guarded;
        self.buffer.extend(has_quotes.then_some(b'"'));
        self.buffer.extend(is_guarded.then_some(b'\''));
        if has_quotes {
            self.buffer.extend(value.replace('"', "\"\"").as_bytes());
            self.buffer.push(b'"');
        } else {
            self.buffer.extend(value.as_bytes());
        }
        self.buffer.push(delimiter);
    }
}

/// Whether a spreadsheet would run this cell. A signed number or a lone sign is harmless.
fn looks_like_formula(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@', '\t', '\r'])
        && text.len() > 1
        && text.parse::<f64>().is_err()
}
