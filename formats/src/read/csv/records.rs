//! One chunk of a CSV file, split into records and fields.

use csv_core::ReadRecordResult;
use memchr::memchr_iter;

use super::dialect::Dialect;
use super::fields::{Opening, Splitter};
use crate::FileOptions;
use crate::error::Result;
use crate::read::lines::{Chunk, excerpt, is_line_end, line_ends};
use crate::read::source::{NOT_UTF8, Source};

/// A row of bare delimiters may have this many more fields than a line should.
const MAX_SPARE_FIELDS: usize = 1 << 14;

pub(super) struct Records {
    chunk: Chunk,
    /// All fields, without their quotes, end to end.
    text: String,
    /// The offsets of the fields in `text`: 0, and then the end of each.
    bounds: Vec<u32>,
    /// Whether each field has quotes that make it text, even if it is empty or the NULL marker. The
    /// list is empty if no field needs them for that.
    quoted: Vec<bool>,
    /// Where each record starts in the chunk.
    starts: Vec<u32>,
    width: usize,
}

impl Records {
    pub fn parse(
        chunk: Chunk,
        source: &Source,
        dialect: &Dialect,
        options: &FileOptions,
    ) -> Result<Self> {
        let bytes = &chunk.bytes[..];
        let width = dialect.names.len();
        if let Err(error) = str::from_utf8(bytes) {
            return Err(source.error_at(chunk.line_at(error.valid_up_to()), NOT_UTF8));
        }
        let needs_careful_split = needs_careful_split(bytes, dialect, options);
        let split = if needs_careful_split { Splitter::split } else { Splitter::split_plain };
        let mut splitter = Splitter::new(dialect.quoting);
        let mut text = vec![0; bytes.len()];
        let mut written = 0;
        let mut ends = vec![0; dialect.fields + MAX_SPARE_FIELDS];
        let mut bounds = vec![0];
        let mut quoted = Vec::new();
        let mut starts = Vec::new();
        let mut offset = if chunk.is_first { dialect.preamble_bytes.min(bytes.len()) } else { 0 };
        while let Some(gap) = bytes[offset..].iter().position(|byte| !is_line_end(byte)) {
            // With one column, a blank line is an empty cell.
            if width == 1 {
                let follows_a_line = offset > 0 || !chunk.is_first;
                let blanks =
                    line_ends(&bytes[offset..offset + gap]).saturating_sub(follows_a_line.into());
                let blanks =
                    if follows_a_line || options.header == Some(false) { blanks } else { 0 };
                bounds.extend(std::iter::repeat_n(written as u32, blanks));
                starts.extend(std::iter::repeat_n(offset as u32, blanks));
            }
            let start = offset + gap;
            let (outcome, read, length, count) =
                split(&mut splitter, &bytes[start..], &mut text[written..], &mut ends);
            offset = start + read - 1;
            let record = &mut text[written..][..length];
            let is_whole = outcome == ReadRecordResult::Record;
            if is_whole && is_row(record, &ends[..count], dialect) {
                if dialect.is_spaced {
                    drop_first_blanks(record, &mut ends[..width], &splitter.openings);
                }
                if needs_careful_split && !dialect.quotes_all {
                    quoted.resize(bounds.len() - 1, false);
                    quoted.extend(
                        splitter.openings[..width].iter().map(|&own| own != Opening::Plain),
                    );
                }
                bounds.extend(ends[..width].iter().map(|&end| (written + end) as u32));
                starts.push(start as u32);
                written += ends[width - 1];
            } else if !is_whole || !record.trim_ascii().is_empty() {
                let delimiter = char::from(dialect.quoting.delimiter);
                let expected = if count == dialect.fields { width } else { dialect.fields };
                let problem = format!(
                    "it has {count} field(s), where {expected} were expected with the delimiter {delimiter:?}: {}. Mend the line, or give --delimiter or --skip",
                    excerpt(&bytes[start..])
                );
                return Err(source.error_at(chunk.line_at(start), problem));
            }
        }
        text.truncate(written);
        let text = String::from_utf8(text).map_err(|error| source.error(error))?;
        let mut records = Self { chunk, text, bounds, quoted, starts, width };
        if records.chunk.is_last {
            records.trim_last_rows(dialect, options);
        }
        if options.null.is_none() {
            dialect.observations.add_markers(&records.text, &records.bounds);
        }
        Ok(records)
    }

    /// Drops the rows of bare delimiters with which spreadsheets end, where rows once had something
    /// in them. Those end with a line end. COPY leaves the line end out after a real row of NULLs,
    /// and writes `""` if that row would be blank.
    fn trim_last_rows(&mut self, dialect: &Dialect, options: &FileOptions) {
        let width = self.width;
        if self.chunk.is_unended {
            if width == 1 && self.bounds.ends_with(&[self.text.len() as u32; 2]) {
                self.quoted.truncate(self.len() - 1);
            }
        } else if width > 1 && options.null.is_none() {
            let is_bare = |&row: &usize| {
                self.bounds[row * width] as usize == self.text.len()
                    && !(0..width).any(|position| self.is_quoted(row, position))
            };
            let bare = (0..self.len()).rev().take_while(is_bare).count();
            self.starts.truncate(self.len() - bare);
            self.bounds.truncate(self.len() * width + 1);
            dialect.observations.set_dropped_rows(bare);
        }
        if let Some(last) = self.len().checked_sub(1) {
            let cells = self.bounds[last * width..].windows(2).map(|span| self.field(span));
            dialect.observations.check_last_row(cells, self.line_of(last));
        }
    }

    pub fn len(&self) -> usize {
        self.starts.len()
    }

    fn field(&self, span: &[u32]) -> &str {
        &self.text[span[0] as usize..span[1] as usize]
    }

    pub fn column(&self, position: usize) -> impl ExactSizeIterator<Item = &str> {
        let spans = self.bounds[position.min(self.bounds.len())..].windows(2).step_by(self.width);
        spans.map(|span| self.field(span))
    }

    /// Whether quotes make a cell text that would otherwise be NULL.
    pub fn is_quoted(&self, row: usize, position: usize) -> bool {
        self.quoted.get(row * self.width + position) == Some(&true)
    }

    pub fn line_of(&self, row: usize) -> u64 {
        self.chunk.line_at(self.starts[row] as usize)
    }
}

/// Whether the chunk could have blanks around a quoted field, or the NULL marker within quotes.
fn needs_careful_split(bytes: &[u8], dialect: &Dialect, options: &FileOptions) -> bool {
    let quoting = dialect.quoting;
    let Some(quote) = quoting.quote else { return false };
    let marker = [options.null.as_deref().unwrap_or_default().as_bytes(), &[quote]].concat();
    memchr_iter(quote, bytes).any(|at| {
        let after = &bytes[at + 1..];
        let is_marker = || !dialect.quotes_all && after.starts_with(&marker);
        dialect.is_spaced
            || quoting
                .opening_padding(&bytes[..at])
                .is_some_and(|padding| padding > 0 || is_marker())
            || quoting.padding(after) > 0 && quoting.is_at_field_end(after)
    })
}

/// Whether the fields that end at `ends` in `record` belong to the columns, one to each.
///
/// An empty field at the end is harmless only on a line as long as the others. On any other it shows
/// that a delimiter within a value, as in `1,250`, has shifted the rest.
#[inline]
fn is_row(record: &[u8], ends: &[usize], dialect: &Dialect) -> bool {
    let width = dialect.names.len();
    let Some(&end) = ends.get(width - 1) else { return false };
    let ends_with_a_value = || ends.len() == width && (width == 1 || ends[width - 2] < end);
    record[end..].trim_ascii().is_empty()
        && (ends.len() == dialect.fields || record.is_empty() || ends_with_a_value())
}

/// Takes a blank off the start of each field but the first, unless it stood within quotes.
fn drop_first_blanks(record: &mut [u8], ends: &mut [usize], openings: &[Opening]) {
    let mut start = ends[0];
    let mut kept = ends[0];
    for (position, end) in ends.iter_mut().enumerate().skip(1) {
        let is_plain = openings.get(position).is_none_or(|&opening| opening == Opening::Plain);
        let field = start + usize::from(is_plain && start < *end && record[start] == b' ')..*end;
        record.copy_within(field.clone(), kept);
        start = *end;
        kept += field.len();
        *end = kept;
    }
}
